"""XNNPACK, on the CPU."""

from __future__ import annotations

from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from orchestrator.guest.backends import Lowering


class XnnpackLowering(Lowering):
    saves_outputs_on_ones = False

    def partitioner(self) -> Any:
        return XnnpackPartitioner()


LOWERING = XnnpackLowering
