"""Which node of an XNNPACK graph each row of a trace is.

A row has only a kind and a count. XNNPACK keeps the nodes' order as it loads a graph, but it renames some, and merges
others into a neighbour. What it merges depends on its version and on the processor, so nothing here predicts that.
Every way to get the rows from the nodes is considered, and a row is certain only if all of them agree on it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from orchestrator.analysis.dataflow import Dataflow
from orchestrator.analysis.operators import family
from orchestrator.formats import xnnpack
from orchestrator.formats.operation import Operation

_BINARY = {"add", "subtract", "multiply", "divide", "minimum", "maximum", "prelu"}
_UNARY = {
    *("abs", "ceiling", "clamp", "convert", "cosine", "elu", "exp", "floor", "gelu", "hardswish", "leakyrelu", "log"),
    *("negate", "reciprocal_square_root", "sigmoid", "sine", "square", "square_root", "tanh"),
}
_ELEMENTWISE = _BINARY | _UNARY
# The other names under which a kind of node may run.
_ALIASES = {
    "clamp": {"copy"},
    "concatenate": {"copy"},
    "convert": {"copy"},
    "fully_connected": {"dynamic_fully_connected"},
    "gelu": {"approxgelu"},
    "leakyrelu": {"leaky_relu"},
    "maximum": {"clamp"},
    "mean": {"mean_squared", "global_average_pooling"},
    "minimum": {"clamp"},
    "multiply": {"square"},
    "static_reshape": {"copy"},
}
_ANY_ELEMENTWISE = {"unary_elementwise", "binary_elementwise", "invalid_unary_op"}
_PACKING = "pack_lh"  # Older versions pack a matrix in a row of its own, just before the product.


@dataclass(frozen=True)
class Match:
    """The row is one of `nodes`. If that is certain, it also holds the nodes in `merged`. Or it only `packs` for it."""

    nodes: tuple[Operation, ...]
    merged: tuple[Operation, ...] = ()
    packs: bool = False


def align(nodes: Sequence[Operation], names: Sequence[str]) -> list[Match] | None:
    """One for each row of one delegate call. None if these rows cannot have come from these nodes."""
    kinds = [family(name) for name in names]
    rows = [kind for kind in kinds if kind != _PACKING]
    hosts = _Graph(nodes).hosts()
    # A later version may merge more than is known here, but it never leaves out a convolution or a product.
    choices = _choices(nodes, rows, hosts) or _choices(nodes, rows, {node for node in nodes if node.macs is None})
    if not choices or kinds[-1] == _PACKING:
        return None
    merged = _merged(nodes, choices, hosts)
    matches = []
    position = 0
    for kind in kinds:
        own = tuple(choices[position])
        if kind == _PACKING:
            matches.append(Match(own, packs=True))
        else:
            matches.append(Match(own, tuple(merged[own[0]]) if len(own) == 1 else ()))
            position += 1
    return matches


def _runs_as(node: Operation, kind: str) -> bool:
    if kind == node.kind or node.kind == xnnpack.UNKNOWN or kind in _ALIASES.get(node.kind, ()):
        return True
    if kind == "fully_connected":
        return node.convolution is not None and node.convolution.window == 1
    return kind in _ANY_ELEMENTWISE and node.kind in _ELEMENTWISE


def _choices(
    nodes: Sequence[Operation], rows: Sequence[str], may_vanish: Collection[Operation]
) -> list[list[Operation]] | None:
    """For each row, the nodes that it is in some alignment of all rows."""
    reached = [{0}]  # Before each node: how many rows the earlier ones can have given.
    for index, node in enumerate(nodes):
        after = {done + 1 for done in reached[-1] if done < len(rows) and _runs_as(node, rows[done])}
        if node in may_vanish:
            after |= {done for done in reached[-1] if len(rows) - done < len(nodes) - index}
        reached.append(after)
    if len(rows) not in reached[-1]:
        return None
    choices: list[list[Operation]] = [[] for _ in rows]
    viable = {len(rows)}
    for node, before in zip(reversed(nodes), reversed(reached[:-1]), strict=True):
        matched = {done for done in before if done + 1 in viable and _runs_as(node, rows[done])}
        for done in matched:
            choices[done].insert(0, node)
        viable = matched | (before & viable if node in may_vanish else set())
    return choices


def _merged(
    nodes: Sequence[Operation], choices: Sequence[Sequence[Operation]], hosts: dict[Operation, Operation | None]
) -> dict[Operation, list[Operation]]:
    """The nodes that are no row in any alignment, by the node that took over their work."""
    kept = {node for choice in choices for node in choice}
    merged = defaultdict(list)
    for node in nodes:
        path = [node]
        while path[-1] not in kept and (host := hosts.get(path[-1])) and host not in path:
            path.append(host)
        if node not in kept and path[-1] in kept:
            merged[path[-1]].append(node)
    return merged


class _Graph:
    """The conditions under which XNNPACK's `subgraph.c` may remove a node. They are necessary, not sufficient."""

    def __init__(self, nodes: Sequence[Operation]) -> None:
        self._nodes = nodes
        self._flow = Dataflow(nodes)

    def hosts(self) -> dict[Operation, Operation | None]:
        """Each node that may vanish, with the one that would do its work. That is None if no work is left."""
        hosts: dict[Operation, Operation | None] = {}
        in_tables: set[Operation] = set()
        for node in self._nodes:
            if node.kind == xnnpack.UNKNOWN:
                hosts[node] = None
                continue
            maker = self._flow.maker(node.inputs[0])
            users = self._flow.users(node)
            user = users[0] if len(users) == 1 else None
            if user and self._joins_a_table(node, user, in_tables):
                in_tables.add(node)
                hosts[node] = user
            if maker and (node.kind == "clamp" or (node.kind in ("minimum", "maximum") and _has_a_scalar(node))):
                hosts[node] = maker
            elif user and _merges_into(node, user):
                hosts[node] = user
            elif self._does_nothing(node) or (node.kind == "convert" and any(map(_quantizes_its_input, users))):
                hosts.setdefault(node, None)
        return hosts

    def _joins_a_table(self, node: Operation, user: Operation, in_tables: set[Operation]) -> bool:
        """Functions of one 8-bit value that follow each other become one look-up table."""
        variable = {tensor for tensor in node.inputs if not tensor.is_constant}
        if len(variable) != 1 or not {node.kind, user.kind} <= _ELEMENTWISE:
            return False
        (tensor,) = variable
        return tensor.bits == 8 or self._flow.maker(tensor) in in_tables

    def _does_nothing(self, node: Operation) -> bool:
        """A copy, or a reshape of a constant or back to an earlier shape."""
        if node.kind != "static_reshape":
            return node.kind == "copy"
        earlier: Operation | None = node
        for _ in self._nodes:  # A damaged graph may hold a circle.
            if not earlier or earlier.kind not in ("static_reshape", "copy"):
                break
            if earlier.inputs[0].is_constant or earlier.inputs[0].shape == node.outputs[0].shape:
                return True
            earlier = self._flow.maker(earlier.inputs[0])
        return False


def _has_a_scalar(node: Operation) -> bool:
    return any(tensor.is_constant and tensor.elements == 1 for tensor in node.inputs)


def _quantizes_its_input(node: Operation) -> bool:
    """A dynamically quantized product may do so itself."""
    return bool(node.macs) and node.outputs[0].is_float and not node.inputs[0].is_float


def _merges_into(node: Operation, user: Operation) -> bool:
    if node.kind == "static_reshape":
        return user.kind in ("static_reshape", "copy")
    if node.kind == "transpose":
        return user.kind in ("batch_matrix_multiply", "fully_connected") and node.outputs[0] in user.inputs[1:2]
    if node.kind == "constant_pad":
        return user.kind == "convolution"
    return node.kind in ("square", "multiply") and user.kind == "mean" and len(set(node.inputs)) == 1
