"""The geometry of the page's charts. Every position is a percentage, so that a chart fits any width with no script."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.results import Comparison, Cost

_BINS = 60


@dataclass(frozen=True)
class RatioAxis:
    """Logarithmic, so that half and double lie equally far from 1."""

    low: float
    high: float

    @classmethod
    def around(cls, comparisons: Sequence[Comparison]) -> RatioAxis:
        values = (value for pair in comparisons for value in (pair.ratio, *(pair.interval or ())))
        # One wild interval must not squeeze all the others into a line. It runs off the edge instead.
        ratios = [1, *(pair.ratio for pair in comparisons if 0 < pair.ratio < math.inf)]
        ends = [math.log(min(max(value, min(ratios) / 2), max(ratios) * 2)) for value in (1, *values)]
        margin = max((max(ends) - min(ends)) / 12, 0.04)
        return cls(min(ends) - margin, max(ends) + margin)

    def at(self, ratio: float) -> float:
        return percent(math.log(ratio) - self.low, self.high - self.low) if ratio > 0 else 0

    @property
    def ticks(self) -> list[float]:
        """1, and the round ratios that leave room for their labels."""
        found = [1.0]
        for ratio in (2, 0.5, 10, 0.1, 4, 0.25, 100, 0.01, 1.5, 0.75, 1.2, 0.8, 1.1, 0.9, 1.05, 0.95, 1.02, 0.98):
            if 4 < self.at(ratio) < 96 and all(abs(self.at(ratio) - self.at(tick)) > 14 for tick in found):
                found.append(ratio)
        return sorted(found)


@dataclass(frozen=True)
class Histogram:
    """`bars` holds each one's left edge and height; `processes` and `median` are positions."""

    bars: list[tuple[float, float]]
    processes: list[float]
    median: float
    width: float = 100 / _BINS


@dataclass(frozen=True)
class Distributions:
    """The samples of each side, on one axis from `low` to `high`."""

    low: float
    high: float
    sides: list[Histogram]


def distributions(costs: Sequence[Cost]) -> Distributions | None:
    """None if no side's samples vary."""
    if not any(len(set(cost.samples)) > 1 for cost in costs):
        return None
    values = [value for cost in costs for value in (cost.median, *cost.samples)]
    low, high = min(values), max(values)

    def at(value: float) -> float:
        return percent(value - low, high - low)

    def histogram(cost: Cost) -> Histogram:
        counts = Counter(min(int(at(sample) * _BINS / 100), _BINS - 1) for sample in cost.samples)
        tallest = max(counts.values(), default=1)
        bars = [(percent(index, _BINS), max(percent(count, tallest), 4)) for index, count in sorted(counts.items())]
        return Histogram(bars, [at(median) for median in cost.process_medians], at(cost.median))

    return Distributions(low, high, [histogram(cost) for cost in costs])


def percent(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0), 100), 2) if whole else 0
