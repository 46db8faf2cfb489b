"""Runs a guest program under watch_reads.py's watch, for one step or for many in turn.

Usage: trace.watch_forks KIND FOLDER... -- python3 /in/guest MODULE

It takes steps as turns.py describes. A step that crashes, or leaves a change that cannot be undone, is the last.
With ONLY_LOAD, the first step does nothing but load the program.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from orchestrator.guest import protocol, turns
from orchestrator.guest.trace import forking, watch_reads

_MARK = '"' + "".join(f"\\x{byte:02x}" for byte in forking.MARK.encode())


class _Watched:
    """forking.py under strace, whose output is read as it comes."""

    def __init__(self, module: str, roots: Sequence[str]) -> None:
        self._roots = roots
        command = [sys.executable, str(protocol.GUEST), "trace.forking", module]
        os.mkfifo(watch_reads.TRACE)
        reading = os.open(watch_reads.TRACE, os.O_RDONLY | os.O_NONBLOCK)
        # strace inherits this end, so the trace ends even if strace fails before it opens its own.
        writing = os.open(watch_reads.TRACE, os.O_WRONLY)
        self.process = subprocess.Popen(
            [*watch_reads.STRACE, f"-o{watch_reads.TRACE}", *command],
            env=os.environ | {"WATCHED": " ".join([*roots, str(protocol.IN)])},
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=[writing],
        )
        os.close(writing)
        os.set_blocking(reading, True)
        self._lines = os.fdopen(reading, errors="replace")

    def until_a_mark(self) -> tuple[list[str], watch_reads.Seen]:
        """The mark's words, or none if the program has ended, and all that was seen before it."""
        words: list[str] = []

        def lines() -> Iterator[str]:
            for line in self._lines:
                if _MARK in line:
                    words.extend(watch_reads.decode(line.partition(_MARK)[2].partition('"')[0]).split("/"))
                    return
                yield line

        return words, watch_reads.observe(lines(), self._roots)

    def fork(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"\n")


def _write_reads(*parts: watch_reads.Seen, peak_memory: int = 0) -> None:
    seen = {path: sorted({fact for part in parts for fact in part.get(path, ())}) for path in set().union(*parts)}
    for name, content in (("reads.json", seen), ("usage.json", {"peak_memory": peak_memory})):
        (protocol.OUT / name).unlink(missing_ok=True)
        (protocol.OUT / name).write_text(json.dumps(content, sort_keys=True))


def serve(kind: str, *words: str) -> NoReturn:
    sign = os.environ.pop("STEP_SIGN", None)
    only_load = os.environ.pop("ONLY_LOAD", None)
    watched = _Watched(f"orchestrator.guest.{words[-1]}", words[: words.index("--")])
    mark, loading = watched.until_a_mark()
    # None of the user's code has run yet. It is the loader that asks for the status of each folder of libraries.
    loading = {path: [fact for fact in learned if fact != "status"] for path, learned in loading.items()}
    if not mark:
        _write_reads(loading)
        watch_reads.leave(kind, watched.process.wait())
    watch_reads.TRACE.unlink()
    before = turns.inventory()
    if sign and only_load:
        turns.await_next(sign, 0)
    while True:
        watched.fork()
        mark, seen = watched.until_a_mark()
        status, peak_memory = map(int, mark[1:]) if mark else (watched.process.wait(), 0)
        _write_reads(loading, seen, peak_memory=peak_memory)
        if not (sign and mark and status in (0, 1) and turns.restore(before)):
            watch_reads.leave(kind, status)
        turns.await_next(sign, status)


if __name__ == "__main__":
    serve(*sys.argv[1:])
