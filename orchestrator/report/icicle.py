"""The modules of one or two cells as one tree, with the operators that each module ran as its leaves."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.analysis import modules, tables
from orchestrator.report import hotspots, locations
from orchestrator.results import CellResult, Operator


@dataclass
class Box:
    """`rows` holds, for each side, all that is in it. `key` is the same on both sides, so that they zoom together."""

    label: str
    name: str
    is_module: bool
    rows: list[list[Operator]]
    key: int = 0
    repeats: int = 1
    children: dict[tuple[str, bool], Box] = field(default_factory=dict)

    def cost(self, side: int) -> float:
        return sum(row.cost for row in self.rows[side])

    def shown(self, side: int) -> list[Box]:
        return [child for child in self.children.values() if child.cost(side) > 0]

    def category(self, side: int) -> str:
        """The one that takes most of it."""
        totals: dict[str, float] = defaultdict(int)
        for row in self.rows[side]:
            totals[row.category] += row.cost
        return max(totals, key=totals.__getitem__)

    @property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children.values()), default=0)


def trees(sides: Sequence[CellResult]) -> list[Box]:
    """One with repeated layers folded, if there are any, and one with every layer. Empty without modules."""
    if not hotspots.have_modules(sides):
        return []
    folded = modules.fold(modules.module_of(row) for cell in sides for row in cell.operators)
    plain = {name: name for name in folded}
    return [_tree(sides, names) for names in ([plain] if folded == plain else [folded, plain])]


def _tree(sides: Sequence[CellResult], names: dict[str, str]) -> Box:
    top = sides[-1].model or "model"
    root = Box(top, top, True, [list(cell.operators) for cell in sides])
    repeats = Counter(names.values())
    for side, cell in enumerate(sides):
        for row in cell.operators:
            box = root
            for label, name, is_module in _path(row, names[modules.module_of(row)]):
                if (label, is_module) not in box.children:
                    count = repeats[name] if label == "*" else 1
                    box.children[label, is_module] = Box(label, name, is_module, [[] for _ in sides], repeats=count)
                box = box.children[label, is_module]
                box.rows[side].append(row)
    keys = itertools.count(1)
    for child in root.children.values():
        _tidy(child, keys)
    return root


def description(box: Box, side: int, sides: Sequence[CellResult]) -> str:
    """Its name, its cost on every side, and its costliest line on this one."""
    cost = sides[side].cost
    assert cost
    amounts = [box.cost(index) or None for index in range(len(sides))]
    figures = " → ".join(tables.amount(amount, cost.unit) if amount else "none" for amount in amounts)
    ratio = f", {tables.ratio(amounts[0], amounts[-1], cost.unit)}" if len(sides) > 1 and all(amounts) else ""
    line = next(iter(modules.by_line(box.rows[side])), None)
    return f"{box.name}: {figures} {tables.measure(cost)}{ratio}." + f" Its costliest line is {line}." * bool(line)


def _path(row: Operator, module: str) -> Iterator[tuple[str, str, bool]]:
    """The label and the full name of each box that holds it: its modules, what the model wrote, and what ran."""
    for name in modules.lineage(module):
        yield name.rpartition(".")[2], name, True
    if module == modules.OVERHEAD:
        return
    ran = hotspots.kind_of(row) + " (added)" * (row.attribution == "added")
    if written := locations.operator(row.op):
        yield written, f"{written} in {module}", False
        yield ran, f"{ran} for {written} in {module}", False
    else:
        yield ran, f"{ran} in {module}", False


def _tidy(box: Box, keys: Iterator[int]) -> None:
    """A box that only one other fills says nothing new. Modules are joined, and an operator keeps the model's word."""
    box.key = next(keys)
    while len(box.children) == 1:
        (only,) = box.children.values()
        if box.is_module and not only.is_module:
            break
        if box.is_module:
            box.label = f"{box.label}.{only.label}"
            box.name = only.name
            box.repeats = max(box.repeats, only.repeats)
        box.children = only.children
    for child in box.children.values():
        _tidy(child, keys)
