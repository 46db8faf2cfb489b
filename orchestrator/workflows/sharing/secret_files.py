"""The files beside a model that may hold credentials: hidden ones, and keys."""

from __future__ import annotations

import re
from pathlib import Path

_KEY_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|.*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|token)"
    r"|(.*[_.-])?(credentials?|secrets?|api[_-]?keys?|token)(\.(json|ya?ml|toml|ini|cfg|conf|txt))?",
    re.IGNORECASE,
)
_KEY_TEXT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File|AGE-SECRET-KEY-1|aws_secret_access_key *=")
_HEAD = 1 << 16


def hidden_part(name: str) -> str | None:
    """`name` as far as its first hidden folder or file, if it has one."""
    found = re.match(r"(.*?/)??\.[^/]+", name, re.DOTALL)
    return found[0] if found else None


def is_key(path: Path) -> bool:
    """By its name or its start. Code that handles keys is none."""
    if _KEY_NAME.fullmatch(path.name):
        return True
    if path.suffix == ".py":
        return False
    with path.open("rb") as file:
        return bool(_KEY_TEXT.search(file.read(_HEAD)))


def is_secret(path: Path, top: Path) -> bool:
    """Whether it, or the file that it links to, is a key or is hidden below `top`."""
    shared = {*top.parents, top}
    for place in (path, path.resolve()):
        steps = [step for step in (place, *place.parents) if step not in shared]
        if is_key(place) or any(step.name.startswith(".") for step in steps):
            return True
    return False
