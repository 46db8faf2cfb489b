"""Compiles each delegate's TOSA graph with vela again, to keep the estimates that an export throws away."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.guest import protocol


def estimate(request: dict[str, Any]) -> dict[str, Any]:
    program = (protocol.IN / "model.pte").read_bytes()
    for index in range(request["delegates"]):
        folder = Path(f"/tmp/{index}")
        flags = [*request["flags"], "--verbose-performance", f"--output-dir={folder}"]
        print("$ vela", *flags, f"{index}.tosa")
        if status := subprocess.call([sys.executable, "-m", "ethosu.vela", *flags, f"{index}.tosa"], cwd=protocol.IN):
            raise protocol.Failure(f"vela {protocol.describe_exit(status)}", kind=protocol.kind_of_exit(status))
        if np.load(folder / f"{index}_vela.npz")["cmd_data"].tobytes() not in program:
            raise protocol.Failure("vela made other commands than the .pte holds, so its estimate is of something else")
        shutil.copyfile(next(folder.glob("*_summary_*.csv")), protocol.OUT / f"vela_summary-{index}.csv")
        shutil.copyfile(next(folder.glob("*_per-layer.csv")), protocol.OUT / f"vela_layers-{index}.csv")
    return {}


if __name__ == "__main__":
    protocol.serve(estimate)
