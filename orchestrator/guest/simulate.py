"""Boots firmware on a simulator, and stops that once the firmware has said its last. The host judges the log."""

from __future__ import annotations

import os
import re
import select
import subprocess
import sys
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import protocol
else:
    import protocol

_GRACE_SECONDS = 1  # For the lines that follow a fault.


def simulate(request: dict[str, Any]) -> dict[str, Any]:
    last_words, line, deadline = re.compile(request["last_words"].encode(), re.MULTILINE), b"", None
    print("$", *request["command"])
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(request["command"], env=os.environ | request["environment"], **pipes) as simulator:
        assert simulator.stdout
        with (protocol.OUT / "serial.log").open("wb") as log:
            while deadline is None or time.monotonic() < deadline:
                if not select.select([simulator.stdout], [], [], 0.1)[0]:
                    continue
                if not (data := os.read(simulator.stdout.fileno(), 1 << 16)):
                    break
                log.write(data)
                sys.stdout.buffer.write(data)  # It is all that is left of a run that meets its time limit.
                if deadline is None and last_words.search(line + data):
                    deadline = time.monotonic() + _GRACE_SECONDS
                line = (line + data).rpartition(b"\n")[2][-4096:]
        simulator.kill()
    if deadline is None:  # The simulator itself may be at fault, so this must not be cached.
        raise protocol.Failure("the simulator ended before the firmware did")
    return {}


if __name__ == "__main__":
    protocol.serve(simulate)
