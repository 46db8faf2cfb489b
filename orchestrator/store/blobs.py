"""Files named by their SHA-256, which never change and are checked when read, and their compression."""

from __future__ import annotations

import hashlib
import io
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import zstandard

from orchestrator import cancellation, digests, files, progress
from orchestrator.errors import InfrastructureError

_CHUNK = 1 << 20
_SMALL_CHUNK = 1 << 16  # Its memory is reused, where a larger one is mapped afresh.


@dataclass(frozen=True)
class Blob:
    sha256: str
    size: int


class WrongContent(Exception):
    """The bytes are not those that were promised."""


class Blobs:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder = folder
        self._scratch = scratch
        self._checked: set[str] = set()
        self._kept: set[str] = set()
        self._spent = folder.with_name("spent")

    def location(self, sha256: str) -> Path:
        """Where a blob is or would be. Use `path` to read one."""
        return self._folder / sha256[:2] / sha256

    def intact(self, sha256: str) -> bool:
        """Whether the blob is here and whole. A damaged one is removed, so that it gets made again."""
        if sha256 not in self._checked:
            path = self.location(sha256)
            if not path.is_file():
                return False
            if digests.of_file(path) != sha256:
                progress.notice(f"The stored file {sha256[:12]} was damaged and has been dropped.")
                path.unlink(missing_ok=True)
                return False
            self._checked.add(sha256)
        return True

    def path(self, sha256: str) -> Path:
        if not self.intact(sha256):
            raise InfrastructureError(f"the store has lost the file {sha256[:12]}", "Run the command again.")
        return self.location(sha256)

    def add(self, chunks: Iterable[bytes], expected: str | None = None) -> Blob:
        """Stores a stream. If it does not hash to `expected`, nothing is stored."""
        digest = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            partial = Path(folder) / "blob"
            with partial.open("wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                blob = Blob(digest.hexdigest(), file.tell())
            if expected not in (None, blob.sha256):
                raise WrongContent(f"its SHA-256 is {blob.sha256}, not {expected}")
            partial.chmod(0o555)  # Steps get blobs as hard links, and some are programs.
            self.location(blob.sha256).parent.mkdir(parents=True, exist_ok=True)
            partial.replace(self.location(blob.sha256))
        self._checked.add(blob.sha256)
        return blob

    def add_file(self, path: Path, expected: str | None = None) -> Blob:
        return self.add(chunks_of(path), expected)

    def link(self, sha256: str, destination: Path) -> None:
        """For a folder that will be mounted read-only."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(self.path(sha256), destination)
        except OSError:
            shutil.copy(self.path(sha256), destination)

    def copy(self, sha256: str, destination: Path, executable: bool = False) -> None:
        """For the user, who may edit the copy without harm to the store."""
        if destination.is_file() and self._is_copy(sha256, destination):
            return
        with files.replacing(destination) as partial:
            shutil.copyfile(self.path(sha256), partial)
            if executable:
                partial.chmod(0o755)

    def spend(self, sha256: str) -> None:
        """Marks a download that was made for an image, which now holds it."""
        if sha256 not in self._kept:
            self._spent.mkdir(exist_ok=True)
            (self._spent / sha256).touch()

    def keep(self, sha256: str) -> None:
        """It is needed for itself, whatever image holds it."""
        self._kept.add(sha256)
        (self._spent / sha256).unlink(missing_ok=True)

    def spent(self) -> list[Path]:
        """The marks. Each has its blob's name."""
        return [mark for mark in self._spent.glob("*") if digests.is_sha256(mark.name)]

    def _is_copy(self, sha256: str, path: Path) -> bool:
        """Comparing with a blob that has been checked is three times as fast as hashing."""
        if sha256 in self._checked and _are_equal(path, self.location(sha256)):
            return True
        return digests.of_file(path) == sha256

    def locations(self) -> Iterator[Path]:
        return self._folder.glob("*/*")


def chunks_of(path: Path, size: int = _CHUNK) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(size):
            yield chunk


def _are_equal(first: Path, second: Path) -> bool:
    """`filecmp` would trust its earlier answer for a file with the same size and time."""
    with suppress(FileNotFoundError):
        pairs = itertools.zip_longest(chunks_of(first, _SMALL_CHUNK), chunks_of(second, _SMALL_CHUNK))
        return all(one == other for one, other in pairs)
    return False


class _Joined(io.RawIOBase):
    """Chunks, as a file to read."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count


def as_file(chunks: Iterable[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Joined(chunks), _CHUNK)


def compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    for chunk in chunks:
        cancellation.check()
        if piece := compressor.compress(chunk):
            yield piece
    yield compressor.flush()


def decompress(chunks: Iterable[bytes], limit: int | None = None) -> Iterator[bytes]:
    """A stream that is cut short just ends, so the caller must check what it got."""
    reader = zstandard.ZstdDecompressor().stream_reader(as_file(chunks))
    total = 0
    try:
        while piece := reader.read(_CHUNK):
            cancellation.check()
            if limit is not None and (total := total + len(piece)) > limit:
                raise WrongContent(f"it is longer than {limit} bytes")
            yield piece
    except zstandard.ZstdError as error:
        raise WrongContent("it cannot be decompressed") from error
