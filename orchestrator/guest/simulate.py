"""Boots firmware on a simulator, and stops that once the firmware has said its last. The host judges the log."""

from __future__ import annotations

import importlib
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import protocol
else:
    import protocol

_GRACE_SECONDS = 1  # For the lines that follow a fault.


def simulate(request: dict[str, Any]) -> dict[str, Any]:
    """The simulator's own messages stay out of `serial.log`, where they would pass for the firmware's."""
    command, descriptors, counter = request["command"], (), None
    if request["counts"]:  # Only QEMU's image has what that module imports.
        counter = importlib.import_module("instruction_count").Counter(protocol.IN / "firmware.elf")
        command = [*command, *counter.options]
        descriptors = counter.descriptors
    print("$", *command, flush=True)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as messages,
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(
            command,
            env=os.environ | request["environment"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=messages,
            pass_fds=descriptors,
        ) as simulator,
    ):
        assert simulator.stdout
        counting = pool.submit(_count, counter, simulator) if counter else None
        has_finished = _follow(simulator.stdout, re.compile(request["last_words"].encode(), re.MULTILINE))
        simulator.kill()
        instructions = counting.result() if counting else None
        if not has_finished:  # The simulator itself may be at fault, so this must not be cached.
            messages.seek(0)
            print("", *(line.rstrip() for line in messages if "warning: " not in line), sep="\n")
            raise protocol.Failure("the simulator ended before the firmware did", kind="simulator ended")
    return {"instructions": instructions}


def _count(counter: Any, simulator: subprocess.Popen[bytes]) -> int | None:
    try:
        instructions: int | None = counter.count()
    except Exception:
        simulator.kill()  # Its CPU stands still, which would pass for firmware that hangs.
        raise
    return instructions


def _follow(serial: IO[bytes], last_words: re.Pattern[bytes]) -> bool:
    """Whether the firmware said its last. QEMU never ends by itself, and an FVP does not after a fault."""
    line, deadline = b"", None
    with (protocol.OUT / "serial.log").open("wb") as log:
        while deadline is None or time.monotonic() < deadline:
            if not select.select([serial], [], [], 0.1)[0]:
                continue
            if not (data := os.read(serial.fileno(), 1 << 16)):
                break
            log.write(data)
            sys.stdout.buffer.write(data)  # It is all that is left of a run that meets its time limit.
            sys.stdout.buffer.flush()
            if deadline is None and last_words.search(line + data):
                deadline = time.monotonic() + _GRACE_SECONDS
            line = (line + data).rpartition(b"\n")[2][-4096:]
    return deadline is not None


if __name__ == "__main__":
    protocol.serve(simulate)
