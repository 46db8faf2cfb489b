"""What `tune` returns."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.results import VERSION, CellResult, Cost, StepResult
from orchestrator.results.exports import Score

Aim = Literal["cost", "size"]
TrialVerdict = Literal["reached", "missed", "not confirmed", "over budget", "failed"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One export that was tried. `export` is as a manifest has it.

    `halves` are its scores on the samples that choose and on those that confirm, or empty with one sample.
    It has a `cost` even if it missed the score, where its `cell` has none.
    """

    export: dict[str, Any] = field(hash=False)
    verdict: TrialVerdict
    size: int | None
    cost: Cost | None
    halves: tuple[Score, ...]
    cell: CellResult


@dataclass(frozen=True, kw_only=True)
class FloatLayer:
    """A module or operator that could be quantized and is not. `key` is the export's key that names it."""

    key: Literal["modules", "operators"]
    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Tuned:
    """`nearest` is the trial with the highest score, and is set only where there is no `best`."""

    best: Trial | None
    nearest: Trial | None
    in_float: tuple[FloatLayer, ...]
    tried: tuple[Trial, ...]
    minimize: Aim
    min_score: float
    notes: tuple[str, ...]
    steps: tuple[StepResult, ...]
    directory: str

    @property
    def exit_status(self) -> int:
        return 0 if self.best else 1

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}
