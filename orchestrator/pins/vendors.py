"""Archives that come from their makers, such as the NDK and KleidiAI."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator

from orchestrator import progress
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.imaging.recipes import Package
from orchestrator.pins.transport import Missing, Transport, Unavailable
from orchestrator.pins.wants import Download, Want
from orchestrator.store.local import Store
from orchestrator.urls import holds_secret


class Vendors:
    transport = Transport()

    def __init__(self, store: Store) -> None:
        self._store = store

    def urls(self, package: Package) -> Iterator[str]:
        return _urls(package.file)

    def resolve(self, want: Want) -> list[Package]:
        return [self._package(each) for each in want.downloads]

    def _package(self, download: Download) -> Package:
        if holds_secret(download.url):
            raise InputError(
                f"the address of {download.name} holds a credential, which the lock would keep",
                "Remove it there, and put it in ORCHESTRATOR_VENDOR_MIRROR as https://USER:PASSWORD@HOST.",
            )
        if not re.fullmatch(r"https?://[^\s@]+", download.url):
            raise InputError(f"the address of {download.name} is no plain web address", "Mend it in the revision.")
        if download.sha256:
            return Package("vendor", download.name, download.version, download.url, download.sha256, download.size)
        what, failure = f"{download.name} {download.version}", Unavailable(download.url, "no mirror")
        for url in _urls(download.url):
            try:
                blob = self.transport.consume(url, self._store.blobs.add)
            except Unavailable as error:
                failure = error
                continue
            self._check(download, blob.sha256)
            return Package("vendor", download.name, download.version, download.url, blob.sha256, blob.size)
        if isinstance(failure, Missing):
            raise InputError(f"there is no {what}: {failure}", "Name another under `pins`.")
        raise InfrastructureError(
            f"could not download {what}: {failure}", "Check the network, or set ORCHESTRATOR_VENDOR_MIRROR."
        )

    def _check(self, download: Download, sha256: str) -> None:
        what = f"{download.name} {download.version}"
        if not download.md5:
            progress.notice(f"No checksum is known for {what}. The lock now holds this download's: {sha256}.")
            return
        with self._store.blobs.path(sha256).open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if found != download.md5:
            raise InfrastructureError(
                f"the download of {what} was refused: its MD5 is {found}, and the revision says {download.md5}",
                "Check the network, and ORCHESTRATOR_VENDOR_MIRROR.",
            )


def _urls(url: str) -> Iterator[str]:
    """A mirror holds each file under its vendor's host and path."""
    mirrors = os.environ.get("ORCHESTRATOR_VENDOR_MIRROR", "").split()
    return iter([f"{mirror.rstrip('/')}/{url.partition('://')[2]}" for mirror in mirrors] or [url])
