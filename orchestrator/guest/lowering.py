"""From an eager module to an ExecuTorch program."""

from __future__ import annotations

import gc
import importlib
from collections.abc import Sequence
from typing import Any

gc.disable()  # The imports make millions of objects that all stay. Scanning them is a third of a small export.

# All is imported before the model's folder joins the path, where a file of the user's could stand in for it.
import executorch.devtools.etrecord
import executorch.kernels.quantized  # noqa: F401 - Else quantize nodes outside a delegate have no out variant.
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Backend:
    """The portable kernels, with no delegate."""

    def arrange(self, module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Puts the module and its inputs in the layout that the backend wants."""
        return inputs

    def quantizer(self) -> Any:
        """Static int8, with weights scaled per channel."""
        return xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))

    def partitioners(self) -> list[Any]:
        return []

    def lower(self, exported: Any) -> Any:
        edge = to_edge_transform_and_lower(exported, partitioner=self.partitioners(), generate_etrecord=True)
        return edge.to_executorch()


class Xnnpack(Backend):
    def partitioners(self) -> list[Any]:
        return [XnnpackPartitioner()]


def backend(request: dict[str, Any]) -> Backend:
    """Afterwards all is imported."""
    plain = {"portable": Backend, "xnnpack": Xnnpack}.get(request["backend"])
    chosen: Backend = plain() if plain else importlib.import_module("lowering_arm").backend(request)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return chosen


def quantized(module: Any, example: tuple[Any, ...], calibration: Sequence[tuple[Any, ...]], quantizer: Any) -> Any:
    observed = prepare_pt2e(torch.export.export(module, example).module(check_guards=False), quantizer)
    with torch.no_grad():
        for inputs in calibration:
            observed(*inputs)
    return convert_pt2e(observed)
