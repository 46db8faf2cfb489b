"""Puts a traced graph's weights in the forms that quantizers, delegates and kernels know, whatever the model's own."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import torch

from orchestrator.guest.export import nodes

LAYERS = ("aten::linear", "aten::conv1d", "aten::conv2d", "aten::conv3d", "aten::conv_transpose")
_WEIGHTED = (*LAYERS, "aten::embedding")
_LOOKUPS = {8: "embedding_byte", 4: "embedding_4bit"}
_LARGEST_FOLDED = 2**22  # Bytes, of a constant that is larger than what it is computed from.
_ORIGIN = ("nn_module_stack", "stack_trace", "custom")

aten = torch.ops.aten


class Graph:
    """A method's graph, with its weights as attributes. Once it has been changed, trace what `finished` returns."""

    def __init__(self, exported: Any) -> None:
        self.module = exported.module(check_guards=False)
        self.is_changed = False
        self._written = _written(self.module.graph)
        self._sources: dict[Any, frozenset[Any] | None] = {}
        self._numbers = itertools.count()

    def calls(self, *targets: Any) -> list[Any]:
        return [node for node in self.module.graph.nodes if node.op == "call_function" and node.target in targets]

    def sources(self, node: Any) -> frozenset[Any] | None:
        """The weights that it is computed from. None if it depends on anything that can change."""
        if node not in self._sources:
            self._sources[node] = None
            for earlier in self.module.graph.nodes:  # In order, since a graph is deeper than Python's stack.
                if earlier is node or earlier not in self._sources:
                    self._sources[earlier] = self._sources_of(earlier)
        return self._sources[node]

    def _sources_of(self, node: Any) -> frozenset[Any] | None:
        if node in self._written:
            return None
        if node.op == "get_attr":
            return frozenset([node]) if isinstance(self.value(node), torch.Tensor) else None
        is_pure = nodes.operator(node) and torch.Tag.nondeterministic_seeded not in node.target.tags
        inputs = [self._sources.get(source) for source in node.all_input_nodes]
        if not (is_pure or node.target is operator.getitem) or None in inputs:
            return None
        return frozenset().union(*filter(None, inputs))

    def value(self, node: Any) -> Any:
        """Of a node that has `sources`."""
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(self.module)
        arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), self.value)
        with torch.no_grad():
            return node.target(*arguments, **keywords)

    def weight(self, value: Any, before: Any) -> Any:
        """A new one's node. XNNPACK stores a tensor's whole storage, so `value` must be no view of a larger one."""
        names = (f"_weight{number}" for number in self._numbers)
        name = next(name for name in names if not hasattr(self.module, name))
        self.module.register_parameter(name, torch.nn.Parameter(value, requires_grad=False))
        with self.module.graph.inserting_before(before):
            node = self.module.graph.get_attr(name)
        if type(value) in (torch.Tensor, torch.nn.Parameter):
            node.meta["val"] = before.meta["val"].fake_mode.from_tensor(value, static_shapes=True)
        self.is_changed = True
        return node

    def call(self, target: Any, arguments: tuple[Any, ...], before: Any) -> Any:
        """A new node, from the same line and module as `before`."""
        with self.module.graph.inserting_before(before):
            node = self.module.graph.call_function(target, arguments)
        node.meta = {key: before.meta[key] for key in _ORIGIN if key in before.meta}
        return node

    def finished(self) -> Any:
        """Without the weights that nothing reads any more, which the ETRecord would hold twice."""
        self.module.graph.eliminate_dead_code()
        used = {node.target for node in self.module.graph.find_nodes(op="get_attr")}
        for name, _ in list(self.module.named_parameters(remove_duplicate=False)):
            if name not in used:
                owner, _, attribute = name.rpartition(".")
                delattr(self.module.get_submodule(owner), attribute)
        self.module.recompile()
        return self.module


def _written(graph: Any) -> set[Any]:
    """The operators that work in place, and all whose memory they may write."""
    written = set()
    for node in reversed(graph.nodes):
        schema = node.target._schema if nodes.operator(node) else None
        if schema and schema.is_mutable:
            written.add(node)
        is_an_alias = node.target is operator.getitem or (schema and any(out.alias_info for out in schema.returns))
        if node in written and (is_an_alias or (schema and schema.is_mutable)):
            written.update(node.all_input_nodes[:1])
    return written


def computes_weights(exported: Any) -> bool:
    """Whether `fold_weights`, `fold_positions` or `use_kernels_for_quantized_weights` may have anything to do."""
    layers = [node for node in exported.graph.nodes if (nodes.operator(node) or "").startswith(_WEIGHTED)]
    is_computed = any(_weight_of(node).op != "placeholder" for node in layers)
    return is_computed or any(map(_resizes_or_truncates, exported.graph.nodes))


def _weight_of(layer: Any) -> Any:
    return layer.args[0 if "embedding" in (nodes.operator(layer) or "") else 1]


def fold_weights(graph: Graph) -> None:
    """Computes once what a layer would compute in each call, as under weight norm. A delegate takes only constants."""
    folded: dict[Any, Any] = {}
    for layer in [node for node in graph.module.graph.nodes if (nodes.operator(node) or "").startswith(_WEIGHTED)]:
        for node in [_weight_of(layer), *(bias for bias in layer.args[2:3] if isinstance(bias, torch.fx.Node))]:
            if node not in folded and node.op != "get_attr" and _is_worth_storing(graph, node):
                folded[node] = graph.weight(_stored(graph.value(node)), before=layer)
            if node in folded:
                layer.replace_input_with(node, folded[node])


def fold_positions(graph: Graph) -> None:
    """Computes once what comes of resizing a constant, or of truncating one to integers.

    An image model resizes its table of positions in each call, which is slow. T5 truncates logarithms of distances to
    indices, where a delegate's last digit can choose another row.
    """
    fixed: dict[Any, None] = {}
    for node in graph.module.graph.nodes:
        follows = _resizes_or_truncates(node) or any(source in fixed for source in node.all_input_nodes)
        if follows and graph.sources(node) is not None:
            fixed[node] = None
    for node in fixed:
        readers = [user for user in node.users if user not in fixed and user.op != "output"]
        if not readers or not isinstance(node.meta.get("val"), torch.Tensor):
            continue
        if (value := graph.value(node)).nbytes <= _LARGEST_FOLDED or _is_worth_storing(graph, node):
            stored = graph.weight(_stored(value), before=node)
            for reader in readers:
                reader.replace_input_with(node, stored)
    for check in graph.calls(aten._assert_tensor_metadata.default) if fixed else ():
        if graph.sources(check) is not None:  # It would keep alive what it checks.
            graph.module.graph.erase_node(check)


def _resizes_or_truncates(node: Any) -> bool:
    name = nodes.operator(node) or ""
    if name not in ("aten::to", "aten::_to_copy"):
        return name.startswith(("aten::upsample_", "aten::_upsample_"))
    return node.args[0].meta["val"].is_floating_point() and node.meta["val"].dtype in (torch.int32, torch.int64)


def _is_worth_storing(graph: Graph, node: Any) -> bool:
    """Not if the model computes it from something smaller, as from two factors or from integers."""
    sources = graph.sources(node)
    return bool(sources) and graph.value(node).nbytes <= sum(graph.value(source).nbytes for source in sources or ())


def _stored(value: Any) -> Any:
    return value.detach().clone(memory_format=torch.contiguous_format)


def make_products_linear(graph: Graph) -> None:
    """A product with a learned matrix, as in GPT-2's Conv1D, is a layer. Quantizers know only `linear`."""
    turned: dict[Any, Any] = {}
    for node in graph.calls(aten.addmm.default, aten.mm.default, aten.matmul.default):
        *bias, activation, matrix = node.args
        sources = graph.sources(matrix)
        is_learned = sources and all(isinstance(graph.value(source), torch.nn.Parameter) for source in sources)
        if node.kwargs or not is_learned or graph.sources(activation) is not None:
            continue
        if matrix.meta["val"].dim() != 2 or activation.meta["val"].dim() < 2 or not _is_worth_storing(graph, matrix):
            continue
        if bias and (bias[0].op != "get_attr" or bias[0].meta["val"].shape != matrix.meta["val"].shape[1:]):
            continue
        if matrix not in turned:
            turned[matrix] = graph.weight(_stored(graph.value(matrix).T), before=node)
        node.target = aten.linear.default
        node.args = (activation, turned[matrix], *bias)


def quantized_table(graph: Graph, lookup: Any, bits: int, group: int) -> tuple[Any, ...]:
    """The arguments of the kernel that reads this lookup's table. Each `group` of a row has a scale of its own."""
    table = graph.value(lookup.args[0]).detach()
    groups = table.reshape(len(table), -1, group)
    most = 2 ** (bits - 1) - 1
    scales = (groups.abs().amax(2) / most).clamp(min=torch.finfo(torch.float32).tiny)
    values = (groups / scales[..., None]).round_().to(torch.int8).reshape(table.shape)
    return _table(graph, lookup, values, scales, None, bits)


def _table(graph: Graph, lookup: Any, values: Any, scales: Any, zeros: Any, bits: int) -> tuple[Any, ...]:
    if bits == 4:  # Two to a byte, the first in its high half, each counted from -8.
        halves = (values + 8).view(torch.uint8)
        values = halves[:, 0::2] << 4 | halves[:, 1::2]
    parts = [part if part is None else graph.weight(_stored(part), before=lookup) for part in (values, scales, zeros)]
    return (*parts, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def look_up_in(graph: Graph, lookup: Any, table: tuple[Any, ...]) -> None:
    """Afterwards the lookup converts only the rows that it reads."""
    indices = lookup.args[1]
    if indices.meta["val"].dtype != torch.int64:
        indices = graph.call(aten.to.dtype, (indices, torch.int64), before=lookup)
    bits = int(table[-1]).bit_length() + 1
    lookup.target = getattr(torch.ops.quantized_decomposed, _LOOKUPS[bits]).default
    lookup.args = (*table, indices)
    lookup.kwargs = {}


def use_kernels_for_quantized_weights(graph: Graph) -> None:
    """For what torchao has quantized. No kernel converts its weights, and a delegate takes only some of them."""
    for node in graph.calls(torch.ops.torchao.dequantize_affine.default):
        arguments: list[Any] = [*node.args, None, None]  # The last two may be left out.
        values, block, scales, zeros, _, least, most = arguments[:7]
        if graph.sources(node) is None or len(block) != 2 or block[0] != 1:
            continue
        if any(_has_quantized_activations(user) for user in node.users):
            continue
        values = graph.value(values)
        scales = graph.value(scales).reshape(len(values), -1)
        zeros = graph.value(zeros).reshape(scales.shape).to(scales.dtype) if zeros else torch.zeros_like(scales)
        if all(user.target is aten.embedding.default for user in node.users):
            bits = 4 if least and -8 <= least <= most <= 7 and values.shape[1] % 2 == 0 else 8
            lookups = list(node.users)
            table = _table(graph, lookups[0], values, scales, zeros if zeros.any() else None, bits)
            for lookup in lookups:
                look_up_in(graph, lookup, table)
        else:
            _convert_in_each_call(graph, node, values, scales, zeros)


def _has_quantized_activations(layer: Any) -> bool:
    is_a_layer = (nodes.operator(layer) or "").startswith(LAYERS)
    return is_a_layer and "dequantize" in (nodes.operator(layer.args[0]) or "")


def _convert_in_each_call(graph: Graph, node: Any, values: Any, scales: Any, zeros: Any) -> None:
    """With ordinary operators. The file stays small, and the layer runs in floats."""
    # XNNPACK would take the integers for the weight, if these operators seemed to be part of an nn.Linear.
    stack = node.meta.get("nn_module_stack", {})
    node.meta["nn_module_stack"] = {key: (path, "torch.nn.Module") for key, (path, _) in stack.items()}
    stored = graph.weight(_stored(values.reshape(*scales.shape, -1)), before=node)
    result = graph.call(aten.to.dtype, (stored, scales.dtype), before=node)
    for target, part in ((aten.sub.Tensor, zeros), (aten.mul.Tensor, scales)):
        if target is aten.mul.Tensor or part.any():
            result = graph.call(target, (result, graph.weight(_stored(part[..., None]), before=node)), before=node)
    node.replace_all_uses_with(graph.call(aten.reshape.default, (result, list(values.shape)), before=node))
