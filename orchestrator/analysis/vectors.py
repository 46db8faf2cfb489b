"""The tests of a shipped model: seeded inputs, the outputs to expect, and the rule that compares them.

A file of a test is small whatever the tensor's size. An input's values repeat, and an output's are thinned out.
All values are in the order of memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.formats.pte import MethodValue
from orchestrator.formats.shipment import TestOutput

_STORED_AS = {"bfloat16": "uint16", "int": "int64", "float": "float64"}
_MASK = -9000  # Less than this stands for minus infinity.
_PEAKS = (0.15, 0.85)  # Where in their range the values gather. A model that pools sees little else of noise.


def is_numeric(declared: MethodValue) -> bool:
    return (declared.dtype or declared.kind).startswith(("float", "bfloat", "int", "uint", "bool"))


def width(declared: MethodValue) -> int:
    """Of one value, in bytes."""
    return _stored(declared).itemsize


def decoded(data: bytes, declared: MethodValue) -> NDArray[Any]:
    values = np.frombuffer(data, _stored(declared))
    return (values.astype(np.uint32) << 16).view(np.float32) if declared.dtype == "bfloat16" else values


def _stored(declared: MethodValue) -> np.dtype[Any]:
    name = declared.dtype or declared.kind
    return np.dtype(_STORED_AS.get(name, name))


def rough_range(seen: Iterable[bytes], declared: MethodValue) -> tuple[float, float]:
    """A range inside that of the values `seen`, whose ends are zero or powers of two, so that it tells little of them.

    Any token, size or pixel in it is one that the model can take.
    """
    values = np.concatenate([decoded(data, declared) for data in seen]).astype(np.float64)
    values = values[np.isfinite(values) & (values > _MASK)]
    if not values.size:
        return 0, 0
    high = _power_below(float(values.max()))
    low = -_power_below(-float(values.min()))
    if low >= high and "float" in (declared.dtype or ""):  # Too narrow to vary in, so it is rounded outward.
        return _power_below(float(values.min())), -_power_below(-float(values.max()))
    return min(low, high), high


def _power_below(value: float) -> float:
    """The greatest of zero and the powers of two, of either sign, that is not above it."""
    if value == 0:
        return 0
    exponent = math.log2(abs(value))
    return 2.0 ** math.floor(exponent) if value > 0 else -(2.0 ** math.ceil(exponent))


def seeded(declared: MethodValue, count: int, limits: tuple[float, float], seed: tuple[int, int], plain: bool) -> bytes:
    """`seed` is the test's number and the input's. With `plain`, integers have their least value and bools are true."""
    low, high = limits
    generator = np.random.RandomState(seed)  # Its numbers are the same in every release of NumPy.
    shares = generator.triangular(0, _PEAKS[seed[0] % len(_PEAKS)], 1, count)
    if "float" in (declared.dtype or ""):
        values = low + shares * (high - low)
    elif plain:
        values = np.full(count, high if declared.dtype == "bool" else low)
    else:
        values = np.minimum(low + np.floor(shares * (high - low + 1)), high)
    if declared.dtype == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    return bytes(values.astype(_stored(declared)).tobytes())


def period(count: int, most: int) -> int:
    """How many values of an input to keep. A prime, so that no two rows are alike."""
    return count if count <= most else next(filter(_is_prime, range(max(most, 2), 1, -1)))


def filled(pattern: bytes, count: int, declared: MethodValue) -> bytes:
    size = count * width(declared)
    return (pattern * -(-size // max(len(pattern), 1)))[:size]


def step(count: int, most: int) -> int:
    """How far apart the kept values of an output are. It divides no dimension, so that every column is among them."""
    if count <= most:
        return 1
    return next(gap for gap in itertools.count(-(-count // max(most, 1))) if math.gcd(gap, count) == 1)


def thinned(data: bytes, gap: int, declared: MethodValue) -> bytes:
    return np.frombuffer(data, _stored(declared))[::gap].tobytes()


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def tolerances(values: NDArray[Any], fraction: float) -> tuple[float, float]:
    """`atol` and `rtol`, where `fraction` of the largest magnitude is allowed. Masks do not count as that."""
    finite = values[np.isfinite(values)].astype(np.float64)
    ordinary = finite[finite > _MASK]
    if not 0 < ordinary.size < finite.size or np.abs(ordinary).max() * 100 > -finite.min():
        return _rounded(fraction * (np.abs(finite).max(initial=0) or 1)), 0
    return _rounded(fraction * (np.abs(ordinary).max() or 1)), fraction


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def compare(written: bytes, expected: bytes, output: TestOutput, declared: MethodValue) -> tuple[float | None, str]:
    """The largest error, if it is a finite number; and what is wrong, if anything, in words that follow `output N`."""
    if len(written) != (size := output.count * width(declared)):
        return None, f"has {len(written):,} bytes, not {size:,}"
    actual = decoded(written, declared)[:: output.step]
    wanted = decoded(expected, declared)
    with np.errstate(all="ignore"):
        errors = np.where(actual == wanted, 0, np.abs(actual.astype(np.float64) - wanted))
        if not np.isfinite(errors).all():
            return None, "has NaN or infinity where the shipped one does not, or the reverse"
        if wanted.dtype.kind in "iu":  # A float64 cannot tell large integers apart.
            errors = np.maximum(errors, actual != wanted)
        allowed = output.atol + output.rtol * np.abs(np.where(np.isfinite(wanted), wanted, 0).astype(np.float64))
    largest = float(errors.max(initial=0))
    if (errors <= allowed).all():
        return largest, ""
    worst = np.argmax(errors - allowed)
    return largest, f"is off by {errors[worst]:.3g} from the shipped one, where {allowed[worst]:.3g} is allowed"
