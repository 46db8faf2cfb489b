"""Timings for a bisect. No two are compared unless they were taken side by side, in turns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.analysis import comparison, sequential
from orchestrator.bisection.questions import Reading, amount
from orchestrator.errors import InfrastructureError
from orchestrator.workflows import crossing
from orchestrator.workflows.bisecting.trials import Trial
from orchestrator.workflows.machines import timing
from orchestrator.workflows.selection import Setup
from orchestrator.workflows.workspace import Workspace

Interval = tuple[float, float]


@dataclass(frozen=True)
class Yardstick:
    """The slower end, which is never zero. At `midpoint` of its time, a revision is as near to the other end."""

    setup: Setup
    value: float
    midpoint: float
    ends: Sequence[str]

    @classmethod
    def of(cls, setups: Sequence[Setup], found: Sequence[Reading], fingerprints: Sequence[str]) -> Yardstick | None:
        values = [each.value for each in found if each.value]
        if len(values) < len(found):
            return None
        return cls(setups[values.index(max(values))], max(values), sum(values) / 2 / max(values), fingerprints)


async def ends(good: Trial, bad: Trial, workspace: Workspace) -> list[Reading]:
    """Their readings are alike if the timings are the same, and unclear if those settle nothing."""
    if good.fingerprint == bad.fingerprint:
        await crossing.complete([good], workspace, times_matter=True)
        return [good.reading()] * 2
    interval = await _race(good, bad, workspace, lambda interval: comparison.verdict(interval) != "inconclusive")
    found, verdict = [good.reading(), bad.reading()], comparison.verdict(interval)
    if not all(each.is_usable for each in found):
        return found
    noise = abs(good.median - bad.median) if verdict == "same" else 0
    return [
        _timed(reading, trial.median, is_unclear=verdict == "inconclusive", noise=noise)
        for reading, trial in zip(found, (good, bad), strict=True)
    ]


async def beside(yardstick: Yardstick, trial: Trial, reference: Trial | Reading, workspace: Workspace) -> Reading:
    """Its value is scaled to the ends', so that a machine which has since grown slower changes nothing."""

    def is_clear(interval: Interval | None) -> bool:
        return interval is not None and not interval[0] <= yardstick.midpoint <= interval[1]

    if isinstance(reference, Trial):
        interval = await _race(trial, reference, workspace, is_clear)
        if not (reading := trial.reading()).is_usable:
            return reading
        if (again := reference.reading()).is_usable:
            return _timed(reading, yardstick.value * trial.median / reference.median, not is_clear(interval))
        reference = again
    message = f"{yardstick.setup.cell.revision} could be timed before, and now cannot: {reference.seen}"
    raise InfrastructureError(message, "Run the same bisect again to go on.")


async def _race(
    one: Trial, other: Trial, workspace: Workspace, is_clear: Callable[[Interval | None], bool]
) -> Interval | None:
    """For the first one's time over the other's."""

    def interval() -> Interval | None:
        return sequential.interval(one.series, other.series) if one.series.samples and other.series.samples else None

    def is_open(_: timing.Sides) -> bool:
        return all(each.is_going and each.series.samples for each in (one, other)) and not is_clear(interval())

    await timing.time_all([one, other], [(one, other)], workspace, is_open)
    return interval()


def _timed(reading: Reading, value: float, is_unclear: bool, noise: float = 0) -> Reading:
    seen = amount(value, reading.unit or "")
    return dataclasses.replace(reading, value=value, seen=seen, noise=noise, is_unclear=is_unclear)
