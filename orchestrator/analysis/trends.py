"""Recorded runs as series, with their steps. It takes time in proportion to the number of runs."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.analysis.regressions import without_revision
from orchestrator.results.history import Plotted, RecordedCell, RecordedRun, Series, Shift

# The least change that is a step, as a part of the level before it.
_EXACT_STEP = 0.01
_NOISY_STEP = 0.05
_SHORT_STEP = 0.2  # In a series too short to show its noise.
_SHORT = 8
_DEVIATIONS = 4
_DEVIATION_PER_JUMP = 1.05  # Of normal noise, over the median distance between neighbours.
_BEHIND = 5
_AHEAD = 3

Track = list[tuple[RecordedRun, RecordedCell]]


class _Point(NamedTuple):
    run: str
    value: float
    fingerprint: str
    varies: bool


def tracks(runs: Sequence[RecordedRun]) -> dict[str, Track]:
    """Each cell through the runs that did not skip it, by its latest id.

    A cell carries on from the one that differs only in its revision, if that alone had ended before it began.
    """
    by_id: dict[str, Track] = defaultdict(list)
    for run in runs:
        for cell in run.cells:
            if cell.status != "skipped":
                by_id[cell.id].append((run, cell))
    position = {run.id: index for index, run in enumerate(runs)}
    joined: list[Track] = []
    latest: dict[str, list[Track]] = defaultdict(list)
    for track in by_id.values():
        first_run, first_cell = track[0]
        relatives = latest[without_revision(first_cell)]
        ended = (other for other in relatives if position[other[-1][0].id] < position[first_run.id])
        if len(earlier := list(itertools.islice(ended, 2))) == 1:
            earlier[0] += track
        else:
            relatives.append(track)
            joined.append(track)
    return {track[-1][1].id: track for track in joined}


def series(runs: Sequence[RecordedRun]) -> tuple[Series, ...]:
    found = []
    for name, track in tracks(runs).items():
        lines: dict[tuple[Plotted, str, str | None], list[_Point]] = defaultdict(list)
        for run, cell in track:
            for metric, unit, value in _figures(cell):
                is_cost = metric == "cost"
                varies = is_cost and (cell.device is not None or cell.threads > 1)
                lines[metric, unit, cell.device if is_cost else None].append(
                    _Point(run.id, value, cell.fingerprint, varies)
                )
        for (metric, unit, device), points in lines.items():
            found.append(
                Series(
                    cell=name,
                    metric=metric,
                    unit=unit,
                    device=device,
                    runs=tuple(point.run for point in points),
                    values=tuple(point.value for point in points),
                    steps=tuple(_noisy_steps(points) if points[0].varies else _exact_steps(points)),
                )
            )
    return tuple(found)


def _figures(cell: RecordedCell) -> Iterator[tuple[Plotted, str, float]]:
    """A score's unit is the name of its metric."""
    if cell.cost:
        yield "cost", f"{cell.cost.kind} {cell.cost.unit}", cell.cost.median
    if cell.pte_size is not None:
        yield "pte_size", "bytes", cell.pte_size
    if cell.score:
        yield "score", cell.score.name, cell.score.value


def _exact_steps(points: Sequence[_Point]) -> Iterator[Shift]:
    for old, new in itertools.pairwise(points):
        if abs(new.value - old.value) > _EXACT_STEP * abs(old.value):
            yield Shift(run=new.run, previous=old.run, before=old.value, after=new.value)


def _noisy_steps(points: Sequence[_Point]) -> Iterator[Shift]:
    """Where something changed, and the runs from there on left the level of those before by more than the noise."""
    values = [point.value for point in points]
    least = _least_step(values)
    start = 0
    for index in range(1, len(points)):
        if points[index].fingerprint == points[index - 1].fingerprint:
            continue
        before = statistics.median(values[max(start, index - _BEHIND) : index])
        ahead = values[index : index + _AHEAD]
        after = statistics.median(ahead)
        if abs(after - before) <= least * min(before, after):
            continue
        # The move must be at this very run, or a change just before or after a step would be blamed for it.
        was_there, *are_there = (abs(value - after) < abs(value - before) for value in (values[index - 1], *ahead[:2]))
        if all(are_there) and not was_there:
            yield Shift(run=points[index].run, previous=points[index - 1].run, before=before, after=after)
            start = index


def _least_step(values: Sequence[float]) -> float:
    """A median is not moved by the few jumps that are steps."""
    if len(values) < _SHORT:
        return _SHORT_STEP
    jumps = [abs(new - old) / (min(old, new) or 1) for old, new in itertools.pairwise(values)]
    return max(_NOISY_STEP, _DEVIATIONS * _DEVIATION_PER_JUMP * statistics.median(jumps))
