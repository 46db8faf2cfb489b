"""Zips that GitHub and GitLab generate from a commit. Their bytes change over the years, and their files do not.

So the lock holds the hash of the files, packed in one fixed way.
"""

from __future__ import annotations

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator import digests
from orchestrator.imaging.recipes import Package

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


def origin(url: str) -> Origin | None:
    """None for any other address, such as that of a file which its maker uploaded."""
    found = _GITLAB.fullmatch(url) or _GITHUB.fullmatch(url)
    return Origin(found[1], found[2]) if found else None


def files(archive: bytes) -> dict[str, bytes]:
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
    if not origin(package.file):
        return chunks
    archive = b"".join(chunks)
    return iter([archive if digests.of_bytes(archive) == package.sha256 else packed(files(archive))])


def difference(ours: Mapping[str, bytes], theirs: Mapping[str, bytes]) -> str | None:
    """The first path at which they differ. Line endings do not count, since a server may convert them."""
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            return name
        if ours[name].replace(b"\r\n", b"\n") != theirs[name].replace(b"\r\n", b"\n"):
            return name
    return None
