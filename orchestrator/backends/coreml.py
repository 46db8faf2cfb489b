"""Apple's Core ML."""

from __future__ import annotations

from orchestrator.backends.backend import Backend


class CoreMl(Backend):
    name = "coreml"
    precisions = ("fp32", "fp16")
    lacks = ("granularity", "modules", "operators", "weights")
    delegate = "CoreMLBackend"
    cmake_option = "EXECUTORCH_BUILD_COREML"
    packages = ("coremltools==9.0",)

    def check_host(self, architecture: str) -> None:
        self._require_amd64(architecture, "coremltools has no wheel")
