"""Where a shared cache is, as the user typed it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator import places, progress
from orchestrator.errors import InputError, Location

_SERVICES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}
_FORMS = "Use a folder, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX."
_TIMEOUT = "ORCHESTRATOR_CACHE_TIMEOUT"


@dataclass(frozen=True)
class CacheAddress:
    """`url` is an absolute path or a bucket's URL. It holds no secret, so it may be shown."""

    url: str
    read_only: bool = False
    timeout: float = 30

    @property
    def service(self) -> str | None:
        """`s3`, `gs` or `az`, and None for a folder."""
        return None if self.url.startswith("/") else self.url.partition(":")[0]


def parse(typed: str | os.PathLike[str] | None, read_only: bool = False, offline: bool = False) -> CacheAddress | None:
    """None if there is no cache to use. CI gives a variable that is not set as empty text."""
    if typed is None or not (text := os.fspath(typed).strip()):
        return None
    address = CacheAddress(_url(text), read_only, _timeout())
    if offline and address.service:
        progress.notice(f"The cache {address.url} is not used, since --offline forbids the network.")
        return None
    return address


def _url(text: str) -> str:
    # What is refused is never repeated, since it may hold a password or a signature.
    scheme, is_url, rest = text.partition("://")
    if not is_url and re.match(rf"({'|'.join(_SERVICES)}):", text, re.IGNORECASE):
        raise InputError("the cache's address lacks its //", _FORMS)
    if not is_url:
        return _folder(places.expanded(text))
    if (scheme := scheme.lower()) == "file" and re.match(r"(localhost)?/", rest):
        return _folder(Path(unquote(urlsplit(text).path)))
    if scheme not in _SERVICES:
        remedy = f"{_FORMS} For a server that is like S3, set AWS_ENDPOINT_URL as well."
        raise InputError("the cache's address is of no known kind", remedy)
    if re.search(r"[@?]", rest):
        raise InputError(
            "the cache's address holds credentials or options",
            "Put them in the environment, as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL and the like.",
        )
    if not re.fullmatch(r"(\w[\w.=+-]*/)+", path := rest.rstrip("/") + "/", re.ASCII):
        raise InputError("the cache's bucket or prefix is no plain name", f"{_FORMS} Keep to letters, digits and -_.")
    return f"{_SERVICES[scheme]}://{path[:-1]}"


def _folder(path: Path) -> str:
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises where a parent is closed to us.
        raise InputError("this is a file, and a cache is a folder", _FORMS, Location(path))
    return str(path.resolve())


def _timeout() -> float:
    if not (typed := os.environ.get(_TIMEOUT, "").strip()):
        return CacheAddress.timeout
    if not re.fullmatch(r"\d{1,5}(\.\d+)?", typed) or not float(typed):
        raise InputError(f"{_TIMEOUT} is {typed[:20]!r}", "Give it a number of seconds, such as 60.")
    return float(typed)
