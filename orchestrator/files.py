"""Writing and locking files so that a crash or a second process does no harm."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator import cancellation

_MARK = ".orchestrator"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def make_ours(folder: Path) -> None:
    """Makes a folder and marks it as holding only what we write. One that exists already stays the user's."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARK).touch()


def is_ours(folder: Path) -> bool:
    return os.access(folder / _MARK, os.F_OK)


def stays_inside(name: str) -> bool:
    """Whether a name that came from elsewhere can be joined to a folder."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Holds a lock against other threads and processes. The kernel frees it if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    while True:
        try:
            lock.acquire(blocking=False)
            break
        except Timeout:
            cancellation.sleep(0.05)
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """Whether a living process is inside `exclusively(path)`."""
    try:
        with FileLock(path).acquire(blocking=False):
            return False
    except Timeout:
        return True
