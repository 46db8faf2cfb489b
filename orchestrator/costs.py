"""What a trace comes to. These are public through `results`, which takes far longer to import than a trace to read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Unit = Literal["ms", "instructions", "cycles"]
CostKind = Literal["measured", "emulated", "estimated"]
Attribution = Literal["exact", "fused", "added", "uncertain"]
HintKind = Literal["fallback", "copies", "sme2", "float"]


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
class Origin:
    """One operator as the model wrote it, such as `aten::linear` in `blocks.3.mlp.fc1` at `model.py:41`.

    The file is relative to the model's folder, or for a package to where packages are installed.
    """

    op: str | None
    module: str | None
    source: str | None


@dataclass(frozen=True, kw_only=True)
class Operator:
    """One row of the median inference. A cell's rows add up to its `cost.median`. `sram` is vela's.

    `module`, `source` and `op` are as in `Origin`, and None where they are not known. `attribution` says what they are:

    - `exact`: the one operator that the row comes from.
    - `fused`: the main one of several. `origins` has all of them, the main one first. A whole call of a
      backend that shows no rows of its own has no main one, so its fields are as for `uncertain`.
    - `added`: the operator that needed this row, which is a transpose or a conversion that the model did not write.
    - `uncertain`: the row is one of `origins`. A field has a value only if it is the same for all of them.

    `macs` counts the multiply-adds of a convolution or a matrix product, and `bytes` the size of all that the row reads
    and writes. Both come from shapes.
    """

    name: str
    category: str
    cost: float
    delegated: bool
    sme_instructions: int | None = None
    kernels: tuple[str, ...] = ()
    sram: int | None = None
    module: str | None = None
    source: str | None = None
    op: str | None = None
    macs: int | None = None
    bytes: int | None = None
    attribution: Attribution | None = None
    origins: tuple[Origin, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Module:
    """The cost of a module with all that is inside it. The names without a dot add up to the cell's `cost.median`."""

    name: str
    cost: float


@dataclass(frozen=True, kw_only=True)
class Hint:
    """A cost that can be removed. `message` gives its cause, and `remedy` the change to try.

    `share` is the part of the cell's cost, from 0 to 1, that the rows at the indices `operators` take. It is not the
    saving. `source` is the costliest of the rows' lines. `module` holds that line's rows, and may be folded, as in
    `layer.*.attention`.
    """

    kind: HintKind
    message: str
    remedy: str
    module: str | None
    source: str | None
    share: float
    operators: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    """A cell's rows once they are attributed, and what follows from them."""

    operators: tuple[Operator, ...]
    modules: tuple[Module, ...]
    hints: tuple[Hint, ...]
    notes: tuple[str, ...]
