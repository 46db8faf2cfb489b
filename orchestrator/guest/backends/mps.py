"""Apple's Metal Performance Shaders."""

from __future__ import annotations

from typing import Any

from executorch.backends.apple.mps.partition.mps_partitioner import MPSPartitioner
from executorch.exir.backend.backend_details import CompileSpec

from orchestrator.guest.backends import Lowering


class MpsLowering(Lowering):
    halves_the_module = False

    def partitioner(self) -> Any:
        return MPSPartitioner([CompileSpec("use_fp16", bytes([self.is_fp16]))])


LOWERING = MpsLowering
