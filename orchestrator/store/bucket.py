"""A folder or an object store, through obstore. Each request is bounded in time and in memory."""

from __future__ import annotations

import contextvars
import functools
import os
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import obstore
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, ObjectStore, from_url

from orchestrator import cancellation, files
from orchestrator.store.address import CacheAddress

T = TypeVar("T")

PART = 8 << 20
_PARTS_AT_ONCE = 2
_VENDORS = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_CREDENTIALS = re.compile(
    r"AWS_(ACCESS_KEY_ID|WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_\w+)"
    r"|GOOGLE_(APPLICATION_CREDENTIALS|SERVICE_ACCOUNT\w*|BEARER_TOKEN)"
    r"|AZURE_(STORAGE_\w*(KEY|TOKEN|USE_EMULATOR)|(STORAGE_)?CLIENT_SECRET|FEDERATED_TOKEN_FILE|USE_AZURE_CLI)"
)
_ENDPOINTS = re.compile(r"AWS_ENDPOINT(_URL(_S3)?)?|GOOGLE_BASE_URL|AZURE_(STORAGE_)?ENDPOINT")
_IN_HEADERS = re.compile(
    r"AWS_(ACCESS_KEY_ID|(SESSION_)?TOKEN|(DEFAULT_)?REGION)|GOOGLE_BEARER_TOKEN|AZURE_STORAGE_(ACCOUNT_NAME|TOKEN)"
)
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
_MACHINES_OWN = "ORCHESTRATOR_CACHE_MACHINE_IDENTITY"


class NoSuchObject(Exception):
    """It has no such object, or one that was to be written cannot be completed."""


class BucketError(Exception):
    """It is down, slow, full or closed to us. The text is safe to show."""


class Bucket:
    """Its methods raise NoSuchObject or BucketError. An object appears whole or not at all, whoever else writes it."""

    def __init__(self, address: CacheAddress) -> None:
        self._address = address

    def names(self, folder: str) -> list[str]:
        """Newest first."""
        found = self._call(lambda: obstore.list(self._store, folder).collect())
        return [item["path"].rpartition("/")[2] for item in sorted(found, key=lambda item: item["last_modified"])][::-1]

    def has(self, name: str) -> bool:
        try:
            self._call(lambda: obstore.head(self._store, name))
        except NoSuchObject:
            return False
        return True

    def read(self, name: str) -> Iterator[bytes]:
        """A part at a time, so that a server that trickles meets the time limit and a large file does not."""

        def part(start: int) -> tuple[bytes, int]:
            try:
                reply = obstore.get(self._store, name, options={"range": (start, start + PART)})
            except BaseError as error:  # An object that was cut down to nothing has no first byte.
                if "range" in str(error).lower() and not obstore.head(self._store, name)["size"]:
                    return b"", 0
                raise
            size = reply.meta["size"]
            return bytes(reply.bytes()), size

        start = 0
        size = 1
        while start < size:
            data, size = self._call(functools.partial(part, start))
            start += PART
            yield data

    def write(self, name: str, content: bytes | Iterator[bytes]) -> None:
        try:
            self._call(lambda: obstore.put(self._store, name, content, chunk_size=PART, max_concurrency=_PARTS_AT_ONCE))
        except NoSuchObject:
            raise BucketError("there is no such bucket") from None

    def _call(self, request: Callable[[], T]) -> T:
        context = contextvars.copy_context()
        try:
            return cancellation.abandonable(lambda: context.run(request))
        except FileNotFoundError as error:
            raise (BucketError(_why(error)) if _NO_BUCKET.search(str(error)) else NoSuchObject()) from None
        except (BaseError, OSError, ValueError) as error:
            cancellation.check()
            raise BucketError(_why(error)) from None  # A traceback, too, must not show what the server echoed.

    @functools.cached_property
    def _store(self) -> ObjectStore:
        address = self._address
        if not address.service:
            if not address.read_only:
                files.make_ours(Path(address.url))
            elif not Path(address.url).is_dir():
                raise BucketError("there is no such folder")
            return LocalStore(address.url)
        settings = _settings(_VENDORS[address.service])
        limit = timedelta(seconds=address.timeout)
        client: Any = {"timeout": limit, "connect_timeout": min(limit, timedelta(seconds=5))}
        if any(value.startswith("http://") for value in settings.values()):
            client["allow_http"] = True
        # obstore would otherwise ask the cloud's metadata address, and wait for it on any other machine.
        is_known = os.environ.get(_MACHINES_OWN) == "1" or any(map(_CREDENTIALS.fullmatch, settings))
        config: Any = {} if is_known else {"skip_signature": True}
        retries: Any = {"max_retries": 3, "retry_timeout": limit}
        return from_url(address.url, config=config, client_options=client, retry_config=retries)


def _settings(prefix: str) -> dict[str, str]:
    """Tidies the environment, which obstore reads for itself, and panics at what no request can hold.

    CI gives a fork's pull request its secrets as empty text, and a pasted secret often ends in a line break.
    """
    settings = {name: value.strip() for name, value in os.environ.items() if name.startswith(prefix)}
    for name, value in settings.items():
        if not value:
            os.environ.pop(name, None)
            continue
        os.environ[name] = value
        if _ENDPOINTS.fullmatch(name) and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./%~-]*)?", value, re.ASCII):
            raise BucketError(f"{name} is no address like https://HOST")
        if _IN_HEADERS.fullmatch(name) and not re.fullmatch(r"[!-~]+", value):
            raise BucketError(f"{name} holds a space or a character that cannot be sent")
    return {name: value for name, value in settings.items() if value}


def _why(error: Exception) -> str:
    """In our own words: a server's complaint can quote the key, the token or a signed address."""
    text = str(error)
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or re.search(r"status code: 40[13]", text):
        return "it refuses these credentials"
    if _NO_BUCKET.search(text):
        return "there is no such bucket"
    if status := re.search(r"status code: (\d{3})", text):
        return "it is full" if status[1] == "507" or "Quota" in text else f"it answers with HTTP {status[1]}"
    if number := re.search(r"\(os error (\d+)\)", text):
        return os.strerror(int(number[1])).lower()
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if re.search(r"timed out|TimedOut|Timeout\b", text):
        return "it is too slow"
    return "it does not answer" if re.search("HTTP error|request", text) else "its folder or its settings are wrong"
