"""Writing and locking files so that a crash or a second process does no harm."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator import cancellation, ownership


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if the block finishes.

    In an output folder, it is an error if `path` is someone else's file.
    """
    make_folder(path.parent)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        ownership.take(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        ownership.enter(folder)
        folder.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    """Removes a file or a folder, if it is there. In an output folder, other people's files stay."""
    if path.is_dir() and not path.is_symlink():
        for inner in list(path.iterdir()):
            remove(inner)
        if not any(path.iterdir()):
            path.rmdir()
    elif not ownership.is_foreign(path):
        path.unlink(missing_ok=True)


def make_ours(folder: Path) -> None:
    """Makes a folder and marks it as one that we made. One that exists already stays the user's."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ownership.MARK).touch()


def is_ours(folder: Path) -> bool:
    return os.access(folder / ownership.MARK, os.F_OK)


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
