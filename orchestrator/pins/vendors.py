"""Archives that come from their makers, such as the NDK and KleidiAI."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator

from orchestrator import progress
from orchestrator.errors import InfrastructureError, InputError, OrchestratorError
from orchestrator.imaging.recipes import Package
from orchestrator.pins import generated
from orchestrator.pins.arm import arm
from orchestrator.pins.generated import Origin
from orchestrator.pins.transport import Missing, Transport, Unavailable
from orchestrator.pins.wants import Download, Want
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store
from orchestrator.urls import holds_secret


class Vendors:
    """`from_git` gives the commit that an origin names, and a zip of its files."""

    transport = Transport()

    def __init__(self, store: Store, from_git: Callable[[Origin], tuple[str, bytes]] | None = None) -> None:
        self._store, self._from_git = store, from_git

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
        origin = generated.origin(download.url)
        if download.sha256 and not origin:
            return Package("vendor", download.name, download.version, download.url, download.sha256, download.size)
        blob = self._download(download)
        if origin and download.sha256:
            files = generated.files(self._store.blobs.path(blob.sha256).read_bytes())
            if download.sha256 != blob.sha256:
                self._check_by_commit(download, origin, files)
            blob = self._store.blobs.add([generated.packed(files)])
        else:
            self._check(download, blob.sha256)
        return Package("vendor", download.name, download.version, download.url, blob.sha256, blob.size)

    def _download(self, download: Download) -> Blob:
        what = f"{download.name} {download.version}"
        failures = []
        for url in _urls(download.url):
            try:
                return self.transport.consume(url, self._store.blobs.add)
            except Unavailable as error:
                failures.append(error)
        remedy = "Check the network, or set ORCHESTRATOR_VENDOR_MIRROR."
        for failure in failures:
            if not isinstance(failure, Missing) or download.sha256:
                raise InfrastructureError(f"could not download {what}: {failure}", remedy)
        raise InputError(f"there is no {what}: {failures[0]}", "Name another under `pins`.")

    def _check_by_commit(self, download: Download, origin: Origin, files: dict[str, bytes]) -> None:
        what = f"the archive of {download.name} {download.version} no longer has the checksum that the revision names"
        assert self._from_git
        try:
            commit, archive = self._from_git(origin)
        except OrchestratorError as error:
            raise InfrastructureError(
                f"{what}, and its commit is not available to check it against: {error.message}",
                f"Give git a way to {origin.repository}, or put the original archive on ORCHESTRATOR_VENDOR_MIRROR.",
            ) from error
        if path := generated.difference(files, generated.files(archive)):
            raise InfrastructureError(
                f"{what}, and it differs from commit {commit[:12]} in {path}",
                f"Check ORCHESTRATOR_VENDOR_MIRROR, or take it from git: `pins: {{{download.name}: {commit}}}`.",
            )
        progress.notice(f"{what[0].upper()}{what[1:]}. Its files are those of commit {commit[:12]}, so it is used.")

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
    return iter([f"{mirror.rstrip('/')}/{url.partition('://')[2]}" for mirror in mirrors] or arm().addresses(url))
