"""Finds the parts of an output that have a scale of their own, and those of them that an export has lost."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BAND = 4  # Slices whose variation differs by less than this factor share a scale.
_GAP = 2  # A few slices that vary this many times less than any of a band stand apart from it.
_DEAD = 1e-4  # Of the largest variation. Training leaves such channels, and nothing reads them.
_NEGLIGIBLE = 1e-3  # A dead channel varies by less than this, too.
_LARGE = 0.1  # What varies by this much is a quantity in its own unit, however large its neighbours are.
_LEAST_SHARE = 1 / 16  # Of an axis. A wide layer always has a few quiet channels.
_BEYOND_PROBABILITIES = 16  # In an output that reaches this, values from 0 to 1 are another kind of thing.
_LEAST_SCORE = 1e-6  # fp16 can hardly hold less.
_ROUNDING = 1e-5  # Of a part's largest magnitude. What varies by less is constant.
_ENOUGH_VALUES = 8  # To tell their spread.
_MOST_RANGES = 4


@dataclass(frozen=True)
class Part:
    """`index` is such as `[:, 4:9]`, or empty for the whole. `error` and `variation` are root mean squares."""

    index: str
    error: float
    variation: float
    magnitude: float


class Errors:
    """Sums up the errors of one output, over cases that differ only in their values."""

    def __init__(self, variation: NDArray[Any]) -> None:
        shape = variation.shape
        self._variance = np.square(variation, dtype=np.float64)
        self._errors = np.zeros(shape)
        self._zeros = np.zeros(shape)
        self._sums = np.zeros(shape)
        self._squares = np.zeros(shape)
        self._low = np.full(shape, np.inf)
        self._high = np.full(shape, -np.inf)
        self._count = 0

    def add(self, expected: NDArray[Any], errors: NDArray[Any], ordinary: NDArray[Any]) -> None:
        """Only the `ordinary` values count: no infinity, and no mask."""
        values = np.where(ordinary, expected, 0)
        self._variance = np.where(ordinary, self._variance, 0)
        with np.errstate(over="ignore"):
            self._errors += np.square(np.where(ordinary, errors, 0))
            self._squares += np.square(values)
        self._sums += values
        self._zeros += values == 0
        self._low = np.minimum(self._low, values)
        self._high = np.maximum(self._high, values)
        self._count += 1

    def lost_part(self, share: float) -> Part | None:
        """The whole output, or else the first part, whose error is more than `share` of the variation."""
        if not self._variance.any():
            return None
        parts: Iterable[Part] = [self._part("", ...)]
        if not self._are_probabilities:
            axes = [axis for axis, size in enumerate(self._variance.shape) if size > 1]
            axes.sort(key=self._variance.shape.__getitem__)  # A short axis is the likeliest to tell quantities apart.
            parts = itertools.chain(parts, *map(self._parts, axes))
        varying = (part for part in parts if part.variation > _ROUNDING * part.magnitude)
        return next((part for part in varying if part.error > share * part.variation), None)

    @property
    def _are_probabilities(self) -> bool:
        """They share the scale of 1, however near zero some of them are."""
        return bool(self._low.min() >= 0 and self._high.max() <= 1)

    def _parts(self, axis: int) -> Iterator[Part]:
        others = tuple(other for other in range(self._variance.ndim) if other != axis)
        variances = self._variance.mean(others)
        zeros = self._zeros.mean(others) / self._count
        low, high = self._low.min(others), self._high.max(others)

        def part(chosen: NDArray[Any]) -> Part:
            return self._part(_index(axis, np.flatnonzero(chosen)), (*[slice(None)] * axis, chosen))

        scores = (low >= 0) & (high <= 1) & (variances > 0) & ((zeros == 0) | (high > 0.5))
        least = _LEAST_SCORE if scores.mean() >= _LEAST_SHARE else 0.5
        if max(-low.min(), high.max()) > _BEYOND_PROBABILITIES and high[scores].max(initial=0) > least:
            yield part(scores)
        is_large = variances >= _LARGE**2
        is_dead = (variances <= variances.max() * _DEAD**2) & (variances < _NEGLIGIBLE**2)
        # A small slice that is mostly zeros is the tail of a ReLU, and has the scale of the others.
        left = is_large | (~is_dead & (zeros < 0.5))
        while left.any():
            band = _with_its_tail(_loudest(variances, left), variances, left)
            if band.mean() >= _LEAST_SHARE or is_large[band].any():
                yield part(band)
            left &= ~band

    def _part(self, index: str, chosen: Any) -> Part:
        magnitude = max(-self._low[chosen].min(), self._high[chosen].max())
        variation = np.sqrt(self._variance[chosen].mean())
        # Seeded inputs may move an output further than real ones do, so its checked values have the last word.
        if self._variance[chosen].size * self._count >= _ENOUGH_VALUES and not self._are_probabilities:
            mean, square = (sums[chosen].mean() / self._count for sums in (self._sums, self._squares))
            if (spread := np.sqrt(max(square - mean**2, 0))) > _ROUNDING * magnitude:
                variation = min(variation, spread)
        error = np.sqrt(self._errors[chosen].mean() / self._count)
        return Part(index, float(error), float(variation), float(magnitude))


def _loudest(variances: NDArray[Any], among: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(among & (variances * _BAND**2 > variances[among].max(initial=0)))


def _with_its_tail(band: NDArray[Any], variances: NDArray[Any], among: NDArray[Any]) -> NDArray[Any]:
    """Of a classifier's many logits, a few fall just past a band's edge. With no gap, they share its scale."""
    tail = _loudest(variances, among & ~band)
    adjoins = variances[tail].max(initial=0) * _GAP**2 > variances[band].min()
    return band | tail if adjoins and tail.mean() < _LEAST_SHARE <= band.mean() else band


def _index(axis: int, positions: NDArray[Any]) -> str:
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    ranges = [str(run[0]) if len(run) == 1 else f"{run[0]}:{run[-1] + 1}" for run in runs]
    if len(ranges) > _MOST_RANGES:
        ranges[_MOST_RANGES:] = ["more"]
    return f"[{':, ' * axis}{' and '.join(ranges)}]"
