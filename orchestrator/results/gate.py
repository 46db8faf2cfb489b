"""A run held against a baseline, and its place among shards. The fields of these classes are keys of the JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Gated = Literal["outcome", "pte_size", "runner_size", "planned_memory", "memory", "max_error", "cost"]
Standing = Literal["regressed", "held", "improved", "not compared"]


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """The rise that each figure is allowed, as a fraction. None lets it rise freely."""

    pte_size: float | None = 0.05
    runner_size: float | None = 0.05
    planned_memory: float | None = 0.05
    memory: float | None = 0.1
    max_error: float | None = 1
    cost: float | None = 0.05
    error_floor: float = 1e-5


@dataclass(frozen=True, kw_only=True)
class Check:
    """One figure of one cell. `baseline` is the id of the cell that it was held against. An outcome has no values."""

    cell: str
    baseline: str | None
    metric: Gated
    verdict: Standing
    before: float | None = None
    after: float | None = None
    unit: str = ""
    threshold: float | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Gate:
    """`baseline` is as it was typed. `sha256` is that of its content, or None if there was none yet."""

    baseline: str
    sha256: str | None
    passed: bool
    checks: tuple[Check, ...]

    @property
    def regressions(self) -> list[Check]:
        """The gravest first: cells that no longer pass, then figures by how far they rose."""

        def kept(check: Check) -> float:
            return (check.before or 0) / check.after if check.after else -1

        return sorted((each for each in self.checks if each.verdict == "regressed"), key=kept)


@dataclass(frozen=True, kw_only=True)
class Shard:
    """Part `index` of `count`, from 1. Shards of one matrix have one `matrix` digest.

    `cells` gives each of its cells' places among the `total`, and `comparisons` does the like for its comparisons.
    `thresholds` are by experiment, so that `merge` can gate without the manifest.
    """

    index: int
    count: int
    matrix: str
    total: int
    cells: tuple[int, ...]
    comparisons: tuple[int, ...]
    thresholds: dict[str, Thresholds] = field(default_factory=dict, hash=False)
