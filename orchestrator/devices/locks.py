"""One run at a time on a device, and no build beside a timing, for all the processes and users of this host."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator import cancellation, progress


@contextmanager
def held(fingerprint: str, name: str) -> Iterator[None]:
    """Waits for its turn. The kernel frees the device if its holder dies."""
    with _locked(f"device-{fingerprint[:24]}", fcntl.LOCK_EX, f"wait for another run to finish with {name}"):
        yield


@contextmanager
def host_alone() -> Iterator[None]:
    """For a timing on this host. It shuts the door first, so that a stream of builds cannot keep it waiting."""
    waiting = "wait for other runs on this host to pause"
    with _locked("host-door", fcntl.LOCK_EX, waiting), _locked("host", fcntl.LOCK_EX, waiting):
        yield


@contextmanager
def host_shared() -> Iterator[None]:
    """For work that would disturb a timing on this host."""
    waiting = "wait for another run's timings"
    with ExitStack() as inside:
        with _locked("host-door", fcntl.LOCK_SH, waiting):
            inside.enter_context(_locked("host", fcntl.LOCK_SH, waiting))
        yield


@contextmanager
def _locked(name: str, mode: int, waiting: str) -> Iterator[None]:
    # Not in ORCHESTRATOR_HOME or TMPDIR, which differ between runs. A folder, since any user can open
    # one to lock it, while a lock library would have to write to a file that another user owns.
    folder = Path(os.environ.get("ORCHESTRATOR_LOCKS") or "/tmp") / f"orchestrator-{name}.lock"
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o755)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not _take(descriptor, mode):
            with progress.activity(waiting):
                while not _take(descriptor, mode):
                    cancellation.sleep(0.1)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
