"""`--baseline`: finds the results to compare a run with, and the manifest's thresholds."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests, files, progress
from orchestrator.analysis import regressions
from orchestrator.ci import results_file
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InputError, Location
from orchestrator.evaluate import result_files
from orchestrator.manifest.cells import expand
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import ExperimentSpec
from orchestrator.manifest.schema.limits import GateSpec, fraction
from orchestrator.places import PathLike
from orchestrator.results import CellResult
from orchestrator.results.gate import Check, Gate, Scope, Thresholds
from orchestrator.store.address import CacheAddress
from orchestrator.targets import TARGETS

COPY = "gate-baseline.json"
_WALL_TIME = 0.1  # Two runs on one machine differ by more than counts do.
_ALLOW = "pass --allow-no-baseline."


@dataclass(frozen=True)
class Baseline:
    """`counterparts` are by the id of the cell that each is compared with. There is no `content` if it was absent.

    `gone` are its cells that the run should have had, and lacks. `waived` is the manifest's `waive_coverage`.
    `failed_file` is the file that it was read from, if those results failed a gate of their own.
    """

    name: str
    content: bytes | None
    counterparts: Mapping[str, CellResult]
    gone: Sequence[CellResult] = ()
    waived: Sequence[str] = ()
    failed_file: Path | None = None

    def check_apart_from(self, folder: Path) -> None:
        """A run that failed its gate has replaced its baseline, and must not pass by being run again."""
        if self.failed_file == (folder / result_files.RESULTS).resolve():
            raise InputError(
                "the last run left these results here and failed its gate, so they would accept its regression",
                f"Pass --baseline {folder / COPY}, which that run was compared with. "
                "To accept the regression, run once with no --baseline.",
                Location(folder / result_files.RESULTS),
            )

    def copy_to(self, folder: Path) -> None:
        """For `bisect --from`, and since the original may be the very file that this run replaces."""
        if self.content is not None:
            with files.replacing(folder / COPY) as partial:
                partial.write_bytes(self.content)

    def gate(self, cells: Sequence[CellResult], limits: Mapping[str, Thresholds], shard: int = 1) -> Gate:
        """A cell that is gone belongs to no shard, so the first one tells of it."""
        if self.content is None:
            return Gate(baseline=self.name, sha256=None, passed=True, checks=())
        found = [*regressions.checks(cells, self.counterparts, limits)]
        if shard == 1:
            found += map(regressions.of_gone, self.gone)
        checks = tuple(map(self._unless_waived, found))
        return Gate(
            baseline=self.name,
            sha256=digests.of_bytes(self.content),
            passed=all(check.verdict != "regressed" for check in checks),
            checks=checks,
        )

    def _unless_waived(self, check: Check) -> Check:
        if check.metric != "coverage" or not regressions.matches(check.cell, self.waived):
            return check
        return dataclasses.replace(
            check, verdict="not compared", reason=f"`waive_coverage` accepts that {check.reason}"
        )


def baseline(
    typed: PathLike,
    cells: Collection[regressions.Named],
    scope: Scope,
    cache: CacheAddress | None,
    may_be_absent: bool = False,
) -> Baseline:
    """`cells` are those of all the shards. A gate that could compare nothing is refused, unless that is allowed."""
    location = BaselineLocation.named(typed, cache)
    name, path = location.typed, location.path
    if (content := location.read()) is None:
        if not may_be_absent:
            raise InputError("there is no such baseline", f"Check the name. For a first run, {_ALLOW}", Location(path))
        progress.notice(f"There is no baseline {name} yet, so nothing is gated.")
        return Baseline(name, None, {})
    earlier = results_file.parse(content, path)
    found = regressions.counterparts(cells, earlier.cells)
    if not (may_be_absent or any(map(regressions.has_result, found.values()))):
        raise InputError(
            "the baseline has a result for none of these cells",
            f"Give results of the same manifest, at the same revisions or at one other. To go on, {_ALLOW}",
            Location(path),
        )
    gone = regressions.gone(earlier.cells, found.values(), scope)
    failed_file = path.resolve() if earlier.gate and not earlier.gate.passed else None
    return Baseline(name, content, found, gone, scope.waived, failed_file)


def scope_of(manifest: Manifest, only: Sequence[str]) -> Scope:
    spec = manifest.spec
    declared: set[str] = set()
    if set(manifest.revisions) != set(spec.revisions):
        named = [revision for experiment in spec.experiments.values() for revision in experiment.revisions or ()]
        widest = dataclasses.replace(manifest, revisions=tuple({*manifest.revisions, *named}))
        declared.update(map(regressions.without_revision, expand(widest)))
    return Scope(
        revisions=manifest.revisions,
        only=(only,) if isinstance(only, str) else tuple(only),
        declared=tuple(sorted(declared)),
        waived=tuple(spec.gate.waive_coverage),
    )


def thresholds(manifest: Manifest) -> dict[str, Thresholds]:
    """By experiment: its own, over the manifest's, over the defaults."""
    return {name: _thresholds(experiment, manifest.spec.gate) for name, experiment in manifest.spec.experiments.items()}


def _thresholds(experiment: ExperimentSpec, shared: GateSpec) -> Thresholds:
    gate = shared.model_copy(update=experiment.gate.model_dump(exclude_none=True))
    defaults = Thresholds()
    target = TARGETS.get(experiment.target.kind)
    is_wall_time = target and target.unit == "ms"

    def limit(typed: str | None, default: float | None) -> float | None:
        return default if typed is None else fraction(typed)

    return Thresholds(
        pte_size=limit(gate.pte_size, defaults.pte_size),
        runner_size=limit(gate.runner_size, defaults.runner_size),
        planned_memory=limit(gate.planned_memory, defaults.planned_memory),
        memory=limit(gate.memory, defaults.memory),
        max_error=limit(gate.max_error, defaults.max_error),
        cost=limit(gate.cost, _WALL_TIME if is_wall_time else defaults.cost),
        error_floor=defaults.error_floor if gate.error_floor is None else gate.error_floor,
        score=limit(gate.score, defaults.score),
    )
