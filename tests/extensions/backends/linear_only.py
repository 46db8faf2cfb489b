"""An example of a backend: XNNPACK gets the linear layers, and the portable kernels all else."""

from __future__ import annotations

from orchestrator.backends.backend import Backend


class LinearOnly(Backend):
    name = "linear-only"
    precisions = ("fp32", "fp16")
    lacks = ("modules", "operators")
    delegate = "XnnpackBackend"
    cmake_option = "EXECUTORCH_BUILD_XNNPACK"
