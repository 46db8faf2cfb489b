"""A FlatBuffers reader for files that may be damaged.

The `flatbuffers` package has no verifier for Python: it follows any offset, negative ones too. This
reader checks each one, and bounds the total work by the size of the file.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import Any

Bytes = bytes | mmap.mmap
# In a file of gigabytes, a damaged length would otherwise fit. Weights are never read as a list.
_MOST_ITEMS = 1 << 22
_LAYOUTS = {code: struct.Struct("<" + code) for code in "?bBhHiIqQfd"}


class Damaged(ValueError):
    """The bytes do not hold what their own structure promises."""


class _Buffer:
    def __init__(self, data: Bytes) -> None:
        self.data = data
        # Offsets can share a target, so a small file could describe an enormous tree.
        self.budget = 64 * len(data) + 1024

    def take(self, at: int, size: int) -> bytes:
        if at < 0 or at + size > len(self.data):
            raise Damaged("an offset points outside the file")
        self.budget -= size
        if self.budget < 0:
            raise Damaged("its tables repeat more than a real file's can")
        return self.data[at : at + size]

    def number(self, code: str, at: int) -> int:
        layout = _LAYOUTS[code]
        value: int = layout.unpack(self.take(at, layout.size))[0]
        return value


class Table:
    """A table's fields, by slot number. `code` is a format character of `struct`."""

    def __init__(self, buffer: _Buffer, at: int) -> None:
        self._buffer = buffer
        self._at = at
        self._vtable = at - buffer.number("i", at)
        self._vtable_size = buffer.number("H", self._vtable)

    @classmethod
    def root(cls, data: Bytes, at: int = 0) -> Table:
        buffer = _Buffer(data)
        return cls(buffer, at + buffer.number("I", at))

    def number(self, slot: int, code: str, default: int = 0) -> int:
        at = self._field(slot)
        return default if at is None else self._buffer.number(code, at)

    def table(self, slot: int) -> Table | None:
        at = self._target(slot)
        return None if at is None else Table(self._buffer, at)

    def text(self, slot: int) -> str:
        return self.data(slot).decode(errors="replace")

    def data(self, slot: int) -> bytes:
        return self._buffer.take(*self._vector(slot))

    def start(self, slot: int) -> int:
        """Where a vector's items begin in the file."""
        return self._vector(slot, most=len(self._buffer.data))[0]

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(slot)
        data = self._buffer.take(start, count * struct.calcsize("<" + code))
        return struct.unpack(f"<{count}{code}", data)

    def tables(self, slot: int) -> Iterator[Table]:
        start, _ = self._vector(slot)
        for index, offset in enumerate(self.numbers(slot, "I")):
            yield Table(self._buffer, start + 4 * index + offset)

    def table_at(self, slot: int, index: int) -> Table:
        start, count = self._vector(slot)
        if index >= count:
            raise Damaged("an index points beyond its list")
        at = start + 4 * index
        return Table(self._buffer, at + self._buffer.number("I", at))

    def _field(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        offset = self._buffer.number("H", self._vtable + entry) if entry < self._vtable_size else 0
        return self._at + offset if offset else None

    def _target(self, slot: int) -> int | None:
        at = self._field(slot)
        return None if at is None else at + self._buffer.number("I", at)

    def _vector(self, slot: int, most: int = _MOST_ITEMS) -> tuple[int, int]:
        at = self._target(slot)
        if at is None:
            return 0, 0
        if (count := self._buffer.number("I", at)) > most:
            raise Damaged(f"it claims a list of {count:,} items")
        return at + 4, count
