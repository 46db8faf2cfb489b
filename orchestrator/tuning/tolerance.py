"""How much estimated noise the score can bear: first by the ranking's curve, and then by the exports that ran."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

Curve = Sequence[tuple[float, float]]

_WITHOUT_A_CURVE = 1e-3
_MARGIN = 0.85  # A near miss costs an export, and a near pass costs little.
_NEAR = 30  # A trial that was expected to be this many times off says little about the limit.


@dataclass(frozen=True)
class Sighting:
    """An export's estimated `noise`, and the `score` that it really had on the samples that choose."""

    noise: float
    score: float
    is_accurate: bool


def noise_at(curve: Curve, score: float) -> float:
    """The most noise up to which the curve stays at `score` or above, within the curve's own range."""
    if not curve:
        return _WITHOUT_A_CURVE
    if curve[0][1] < score:
        return curve[0][0]
    for (noise, above), (more_noise, below) in itertools.pairwise(curve):
        if below < score:
            return noise + (more_noise - noise) * (above - score) / (above - below)
    return curve[-1][0]


def limit(curve: Curve, min_score: float, sightings: Sequence[Sighting]) -> float:
    """The noise to aim the next export at. It is below that of every export that missed."""
    expected = noise_at(curve, min_score)
    passed = max((seen.noise for seen in sightings if seen.is_accurate), default=0)
    misses = [seen.noise for seen in sightings if not seen.is_accurate]
    corrected = _corrected(curve, expected, sightings)
    # A metric such as accuracy moves in steps, so that its scores may say nothing, or contradict an export that passed.
    is_smooth = corrected >= passed and corrected > 0
    guess = _MARGIN * corrected if is_smooth else max(_MARGIN * expected, 4 * passed)
    if not misses:
        return guess
    missed = min(misses)
    if 0 < passed < missed:
        return min(guess, missed * math.pow(passed / missed, 0.25 if is_smooth else 0.5))
    surprises = sum(noise < _NEAR * expected for noise in misses)
    retreat = _MARGIN * math.pow(0.5, max(surprises - 1, 0)) if is_smooth else math.pow(0.25, surprises)
    return min(guess, missed * retreat)


def _corrected(curve: Curve, expected: float, sightings: Sequence[Sighting]) -> float:
    """`expected`, scaled by how far off the estimate was for the export nearest the score. 0 if no score shows that."""
    shares = {
        seen: noise_at(curve, seen.score) / expected
        for seen in sightings
        if curve and curve[-1][1] < seen.score < curve[0][1]
        if (seen.noise > expected / _NEAR if seen.is_accurate else seen.noise < expected * _NEAR)
    }
    nearest = min(shares, key=lambda seen: abs(math.log(shares[seen])), default=None)
    return nearest.noise / shares[nearest] if nearest else 0
