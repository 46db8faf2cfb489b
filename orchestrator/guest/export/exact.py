"""The operators that int8 would destroy, and that a quantizer must leave alone whatever their neighbours become.

A quantizer takes every `add`, `mul` and `cat` for work on activations. These are not.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from orchestrator.guest import tensors
from orchestrator.guest.export import cases, nodes, rewriting

_PRODUCTS = ("matmul", "bmm", "mm", "einsum", "baddbmm")
_SOFTMAXES = ("softmax", "_softmax", "_safe_softmax")
_ATTENTION = "scaled_dot_product_attention"
_END_A_MASK = (*_SOFTMAXES, _ATTENTION, "sigmoid", "exp", "amax", "max")
_CASTS = ("to", "_to_copy", "type_as")
_PASS_ON = (*_CASTS, "dropout", "contiguous", "clone", "view", "reshape")
# They magnify small values, or measure what int8 would clip: the few large values of a transformer's residual stream.
_SENSITIVE = ("rsqrt", "sqrt", "log", "reciprocal", "layer_norm", "rms_norm", "pow", "sin", "cos")


def operators(module: Any, calibration: Iterable[tensors.Inputs]) -> set[Any]:
    """Nodes of `module`'s graph. `calibration` shows which inputs are masks."""
    graph = list(module.graph.nodes)
    activations = _downstream(graph, _starts_activations, stops=_holds_integers)
    masks = _downstream(graph, _masks(module, calibration).__contains__, stops=_ends_a_mask)
    found = {node for node in graph if node not in activations} | masks
    for node in graph:
        name = _name(node)
        if _weighs_values(node):
            found |= _upstream(node.args[0])
        elif name == _ATTENTION:
            found |= _upstream(node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask"))
        elif name in _CASTS and _holds_integers(node):
            found |= _upstream(node.args[0])
        elif name in ("add", "mul"):
            neighbours = [*_users(node), *(source for source in node.all_input_nodes if _name(source) == "rsqrt")]
            if any(_name(neighbour) in _SENSITIVE for neighbour in neighbours):
                found.add(node)
    found = {node for node in found if not _is_a_layer(node)}
    return {node for node in graph if nodes.operator(node) and (node in found or _cannot_be_int8(node))}


def has_attention(module: Any) -> bool:
    return any(_name(node) == _ATTENTION or _weighs_values(node) for node in module.graph.nodes)


def _weighs_values(node: Any) -> bool:
    """Whether it is the softmax of an attention."""
    return _name(node) in _SOFTMAXES and any(_name(user) in _PRODUCTS for user in _users(node))


def _name(node: Any) -> str:
    return (nodes.operator(node) or "").rpartition("::")[2].rstrip("_")


def _is_a_layer(node: Any) -> bool:
    return (nodes.operator(node) or "").startswith(rewriting.LAYERS)


def _dtypes(node: Any) -> list[Any]:
    return [value.dtype for value in tensors.leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def _holds_integers(node: Any) -> bool:
    dtypes = _dtypes(node)
    return bool(dtypes) and not any(dtype.is_floating_point for dtype in dtypes)


def _cannot_be_int8(node: Any) -> bool:
    """Only fp32 can be observed. A layer whose weights change from call to call has no fixed scale."""
    if _is_a_layer(node) and node.args[1].op != "get_attr":
        return True
    parts = node.all_input_nodes if _name(node) == "cat" else ()
    return any(_dtypes(other)[:1] != [torch.float32] for other in (node, *parts))


def _starts_activations(node: Any) -> bool:
    return node.op == "placeholder" or _is_a_layer(node) or _name(node).startswith(("embedding", "index"))


def _ends_a_mask(node: Any) -> bool:
    return _is_a_layer(node) or _name(node) in _END_A_MASK or _holds_integers(node)


def _masks(module: Any, calibration: Iterable[tensors.Inputs]) -> set[Any]:
    """Where a value that stands for minus infinity enters: as an input, a constant or an operator's argument."""
    inputs = module.graph.find_nodes(op="placeholder")
    found = set()
    for sample in calibration:
        found |= {node for node, value in zip(inputs, tensors.leaves(sample), strict=True) if is_a_mask(value)}
    for node in module.graph.nodes:
        values: Sequence[Any] = tensors.leaves((node.args, node.kwargs))
        if node.op == "get_attr" and not all(map(_is_a_layer, node.users)):
            values = [operator.attrgetter(node.target)(module)]
        if any(map(is_a_mask, values)):
            found.add(node)
    return found


def is_a_mask(value: Any) -> bool:
    """Whether a number or a tensor holds what stands for infinity, beside which int8 would lose all else."""
    if isinstance(value, torch.Tensor):
        return bool(value.is_floating_point() and ((value < cases.MASK) | value.isinf()).any())
    return isinstance(value, int | float) and (value < cases.MASK or value == math.inf)


def _downstream(graph: Sequence[Any], starts: Callable[[Any], bool], stops: Callable[[Any], bool]) -> set[Any]:
    found = set[Any]()
    for node in graph:
        if not stops(node) and (starts(node) or not found.isdisjoint(node.all_input_nodes)):
            found.add(node)
    return found


def _upstream(start: Any) -> set[Any]:
    """All that leads to `start`, back to the nearest layers and products."""
    found = set()
    pending = [start] if isinstance(start, torch.fx.Node) else []
    while pending:
        node = pending.pop()
        if node not in found and not _is_a_layer(node) and _name(node) not in _PRODUCTS:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _users(node: Any) -> list[Any]:
    """Beyond those that only hand it on."""
    return [last for user in node.users for last in (_users(user) if _name(user) in _PASS_ON else [user])]
