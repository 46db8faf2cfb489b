"""From each row of a trace to the module, the line and the operator that the model wrote.

The trace names a row's instruction. The `.pte` has that instruction's tensors and, for XNNPACK, its nodes with their
debug handles. The ETRecord leads from a handle to the source. What these do not settle stays empty.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.analysis import alignment
from orchestrator.analysis.alignment import Match
from orchestrator.analysis.dataflow import Dataflow, nearest
from orchestrator.analysis.operators import family
from orchestrator.costs import Attribution, Operator, Origin
from orchestrator.formats import etrecord
from orchestrator.formats.instructions import Instruction, Method
from orchestrator.formats.operation import Operation

T = TypeVar("T")
Record = Mapping[int, etrecord.Instruction]

_MOST_CANDIDATES = 8  # A longer "one of these" tells nothing.
_UNNAMED_KERNEL = "OPERATOR_CALL"
_MOVES = ("transpose", "static_reshape", "copy", "convert")
_ADDED_KERNELS = ("aten::copy_", "dim_order_ops::_to_dim_order_copy")
_PRODUCTS = {"aten::linear", "aten::addmm", "aten::mm", "aten::bmm"}
_NORMS = {"aten::_native_batch_norm_legit_no_training", "aten::native_batch_norm"}
_ACTIVATIONS = {"aten::relu", "aten::hardtanh"}
_TAKES_A_NORM = {"aten::convolution", *_PRODUCTS}
# What a node can have been made from. Lowering makes some of these anew, and then they have no handle.
_MADE_FROM = {
    "convolution": {"aten::convolution", *_NORMS},
    "deconvolution": {"aten::convolution"},
    "fully_connected": _PRODUCTS,
    "batch_matrix_multiply": {"aten::bmm"},
}
# These read no more of a tensor than they write.
_PICKS = ("embedding", "index", "gather", "slice", "select")


@dataclass(frozen=True)
class Row:
    """`operation` is what the row ran, if that is certain. `refusal` is the partitioner's reason for leaving it.

    `after` is the operation that computed its first input, with at most added ones between. An input of the model has
    none. The row `is_unmatched` if it is inside XNNPACK, and fits no node.
    """

    operator: Operator
    operation: Operation | None = None
    refusal: str | None = None
    after: Operation | None = None
    is_between_convolutions: bool = False
    is_unmatched: bool = False


def ran(method: Method, operators: Sequence[Operator], numbers: Sequence[int | None]) -> bool:
    """Whether these rows, of the instructions with these numbers, can be a trace of the method."""
    for operator, number in zip(operators, numbers, strict=True):
        if number is None:
            continue
        instruction = method.instructions.get(number)
        if not instruction or instruction.is_delegate != operator.delegated:
            return False
        kernel = instruction.call.kind.rpartition("::")[2]
        if not (operator.delegated or operator.name == _UNNAMED_KERNEL or family(kernel) in operator.name.lower()):
            return False
    return True


def describes(record: Record, method: Method) -> bool:
    """Whether the ETRecord can have been saved with this method. A late pass may have replaced a few kernels."""
    agreeing = []
    for number, instruction in method.instructions.items():
        recorded = record.get(number)
        if not recorded and method.has_branches:  # An ETRecord has no entry for what is inside one.
            continue
        if instruction.is_delegate != bool(recorded and recorded.backend):
            return False
        if not recorded:
            continue
        kinds = {(node.handle, node.kind) for node in recorded.nodes}
        for node in instruction.nodes:
            if node.handle is not None and node.handle not in recorded.handles:
                return False
            if node.handle is not None and node.macs:
                agreeing.append(any((node.handle, kind) in kinds for kind in _MADE_FROM[node.kind]))
        if recorded.nodes and instruction.call.kind.startswith("aten::"):
            agreeing.append(bool(_same_kernel(instruction.call, recorded.nodes)))
    return sum(agreeing) >= 0.9 * len(agreeing)


def attribute(
    method: Method, record: Record, operators: Sequence[Operator], numbers: Sequence[int | None]
) -> list[Row]:
    """The method `ran` these rows, and the record `describes` it. With an empty record, rows get only their work."""
    origins = _Origins(method, record)
    rows: list[Row] = []
    for number, grouped in itertools.groupby(zip(operators, numbers, strict=True), lambda pair: pair[1]):
        own = [operator for operator, _ in grouped]
        if number is None:
            rows += map(Row, own)
        elif matches := _matches(method.instructions[number], own):
            rows += [origins.row(operator, match) for operator, match in zip(own, matches, strict=True)]
        else:
            rows += [Row(operator, is_unmatched=bool(method.instructions[number].nodes)) for operator in own]
    return rows


def _matches(instruction: Instruction, operators: Sequence[Operator]) -> list[Match] | None:
    if not instruction.is_delegate or operators[0].name == "DELEGATE_CALL":
        return [Match((instruction.call,))] * len(operators)
    return alignment.align(instruction.nodes, [operator.name for operator in operators])


def _same_kernel(call: Operation, nodes: Iterable[etrecord.Node]) -> list[etrecord.Node]:
    return [node for node in nodes if node.kind.rstrip("_") == call.kind.rstrip("_")]


def _replaced(
    alike: Sequence[Operation], nodes: Sequence[etrecord.Node], foldable: Container[etrecord.Node]
) -> dict[Operation, Sequence[etrecord.Node]]:
    """Which of `nodes` each of these operations, of one kind and without a handle, may have been made from.

    Each stands where its node stood, and has a result of the same size. A `foldable` node may have left none.
    """
    has_sizes = all(node.elements for node in nodes)
    by_size: dict[int | None, list[Operation]] = defaultdict(list)
    for operation in alike:
        by_size[operation.outputs[0].elements if has_sizes else None].append(operation)
    found: dict[Operation, Sequence[etrecord.Node]] = {}
    for size, operations in by_size.items():
        fitting = [node for node in nodes if size in (None, node.elements)]
        unfoldable = [node for node in fitting if node not in foldable]
        if len(unfoldable) == len(operations):
            fitting = unfoldable
        if len(fitting) == len(operations):
            found |= {operation: [node] for operation, node in zip(operations, fitting, strict=True)}
        elif len(fitting) > len(operations):
            found |= dict.fromkeys(operations, fitting)
    return found


def _distinct(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _shared(values: Iterable[T]) -> T | None:
    """The value that all have."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _bytes(operation: Operation) -> int:
    written = sum(tensor.size for tensor in operation.outputs)
    name = operation.kind.rpartition("::")[2]
    if name == "et_view":
        return 0
    if name.startswith(_PICKS):
        picked = sum(tensor.elements for tensor in operation.outputs)
        return written + sum(min(tensor.size, picked * tensor.bits // 8) for tensor in set(operation.inputs))
    return written + sum(tensor.size for tensor in set(operation.inputs))


class _Origins:
    """What the model wrote for each operation of a method."""

    def __init__(self, method: Method, record: Record) -> None:
        self._is_dynamic = method.is_dynamic
        self._one_of: dict[Operation, tuple[Origin, ...]] = defaultdict(tuple)
        self._holds: dict[Operation, tuple[Origin, ...]] = defaultdict(tuple)
        self._added: set[Operation] = set()
        self._wholes: set[Operation] = set()
        self._refusals: dict[Operation, str | None] = {}
        self._flow = Dataflow([operation for each in method.instructions.values() for operation in each.operations])
        recorded = [
            (instruction, record[number].nodes if number in record else ())
            for number, instruction in method.instructions.items()
        ]
        # A delegate may have the handle of an operator of which it got only a part, such as the views around it.
        self._outside = {node for instruction, nodes in recorded for node in _same_kernel(instruction.call, nodes)}
        for instruction, nodes in recorded:
            if instruction.is_delegate:
                self._wholes.add(instruction.call)
                self._holds[instruction.call] = _distinct(node.origin for node in nodes)
                self._read_graph(instruction.nodes, nodes)
            else:
                self._read_kernel(instruction.call, nodes)

    def row(self, operator: Operator, match: Match) -> Row:
        operation = _shared(match.nodes)
        if not (self._is_dynamic or match.packs or operation in self._wholes):
            macs = _shared(node.macs for node in match.nodes)
            operator = dataclasses.replace(operator, macs=macs, bytes=_shared(map(_bytes, match.nodes)))
        attribution, named, origins = self._origins(match)
        if named:
            operator = dataclasses.replace(
                operator,
                module=_shared(origin.module for origin in named),
                source=_shared(origin.source for origin in named),
                op=_shared(origin.op for origin in named),
                attribution=attribution,
                origins=origins if attribution == "fused" or len(origins) <= _MOST_CANDIDATES else (),
            )
        if not operation or match.packs:
            return Row(operator)
        return Row(
            operator,
            operation,
            refusal=self._refusals.get(operation),
            after=next(nearest(operation, self._flow.makers, self._added), None),
            is_between_convolutions=operation in self._flow.between_convolutions,
        )

    def _origins(self, match: Match) -> tuple[Attribution, tuple[Origin, ...], tuple[Origin, ...]]:
        """How the row is attributed, the origins on which its fields must agree, and those that it lists."""
        first = match.nodes[0]
        if first in self._wholes:
            held = self._holds[first]
            return ("fused", held, held) if len(held) > 1 else ("exact", held, ())
        written = [node for node in (*match.nodes, *match.merged) if node not in self._added]
        mains = written[:1] if match.merged and written else match.nodes
        choices = [self._needed_by(node) if node in self._added else self._one_of[node] for node in mains]
        candidates = _distinct(itertools.chain(*choices)) if all(choices) else ()
        if len(candidates) > 1:
            return "uncertain", candidates, candidates
        if match.packs or not written:
            return "added", candidates, ()
        inside = [self._certain(node) for node in written] if len(match.nodes) == 1 else []
        held = _distinct(itertools.chain(candidates, *inside))
        return ("fused", candidates, held) if len(held) > 1 else ("exact", candidates, ())

    def _certain(self, operation: Operation) -> tuple[Origin, ...]:
        own = self._one_of[operation]
        return (*own, *self._holds[operation]) if len(own) == 1 else ()

    def _needed_by(self, added: Operation) -> tuple[Origin, ...]:
        """The first operator that uses its result. If that only leaves the model, the one that computed it."""
        users = nearest(added, self._flow.users, self._added)
        found = next(users, None) or next(nearest(added, self._flow.makers, self._added), None)
        return (self._one_of[found] or self._holds[found]) if found else ()

    def _read_kernel(self, call: Operation, nodes: Sequence[etrecord.Node]) -> None:
        if etrecord.quantizes(call.kind) or (not nodes and call.kind in _ADDED_KERNELS):
            self._added.add(call)
            return
        # A pass that puts another library's kernel in the place of a node passes its handle on.
        own = _same_kernel(call, nodes) or (() if call.kind.startswith("aten::") else nodes)
        self._one_of[call] = _distinct(node.origin for node in own)
        self._refusals[call] = _shared(node.refusal for node in own if node.refusal)

    def _read_graph(self, operations: Sequence[Operation], nodes: Sequence[etrecord.Node]) -> None:
        by_handle: dict[int | None, list[etrecord.Node]] = defaultdict(list)
        for node in nodes:
            by_handle[node.handle].append(node)
        owners: dict[int | None, Operation] = {}
        unnamed: dict[str, list[Operation]] = defaultdict(list)
        for operation in operations:
            is_quantizing = not all(tensor.is_float for tensor in (*operation.inputs, *operation.outputs))
            if (operation.kind == "convert" and is_quantizing) or (operation.kind in _MOVES and not operation.handle):
                self._added.add(operation)
            elif operation.handle is None and operation.kind == "concatenate":  # It continues a long one.
                start = self._flow.maker(operation.inputs[0])
                self._one_of[operation] = self._one_of[start] if start and start.kind == "concatenate" else ()
            elif operation.handle is None:
                unnamed[operation.kind].append(operation)
            else:
                self._one_of[operation] = _distinct(node.origin for node in by_handle[operation.handle])
                owners[operation.handle] = operation

        def is_fused(node: etrecord.Node) -> bool:
            before = {other.kind for other in by_handle[node.follows]}
            return node.kind in _ACTIVATIONS or (node.kind in _NORMS and bool(before & _TAKES_A_NORM))

        foldable = set(filter(is_fused, nodes))
        taken = {(operation.handle, kind) for operation in operations for kind in _MADE_FROM.get(operation.kind, ())}
        for kind in unnamed.keys() & _MADE_FROM:
            left = [node for node in nodes if node.kind in _MADE_FROM[kind] and (node.handle, node.kind) not in taken]
            left = [node for node in left if node not in self._outside]
            for operation, own in _replaced(unnamed[kind], left, foldable).items():
                self._one_of[operation] = _distinct(node.origin for node in own)
                foldable.difference_update(own)
                if len(own) == 1:
                    owners[own[0].handle] = operation
        clamps = {self._flow.maker(clamp.inputs[0]): clamp for clamp in unnamed["clamp"]}
        for node in nodes:
            if node.handle not in owners and node in foldable and (host := owners.get(node.follows)):
                if clamp := clamps.get(host):
                    self._one_of[clamp] = (node.origin,)
                else:
                    self._holds[host] += (node.origin,)
                owners[node.handle] = clamp or host
