"""The half of the example backend that runs in the export's container."""

from __future__ import annotations

from typing import Any

from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from orchestrator.guest.backends import Lowering


class LinearOnlyLowering(Lowering):
    def partitioner(self) -> Any:
        return XnnpackPartitioner(configs=[LinearConfig])


LOWERING = LinearOnlyLowering
