"""Arm's VGF, by way of TOSA and the model converter."""

from __future__ import annotations

from typing import Any

from executorch.backends.arm.quantizer import VgfQuantizer
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner

from orchestrator.guest.backends.tosa import TosaLowering


class VgfLowering(TosaLowering):
    def compiler(self) -> tuple[Any, Any, Any]:
        return VgfCompileSpec(self.profile), VgfPartitioner, VgfQuantizer


LOWERING = VgfLowering
