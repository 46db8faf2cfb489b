"""Lists in /out/reads.json what a build read in read-only folders. strace would slow it severalfold.

Usage: watch_build.py KIND FOLDER... -- COMMAND...

The kernel tells which files and folders were opened, by any program at all. A preloaded library tells which paths
were asked for, those that lead nowhere included. If the kernel saw more than the library, some program went past
the library. Then no list is written, and the host takes all of each commit for read.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.guest import protocol, watch_reads
else:
    import protocol
    import watch_reads

_LIBRARY, _LOG = Path("/build/lookups.so"), Path("/build/lookups.log")
_IN_OPEN, _IN_Q_OVERFLOW = 0x20, 0x4000
_EVENT = struct.Struct("iIII")


class _Opens:
    """`paths` is real and whole, unless `has_gaps`."""

    def __init__(self, roots: Sequence[str]) -> None:
        folders = [folder for root in roots for folder, _, _ in os.walk(root)]
        folders = [each for each in folders if os.statvfs(each).f_flag & os.ST_RDONLY]  # Not the build's own.
        libc = ctypes.CDLL(None)
        self._queue = libc.inotify_init1(os.O_CLOEXEC)
        self._folders = {libc.inotify_add_watch(self._queue, os.fsencode(each), _IN_OPEN): each for each in folders}
        self.paths: set[str] = set()
        self.has_gaps = -1 in self._folders

    def collect(self, wait: float) -> None:
        while self._queue >= 0 and select.select([self._queue], [], [], wait)[0]:
            data, at, wait = os.read(self._queue, 1 << 20), 0, 0
            while at < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                if mask & _IN_Q_OVERFLOW:
                    self.has_gaps = True
                elif mask & _IN_OPEN:
                    name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                    self.paths.add(f"{self._folders[watch]}/{name}" if name else self._folders[watch])


def _asked() -> Iterator[str]:
    distinct, rest = set(), b""
    with _LOG.open("rb") as log:
        while chunk := log.read(1 << 20):
            *whole, rest = (rest + chunk).split(b"\0")
            distinct.update(whole)
    return map(os.fsdecode, distinct)


def _seen(opens: _Opens, roots: Sequence[str]) -> watch_reads.Seen | None:
    if opens.has_gaps or not opens.paths or not _LOG.exists():
        print("The build could not be watched, so it holds for this commit alone.")
        return None
    asked = {inside for path in _asked() if (inside := watch_reads.entering(path, roots))}
    if (unseen := opens.paths - asked) and (unseen := unseen - set(map(os.path.realpath, asked))):
        print(f"A program that cannot be watched opened {min(unseen)}, so the build holds for this commit alone.")
        return None
    return {path: ["tried"] for path in asked} | {path: ["read"] for path in opens.paths}


def watch(command: Sequence[str], roots: Sequence[str]) -> tuple[int, watch_reads.Seen | None]:
    source = Path(__file__).with_name("lookups.c")
    subprocess.run(["cc", "-shared", "-fPIC", f'-DLOG="{_LOG}"', source, "-o", _LIBRARY], check=True)
    _LOG.write_bytes(b"")
    opens = _Opens(roots)
    with subprocess.Popen(command, env=os.environ | {"LD_PRELOAD": str(_LIBRARY)}) as process:
        while not opens.has_gaps and process.poll() is None:
            opens.collect(wait=0.05)
    opens.collect(wait=0)
    return process.returncode, _seen(opens, roots)


def serve(kind: str, *words: str) -> None:
    status, seen = watch(words[words.index("--") + 1 :], words[: words.index("--")])
    protocol.OUT.mkdir(exist_ok=True)
    if seen is not None:
        (protocol.OUT / "reads.json").write_text(json.dumps(seen, sort_keys=True))
    watch_reads.leave(kind, status)


if __name__ == "__main__":
    serve(*sys.argv[1:])
