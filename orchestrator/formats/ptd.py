"""A `.ptd`, which holds weights by key, and the keys that a `.pte` expects to find in one."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.formats import instructions, xnnpack
from orchestrator.formats.flatbuffer import Bytes, Table

_TENSOR = 5
_EXTERNAL = 1


def parse_keys(data: Bytes) -> frozenset[str]:
    return frozenset(entry.text(0) for entry in Table.root(data).tables(2))


def parse_needed_keys(data: Bytes) -> frozenset[str]:
    """Of a `.pte`: those of its own tensors and of XNNPACK's. What another delegate needs is known only to it."""
    program = Table.root(data)
    inside = {entry.text(0) for entry in program.tables(7)}
    return frozenset(key for plan in program.tables(1) for key in _keys(data, program, plan)) - inside


def _keys(data: Bytes, program: Table, plan: Table) -> Iterator[str]:
    for value in plan.tables(2):
        tensor = value.table(1) if value.number(0, "B") == _TENSOR else None
        if tensor and (extra := tensor.table(9)) and extra.number(2, "b") == _EXTERNAL:
            yield extra.text(1)
    for delegate in plan.tables(7):
        if delegate.text(0) == xnnpack.BACKEND and (place := delegate.table(1)):
            yield from xnnpack.weight_keys(data, instructions.delegate_start(data, program, place))
