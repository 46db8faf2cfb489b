"""Where two builds of one file differ."""

from __future__ import annotations

import json
import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.formats import pte
from orchestrator.formats.flatbuffer import Bytes, Table

# A part is a span of the file's bytes, or a value that was read from it.
Parts = dict[str, range | str]

_LONGEST_TEXT = 16 << 20
_NO_BITS = 8
_IN_A_SEGMENT = 1

_MOST = 5
_BLOCK = 1 << 16


def parts(data: Bytes) -> Parts:
    """Empty for a format that is unknown here, and for a damaged file."""
    with suppress(ValueError, IndexError, struct.error, RecursionError):
        if data[4:8] == b"ET12":
            return dict(_program(data))
        if data[:4] == b"\x7fELF":
            return dict(_sections(data))
        if len(data) <= _LONGEST_TEXT and data.find(b"\0") < 0:
            text = data[:].decode()
            with suppress(ValueError):
                return dict(_fields(json.loads(text), ""))
            return {f"line {number}": line for number, line in enumerate(text.splitlines(), 1)}
    return {}


def _program(data: Bytes) -> Iterator[tuple[str, range | str]]:
    root = Table.root(data)
    start = int.from_bytes(data[24:32], "little") if data[8:12] == b"eh00" else 0
    segments = [range(at := start + segment.number(0, "Q"), at + segment.number(1, "Q")) for segment in root.tables(4)]
    constants = list(_constants(root.table(5), segments))
    for plan, method in zip(root.tables(1), pte.parse(data).methods, strict=True):
        name = f"method {method.name}"
        for field in ("inputs", "outputs", "operators", "delegates", "planned_bytes"):
            yield f"{name}, {field}", str(getattr(method, field))
        for index, value in enumerate(plan.tables(2)):
            described = pte.value_of(value)
            body = value.table(1)
            scalar = {"int": "q", "bool": "B", "float": "d"}.get(described.kind)
            yield f"{name}, values[{index}]", str(body.number(0, scalar) if body and scalar else described)
            if body and described.kind == "tensor" and not body.table(6) and 0 < body.number(5, "I") < len(constants):
                tensor = f"{described.dtype}{list(described.shape)}"
                yield f"constant_segment, the {tensor} of {name}, values[{index}]", constants[body.number(5, "I")]
        for index, delegate in enumerate(plan.tables(7)):
            if (place := delegate.table(1)) and place.number(0, "b") == _IN_A_SEGMENT:
                yield f"{name}, delegates[{index}], the data of {delegate.text(0)}", segments[place.number(1, "I")]
    for index, named in enumerate(root.tables(7)):
        yield f"named_data[{index}], a delegate's weights", segments[named.number(1, "I")]
    yield "the flatbuffer", range(start or len(data))
    yield from ((f"segments[{index}]", segment) for index, segment in enumerate(segments))


def _constants(offsets: Table | None, segments: list[range]) -> Iterator[range]:
    if offsets and segments:
        segment, starts = segments[offsets.number(0, "I")], offsets.numbers(1, "Q")
        yield from (segment[start:end] for start, end in zip(starts, (*starts[1:], None), strict=False))


def _sections(data: Bytes) -> Iterator[tuple[str, range]]:
    order = ">" if data[5] == 2 else "<"
    is_wide = data[4] == 2
    table, step, count, names = struct.unpack_from(order + ("40xQ10xHHH" if is_wide else "32xI10xHHH"), data)
    layout = order + ("II16xQQ" if is_wide else "II8xII")
    headers = [struct.unpack_from(layout, data, table + index * step) for index in range(count)]
    for name, kind, start, size in headers[1:]:
        at = headers[names][2] + name
        if kind != _NO_BITS:
            yield f"section {data[at : data.find(bytes(1), at)].decode()}", range(start, start + size)


def _fields(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _fields(item, f"{path}[{index}]")
    else:
        yield f"field {path.removeprefix('.')}", json.dumps(value)


def places(first: Path, second: Path) -> list[str]:
    """The first few, as closely as the format is known. Empty if the files are identical."""
    with _mapped(first) as a, _mapped(second) as b:
        if (offset := _first_difference(a, range(len(a)), b, range(len(b)))) is None:
            return []
        before = parts(a)
        after = parts(b)
        found = []
        told: list[range] = []
        for name in before | after if before and after else ():
            was, now = before.get(name, "absent"), after.get(name, "absent")
            if isinstance(was, range) and isinstance(now, range):
                # A part that holds one that was already named adds nothing.
                if (
                    not any(span.start in was for span in told)
                    and (at := _first_difference(a, was, b, now)) is not None
                ):
                    found.append(f"{name}: {_how(at, len(was), len(now))}")
                    told.append(was)
            elif was != now:
                found.append(f"{name}: {_brief(was)} became {_brief(now)}")
        more = [f"and {len(found) - _MOST} more places"] if len(found) > _MOST else []
        return [*found[:_MOST], *more] or [_how(offset, len(a), len(b))]


def _first_difference(a: Bytes, in_a: range, b: Bytes, in_b: range) -> int | None:
    for done in range(0, shared := min(len(in_a), len(in_b)), _BLOCK):
        end = min(done + _BLOCK, shared)
        left, right = a[in_a.start + done : in_a.start + end], b[in_b.start + done : in_b.start + end]
        if left != right:
            return done + next((index for index, (x, y) in enumerate(zip(left, right, strict=False)) if x != y), 0)
    return None if len(in_a) == len(in_b) else shared


def _how(offset: int, was: int, now: int) -> str:
    return f"from byte {offset:,} of {was:,}" + (f", which became {now:,} bytes" if now != was else "")


def _brief(part: range | str) -> str:
    return f"{len(part):,} bytes" if isinstance(part, range) else part if len(part) < 100 else f"{part[:100]}..."


@contextmanager
def _mapped(path: Path) -> Iterator[Bytes]:
    if not path.stat().st_size:
        yield b""
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data
