"""XNNPACK, on the CPU. It takes every key and every precision."""

from __future__ import annotations

from orchestrator.backends.backend import PRECISIONS, Backend, Options
from orchestrator.errors import InputError


class Xnnpack(Backend):
    name = "xnnpack"
    precisions = PRECISIONS
    takes_llm_config = True
    delegate = "XnnpackBackend"
    cmake_option = "EXECUTORCH_BUILD_XNNPACK"

    def validate(self, options: Options) -> None:
        if options.get("granularity") == "per-tensor" and "int8-dynamic" in options["precisions"]:
            raise InputError("backend 'xnnpack' has int8-dynamic only per channel", "Remove `granularity`.")
