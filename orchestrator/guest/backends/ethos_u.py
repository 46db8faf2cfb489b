"""Arm's Ethos-U NPUs, by way of TOSA and vela."""

from __future__ import annotations

from typing import Any

from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer
from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass

from orchestrator.guest.backends.tosa import TosaLowering


class EthosULowering(TosaLowering):
    def compiler(self) -> tuple[Any, Any, Any]:
        npu = self.request["npu"]
        spec = EthosUCompileSpec(npu["name"], npu["system_config"], npu["memory_mode"])
        return spec, EthosUPartitioner, EthosUQuantizer

    def to_executorch(self, edge: Any, **options: Any) -> Any:
        # ExecuTorch's firmware links the Cortex-M kernels that quantize, and not always the generic ones.
        return super().to_executorch(edge.transform([ReplaceQuantNodesPass()]), **options)


LOWERING = EthosULowering
