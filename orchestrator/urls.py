"""Keeps the passwords and tokens that addresses may hold out of all that is shown or stored."""

from __future__ import annotations

import re

# A password may hold a slash or an @ that nobody escaped. `HOST:PORT/` starts no password.
_USER = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d*/)\S*|[^/\s]*)@")
_QUERY = re.compile(r"(://[^\s?]*|\S(?=\?[\w.%-]+=))\?[^\s'\"#]*[^\s'\"#:,.]")
_CONDA_TOKEN = re.compile(r"(https?://\S*?/t/)[^/\s]+(?=/)")
_SECRET_PARAMETER = re.compile(r"[?&][\w.-]*(token|key|secret|sig|pass|auth|credential)[\w.-]*=", re.IGNORECASE)


def without_secrets(text: str) -> str:
    """Each address in `text` loses its user, its password and its whole query, since any parameter may be a token."""
    text = _QUERY.sub(r"\1", _USER.sub("", text))
    return _CONDA_TOKEN.sub(r"\1***", text)


def holds_secret(url: str) -> bool:
    """For an address that must be stored whole. The user of ssh://git@HOST is no secret."""
    return bool(re.match(r"https?://[^/]*@|\w+://[^/:]*:(?!\d*/).*@", url, re.I) or _SECRET_PARAMETER.search(url))
