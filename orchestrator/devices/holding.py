"""One run at a time on a device, among all the processes, stores and users of this host."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator import cancellation, progress


@contextmanager
def held(fingerprint: str, name: str) -> Iterator[None]:
    """Waits for its turn. The kernel frees the device if its holder dies."""
    # Not in ORCHESTRATOR_HOME or TMPDIR, which differ between runs. A folder, since any user can open
    # one to lock it, while a lock library would have to write to a file that another user owns.
    folder = Path("/tmp") / f"orchestrator-device-{fingerprint[:24]}.lock"
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o755)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not _take(descriptor):
            with progress.activity(f"wait for another run to finish with {name}"):
                while not _take(descriptor):
                    cancellation.sleep(0.1)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
