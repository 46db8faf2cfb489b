"""Compares the exports of one model, and finds the one to ship, and the best trade-offs of size, cost and error."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.analysis.metrics import model_size

if TYPE_CHECKING:
    from orchestrator.results import CellResult

_AS_FAST = 1.03  # Medians that were not timed in turns differ by this much for no reason.


def cheapest(figures: Sequence[tuple[float, int]], is_measured: bool) -> int:
    """The index of the least cost, among pairs of cost and size. Of those that are as fast, it is the smallest."""
    bar = min(cost for cost, _ in figures) * (_AS_FAST if is_measured else 1)
    return min((size, index) for index, (cost, size) in enumerate(figures) if cost <= bar)[1]


def contests(cells: Sequence[CellResult]) -> list[list[CellResult]]:
    """The groups of cells that differ only in their export, and have a `min_score` to reach."""
    groups: dict[object, list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.status != "skipped":
            groups[cell.revision, cell.model, cell.experiment, cell.threads].append(cell)
    return [
        group
        for group in groups.values()
        if len(group) > 1 and any(cell.score and cell.score.minimum is not None for cell in group)
    ]


def reaching(group: Sequence[CellResult]) -> list[CellResult]:
    return [cell for cell in group if cell.status == "passed" and cell.score]


def misses_its_score(cell: CellResult) -> bool:
    return bool(cell.score and cell.score.minimum is not None and cell.score.value < cell.score.minimum)


def is_decided_by_cost(cells: Sequence[CellResult]) -> bool:
    """Else by size, since neither instruction counts nor the times of different machines say which is faster."""
    has_times = all(cell.cost and cell.cost.unit != "instructions" for cell in cells)
    return has_times and len(set(map(_place, cells))) == 1


def _place(cell: CellResult) -> object:
    return cell.cost and cell.cost.kind == "measured" and (cell.host, cell.device and cell.device.name)


def _to_ship(group: Sequence[CellResult]) -> CellResult | None:
    cells = reaching(group)
    if not is_decided_by_cost(cells):
        return min(cells, key=model_size, default=None)
    figures = [(cell.cost.median, model_size(cell)) for cell in cells if cell.cost]
    return cells[cheapest(figures, is_measured=bool(_place(cells[0])))]


def rivals(cells: Sequence[CellResult]) -> list[list[CellResult]]:
    """The groups of checked, costed cells that differ only in their export. Shards may have timed them elsewhere."""
    groups: dict[object, list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.status == "passed" and cell.cost and cell.pte and cell.max_error is not None:
            groups[cell.revision, cell.model, cell.experiment, cell.threads, _place(cell)].append(cell)
    return [group for group in groups.values() if len(group) > 1]


def marked(cells: Sequence[CellResult]) -> tuple[CellResult, ...]:
    """A cell is `unbeaten` unless a rival is as good in size, cost and error, and better in one of them.

    Of each of the `contests`, the cheapest or smallest that reaches the score is `recommended`.
    """
    recommended: dict[str, bool] = {}
    for group in contests(cells):
        chosen = _to_ship(group)
        recommended |= {cell.id: cell is chosen for cell in group}
    unbeaten = {}
    for group in rivals(cells):
        points = [_point(cell, all(rival.score for rival in group)) for cell in group]
        for cell, own in zip(group, points, strict=True):
            unbeaten[cell.id] = not any(
                other != own and all(theirs <= ours for theirs, ours in zip(other, own, strict=True))
                for other in points
            )
    return tuple(
        dataclasses.replace(cell, unbeaten=unbeaten.get(cell.id), recommended=recommended.get(cell.id))
        if cell.id in unbeaten or cell.id in recommended
        else cell
        for cell in cells
    )


def _point(cell: CellResult, by_score: bool) -> tuple[float, float, float]:
    """Less is better in each."""
    assert cell.cost
    if by_score and cell.score:
        return model_size(cell), cell.cost.median, -cell.score.value
    exact = math.inf if cell.max_error == 0 else -math.inf
    return model_size(cell), cell.cost.median, -(exact if cell.sqnr is None else cell.sqnr)
