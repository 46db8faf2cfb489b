"""A run as the history lists it. These are public through `results.history`, most of which `matrix` does not need."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.results import CostKind, Status, Strength, Unit
from orchestrator.results.exports import Score


@dataclass(frozen=True, kw_only=True)
class RecordedCost:
    unit: Unit
    kind: CostKind
    median: float
    cached: bool


@dataclass(frozen=True, kw_only=True)
class RecordedCell:
    """`device` says where a measured cost was taken. Two cells with one `fingerprint` ran the same bytes alike."""

    id: str
    revision: str
    commit: str | None
    threads: int
    status: Status
    check: Strength
    cost: RecordedCost | None
    pte_size: int | None
    score: Score | None
    device: str | None
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class RecordedRun:
    """`time` is when it ended, in UTC."""

    id: str
    time: str
    project_commit: str | None
    project_dirty: bool
    project_branch: str | None
    cells: tuple[RecordedCell, ...]
