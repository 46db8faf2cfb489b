"""Apple's Core ML."""

from __future__ import annotations

from typing import Any

import coremltools
from executorch.backends.apple.coreml.compiler import CoreMLBackend
from executorch.backends.apple.coreml.partition import CoreMLPartitioner

from orchestrator.guest.backends import Lowering


class CoreMlLowering(Lowering):
    halves_the_module = False

    def partitioner(self) -> Any:
        specs = CoreMLBackend.generate_compile_specs(
            compute_precision=coremltools.precision.FLOAT16 if self.is_fp16 else coremltools.precision.FLOAT32,
            minimum_deployment_target=coremltools.target.iOS17,  # It is macOS 14, which our presets build for.
        )
        # Core ML holds state only from iOS 18.
        return CoreMLPartitioner(compile_specs=specs, take_over_mutable_buffer=False)


LOWERING = CoreMlLowering
