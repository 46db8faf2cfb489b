"""Loads a guest program once, and runs it in a fresh fork for each line of standard input.

Usage: trace.forking MODULE

No user's code ever runs in this process, so each fork starts from the same state. Each fork calls the module's `main`.
Its `load`, if it has one, is called once before. PRELOAD names further modules to
import once, each perhaps with `:FUNCTION` to call. A revision may lack any of them. WATCHED and OWN_FOLDER are for
file_view.py.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from orchestrator.guest.trace import file_view

MARK = "/.forking/"
_SET_CHILD_SUBREAPER = 36


def _mark(*words: object) -> None:
    """Speaks through the trace, so that it comes in order with the calls before it."""
    os.access(MARK + "/".join(map(str, words)), os.F_OK)


def _in_the_fork(main: Callable[[], object]) -> NoReturn:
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
    """As a subreaper, this process inherits whatever a step leaves running."""
    with suppress(ChildProcessError):
        while True:
            for path in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError):
                    if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(path.parent.name), signal.SIGKILL)
            os.wait()


def serve(name: str) -> None:
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    file_view.install(os.environ.pop("WATCHED").split(), os.environ.pop("OWN_FOLDER", None))
    program = importlib.import_module(name)
    getattr(program, "load", lambda: None)()
    for module, _, function in (entry.partition(":") for entry in os.environ.pop("PRELOAD", "").split()):
        with suppress(Exception):
            imported = importlib.import_module(module)
            if function:
                getattr(imported, function)()
    _mark("loaded")
    while os.read(0, 1):
        if not (fork := os.fork()):
            _in_the_fork(program.main)
        _, status, usage = os.wait4(fork, 0)
        _end_leftovers()
        _mark("ended", os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024)
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
