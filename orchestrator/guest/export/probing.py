"""For `debug`: makes the values inside a model its outputs, so that any runner shows them.

Each is a tap. With `upto`, the model is cut off after that tap, and only the values that cross the cut are outputs.
Less is then lowered, and a delegate still gets whole the chains of operators that it may fuse.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument
from torch.utils import _pytree as pytree

from orchestrator.guest import tensors
from orchestrator.guest.export import cases, nodes, state

# A module, an operator, and how many such came before. Unlike a node's name, quantizing does not change it.
Key = tuple[str, str, int]
_MOST_OTHERS = 8  # Each holds every value of the model.


def _source(node: Any) -> Any:
    """The operator that computed it, which for one result of several is another node."""
    return node.args[0] if node.target is operator.getitem else node


def _keyed(graph: Any) -> Iterator[tuple[Key, Any]]:
    seen = Counter[tuple[str, str]]()
    for node in graph.nodes:
        if (name := nodes.operator(_source(node))) and isinstance(node.meta.get("val"), torch.Tensor):
            kind = (nodes.module(_source(node)), name)
            yield (*kind, seen[kind]), node
            seen[kind] += 1


def _writes(node: Any) -> bool:
    return bool(nodes.operator(node) and node.target._schema.is_mutable)


class _Recorder(torch.fx.Interpreter):  # type: ignore[misc]
    """Keeps each tensor that an operator computes from the inputs."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.values: dict[Any, Any] = {}
        self._varies: set[Any] = set()

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if node.op == "placeholder" or self._varies.intersection(node.all_input_nodes):
            self._varies.add(node)
            does_nothing = not _writes(node) and any(value is self.env[source] for source in node.all_input_nodes)
            if isinstance(value, torch.Tensor) and not does_nothing:
                self.values[node] = tensors.as_array(value)
        return value


def _recorded(module: Any, inputs: tensors.Inputs) -> dict[Any, Any]:
    recorder = _Recorder(module)
    with state.kept(module), torch.no_grad():
        recorder.run(*tensors.copied(inputs))
    return recorder.values


def _quantizers(node: Any) -> list[Any]:
    return [user for user in node.users if str(user.target).endswith(".quantize_per_tensor.default")]


def _is_inside_a_quantized_pattern(node: Any) -> bool:
    """As a convolution before its ReLU: there is no such value, and asking for it would undo the quantizing."""
    if len(node.users) != 1 or _quantizers(node):
        return False
    (user,) = node.users
    is_fed_int8 = any("dequantize_per_tensor.default" in str(source.target) for source in node.all_input_nodes)
    return is_fed_int8 and bool(_quantizers(user)) and user.all_input_nodes == [node]


class Probe:
    """`method` has the one case that was asked for. `tapped` gives that its new references."""

    def __init__(self, request: Mapping[str, Any], methods: Sequence[Any], trace: Callable[[Any], Any]) -> None:
        method, case = cases.in_order(methods)[request["case"]]
        self.method = dataclasses.replace(method, cases=[case])
        self._upto = request["upto"]
        self.method.calibration = [
            [cases.Call(self.method if call.method is method else call.method, call.inputs) for call in run]
            for run in method.calibration
        ]
        eager = trace(dataclasses.replace(method, example=method.shapes.to_trace(method.example)))
        module = eager.module(check_guards=False)
        recorded, *others = (_recorded(module, inputs) for inputs in (case.inputs, *case.others[:_MOST_OTHERS]))
        keys = {node: key for key, node in _keyed(module.graph)}
        self._eager = {key: recorded[node] for node, key in keys.items() if node in recorded}
        self._variation = {
            key: cases.deviation([values[node] for values in others]) if others else None
            for node, key in keys.items()
            if node in recorded
        }
        self._lines = {key: nodes.line(_source(node)) for node, key in keys.items()}
        self._norms = {
            key: keys[user]
            for node, key in keys.items()
            for user in node.users
            if len(node.users) == 1 and nodes.operator(user) == "aten::batch_norm"
        }
        self._taps: list[Key] = []
        self._shown: list[int] = []

    def tapped(self, exported: Any) -> Any:
        graph = exported.graph
        present = dict(_keyed(exported.graph))
        taps = {
            node: key
            for key, node in present.items()
            if key in self._eager and not _is_inside_a_quantized_pattern(node)
        }
        self._taps = list(taps.values())
        order = list(taps)
        for number, node in enumerate(order):  # It is the one part of a node that every pass is to hand on.
            _source(node).meta["custom"] = {**_source(node).meta.get("custom", {}), "tap": number}
        self._shown = list(range(len(order))) if self._upto is None else _crossing(order, self._upto)
        must_copy = any(map(_writes, graph.nodes))
        values = [_value(graph, order[number], must_copy) for number in self._shown]

        *body, output = graph.nodes
        output.args = (tuple(values),)
        for node in reversed(body[max(map(body.index, values), default=len(body)) + 1 :]):
            graph.erase_node(node)
        exported.graph_signature.output_specs[:] = [
            OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(value.name), None) for value in values
        ]
        exported.module_call_graph[0].signature.out_spec = pytree.tree_structure(tuple(values))
        exported.graph_module.recompile()

        # Quantizing folds a batch norm into its convolution, whose value is then the norm's.
        folded = {key: norm for key, norm in self._norms.items() if norm not in present}
        shown = [folded.get(self._taps[number], self._taps[number]) for number in self._shown]
        self.method.cases[0].reference = [self._eager[key] for key in shown]
        self.method.cases[0].variation = [self._variation[key] for key in shown]
        return exported

    def account(self, program: Any) -> dict[str, Any]:
        """Every tap, with the backend that has it if one does, and which of them the outputs are."""
        backends = {
            node.meta.get("custom", {}).get("tap"): backend
            for backend, node in nodes.walk(program.graph_module)
            if backend and node
        }
        taps = [
            {"operator": key[1], "module": key[0] or None, "line": self._lines[key], "backend": backends.get(number)}
            for number, key in enumerate(self._taps)
        ]
        return {"taps": taps, "shown": self._shown}


def _crossing(order: Sequence[Any], upto: int) -> list[int]:
    """The last tap, and those before it that something after it needs."""
    later = set(order[upto + 1 :])
    taps = set(order)

    def is_needed(node: Any) -> bool:
        return any(
            user.op == "output" or user in later or (user not in taps and is_needed(user)) for user in node.users
        )

    return [number for number, node in enumerate(order[: upto + 1]) if number == upto or is_needed(node)]


def _value(graph: Any, node: Any, must_copy: bool) -> Any:
    """A node that holds its value as floats, where no later operator can overwrite it."""
    if quantizers := _quantizers(node):
        with graph.inserting_after(quantizers[0]):
            return graph.node_copy(next(iter(quantizers[0].users)))
    if not must_copy:
        return node
    with graph.inserting_after(node):
        copy = graph.call_function(torch.ops.aten.clone.default, (node,))
    copy.meta = {key: value for key, value in node.meta.items() if key != "custom"}
    return copy
