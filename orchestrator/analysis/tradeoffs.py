"""Compares the exports of one model, and finds the best trade-offs of size, cost and error."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.analysis.metrics import model_size

if TYPE_CHECKING:
    from orchestrator.results import CellResult


def rivals(cells: Sequence[CellResult]) -> list[list[CellResult]]:
    """The groups of checked, costed cells that differ only in their export. Shards may have timed them elsewhere."""
    groups: dict[object, list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.status == "passed" and cell.cost and cell.pte and cell.max_error is not None:
            place = cell.cost.kind == "measured" and (cell.host, cell.device and cell.device.name)
            groups[cell.revision, cell.model, cell.experiment, cell.threads, place].append(cell)
    return [group for group in groups.values() if len(group) > 1]


def marked(cells: Sequence[CellResult]) -> tuple[CellResult, ...]:
    """A cell is `unbeaten` unless a rival is as good in size, cost and error, and better in one of them."""
    unbeaten = {}
    for group in rivals(cells):
        points = [_point(cell, all(rival.score for rival in group)) for cell in group]
        for cell, own in zip(group, points, strict=True):
            unbeaten[cell.id] = not any(
                other != own and all(theirs <= ours for theirs, ours in zip(other, own, strict=True))
                for other in points
            )
    return tuple(
        dataclasses.replace(cell, unbeaten=unbeaten[cell.id]) if cell.id in unbeaten else cell for cell in cells
    )


def _point(cell: CellResult, by_score: bool) -> tuple[float, float, float]:
    """Less is better in each."""
    assert cell.cost
    if by_score and cell.score:
        return model_size(cell), cell.cost.median, -cell.score.value
    exact = math.inf if cell.max_error == 0 else -math.inf
    return model_size(cell), cell.cost.median, -(exact if cell.sqnr is None else cell.sqnr)
