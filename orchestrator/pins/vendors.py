"""Archives that come from their makers, such as the NDK and KleidiAI.

GitHub and GitLab generate their zips from a commit. The bytes change over the years, and the files do not.
So the lock holds the hash of the files, packed in one fixed way.
"""

from __future__ import annotations

import hashlib
import io
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from orchestrator import digests, progress
from orchestrator.errors import InfrastructureError, InputError, OrchestratorError
from orchestrator.imaging.recipes import Package
from orchestrator.pins.releases import arm
from orchestrator.pins.requirements import Download, Requirement
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store
from orchestrator.urls import holds_secret

_GITLAB = re.compile(r"(https?://.+)/-/archive/(.+)/[^/]+\.zip")
_GITHUB = re.compile(r"(https?://.+?)/archive/(.+)\.zip")


@dataclass(frozen=True)
class Origin:
    """What an archive was generated from. `ref` is a commit or a tag."""

    repository: str
    ref: str

    @property
    def is_commit(self) -> bool:
        return bool(re.fullmatch(r"[0-9a-f]{40}", self.ref))


def origin_of(url: str) -> Origin | None:
    """None for any other address, such as that of a file which its maker uploaded."""
    found = _GITLAB.fullmatch(url) or _GITHUB.fullmatch(url)
    return Origin(found[1], found[2]) if found else None


def zip_files(archive: bytes) -> dict[str, bytes]:
    """By their paths below its top folder. What is no zip has none."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            entries = [entry for entry in zipped.infolist() if not entry.filename.endswith("/")]
            return {entry.filename.partition("/")[2]: zipped.read(entry) for entry in entries}
    except (zipfile.BadZipFile, zlib.error, NotImplementedError):
        return {}


def packed(contents: Mapping[str, bytes]) -> bytes:
    """Locks hold hashes of this, so it must never change."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar:
        for name, content in sorted(contents.items()):
            entry = tarfile.TarInfo(f"source/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return output.getvalue()


def as_locked(package: Package, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A download in the form that the lock has the hash of, which may also be the zip's own bytes."""
    if not origin_of(package.file):
        return chunks
    archive = b"".join(chunks)
    return iter([archive if digests.of_bytes(archive) == package.sha256 else packed(zip_files(archive))])


def difference(ours: Mapping[str, bytes], theirs: Mapping[str, bytes]) -> str | None:
    """The first path at which they differ. Line endings do not count, since a server may convert them."""
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            return name
        if ours[name].replace(b"\r\n", b"\n") != theirs[name].replace(b"\r\n", b"\n"):
            return name
    return None


class Vendors:
    """`from_git` gives the commit that an origin names, and a zip of its files."""

    def __init__(self, store: Store, from_git: Callable[[Origin], tuple[str, bytes]] | None = None) -> None:
        from orchestrator.pins.transport import Transport  # A cached run needs this module, and not `requests`.

        self.transport = Transport()
        self._store = store
        self._from_git = from_git

    def urls(self, package: Package) -> Iterator[str]:
        return _urls(package.file)

    def resolve(self, requirement: Requirement) -> list[Package]:
        return [self._package(download) for download in requirement.downloads]

    def _package(self, download: Download) -> Package:
        if holds_secret(download.url):
            raise InputError(
                f"the address of {download.name} holds a credential, which the lock would keep",
                "Remove it there, and put it in ORCHESTRATOR_VENDOR_MIRROR as https://USER:PASSWORD@HOST.",
            )
        if not re.fullmatch(r"https?://[^\s@]+", download.url):
            raise InputError(f"the address of {download.name} is no plain web address", "Fix it in the revision.")
        origin = origin_of(download.url)
        if download.sha256 and not origin:
            return Package("vendor", download.name, download.version, download.url, download.sha256, download.size)
        blob = self._download(download)
        if origin and download.sha256:
            files = zip_files(self._store.blobs.path(blob.sha256).read_bytes())
            if download.sha256 != blob.sha256:
                self._check_by_commit(download, origin, files)
            blob = self._store.blobs.add([packed(files)])
        else:
            self._check(download, blob.sha256)
        return Package("vendor", download.name, download.version, download.url, blob.sha256, blob.size)

    def _download(self, download: Download) -> Blob:
        from orchestrator.pins.transport import FetchError, Missing

        what = f"{download.name} {download.version}"
        failures = []
        for url in _urls(download.url):
            try:
                return self.transport.consume(url, self._store.blobs.add)
            except FetchError as error:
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
        if path := difference(files, zip_files(archive)):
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
