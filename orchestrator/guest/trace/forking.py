"""Loads a guest program once, and runs it in a fresh fork for each line of standard input.

Usage: trace.forking MODULE

No user's code ever runs in this process, so each fork starts from the same state. Each fork calls the module's `main`.
Its `load`, if it has one, is called once before. PRELOAD names further modules to
import once, each perhaps with `:FUNCTION` to call. A revision may lack any of them. WATCHED and OWN_FOLDER are for
file_view.py.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
from contextlib import suppress

from orchestrator.guest import turns
from orchestrator.guest.trace import file_view

MARK = "/.forking/"


def _mark(*words: object) -> None:
    """Speaks through the trace, so that it comes in order with the calls before it."""
    os.access(MARK + "/".join(map(str, words)), os.F_OK)


def _read_module(_: object, path: str) -> bytes:
    """Python's own way asks twice for the file's status, which is a third of what strace sees of loading torch."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
    finally:
        os.close(descriptor)


def serve(name: str) -> None:
    importlib.machinery.SourceFileLoader.get_data = _read_module  # type: ignore[method-assign,assignment]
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
        _mark("ended", *turns.in_a_fork(program.main))
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
