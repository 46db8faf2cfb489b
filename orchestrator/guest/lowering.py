"""From an eager module to an ExecuTorch program."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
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

gc.freeze()
gc.set_threshold(20_000)
gc.enable()

PARTITIONERS: dict[str, Callable[[], list[Any]]] = {"portable": list, "xnnpack": lambda: [XnnpackPartitioner()]}


def quantized(module: Any, example: tuple[Any, ...], calibration: Sequence[tuple[Any, ...]]) -> Any:
    """Static int8, with weights scaled per channel."""
    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(torch.export.export(module, example).module(), quantizer)
    with torch.no_grad():
        for inputs in calibration:
            observed(*inputs)
    return convert_pt2e(observed)


def lower(exported: Any, backend: str) -> Any:
    edge = to_edge_transform_and_lower(exported, partitioner=PARTITIONERS[backend](), generate_etrecord=True)
    return edge.to_executorch()
