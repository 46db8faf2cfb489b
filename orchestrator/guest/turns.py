"""Lets one container take steps in turn, each in a fork, so that none finds anything of the one before.

If STEP_SIGN is set, the container prints that and the status after a step, and takes another for each line of standard
input. The caller meanwhile changes what /in and /out hold.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_SET_CHILD_SUBREAPER = 36
_WRITABLE = (Path("/tmp"), Path("/dev/shm"), Path("/dev/mqueue"))

Inventory = dict[Path, tuple[int, ...]]


def serve(main: Callable[[], object]) -> NoReturn:
    """For a step that needs no watcher. One that fails is the last, since only then does the engine say why."""
    sign = os.environ.pop("STEP_SIGN", None)
    before = inventory()
    while True:
        status, _ = in_a_fork(main)
        if status or not sign or not restore(before):
            sys.exit(128 - status if status < 0 else status)
        await_next(sign, status)


def await_next(sign: str, status: int) -> None:
    print(f"{sign}{status}", end="", flush=True)
    if not sys.stdin.readline():
        sys.exit(status)


def adopt_orphans() -> None:
    """From now on, this process inherits whatever its descendants leave running."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def in_a_fork(main: Callable[[], object]) -> tuple[int, int]:
    """Its `returncode` and its peak memory, once all that it started has been ended."""
    adopt_orphans()
    if not (fork := os.fork()):
        _call_and_exit(main)
    _, status, usage = os.wait4(fork, 0)
    _end_leftovers()
    return os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024


def _call_and_exit(main: Callable[[], object]) -> NoReturn:
    """It ends without the interpreter's tidying, which for torch takes a second."""
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        main()
        status = 0
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(status)


def _end_leftovers() -> None:
    with suppress(ChildProcessError):
        while True:
            for path in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError):
                    if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(path.parent.name), signal.SIGKILL)
            os.wait()


def inventory(paths: Sequence[Path] = _WRITABLE) -> Inventory:
    found: Inventory = {}
    for path in filter(os.path.lexists, paths):
        status = path.lstat()
        is_folder = stat.S_ISDIR(status.st_mode)
        found[path] = (status.st_mode, status.st_ino, 0 if is_folder else status.st_ctime_ns)
        found |= inventory([*path.iterdir()]) if is_folder else {}
    return found


def restore(before: Inventory) -> bool:
    """Removes what a step added, and says whether all is then as it was."""
    try:
        for path in inventory().keys() - before.keys():
            if path.parent in before:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        return inventory() == before
    except (OSError, RecursionError):
        return False
