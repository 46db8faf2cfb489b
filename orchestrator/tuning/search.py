"""Which export to try next. Estimates only choose what is tried: the best is always one that ran."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis import tradeoffs
from orchestrator.results.tuning import Aim, FloatLayer, TrialVerdict
from orchestrator.steps.ranking import Layer, Ranking
from orchestrator.tuning import candidates, tolerance
from orchestrator.tuning.candidates import DYNAMIC, FP16, FP32, INT4, PER_TENSOR, STATIC, Candidate, Price, Scheme

_WORTH_AN_EXPORT = {"size": 0.02, "cost": 0.05}  # The least share that a mix must be expected to save.
_DOUBT = 2  # A uniform export is tried up to this many times the limit of noise.
_HOPELESS = 16


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`score` is on the samples that choose. An export that did not get as far as a score has none."""

    candidate: Candidate
    verdict: TrialVerdict
    score: float | None = None
    size: int | None = None
    cost: float | None = None


@dataclass(frozen=True, kw_only=True)
class Search:
    """`schemes` are those that the backend has. With no layers in `ranking`, only they are tried, and no mix."""

    ranking: Ranking
    schemes: tuple[Scheme, ...]
    aim: Aim
    min_score: float
    trials: int
    cost_is_measured: bool = False

    def best(self, outcomes: Sequence[Outcome]) -> Outcome | None:
        reached = [outcome for outcome in outcomes if outcome.verdict == "reached"]
        if not reached:
            return None
        if self.aim == "size":
            return min(reached, key=lambda outcome: outcome.size or 0)
        figures = [(outcome.cost or math.inf, outcome.size or 0) for outcome in reached]
        return reached[tradeoffs.cheapest(figures, self.cost_is_measured)]

    def next(self, outcomes: Sequence[Outcome]) -> Candidate | None:
        """None once nothing promising is left. The caller stops at `trials`."""
        safest = self._safest
        of_safest = next((outcome for outcome in outcomes if outcome.candidate == safest), None)
        best = self.best(outcomes)
        if of_safest and not best and of_safest.verdict in ("failed", "missed") and safest.base == FP32:
            return None
        if not (best or of_safest):
            is_last = self.trials > 2 and len(outcomes) == self.trials - 1
            is_out_of_reach = self.ranking.eager is not None and self.ranking.eager < self.min_score
            if is_last or is_out_of_reach or [outcome.verdict for outcome in outcomes] == ["failed"]:
                return safest
        if self.aim == "cost":
            return self._next_for_cost(outcomes, best)
        return self._next_for_size(outcomes, best)

    def in_float(self, candidate: Candidate) -> Iterator[FloatLayer]:
        """Those that a mix leaves in fp32 for the score's sake, the most harmful first."""
        needed = tolerance.noise_at(self.ranking.curve, self.min_score)
        names = [scheme.name for scheme in self.schemes if scheme.precision in candidate.precisions - {"fp32"}]
        harms = []
        for layer, scheme in zip(self.ranking.layers, candidate.schemes, strict=True):
            noises = {name: layer.effects[name].noise for name in names if name in layer.effects}
            if scheme == FP32.name and noises and candidate.rules:
                harms.append((min(noises.values()), min(noises, key=noises.__getitem__), layer))
        for noise, scheme, layer in sorted(harms, key=lambda harm: -harm[0]):
            if noise > needed:
                harm = f"alone would leave an SQNR of {_decibels(noise)}, and the score needs {_decibels(needed)}"
            else:
                harm = f"would add {noise / needed:.0%} of the error that the score allows"
            yield FloatLayer(key=layer.key, name=layer.name, reason=f"In {scheme} it {harm} (estimated).")

    @property
    def _safest(self) -> Candidate:
        scheme = next(scheme for scheme in (FP32, FP16, *self.schemes) if scheme in self.schemes)
        return candidates.uniform(self.ranking.layers, scheme) or Candidate(base=scheme)

    def _next_for_size(self, outcomes: Sequence[Outcome], best: Outcome | None) -> Candidate | None:
        # Weights alone are less than a file, so no uniform export that is smaller than the best is left out here.
        bar = best.size or 0 if best else math.inf
        uniforms = [found for found in self._uniforms(self.schemes, outcomes) if self._size(found) < bar]
        promising = [found for found in uniforms if found.noise <= _DOUBT * self._limit(found.base, outcomes)]
        if best:
            bar = self._size(best.candidate) - _WORTH_AN_EXPORT["size"] * bar
        mixes = self._mixes(self.schemes, lambda layer, name: layer.effects[name].size, outcomes)
        promising += [found for found in mixes if self._size(found) < bar]
        if promising:
            return self._simplest({found: self._size(found) for found in promising})
        # The estimate rules out the rest. One export shows whether it is right.
        missed = [seen.candidate for seen in outcomes if seen.verdict == "missed" and not seen.candidate.rules]
        least_missed = min((found.noise for found in missed if found.noise), default=math.inf)
        doubted = [found for found in uniforms if found.noise * _DOUBT < least_missed]
        return min(doubted, key=lambda found: found.noise, default=None)

    def _next_for_cost(self, outcomes: Sequence[Outcome], best: Outcome | None) -> Candidate | None:
        """No estimate says which precision is fast on a target, so the uniform exports come first, and price a mix."""
        timed = [scheme for scheme in (STATIC, DYNAMIC, FP32, FP16, INT4[0]) if scheme in self.schemes]
        for found in self._uniforms(timed, outcomes):
            if found.base not in INT4 or found.noise <= _HOPELESS * self._limit(found.base, outcomes):
                return found
        plain = {seen.candidate.base: seen for seen in outcomes if seen.cost and not seen.candidate.rules}
        if FP32 not in plain:
            return None
        whole = plain[FP32].cost or 0
        savings = {}
        for scheme, seen in plain.items():
            pairs = zip(self.ranking.layers, seen.candidate.schemes, strict=True)
            if work := sum(layer.work for layer, name in pairs if name == scheme.name):
                savings[scheme.name] = (whole - (seen.cost or 0)) / work

        def price(layer: Layer, name: str) -> float:
            return -savings.get(name, 0) * layer.work

        def cost(candidate: Candidate) -> float:
            return whole + sum(map(price, self.ranking.layers, candidate.schemes))

        bar = math.inf
        if best and best.cost:
            expected = cost(best.candidate) if best.candidate.rules else best.cost
            bar = expected - _WORTH_AN_EXPORT["cost"] * best.cost
        mixes = self._mixes([scheme for scheme in plain if savings.get(scheme.name, 0) > 0], price, outcomes)
        return self._simplest({found: cost(found) for found in mixes if cost(found) < bar})

    def _simplest(self, prices: Mapping[Candidate, float]) -> Candidate | None:
        """Of those that are about the cheapest, the one with the fewest rules."""
        least = min(prices.values(), default=0)
        near = [found for found, price in prices.items() if price <= least + abs(least) * _WORTH_AN_EXPORT["size"]]
        return min(near, key=lambda found: (len(found.rules), found.noise), default=None)

    def _size(self, candidate: Candidate) -> float:
        pairs = zip(self.ranking.layers, candidate.schemes, strict=True)
        size = self.ranking.other_size + sum(layer.effects[name].size for layer, name in pairs)
        return size / 2 if candidate.base == FP16 else size

    def _uniforms(self, schemes: Sequence[Scheme], outcomes: Sequence[Outcome]) -> list[Candidate]:
        made = (candidates.uniform(self.ranking.layers, scheme) for scheme in schemes)
        return [found for found in made if found and _is_open(found, outcomes)]

    def _mixes(self, schemes: Sequence[Scheme], price: Price, outcomes: Sequence[Outcome]) -> list[Candidate]:
        dynamic = [DYNAMIC] if DYNAMIC in schemes else []
        families: list[tuple[Scheme, list[Scheme]]] = [(STATIC, []), (STATIC, dynamic), (DYNAMIC, [])]
        for int4 in (scheme for scheme in INT4 if scheme in schemes):
            families += [(int4, dynamic), (DYNAMIC, [int4]), (STATIC, [int4, *dynamic])]
        made = (
            candidates.mix(self.ranking.layers, base, others, price, self._limit(base, outcomes))
            for base, others in families
            if base in schemes
        )
        return [found for found in made if found and _is_open(found, outcomes)]

    def _limit(self, base: Scheme, outcomes: Sequence[Outcome]) -> float:
        """Static int8 has sources of error that the others lack, so its trials say nothing about them."""
        scored = [seen for seen in outcomes if seen.candidate.noise and seen.score is not None]
        static = [seen for seen in scored if seen.candidate.base in (STATIC, PER_TENSOR)]
        others = [seen for seen in scored if seen not in static]
        sightings = [
            tolerance.Sighting(seen.candidate.noise, seen.score or 0, seen.verdict in ("reached", "over budget"))
            for seen in (static if static and base in (STATIC, PER_TENSOR) else others)
        ]
        return tolerance.limit(self.ranking.curve, self.min_score, sightings)


def _is_open(candidate: Candidate, outcomes: Sequence[Outcome]) -> bool:
    """Whether it is untried, and has not all the precisions of an export that got no score.

    A mix may have failed by its rules, so it does not speak against a uniform export.
    """
    unscored = [seen.candidate for seen in outcomes if seen.score is None]
    broken = [other.precisions - {"fp32"} for other in unscored if candidate.rules or not other.rules]
    is_tried = any(seen.candidate == candidate for seen in outcomes)
    return not is_tried and not any(precisions and precisions <= candidate.precisions for precisions in broken)


def _decibels(noise: float) -> str:
    return f"{round(-10 * math.log10(noise))} dB"
