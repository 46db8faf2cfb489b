"""Where the cost of one cell goes, or of the two sides of a comparison, as a few rows that each hold many operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.analysis import modules, movement, operators
from orchestrator.results import CellResult, Operator


@dataclass(frozen=True)
class Hotspot:
    """`costs` has one for each side, None where the side lacks it. `rows` are those of the last side that has any."""

    name: str
    costs: list[float | None]
    rows: list[Operator]

    @property
    def main(self) -> movement.OwnCost:
        return movement.own_cost(self.rows)

    @property
    def kernel(self) -> str:
        """That of its costliest row. Packing only prepares for the other."""
        kernels = max(self.rows, key=lambda row: row.cost).kernels
        return min(kernels, key=lambda kernel: "_pack_" in kernel, default="")


def have_modules(sides: Sequence[CellResult]) -> bool:
    return all(cell.modules for cell in sides)


def by_module(sides: Sequence[CellResult]) -> list[Hotspot]:
    """Each without the modules inside it, with repeated layers folded. The costliest on the last side comes first."""
    folded = modules.fold(modules.module_of(row) for cell in sides for row in cell.operators)
    return _grouped(sides, lambda row: folded[modules.module_of(row)])


def by_kind(sides: Sequence[CellResult]) -> list[Hotspot]:
    """By what ran, such as `expand_copy`, whatever its number, precision and kernel."""
    return _grouped(sides, kind_of)


def kind_of(row: Operator) -> str:
    return modules.OVERHEAD if row.category == operators.OVERHEAD else operators.family(row.name)


def _grouped(sides: Sequence[CellResult], key: Callable[[Operator], str]) -> list[Hotspot]:
    groups: dict[str, list[list[Operator]]] = defaultdict(lambda: [[] for _ in sides])
    for index, cell in enumerate(sides):
        for row in cell.operators:
            groups[key(row)][index].append(row)
    found = [
        Hotspot(name, [sum(row.cost for row in rows) if rows else None for rows in own], [*filter(None, own)][-1])
        for name, own in groups.items()
    ]
    return sorted(found, key=lambda hotspot: -(hotspot.costs[-1] or 0))


def with_rest(found: Sequence[Hotspot], count: int) -> list[Hotspot]:
    """The first `count`, and one row with no operators for all the others. So they still add up to the total."""
    rest = found[count:]
    if len(rest) <= 1:
        return list(found)
    totals = [sum(filter(None, side)) or None for side in zip(*(hotspot.costs for hotspot in rest), strict=True)]
    return [*found[:count], Hotspot(f"{len(rest):,} more", totals, [])]
