"""Who is using an engine now. A session is a lock, so it ends even when its process is killed."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from orchestrator import files


def roll_call(folder: Path) -> AbstractContextManager[None]:
    """While this is held, no session begins."""
    return files.exclusively(folder / "sessions.lock")


@contextmanager
def session(folder: Path) -> Iterator[str]:
    name = secrets.token_hex(8)
    with ExitStack() as stack:
        with roll_call(folder):
            stack.enter_context(files.exclusively(folder / "sessions" / name))
        yield name


def living(folder: Path) -> set[str]:
    """Forgets the sessions that ended. Call it inside `roll_call`."""
    names = set()
    for path in (folder / "sessions").glob("[0-9a-f]" * 16):
        if files.is_held(path):
            names.add(path.name)
        else:
            path.unlink(missing_ok=True)
    return names
