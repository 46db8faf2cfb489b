"""Ties a cell's operators to the operators of the model that they were exported from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.analysis.operators import Row, family, rows
from orchestrator.formats.etdump import Block
from orchestrator.formats.etrecord import Instruction
from orchestrator.results import Call, Operator, SourceOperator


def calls(
    operators: Sequence[Operator], inferences: Iterable[Block], methods: Iterable[Mapping[int, Instruction]]
) -> tuple[Call, ...] | None:
    """None if no method of the ETRecord fits. A trace does not name its method, so the first that fits is taken."""
    names = [each.name for each in operators]
    taken_apart = next(each for each in map(rows, inferences) if [row.name for row in each] == names)
    indices: dict[int, list[int]] = defaultdict(list)
    for index, row in enumerate(taken_apart):
        if row.call:
            indices[row.call.instruction].append(index)
    for method in methods:
        if all(_fits(taken_apart[own[0]], method.get(number)) for number, own in indices.items()):
            return tuple(
                Call(
                    instruction=number,
                    backend=method[number].backend,
                    operators=tuple(own),
                    sources=_own(taken_apart[own[0]], method[number].sources),
                )
                for number, own in indices.items()
                if number in method
            )
    return None


def _own(row: Row, sources: tuple[SourceOperator, ...]) -> tuple[SourceOperator, ...]:
    """Operators that came of one share its debug handle. Among them, a kernel's own has its name."""
    if row.delegated:
        return sources
    return tuple(each for each in sources if family(row.name) in map(family, each.name.split("."))) or sources


def _fits(row: Row, instruction: Instruction | None) -> bool:
    """Lowering adds kernels of its own, which have no entry. A delegate always has one."""
    return row.delegated == bool(instruction and instruction.backend)
