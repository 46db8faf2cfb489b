"""What to bisect: as the options give it, or with `--from` as a gate that failed does."""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator import digests, progress
from orchestrator.analysis import regressions
from orchestrator.analysis.regressions import counterparts
from orchestrator.ci import gating, results_file
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InputError, Location
from orchestrator.manifest import reader, revisions
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import revision_name
from orchestrator.places import PathLike
from orchestrator.report import gate as wording
from orchestrator.results import CellResult, Results
from orchestrator.results.gate import Thresholds
from orchestrator.store.address import CacheAddress


class Given(NamedTuple):
    manifest: PathLike | None
    good: str | None
    bad: str | None
    metric: str | None
    only: Sequence[str]


class Resolved(NamedTuple):
    manifest: PathLike
    good: str
    bad: str
    metric: str | None
    only: Sequence[str]


def resolve(
    typed: Given,
    results: PathLike | None,
    baseline: PathLike | None,
    run: str | None,
    releases: bool,
    presets: Sequence[PathLike],
    cache: CacheAddress | None,
) -> Resolved:
    """What to bisect: as it was typed, or as `results` have it."""
    if results is not None:
        if (typed.good, typed.bad, run) != (None, None, None):
            raise InputError("--from gives both ends and the question", "Leave out --good, --bad and --run.")
        return _from_gate(typed, results, baseline, releases, presets, cache)
    if baseline is not None:
        raise InputError("--baseline goes with --from", "Pass --from RESULTS, of the gate that failed.")
    if typed.manifest is None or typed.good is None or typed.bad is None:
        required = {"MANIFEST": typed.manifest, "--good": typed.good, "--bad": typed.bad}
        missing = next(name for name, value in required.items() if value is None)
        raise InputError(f"{missing} is missing", "Give MANIFEST --good REV --bad REV, or --from RESULTS.")
    return Resolved(typed.manifest, typed.good, typed.bad, typed.metric, typed.only)


def _from_gate(
    typed: Given,
    results: PathLike,
    baseline: PathLike | None,
    releases: bool,
    presets: Sequence[PathLike],
    cache: CacheAddress | None,
) -> Resolved:
    """The worst regression between two commits, among those that `only` and `metric` allow."""
    only = typed.only
    metric = typed.metric
    now = results_file.read(path := results_file.file_of(results))
    manifest = typed.manifest or _manifest_of(now, path)
    against = _baseline(now, path, baseline, cache)
    # The manifest may name no revision of its own.
    spec = reader.load(Path(manifest), [*{cell.revision: None for cell in now.cells}], [*map(Path, presets)])
    limits = gating.thresholds(spec)
    globs = [only] if isinstance(only, str) else only or ["*"]
    cells = {cell.id: cell for cell in now.cells if regressions.matches(cell.id, globs)}
    gate = against.gate([*cells.values()], {cell.experiment: Thresholds() for cell in now.cells} | limits)
    # A part of the cost is a way to look closer at a cost that rose.
    gated = "cost" if metric and ":" in metric else metric
    regressed = [check for check in gate.regressions if check.metric != "coverage" and gated in (None, check.metric)]
    if not regressed:
        # The results' own gate knew which cells were left out, and which are gone.
        if gated is None and (
            lost := [check for check in (now.gate or gate).regressions if check.metric == "coverage"]
        ):
            raise InputError(
                f"lost coverage cannot be bisected: {wording.regression(lost[0])}",
                "Look at what changed in the manifest, the model or the devices at hand.",
            )
        among = " among those that --only and --metric allow" * bool(only or metric)
        raise InputError(f"there is no regression to bisect{among}", "Give the results of a gate that failed.")
    ends = [(check, against.counterparts[check.cell], cells[check.cell]) for check in regressed]
    if not (apart := [(check, before, after) for check, before, after in ends if before.commit != after.commit]):
        raise InputError(
            f"{regressed[0].cell} ran on the baseline's own commit, so no commit of ExecuTorch is at fault",
            "Look at what changed in the model, the manifest or the lock.",
        )
    check, before, after = apart[0]
    others = f" It is the worst of {len(apart)}: --only and --metric choose another." * (len(apart) > 1)
    progress.notice(f"Bisecting {wording.regression(check)}.{others}")
    return Resolved(
        manifest=manifest,
        good=_end(before, releases, spec),
        bad=_end(after, releases, spec),
        metric=metric or (None if check.metric == "outcome" else check.metric),
        only=[f"*/{glob.escape(after.id.removeprefix(f'{after.revision}/'))}"],
    )


def _baseline(now: Results, path: Path, typed: PathLike | None, cache: CacheAddress | None) -> gating.Baseline:
    location = BaselineLocation.named(path.with_name(gating.COPY) if typed is None else typed, cache)
    content = location.read()
    if typed is None and not (content and now.gate and now.gate.sha256 == digests.of_bytes(content)):
        raise InputError("no baseline of these results lies beside them", "Pass --baseline.", Location(path))
    if content is None:
        raise InputError("there is no such baseline", "Check the name.", Location(location.path))
    before = results_file.parse(content, location.path).cells
    return gating.Baseline(location.typed, content, counterparts(now.cells, before))


def _manifest_of(results: Results, path: Path) -> Path:
    if not (results.manifest and Path(results.manifest).is_file()):
        raise InputError("the manifest of these results is not here", "Name it: `bisect MANIFEST`.", Location(path))
    return Path(results.manifest)


def _end(cell: CellResult, releases: bool, manifest: Manifest) -> str:
    """A branch has moved on since, so its commit is used."""
    if cell.uncommitted or not cell.commit:
        raise InputError(f"{cell.id} ran on uncommitted changes, and a bisect searches commits", "Commit them.")
    if releases:
        return revision_name(cell.revision)
    if fork := re.match(r".*#|\w[\w-]*:", cell.revision, re.ASCII):
        return fork[0] + cell.commit
    if re.match(r"(\.\.?|~\w*)(/|$)|/", cell.revision):  # Its commits may be nowhere else.
        folder = manifest.path.parent if manifest.revision_at(cell.revision) else Path()
        return f"{revisions.address(cell.revision, folder, None)}#{cell.commit}"
    return cell.commit
