"""Holds a runner's outputs against the eager model's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.formats.pte import Value

# The largest error allowed, as a fraction of an output's largest magnitude.
TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2, "int8": 1e-1, "int8-dynamic": 1e-1, "int4": 3e-1}
_BFLOAT16_TOLERANCE = 5e-2
_MASK = -9000  # The mildest in common use is -10,000, added to a score.
_SHOWN = 16
_SCALARS = {"int": "int64", "float": "float64", "bool": "bool"}


@dataclass(frozen=True)
class Check:
    """`max_error` is the largest absolute difference, or None where that is no finite number.

    `signal` and `noise` are the sums of the squares of the floats expected, and of their differences.
    """

    max_error: float | None
    fault: str | None
    signal: float = field(default=0, compare=False)
    noise: float = field(default=0, compare=False)


class Unreadable(Exception):
    """An output that is not what its program declares. The message follows the words `output N`."""


def check(
    declared: Sequence[Value],
    written: Mapping[int, Path],
    references: Mapping[int, Path],
    precision: str,
    tolerance: float | None,
    slack: float = 0,
) -> Check:
    """All three are indexed like the program's outputs. Integers must be equal unless `tolerance` is set.

    `slack` is a further absolute error, for values that were rounded on their way here.
    """
    errors: list[float] = []
    faults: list[str] = []
    signal = noise = 0.0
    for index, path in sorted(references.items()):
        expected = np.load(path, allow_pickle=False)
        try:
            actual = decoded(declared[index], written.get(index), expected.shape)
            differences, scales, ordinary = _differences(actual, expected)
        except Unreadable as fault:
            return Check(None, f"output {index} {fault}")
        errors.append(float(differences.max(initial=0)))
        if expected.dtype.kind in "fc":
            with np.errstate(over="ignore"):
                signal += float(np.square(np.abs(expected[np.isfinite(expected)][ordinary]), dtype=np.float64).sum())
                noise += float(np.square(differences[ordinary]).sum())
        allowed = tolerance if tolerance is not None else _default(precision, declared[index], expected)
        if (beyond := differences > allowed * scales + slack).any():
            worst = np.argmax(differences * beyond)
            faults.append(
                f"output {index} is off by {differences[worst]:.3g} from the eager model's, "
                f"where {allowed * scales[worst]:.3g} is allowed ({allowed:g} of its scale)"
            )
    return Check(max(errors, default=None), faults[0] if faults else None, signal, noise)


def sqnr(checks: Sequence[Check]) -> float | None:
    """Signal over noise in decibels, across all of them. None where it is no finite number, as with no noise."""
    signal, noise = sum(each.signal for each in checks), sum(each.noise for each in checks)
    is_finite = 0 < signal < math.inf and 0 < noise < math.inf and all(each.max_error is not None for each in checks)
    return round(10 * (math.log10(signal) - math.log10(noise)), 2) if is_finite else None


def encoded(values: Sequence[float], declared: Value) -> bytes:
    """Printed values, as a runner would have written them."""
    with np.errstate(all="ignore"):
        return np.array(values).astype(_dtype(declared) or "float32").tobytes()


def first_values(path: Path, declared: Value) -> tuple[float | None, ...]:
    """In the order of memory. What is no finite number is None."""
    values = np.frombuffer(path.read_bytes(), dtype)[:_SHOWN] if (dtype := _dtype(declared)) else ()
    return tuple(float(f"{each:.7g}") if np.isfinite(each) else None for each in map(float, values))


def _dtype(declared: Value) -> str | None:
    name = declared.dtype or _SCALARS.get(declared.kind, "")
    return name if name.startswith(("float", "int", "uint", "bool")) else None


def _default(precision: str, value: Value, expected: NDArray[Any]) -> float:
    if expected.dtype.kind in "biu":
        return 0
    coarse = {"float16": TOLERANCES["fp16"], "bfloat16": _BFLOAT16_TOLERANCE}
    return max(TOLERANCES[precision], coarse.get(value.dtype or "", 0))


def decoded(value: Value, path: Path | None, shape: tuple[int, ...]) -> NDArray[Any]:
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
    if (size := path.stat().st_size) != (wanted := math.prod(shape) * dtype.itemsize):
        raise Unreadable(f"has {size:,} bytes, not {wanted:,}")
    flat = np.fromfile(path, dtype)
    if name == "bfloat16":
        flat = (flat.astype(np.uint32) << 16).view(np.float32)
    in_memory = flat.reshape([shape[axis] for axis in value.dim_order])
    return in_memory.transpose([value.dim_order.index(axis) for axis in range(len(shape))])


def _differences(actual: NDArray[Any], expected: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each finite element, its absolute difference, the scale to hold that against, and whether it is no mask."""
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        raise Unreadable("has NaN or infinity where the eager model's does not, or the reverse")
    actual, expected = actual[finite], expected[finite]
    wanted = expected.astype(np.result_type(expected.dtype, np.float64))
    differences = np.abs(actual - wanted)
    if expected.dtype.kind in "iu":  # A float64 cannot tell large integers apart.
        differences = np.maximum(differences, actual != expected)
    scales = _scales(wanted)
    return differences, scales, scales == scales.min(initial=math.inf)


def _scales(wanted: NDArray[Any]) -> NDArray[Any]:
    """The largest magnitude, but for a mask's stand-in for minus infinity, beside which any error looks small."""
    magnitudes = np.abs(wanted)
    masked = wanted.real < _MASK
    ordinary = magnitudes[~masked].max(initial=0)
    if masked.any() and ordinary * 100 < magnitudes[masked].min():
        return np.where(masked, magnitudes, ordinary or 1.0)
    return np.full(wanted.shape, magnitudes.max(initial=0) or 1.0)
