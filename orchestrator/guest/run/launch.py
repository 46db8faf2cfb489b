"""Starts the runner, once for each process that the request asks for."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.guest import protocol, turns

ROOT = protocol.IN / "root"


def _call(command: list[str]) -> int:
    """Returns its peak memory. Python's own would count in a child's, so it is forked by a shell, and then adopted."""
    turns.adopt_orphans()
    environment = os.environ | {"LD_LIBRARY_PATH": f"{ROOT}/runner/lib"}
    script = 'exec 3<&0; { read -r _ <&3; exec "$@" 3<&-; } &'
    with subprocess.Popen(["sh", "-c", script, "sh", *command], stdin=subprocess.PIPE, env=environment) as shell:
        shell.wait()
    _, status, usage = os.wait4(-1, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise protocol.Failure(f"the runner {protocol.describe_exit(code)}", kind=protocol.kind_of_exit(code))
    return usage.ru_maxrss * 1024


def _keep_to(mask: int) -> None:
    cpus = {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}
    allowed = os.sched_getaffinity(0)
    if not cpus <= allowed:
        raise protocol.Failure(f"the CPU affinity {mask:#x} does not fit this host", f"Its CPUs are {sorted(allowed)}.")
    os.sched_setaffinity(0, cpus)


def launch(request: dict[str, Any], prefix: Callable[[int | None], list[str]] = lambda _: []) -> list[int]:
    """Returns each measured process's peak memory. The runner's log is our output.

    `prefix` gives the emulator's command for a measured process's number, or for None if it is only checked.
    """
    if request["affinity"]:
        _keep_to(request["affinity"])
    peaks: list[int] = []
    for process in request["processes"]:
        number = len(peaks) if process["is_measured"] else None
        trace = Path("/tmp/check.etdp") if number is None else protocol.OUT / f"trace-{number}.etdp"
        command = [
            *prefix(number),
            f"{ROOT}/runner/executor_runner",
            f"--model_path={protocol.IN}/model.pte",
            f"--cpu_threads={request['threads']}",
            f"--num_executions={process['executions']}",
            *([f"--etdump_path={trace}"] if request["traces"] else []),  # Without the tracer the flag is unknown.
            f"--inputs={','.join(str(protocol.IN / name) for name in process['inputs'])}",
            *process["flags"],
            *([f"--output_file={protocol.OUT / process['output']}"] if process["output"] else []),
        ]
        print("$", *command)
        peak = _call(command)
        if process["is_measured"]:
            peaks.append(peak)
    return peaks


def measure(request: dict[str, Any]) -> dict[str, Any]:
    return {"peak_memory": launch(request), "sme2": "sme2" in Path("/proc/cpuinfo").read_text().split()}


if __name__ == "__main__":
    protocol.serve(measure)
