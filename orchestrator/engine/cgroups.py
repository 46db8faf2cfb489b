"""What a private engine needs of cgroup v2 when it is started inside a container, such as a CI job's."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from pathlib import Path

TOP = Path("/sys/fs/cgroup")
_ATTEMPTS = 20


def allow_nesting() -> None:
    """A group that holds processes cannot give its children limits, so the container's move to a child of their own.

    The machine's own top group is exempt from that rule, has no `cgroup.type`, and is left alone.
    """
    if not os.access(TOP / "cgroup.type", os.W_OK):
        return
    controllers = " ".join(f"+{name}" for name in (TOP / "cgroup.controllers").read_text().split())
    for _ in range(_ATTEMPTS):
        _move_processes(TOP / "init")
        try:
            (TOP / "cgroup.subtree_control").write_text(controllers)
            return
        except OSError as error:
            if error.errno != errno.EBUSY:  # Which means that a process began meanwhile.
                raise


def _move_processes(child: Path) -> None:
    for process in (TOP / "cgroup.procs").read_text().split():
        child.mkdir(exist_ok=True)
        with suppress(ProcessLookupError):
            (child / "cgroup.procs").write_text(process)


def memory_limit() -> int | None:
    """That of the container that we are in. An engine in there reports the whole machine's memory."""
    with suppress(OSError, ValueError):
        return int((TOP / "memory.max").read_text())
    return None
