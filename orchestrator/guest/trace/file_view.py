"""Makes Python show of a step's input files only what the cache's key holds.

One `stat` call returns a file's size, times, inode and owner together, so the watcher cannot tell which of them a model
uses. Here Python's calls are replaced. The type, the size and the executable bit are real. A time is real too, and is
fetched when it is used, by a call that the watcher takes for `status`. The rest is fixed, and listings are sorted.
A call that goes round this module is also taken for `status`, so it may cost a cache hit but never gives a wrong one.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import posix
import re
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.guest.trace import watch_reads

_stat = os.stat
_fstat = os.fstat
_listdir = os.listdir
_scandir = os.scandir

_MARK = ".orchestrator"
_LEDGER = ".orchestrator-files"
_LITTER = re.compile(
    r"\.git(ignore|attributes|keep|modules)|\.(docker|hg)ignore|\.editorconfig|\.(idea|vscode|ipynb_checkpoints)"
    r"|\.(mypy|pytest|ruff)_cache|\.DS_Store|\._.+|Thumbs\.db|desktop\.ini|\..+\.sw[a-p]|.+~|\.#.+|#.+#"
)
_AS_FOLDER = os.O_PATH | os.O_DIRECTORY
_FIXED_TIME = 315532800
_FIELDS = tuple(f"st_{name}" for name in ("mode", "ino", "dev", "nlink", "uid", "gid", "size"))
_PASSING_ON = (__file__, "genericpath>", "/genericpath.py")
# They ask only whether their own copy of a source file is still good.
_CACHES = ("/linecache.py", "importlib._bootstrap_external>")

_roots: list[str] = []
_own: list[str] = []


def install(roots: Sequence[str], own: str | None) -> None:
    """`own` is the root that is the user's folder. The others' files were written for the step, at no set time."""
    _roots[:] = roots
    _own[:] = [own] if own else []
    replacements: dict[str, Callable[..., Any]] = {
        "stat": _shown_stat,
        "lstat": _shown_lstat,
        "fstat": _shown_fstat,
        "listdir": _shown_listdir,
        "scandir": _Entries,
    }
    for name, replacement in replacements.items():
        for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if getattr(os, name) in supported:
                supported.add(replacement)
        setattr(os, name, replacement)
        setattr(posix, name, replacement)


def _time(field: str, kind: Callable[[int], float], scale: int = 1) -> property:
    def fetch(status: _Status) -> float:
        frame = sys._getframe()
        while frame.f_code.co_filename.endswith(_PASSING_ON) and frame.f_back:
            frame = frame.f_back
        asker = frame.f_code.co_filename
        if _is_under(status.path, _own) and not asker.endswith(_CACHES):
            real: float = getattr(_stat(status.path, follow_symlinks=False), field)
            return real
        if _is_under(asker, _own):
            raise RuntimeError(f"{status.path} is a copy with no time of its own, so choose the file by its name")
        return kind(_FIXED_TIME * scale)

    return property(fetch)


class _Status:
    """In the place of `os.stat_result`, for the file whose real path is `path`."""

    st_dev = st_nlink = 1
    st_rdev = 0
    st_blksize = 4096
    # Reading a file changes its access time, so no key could hold that.
    st_atime = st_mtime = _time("st_mtime", float)
    st_atime_ns = st_mtime_ns = _time("st_mtime_ns", int, 10**9)
    st_ctime = _time("st_ctime", float)
    st_ctime_ns = _time("st_ctime_ns", int, 10**9)

    def __init__(self, path: str, real: os.stat_result) -> None:
        self.path = path
        is_folder = stat.S_ISDIR(real.st_mode)
        self.st_mode = stat.S_IFMT(real.st_mode) | (0o755 if is_folder or real.st_mode & stat.S_IXUSR else 0o644)
        self.st_size = 4096 if is_folder else real.st_size
        self.st_blocks = -(-self.st_size // 512)
        self.st_ino = int.from_bytes(hashlib.sha256(os.fsencode(path)).digest()[:7], "big")
        self.st_uid = self.st_gid = 0

    def __len__(self) -> int:
        return len(_FIELDS) + 3

    def __getitem__(self, index: int | slice) -> Any:
        fields = (*_FIELDS, "st_atime", "st_mtime", "st_ctime")[index]
        if isinstance(fields, str):
            return int(getattr(self, fields))
        return tuple(int(getattr(self, field)) for field in fields)


def _shown_stat(path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
    if isinstance(path, int):
        return _shown_fstat(path)
    if _is_of_the_image(path):
        own = _lstat_in_the_image(path)
        return _stat(path) if follow_symlinks and stat.S_ISLNK(own.st_mode) else own
    with _opened(path, os.O_PATH | (0 if follow_symlinks else os.O_NOFOLLOW), dir_fd) as descriptor:
        return _shown_fstat(descriptor)


@functools.cache
def _lstat_in_the_image(path: str) -> os.stat_result:
    """The image is read-only. Loading torch asks about the same paths 40,000 times, and strace slows each."""
    return _stat(path, follow_symlinks=False)


def _shown_lstat(path: Any, *, dir_fd: int | None = None) -> Any:
    return _shown_stat(path, dir_fd=dir_fd, follow_symlinks=False)


def _shown_fstat(fd: int) -> Any:
    real = _fstat(fd)
    path = _path_of(fd)
    return _Status(path, real) if _is_under(path, _roots) else real


class _Entry:
    """In the place of `os.DirEntry`. A listing says only whether a name is a link, a folder or a file."""

    def __init__(self, real: os.DirEntry[str], folder: Any) -> None:
        self.name = os.fsencode(real.name) if isinstance(folder, bytes) else real.name
        self._dir_fd = folder if isinstance(folder, int) else None
        self.path = self.name if isinstance(folder, int) else os.path.join(folder, self.name)  # noqa: PTH118
        self._is_link = real.is_symlink()
        self._is_dir = real.is_dir(follow_symlinks=False)
        self._is_file = real.is_file(follow_symlinks=False)

    def __fspath__(self) -> str | bytes:
        return self.path

    def is_symlink(self) -> bool:
        return self._is_link

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if self._is_link and follow_symlinks:
            # Asked so that the watcher knows that a link to any file would have given the same answer.
            with suppress(FileNotFoundError, NotADirectoryError), _opened(self, _AS_FOLDER, self._dir_fd):
                return True
        return self._is_dir

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if self._is_link and follow_symlinks:
            with suppress(FileNotFoundError):
                return stat.S_ISREG(self.stat().st_mode)
        return self._is_file

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return _shown_stat(self.path, dir_fd=self._dir_fd, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return int(self.stat(follow_symlinks=False).st_ino)


class _Entries:
    """In the place of what `os.scandir` returns."""

    def __init__(self, path: Any = None) -> None:
        self._entries = iter(_listed(path))

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _shown_listdir(path: Any = None) -> list[Any]:
    return _listdir(path) if _is_of_the_image(path) else [entry.name for entry in _listed(path)]


def _listed(path: Any) -> list[Any]:
    folder = path if isinstance(path, int) else os.fspath("." if path is None else path)
    with _opened(folder, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
        if not _is_under(real := _path_of(descriptor), _roots):
            return list(_scandir(folder))
        # To the watcher this says `read`. A listing that it sees being made is unsorted, and hides nothing.
        os.close(os.open(real, os.O_RDONLY))
        with _unwatched():
            entries = sorted(_scandir(descriptor), key=lambda entry: entry.name)
            if _is_under(real, _own):
                entries = _visible(Path(real), entries)
        return [_Entry(entry, folder) for entry in entries]


def _visible(folder: Path, entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """Without our own output, and what other tools leave. The host's `files.visible_entries` has the same rule."""
    if folder.name == ".git":
        return []
    hidden = {_MARK, _LEDGER, "__pycache__"}
    with suppress(OSError):
        for line in (folder / _LEDGER).read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                name, _ = json.loads(line)
                hidden.add(name)
    shown = (entry for entry in entries if entry.name not in hidden and not _is_litter(entry.name))
    return [entry for entry in shown if not _holds_only_ours(folder, entry)]


def _is_litter(name: str) -> bool:
    return (name.startswith(".") and name.endswith(".partial")) or bool(_LITTER.fullmatch(name))


def _holds_only_ours(parent: Path, entry: os.DirEntry[str]) -> bool:
    if not entry.is_dir(follow_symlinks=False) or not os.access((folder := parent / entry.name) / _MARK, os.F_OK):
        return False
    return not os.access(folder / _LEDGER, os.F_OK) or not _visible(folder, list(_scandir(str(folder))))


@contextmanager
def _unwatched() -> Iterator[None]:
    os.access(watch_reads.PAUSE, os.F_OK)
    try:
        yield
    finally:
        os.access(watch_reads.RESUME, os.F_OK)


@contextmanager
def _opened(path: Any, flags: int, dir_fd: int | None = None) -> Iterator[int]:
    descriptor = os.dup(path) if isinstance(path, int) else os.open(path, flags, dir_fd=dir_fd)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _path_of(descriptor: int) -> str:
    return os.readlink(f"/proc/self/fd/{descriptor}")  # noqa: PTH115


def _is_of_the_image(path: Any) -> bool:
    """A short cut for the thousands of look-ups of an import."""
    return isinstance(path, str) and f"{path}/".startswith("/usr/") and ".." not in path


def _is_under(path: str, roots: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{root}/") for root in roots)
