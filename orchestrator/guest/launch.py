"""Starts the runner, once for each process that the request asks for."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import protocol
else:
    import protocol

ROOT = protocol.IN / "root"


def launch(request: dict[str, Any], prefix: Callable[[int], list[str]] = lambda _: []) -> dict[str, Any]:
    """`prefix` gives the emulator's command for each process. The runner's log is our own output."""
    inputs = ",".join(f"{protocol.IN}/inputs/{index}.bin" for index in range(request["inputs"]))
    outputs = [f"--output_file={protocol.OUT}/output"]

    def start(process: int, executions: int, trace: Path, extra: list[str]) -> None:
        command = [
            *prefix(process),
            f"{ROOT}/runner/executor_runner",
            f"--model_path={protocol.IN}/model.pte",
            f"--method_name={request['method']}",
            f"--cpu_threads={request['threads']}",
            f"--num_executions={executions}",
            f"--etdump_path={trace}",
            f"--inputs={inputs}",
            *extra,
        ]
        print("$", *command)
        if status := subprocess.call(command):
            raise protocol.Failure(f"the runner {protocol.describe_exit(status)}")

    # A runner writes its last inference's outputs. For a model with state, only the first has a reference.
    if request["stateful"]:
        start(-1, 1, Path("/tmp/check.etdp"), outputs)
    for process, runs in enumerate(request["runs"]):
        extra = outputs if process == 0 and not request["stateful"] else []
        start(process, request["warmup"] + runs, protocol.OUT / f"trace-{process}.etdp", extra)
    return {}


if __name__ == "__main__":
    protocol.serve(launch)
