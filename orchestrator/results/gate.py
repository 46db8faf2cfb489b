"""A run compared with a baseline, and its place among shards. The fields of these classes are keys of the JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.results.movement import Movement

Gated = Literal[
    "outcome", "coverage", "score", "pte_size", "runner_size", "planned_memory", "memory", "max_error", "cost"
]
Standing = Literal["regressed", "held", "improved", "not compared"]


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """How far `score` may fall and each other figure may rise, as a fraction. None lets it move freely."""

    pte_size: float | None = 0.05
    runner_size: float | None = 0.05
    planned_memory: float | None = 0.05
    memory: float | None = 0.1
    max_error: float | None = 1
    cost: float | None = 0.05
    error_floor: float = 1e-5
    score: float | None = 0.01


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What a run was asked to cover, which tells a cell that was left out from one that is gone.

    Under `--revision`, `declared` names the manifest's cells at any revision, each without its revision.
    `waived` is the manifest's `waive_coverage`.
    """

    revisions: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()
    waived: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Check:
    """One figure of one cell. `baseline` is the id of the cell that it was compared with.

    `outcome` and `coverage` have no values. A `cost` that regressed or improved has the `modules` that moved.
    """

    cell: str
    baseline: str | None
    metric: Gated
    verdict: Standing
    before: float | None = None
    after: float | None = None
    unit: str = ""
    threshold: float | None = None
    reason: str | None = None
    modules: tuple[Movement, ...] = ()

    @property
    def change(self) -> float | None:
        """As a fraction of the baseline's magnitude, so a fall is negative whatever the signs. None from zero."""
        if not self.before or self.after is None:
            return None
        return (self.after - self.before) / abs(self.before)


@dataclass(frozen=True, kw_only=True)
class Gate:
    """`baseline` is as it was typed. `sha256` is that of its content, or None if there was none yet."""

    baseline: str
    sha256: str | None
    passed: bool
    checks: tuple[Check, ...]

    @property
    def regressions(self) -> list[Check]:
        """The worst first: cells that no longer pass, lost coverage, scores, and then by how far a figure moved."""
        ranks = {"outcome": 0, "coverage": 1, "score": 2}

        def severity(check: Check) -> tuple[int, float]:
            change = math.inf if check.change is None else abs(check.change)
            return ranks.get(check.metric, len(ranks)), -change

        return sorted((check for check in self.checks if check.verdict == "regressed"), key=severity)


@dataclass(frozen=True, kw_only=True)
class Shard:
    """Part `index` of `count`, from 1. Shards of one matrix have one `matrix` digest.

    `cells` gives each of its cells' places among the `total`, and `comparisons` does the like for its comparisons.
    `thresholds` are by experiment. With `scope`, they let `merge` gate without the manifest.
    `project` names the history that `merge` adds the run to.
    """

    index: int
    count: int
    matrix: str
    total: int
    cells: tuple[int, ...]
    comparisons: tuple[int, ...]
    thresholds: dict[str, Thresholds] = field(default_factory=dict, hash=False)
    scope: Scope = Scope()
    project: str | None = None
