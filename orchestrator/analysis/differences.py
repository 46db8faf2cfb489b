"""Where two builds of one file differ."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.formats import anatomy
from orchestrator.formats.flatbuffer import Bytes

_MOST = 5
_BLOCK = 1 << 16


def places(first: Path, second: Path) -> list[str]:
    """The first few, as closely as the format is known. Empty if the files are identical."""
    with _mapped(first) as a, _mapped(second) as b:
        if (offset := _first_difference(a, range(len(a)), b, range(len(b)))) is None:
            return []
        before, after, found = anatomy.parts(a), anatomy.parts(b), []
        told: list[range] = []
        for name in before | after if before and after else ():
            was, now = before.get(name, "absent"), after.get(name, "absent")
            if isinstance(was, range) and isinstance(now, range):
                # A part that holds one that was already named adds nothing.
                if (
                    not any(each.start in was for each in told)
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
