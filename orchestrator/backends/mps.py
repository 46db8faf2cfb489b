"""Apple's Metal Performance Shaders."""

from __future__ import annotations

from orchestrator.backends.backend import Backend


class Mps(Backend):
    name = "mps"
    precisions = ("fp32", "fp16")
    lacks = ("granularity", "modules", "operators", "weights", "dynamic")
    delegate = "MPSBackend"
    cmake_option = "EXECUTORCH_BUILD_MPS"
