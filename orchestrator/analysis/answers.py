"""What `outputs.py` is asked to check, and what it finds. This module needs no NumPy, which is slow to import."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.formats.pte import MethodValue


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What a runner wrote for one case, and what it should have. All three are indexed like the program's outputs.

    `padding` is true for each batch and position that is not to be compared, in the outputs that have such axes.
    """

    declared: Sequence[MethodValue]
    written: Mapping[int, Path]
    references: Mapping[int, Path]
    is_sample: bool = False
    padding: Path | None = None


@dataclass(frozen=True)
class Fault:
    """An output is `unreadable`; or a value is `off`, or `far off` by half the output's size; or a `part` is `lost`."""

    kind: Literal["unreadable", "off", "far off", "lost"]
    output: int
    what: str
    part: str = ""

    def __str__(self) -> str:
        return f"output {self.output}{self.part} {self.what}"


@dataclass(frozen=True)
class OutputCheck:
    """`max_error` is the largest absolute difference, or None where that is no finite number.

    `signal` and `noise` are the sums of the squares of the floats expected, and of their differences.
    `is_loosened` says whether the tolerance that was given allows more than the default.
    """

    max_error: float | None
    fault: Fault | None
    signal: float = field(default=0, compare=False)
    noise: float = field(default=0, compare=False)
    is_loosened: bool = field(default=False, compare=False)


def sqnr(checks: Sequence[OutputCheck]) -> float | None:
    """Signal over noise in decibels, across all of them. None where it is no finite number, as with no noise."""
    signal, noise = sum(check.signal for check in checks), sum(check.noise for check in checks)
    is_finite = 0 < signal < math.inf and 0 < noise < math.inf and all(check.max_error is not None for check in checks)
    return round(10 * (math.log10(signal) - math.log10(noise)), 2) if is_finite else None
