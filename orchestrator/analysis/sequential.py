"""An interval for a ratio of timings that holds however often it is looked at.

Each round times one process of either side, in an order drawn by lot. If the sides are alike, which of the two is
faster is then a fair coin's toss, whatever heat and other load do meanwhile. So the interval is that of a sign test
on the rounds' ratios. Its statistic is a martingale, which by Ville's inequality reaches 1 / RISK with a chance of
at most RISK, at any round at all.
"""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

RISK = 0.01
MIN_ROUNDS = 10  # The fewest that can give an interval.
MAX_ROUNDS = 200


@dataclass
class Times:
    """One side's, with a process for each round."""

    samples: list[float] = field(default_factory=list)
    process_medians: list[float] = field(default_factory=list)


def turns(sides: Sequence[T], budget: float, is_open: Callable[[], bool]) -> Iterator[tuple[int, T]]:
    """Whose turn it is, and in which round, until no verdict `is_open` or `budget` seconds are spent."""
    lot = random.SystemRandom()  # Not seeded: a fixed pattern could keep step with a load.
    deadline = time.monotonic() + budget
    for number in range(MAX_ROUNDS):
        if number >= MIN_ROUNDS and (time.monotonic() >= deadline or not is_open()):
            return
        yield from ((number, side) for side in lot.sample(sides, len(sides)))


def interval(baseline: Times, candidate: Times) -> tuple[float, float] | None:
    """For the median ratio of a round, widened to hold the ratio of the two costs. None with too few rounds."""
    ratios = sorted(
        before / after for before, after in zip(baseline.process_medians, candidate.process_medians, strict=False)
    )
    rounds = len(ratios)
    # A ratio is ruled out if so few rounds lie on one side of it.
    few = [count for count in range(rounds // 2) if _evidence(count, rounds) >= -math.log(RISK)]
    overall = statistics.median(baseline.samples) / statistics.median(candidate.samples)
    return (min(ratios[few[-1]], overall), max(ratios[-1 - few[-1]], overall)) if few else None


def _evidence(heads: int, tosses: int) -> float:
    """The log of how much likelier the tosses are under Jeffreys' mixture of all coins than under a fair one."""
    mixture = math.lgamma(heads + 0.5) + math.lgamma(tosses - heads + 0.5) - math.lgamma(tosses + 1) - math.log(math.pi)
    return mixture + tosses * math.log(2)
