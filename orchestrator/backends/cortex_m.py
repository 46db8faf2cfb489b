"""Arm's Cortex-M, with CMSIS-NN's kernels. It makes no TOSA graph, but exports in the same image."""

from __future__ import annotations

from typing import Any

from orchestrator.backends.backend import Options
from orchestrator.backends.tosa import Tosa


class CortexM(Tosa):
    name = "cortex-m"
    precisions = ("int8",)
    keys = ("cpu",)
    lacks = (*Tosa.lacks, "granularity")
    runs_on_firmware = True
    delegate = None

    def request(self, options: Options) -> dict[str, Any]:
        return {"cpu": options.get("cpu", "cortex-m55")}
