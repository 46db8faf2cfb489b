"""Compares a runner's outputs with the eager model's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis import parts
from orchestrator.analysis.answers import Answer, Fault, OutputCheck
from orchestrator.formats.pte import MethodValue


@dataclass(frozen=True, order=True)
class Limits:
    """Of one value's error, as a fraction of the output's largest magnitude; and of a part's, of its variation."""

    tolerance: float
    share: float


_LIMITS = {
    "fp32": Limits(1e-3, 0.05),
    "fp16": Limits(2e-2, 0.25),
    "bfloat16": Limits(5e-2, 0.5),
    "int8": Limits(1e-1, 0.5),
    "int8-dynamic": Limits(1e-1, 0.5),
    "int4": Limits(3e-1, 0.75),
}
# Calibration clips the rarest values by design. So in static int8, one value in this many may be off by more.
_CLIPPED_ONE_IN = 1000
_CLIPPED_BY = 3
_MASK = -9000  # The mildest in common use is -10,000, added to a score.
_ENOUGH_FOR_A_SCALE = 16
_SHOWN = 16
_SCALARS = {"int": "int64", "float": "float64", "bool": "bool"}


class Unreadable(Exception):
    """An output that is not what its program declares. The message follows the words `output N`."""


@dataclass(frozen=True, kw_only=True)
class _Difference:
    """Of one output in one case. `error` and `magnitude` leave out masks, whose worst is `masked`: error and size.

    `common_error` leaves out the few that clipping may cause.
    """

    max_error: float
    error: float
    common_error: float
    magnitude: float
    has_its_own_scale: bool
    masked: tuple[float, float]
    signal: float
    noise: float


def check(
    answers: Sequence[Answer], variation: Mapping[int, Path], precision: str, tolerance: float | None, slack: float = 0
) -> list[OutputCheck]:
    """One for each of `answers`, whose cases differ only in their values. Integers must be equal without `tolerance`.

    `variation` is how much each value varies with the input. `slack` is a further absolute error, for values that were
    rounded on their way here.
    """
    by_output = [
        _check_output(index, answers, variation.get(index), precision, tolerance, slack)
        for index in sorted(answers[0].references)
    ]
    return [_joined([checks[number] for checks in by_output]) for number in range(len(answers))]


def _joined(checks: Sequence[OutputCheck]) -> OutputCheck:
    errors = [check.max_error for check in checks if check.max_error is not None]
    faults = sorted((check.fault for check in checks if check.fault), key=lambda fault: fault.kind != "unreadable")
    return OutputCheck(
        max(errors) if errors and len(errors) == len(checks) else None,
        next(iter(faults), None),
        sum(check.signal for check in checks),
        sum(check.noise for check in checks),
        any(check.is_loosened for check in checks),
    )


def _check_output(
    index: int, answers: Sequence[Answer], variation: Path | None, precision: str, tolerance: float | None, slack: float
) -> list[OutputCheck]:
    deviations = np.load(variation) if variation else None
    errors = None if deviations is None else parts.Errors(deviations)
    found: list[_Difference | Fault] = []
    for answer in answers:
        expected = np.load(answer.references[index], allow_pickle=False)
        try:
            actual = decoded(answer.declared[index], answer.written.get(index), expected.shape)
            found.append(_difference(actual, expected, _counted(answer, expected), answer.is_sample, errors))
        except Unreadable as error:
            found.append(Fault("unreadable", index, str(error)))
    default = _default(precision, answers[0].declared[index], expected)
    allowed = default.tolerance if tolerance is None else tolerance
    # A few values say little about an output's scale, so the cases share the largest that they show.
    shared = max((result.magnitude for result in found if isinstance(result, _Difference)), default=0)
    if deviations is not None:
        shared = max(shared, min(float(deviations.max(initial=0)), 10 * shared))
    clips = precision == "int8" and tolerance is None
    checks = []
    for result in found:
        if isinstance(result, Fault):
            checks.append(OutputCheck(None, result))
        else:
            fault = _beyond(index, result, shared, allowed, slack, clips)
            checks.append(
                OutputCheck(result.max_error, fault, result.signal, result.noise, allowed > default.tolerance)
            )
    if errors and all(check.max_error is not None for check in checks):
        share = default.share * max(1, allowed / default.tolerance)
        if part := errors.lost_part(share):
            what = f"is lost: it varies by {part.variation:.3g} with the input, and is off by {part.error:.3g}"
            checks[0] = dataclasses.replace(checks[0], fault=Fault("lost", index, what, part.index))
    return checks


def _beyond(index: int, found: _Difference, shared: float, allowed: float, slack: float, clips: bool) -> Fault | None:
    ordinary = (found.magnitude if found.has_its_own_scale else shared) or 1.0
    is_clipped = clips and found.common_error <= allowed * ordinary and found.error <= _CLIPPED_BY * allowed * ordinary
    for error, scale in ((0 if is_clipped else found.error, ordinary), found.masked):
        if error > allowed * scale + slack:
            what = (
                f"is off by {error:.3g} from the eager model's, "
                f"where {allowed * scale:.3g} is allowed ({allowed:g} of its scale)"
            )
            return Fault("far off" if 2 * error >= scale else "off", index, what)
    return None


def encoded(values: Sequence[float], declared: MethodValue) -> bytes:
    """Printed values, as a runner would have written them."""
    with np.errstate(all="ignore"):
        return np.array(values).astype(_dtype(declared) or "float32").tobytes()


def first_values(path: Path, declared: MethodValue) -> tuple[float | None, ...]:
    """In the order of memory. What is no finite number is None."""
    values = np.frombuffer(path.read_bytes(), dtype)[:_SHOWN] if (dtype := _dtype(declared)) else ()
    return tuple(float(f"{value:.7g}") if np.isfinite(value) else None for value in map(float, values))


def _dtype(declared: MethodValue) -> str | None:
    name = declared.dtype or _SCALARS.get(declared.kind, "")
    return name if name.startswith(("float", "int", "uint", "bool")) else None


def default_tolerance(precision: str, value: MethodValue, expected: NDArray[Any]) -> float:
    return _default(precision, value, expected).tolerance


def _default(precision: str, value: MethodValue, expected: NDArray[Any]) -> Limits:
    if expected.dtype.kind in "biu":
        return Limits(0, 0)
    own = {"float16": "fp16", "bfloat16": "bfloat16"}.get(value.dtype or "", precision)
    return max(_LIMITS[precision], _LIMITS[own])


def decoded(value: MethodValue, path: Path | None, shape: tuple[int, ...]) -> NDArray[Any]:
    """Raw bytes in the program's own layout, as an array in the eager model's."""
    if path is None:
        raise Unreadable("was not written")
    name = value.dtype or _SCALARS.get(value.kind, value.kind)
    try:
        dtype = np.dtype("uint16" if name == "bfloat16" else name)
    except TypeError:
        raise Unreadable(f"is of a type that cannot be checked: {name}") from None
    # A declared shape is an upper bound where the size depends on the data.
    if len(value.shape) != len(shape) or any(bound < size for bound, size in zip(value.shape, shape, strict=True)):
        raise Unreadable(f"has shape {list(value.shape)}, and the eager model's has {list(shape)}")
    if (size := path.stat().st_size) != (needed := math.prod(shape) * dtype.itemsize):
        raise Unreadable(f"has {size:,} bytes, not {needed:,}")
    flat = np.fromfile(path, dtype)
    if name == "bfloat16":
        flat = (flat.astype(np.uint32) << 16).view(np.float32)
    in_memory = flat.reshape([shape[axis] for axis in value.dim_order])
    return in_memory.transpose([value.dim_order.index(axis) for axis in range(len(shape))])


def _counted(answer: Answer, expected: NDArray[Any]) -> NDArray[Any]:
    """The values that are finite, and that are not at a padded position."""
    finite = np.asarray(np.isfinite(expected))
    if answer.padding and expected.ndim > 2 and (padding := np.load(answer.padding)).shape == expected.shape[:2]:
        finite[padding] = False
    return finite


def _difference(
    actual: NDArray[Any], expected: NDArray[Any], counted: NDArray[Any], is_sample: bool, sums: parts.Errors | None
) -> _Difference:
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        raise Unreadable("has NaN or infinity where the eager model's does not, or the reverse")
    reference = np.where(counted, expected, 0).astype(np.result_type(expected.dtype, np.float64))
    errors = np.asarray(np.abs(np.where(counted, actual, 0) - reference))
    if expected.dtype.kind in "iu":  # A float64 cannot tell large integers apart.
        errors = np.asarray(np.maximum(errors, counted & (actual != expected)))
    magnitudes = np.asarray(np.abs(reference))
    masks = _masks(reference)
    ordinary = counted & ~masks
    if sums:
        sums.add(reference, errors, ordinary)
    worst = np.argmax(errors[masks] / magnitudes[masks]) if masks.any() else None
    are_probabilities = reference.real.min(initial=0) >= 0 and magnitudes.max(initial=0) <= 1
    is_float = expected.dtype.kind in "fc"
    with np.errstate(over="ignore"):
        return _Difference(
            max_error=float(errors.max(initial=0)),
            error=float(errors[ordinary].max(initial=0)),
            common_error=_common(errors[ordinary]),
            magnitude=float(magnitudes[ordinary].max(initial=0)),
            has_its_own_scale=is_sample and expected.size >= _ENOUGH_FOR_A_SCALE and not are_probabilities,
            masked=(0, 1) if worst is None else (float(errors[masks][worst]), float(magnitudes[masks][worst])),
            signal=float(np.square(magnitudes[ordinary]).sum()) * is_float,
            noise=float(np.square(errors[ordinary]).sum()) * is_float,
        )


def _common(errors: NDArray[Any]) -> float:
    place = errors.size - 1 - errors.size // _CLIPPED_ONE_IN
    return float(np.partition(errors, place)[place]) if errors.size else 0


def _masks(reference: NDArray[Any]) -> NDArray[Any]:
    """The values that mean minus infinity, beside which any error looks small."""
    masked = np.asarray(reference.real < _MASK)
    magnitudes = np.asarray(np.abs(reference))
    if 0 < masked.sum() < masked.size and magnitudes[~masked].max() * 100 < magnitudes[masked].min():
        return masked
    return np.zeros(reference.shape, bool)
