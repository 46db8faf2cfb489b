"""Which commit to test next. A poor choice costs time, and never changes the answer."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Container, Mapping

from orchestrator.bisection.ancestry import Ancestry
from orchestrator.bisection.search import Open, Verdicts

_NEAR = 0.5  # A cached commit is taken if it promises this much of what the best one does.


def choose(
    ancestry: Ancestry,
    state: Open,
    verdicts: Verdicts,
    relevant: Container[str],
    is_cached: Callable[[str], bool] = lambda _: False,
) -> str:
    """The one that halves the `relevant` commits, keeps away from broken ones, and if possible costs nothing."""
    # One relevant commit outweighs all the others together.
    weights = {each: 4 * len(state.candidates) if each in relevant else 1 for each in state.candidates}
    total, behind = sum(weights.values()), _behind(ancestry, weights)
    chance = _chance_of_a_verdict(weights, verdicts)
    promise = {each: min(behind[each], total - behind[each]) * chance(each) for each in state.untested}
    ranked = sorted(state.untested, key=lambda each: -promise[each])
    near = itertools.takewhile(lambda each: promise[each] >= promise[ranked[0]] * _NEAR, ranked)
    return next(filter(is_cached, near), ranked[0])


def steps_left(state: Open, relevant: Container[str]) -> int:
    """About how many more tests will need work."""
    count = sum(each in relevant for each in state.candidates) or len(state.candidates)
    return max(1, math.ceil(math.log2(count)))


def _behind(ancestry: Ancestry, weights: Mapping[str, int]) -> dict[str, int]:
    """The weight of each candidate's ancestors. Sets are integers' bits, since merges make them overlap."""
    heaviest = max(weights.values())
    heavy = sum(1 << index for index, weight in enumerate(weights.values()) if weight == heaviest)
    bits: dict[str, int] = {}
    for index, commit in enumerate(weights):
        bits[commit] = 1 << index
        for parent in ancestry.parents[commit]:
            bits[commit] |= bits.get(parent, 0)
    return {commit: own.bit_count() + (heaviest - 1) * (own & heavy).bit_count() for commit, own in bits.items()}


def _chance_of_a_verdict(weights: Mapping[str, int], verdicts: Verdicts) -> Callable[[str], float]:
    """Broken commits come in runs, which are as likely to end at one place as at another."""
    places = dict(zip(weights, itertools.accumulate(weights.values()), strict=True))
    broken = [place for commit, place in places.items() if verdicts.get(commit) in ("untestable", "inconclusive")]
    marks = [0, *broken, max(places.values()) + 1]

    def chance(commit: str) -> float:
        index = bisect.bisect(marks, places[commit])
        along = (places[commit] - marks[index - 1]) / (marks[index] - marks[index - 1])
        return (along if index > 1 else 1) * (1 - along if index < len(marks) - 1 else 1)

    return chance
