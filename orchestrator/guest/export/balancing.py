"""Evens out the channels of a linear layer's input, which dynamic int8 rounds with one scale for each token.

A few channels of a transformer are far larger than the rest, and leave those only a few of the 256 steps. So each
channel is divided by a factor, and the weights that read it are multiplied by the same. The layer computes the same in
floats, and its inputs and weights share the loss in int8. This is the method of SmoothQuant.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from orchestrator.guest import tensors
from orchestrator.guest.export import nodes, rewriting, state

MOST_SAMPLES = 64
_ROWS = 512  # Of each layer's input, over all samples.
_LEAST_GAIN = 2  # In squared error. Less is not worth one more operator.
_LEAST_SIZE = 1 / 4  # Of the typical channel's. One that the samples left quiet may be loud on other inputs.
_NAME = "balance"


def can_balance(graph: rewriting.Graph, layer: Any) -> bool:
    """Not if other layers share its weight, which each would then store again."""
    weight = layer.args[1]
    if weight.op != "get_attr" or not graph.sources(weight) or graph.value(weight).dtype != torch.float32:
        return False
    return graph.value(weight).dim() == 2 and sum(user.target is layer.target for user in weight.users) == 1


@torch.no_grad()  # type: ignore[untyped-decorator]
def balance(graph: rewriting.Graph, layers: Sequence[Any], samples: Sequence[tensors.Inputs]) -> None:
    """Changes those of `layers` that gain by it. The `samples` run in order, from fresh state."""
    recorder = _Recorder(graph.module, layers, math.ceil(_ROWS / len(samples)))
    with state.kept(graph.module):
        for inputs in samples:
            recorder.run(*tensors.copied(inputs))
    for layer in layers:
        rows = torch.cat(recorder.rows.pop(layer))
        if not len(rows):
            continue
        weight = graph.value(layer.args[1])
        factors = (_relative(rows.abs().amax(0)) / _relative(weight.norm(dim=0))).sqrt()
        scaled = (weight * factors).contiguous()
        if _LEAST_GAIN * _noise(rows / factors, scaled) < _noise(rows, weight):
            _rewrite(graph, layer, scaled, 1 / factors)


class _Recorder(torch.fx.Interpreter):  # type: ignore[misc]
    """In each call, it keeps at most `count` evenly spread rows of each layer's input."""

    def __init__(self, module: Any, layers: Sequence[Any], count: int) -> None:
        super().__init__(module)
        self.rows: dict[Any, list[Any]] = {layer: [] for layer in layers}
        self._count = count

    def run_node(self, node: Any) -> Any:
        if node in self.rows:
            values = self.env[node.args[0]]
            rows = values.reshape(-1, values.shape[-1])
            self.rows[node].append(rows[:: math.ceil(len(rows) / self._count) or 1].clone())
        return super().run_node(node)


def _relative(sizes: Any) -> Any:
    """To the typical one. After a ReLU most channels may be zero, and those do not count."""
    return (sizes / sizes[sizes > 0].median()).clamp(min=_LEAST_SIZE)


def _noise(rows: Any, weight: Any) -> float:
    """In proportion to the squared error of the layer's outputs, from rounding its inputs and its weights."""
    input_steps = (rows.amax(1).clamp(min=0) - rows.amin(1).clamp(max=0)) / 255
    weight_steps = weight.abs().amax(1) / 127
    return float((input_steps.norm() * weight.norm()) ** 2 + (weight_steps.norm() * rows.norm()) ** 2)


def _rewrite(graph: rewriting.Graph, layer: Any, weight: Any, multipliers: Any) -> None:
    source, _, *bias = layer.args
    product = graph.call(torch.ops.aten.mul.Tensor, (source, graph.weight(multipliers, before=layer)), before=layer)
    product.meta["val"] = source.meta["val"]
    # In a module of its own, so that `debug` and a profile tell it from the model's multiplications.
    path = f"{nodes.module(layer)}.{_NAME}".removeprefix(".")
    product.meta["nn_module_stack"] = {**layer.meta.get("nn_module_stack", {}), _NAME: (path, "torch.nn.Module")}
    layer.args = (product, graph.weight(weight, before=layer), *bias)
