"""Qualcomm's HTP. Its compiler is in the user's own copy of the SDK, which the environment points to."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

from executorch.backends.qualcomm.utils import utils  # isort: skip
from executorch.backends.qualcomm.quantizer import quantizer as quantizers

from orchestrator.guest import protocol
from orchestrator.guest.backends import Lowering


class QnnLowering(Lowering):
    halves_the_module = False
    quantizes_for_the_cpu = False

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        chips = utils.get_soc_to_chipset_map()
        if request["soc"] not in chips:
            raise protocol.Failure(f"this revision knows no chip {request['soc']}", f"Use one of: {', '.join(chips)}.")
        self._specs = utils.generate_qnn_executorch_compiler_spec(
            soc_model=chips[request["soc"]],
            backend_options=utils.generate_htp_compiler_spec(use_fp16=self.is_fp16),
        )
        try:  # ExecuTorch's own attempt says only that the backend did not start.
            ctypes.CDLL("libQnnHtp.so")
        except OSError as error:
            raise protocol.Failure(
                f"Qualcomm's SDK does not load: {error}", "Check `qnn_sdk`. It runs on x86-64 hosts alone."
            ) from error

    def quantizer(self, precision: str) -> Any:
        quantizer = quantizers.QnnQuantizer()
        quantizer.set_default_quant_config(
            quantizers.QuantDtype.use_8a8w,
            is_conv_per_channel=self.per_channel,
            is_linear_per_channel=self.per_channel,
        )
        return quantizer

    def lower(self, exported: Any) -> Any:
        """Its pipeline starts from a module, and exports that by itself."""
        edge = utils.to_edge_transform_and_lower_to_qnn(
            exported.module(check_guards=False), exported.example_inputs[0], self._specs, generate_etrecord=True
        )
        return self.to_executorch(edge)


LOWERING = QnnLowering
