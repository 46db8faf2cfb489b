"""Arm's Ethos-U NPUs."""

from __future__ import annotations

from typing import Any

from orchestrator.backends.backend import Options
from orchestrator.backends.tosa import Tosa
from orchestrator.errors import InputError


class EthosU(Tosa):
    name = "ethos-u"
    precisions = ("int8",)
    keys = ("npu", "system_config", "memory_mode")
    runs_on_firmware = True
    delegate = "EthosUBackend"

    def validate(self, options: Options) -> None:
        if "npu" not in options:
            raise InputError("backend 'ethos-u' names no NPU", "Add one, as in `npu: ethos-u55-128`.")

    def request(self, options: Options) -> dict[str, Any]:
        return {"npu": options["npu"]}
