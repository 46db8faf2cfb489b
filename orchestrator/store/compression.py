"""Zstandard over streams, in constant memory however well the content compresses."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import IO, Any

import zstandard

from orchestrator import cancellation
from orchestrator.store.blobs import WrongContent

_CHUNK = 1 << 20


class Joined(io.RawIOBase):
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
    return io.BufferedReader(Joined(chunks), _CHUNK)


def packed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    for chunk in chunks:
        cancellation.check()
        if piece := compressor.compress(chunk):
            yield piece
    yield compressor.flush()


def unpacked(chunks: Iterable[bytes], limit: int | None = None) -> Iterator[bytes]:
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
