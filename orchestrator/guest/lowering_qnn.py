"""Qualcomm's HTP. Its compiler is in the user's own copy of the SDK, which the environment points to."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import lowering, protocol
else:
    import lowering
    import protocol


class Qualcomm(lowering.Backend):
    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self.halves = False
        self._utils = importlib.import_module("executorch.backends.qualcomm.utils.utils")
        self._quantizers = importlib.import_module("executorch.backends.qualcomm.quantizer.quantizer")
        chips = self._utils.get_soc_to_chipset_map()
        if request["soc"] not in chips:
            raise protocol.Failure(f"this revision knows no chip {request['soc']}", f"Use one of: {', '.join(chips)}.")
        self._specs = self._utils.generate_qnn_executorch_compiler_spec(
            soc_model=chips[request["soc"]],
            backend_options=self._utils.generate_htp_compiler_spec(use_fp16=request["precision"] == "fp16"),
        )
        try:  # ExecuTorch's own attempt says only that the backend did not start.
            ctypes.CDLL("libQnnHtp.so")
        except OSError as error:
            raise protocol.Failure(
                f"Qualcomm's SDK does not load: {error}", "Check `qnn_sdk`. It runs on x86-64 hosts alone."
            ) from error

    def quantizer(self, precision: str) -> Any:
        quantizer = self._quantizers.QnnQuantizer()
        quantizer.set_default_quant_config(
            self._quantizers.QuantDtype.use_8a8w,
            is_conv_per_channel=self.per_channel,
            is_linear_per_channel=self.per_channel,
        )
        return quantizer

    def lower(self, exported: Any) -> Any:
        """Its pipeline starts from a module, and exports that by itself."""
        edge = self._utils.to_edge_transform_and_lower_to_qnn(
            exported.module(check_guards=False), exported.example_inputs[0], self._specs, generate_etrecord=True
        )
        return self.to_executorch(edge)
