"""What a trace comes to. These are public through `results`, which takes far longer to import than a trace to read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Unit = Literal["ms", "instructions", "cycles"]
CostKind = Literal["measured", "emulated", "estimated"]


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Per inference, after warm-up. `load` and `first` are medians over the processes, in the same unit."""

    unit: Unit
    kind: CostKind
    median: float
    samples: tuple[float, ...]
    process_medians: tuple[float, ...]
    cached: bool
    p90: float | None = None
    load: float | None = None
    first: float | None = None


@dataclass(frozen=True, kw_only=True)
class Operator:
    """One row of the median inference. A cell's rows add up to its `cost.median`. `sram` is vela's."""

    name: str
    category: str
    cost: float
    delegated: bool
    sme_instructions: int | None = None
    kernels: tuple[str, ...] = ()
    sram: int | None = None
