"""Lists in /out/reads.json what a build read in read-only folders. strace would slow it severalfold.

Usage: trace.watch_build KIND FOLDER... -- COMMAND...

The kernel tells which files and folders were opened, by any program at all. A preloaded library tells which paths
were asked for, those that lead nowhere included. If the kernel saw more than the library, some program went past
the library. Then no list is written, and the host takes all of each commit for read.

Where ccache spares the preprocessor, the paths that this asked for in earlier builds count too: see `Lookups`.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import secrets
import select
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.guest import protocol
from orchestrator.guest.build import compiling
from orchestrator.guest.trace import watch_reads

_WORK = Path("/build")
_LIBRARY = _WORK / "lookups.so"
_LOG = _WORK / "lookups.log"
_PREPROCESS = _WORK / "preprocess"
_PREPROCESSORS_LOG = _WORK / "includes.log"
_IN_OPEN = 0x20
_IN_Q_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")
_GENERATED = "/build/"


@dataclass
class Lookups:
    """What makes ccache's direct mode safe: a note of every path at which the preprocessor looked for a file.

    In direct mode ccache checks the headers that a compiler once read, and runs no preprocessor. It cannot tell that
    a new header now shadows one of them. So its direct entries are filed under a random salt, which is used again only
    while each noted path is still what it was: a file, a folder or nothing. With a new salt ccache runs the
    preprocessor, and still compiles only what has changed.

    A build takes the note out of the cache, and puts it back with its own lookups added. If it is killed, or could not
    be watched, its salt is lost with the note.
    """

    salt: str = field(default_factory=lambda: f"/{secrets.token_hex(16)}")
    kinds: dict[str, str] = field(default_factory=dict)

    @classmethod
    def take(cls, request: bytes) -> Lookups:
        """Those of earlier builds of this request, if they hold for the tree at hand. Else new ones."""
        try:
            noted = cls(**json.loads(_note(request).read_bytes()))
            _note(request).unlink()
        except (OSError, ValueError):
            return cls()
        given = (path for path in noted.kinds if not path.startswith(_GENERATED))
        return cls() if noted._any_changed(given) else noted

    def missed_a_generated_file(self, is_complete: bool) -> bool:
        """Known only after the build. One that stopped early may lack files that it had yet to generate."""
        generated = [path for path in self.kinds if path.startswith(_GENERATED)]
        return self._any_changed(path for path in generated if is_complete or Path(path).exists())

    def put_back(self, request: bytes, paths: Iterable[str]) -> None:
        lasting = (path for path in paths if not _is_temporary(path))
        kinds = {path: _kind(path) for path in lasting} | self.kinds
        _note(request).parent.mkdir(exist_ok=True)
        partial = _note(request).with_name(self.salt.lstrip("/"))
        partial.write_text(json.dumps({"salt": self.salt, "kinds": kinds}))
        partial.replace(_note(request))

    def _any_changed(self, paths: Iterable[str]) -> bool:
        for path in paths:
            if _kind(path) != self.kinds[path]:
                print(f"{path} has come or gone, so every file is preprocessed.")
                return True
        return False


def _note(request: bytes) -> Path:
    name = hashlib.sha256(os.environ["CCACHE_NAMESPACE"].encode() + request).hexdigest()
    return Path(os.environ["CCACHE_DIR"], "lookups", f"{name}.json")


def _is_temporary(path: str) -> bool:
    """ccache's own files, and those of CMake's probes, whose folders have random names."""
    return path.startswith(("/build/ccache/", "/dev/", "/proc/", "/tmp/")) or "/CMakeScratch/" in path


def _kind(path: str) -> str:
    if Path(path).is_dir():
        return "folder"
    return "file" if Path(path).exists() else "absent"


class _Opens:
    """`paths` is real and whole, unless `has_gaps`. `writable` are the folders that are the build's own."""

    def __init__(self, roots: Sequence[str]) -> None:
        folders = [folder for root in roots for folder, _, _ in os.walk(root)]
        self.writable = [folder for folder in folders if not os.statvfs(folder).f_flag & os.ST_RDONLY]
        folders = [folder for folder in folders if folder not in self.writable]
        libc = ctypes.CDLL(None)
        self._queue = libc.inotify_init1(os.O_CLOEXEC)
        self._folders = {
            libc.inotify_add_watch(self._queue, os.fsencode(folder), _IN_OPEN): folder for folder in folders
        }
        self.paths: set[str] = set()
        self.has_gaps = -1 in self._folders

    def collect(self, wait: float) -> None:
        while self._queue >= 0 and select.select([self._queue], [], [], wait)[0]:
            data = os.read(self._queue, 1 << 20)
            at = 0
            wait = 0
            while at < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                if mask & _IN_Q_OVERFLOW:
                    self.has_gaps = True
                elif mask & _IN_OPEN:
                    name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                    self.paths.add(f"{self._folders[watch]}/{name}" if name else self._folders[watch])


def _logged(path: Path) -> set[str]:
    distinct = set()
    rest = b""
    with path.open("rb") as log:
        while chunk := log.read(1 << 20):
            *whole, rest = (rest + chunk).split(b"\0")
            distinct.update(whole)
    return set(map(os.fsdecode, distinct))


def _seen(opens: _Opens, roots: Sequence[str], earlier: Iterable[str]) -> watch_reads.Seen | None:
    if opens.has_gaps or not opens.paths or not _LOG.exists() or not _PREPROCESSORS_LOG.exists():
        print("The build could not be watched, so it holds for this commit alone.")
        return None
    logged = {*_logged(_LOG), *_logged(_PREPROCESSORS_LOG), *earlier}
    asked = {inside for path in logged if (inside := watch_reads.entering(path, roots))}
    if (unseen := opens.paths - asked) and (unseen := unseen - set(map(os.path.realpath, asked))):
        print(f"A program that cannot be watched opened {min(unseen)}, so the build holds for this commit alone.")
        return None
    return {path: ["tried"] for path in asked} | {path: ["read"] for path in opens.paths}


def _run(command: Sequence[str], roots: Sequence[str], salt: str) -> tuple[int, _Opens]:
    source = protocol.GUEST / "lookups.c"
    subprocess.run(["cc", "-shared", "-fPIC", f'-DLOG="{_LOG}"', source, "-o", _LIBRARY], check=True)
    _PREPROCESS.write_text(f'#!/bin/sh\nLOOKUPS_LOG={_PREPROCESSORS_LOG} exec "$@"\n')
    _PREPROCESS.chmod(0o755)
    _LOG.write_bytes(b"")
    _PREPROCESSORS_LOG.write_bytes(b"")
    opens = _Opens(roots)
    settings = {"LD_PRELOAD": str(_LIBRARY), "CCACHE_PREFIX_CPP": str(_PREPROCESS), compiling.SALT: salt}
    with subprocess.Popen(command, env=os.environ | settings) as process:
        while not opens.has_gaps and process.poll() is None:
            opens.collect(wait=0.05)
    opens.collect(wait=0)
    return process.returncode, opens


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def watch(command: Sequence[str], roots: Sequence[str]) -> tuple[int, watch_reads.Seen | None]:
    request = (protocol.IN / "request.json").read_bytes()
    has_ccache = "CCACHE_DIR" in os.environ
    lookups = Lookups.take(request) if has_ccache else Lookups()
    status, opens = _run(command, roots, lookups.salt)
    if lookups.missed_a_generated_file(is_complete=status == 0):
        for folder in (_WORK, protocol.OUT, *map(Path, opens.writable)):
            _empty(folder)
        lookups = Lookups()
        status, opens = _run(command, roots, lookups.salt)
    seen = _seen(opens, roots, lookups.kinds)
    if has_ccache and seen is not None:
        lookups.put_back(request, _logged(_PREPROCESSORS_LOG))
    return status, seen


def serve(kind: str, *words: str) -> None:
    status, seen = watch(words[words.index("--") + 1 :], words[: words.index("--")])
    print(f"The build took {sum(os.times()[:4]):.1f} CPU seconds.")
    protocol.OUT.mkdir(exist_ok=True)
    if seen is not None:
        (protocol.OUT / "reads.json").write_text(json.dumps(seen, sort_keys=True))
    watch_reads.leave(kind, status)


if __name__ == "__main__":
    serve(*sys.argv[1:])
