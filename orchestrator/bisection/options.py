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
from orchestrator.history import differences, reading
from orchestrator.manifest import reader, revisions
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import revision_name
from orchestrator.places import PathLike
from orchestrator.report import diff, locations
from orchestrator.report import gate as wording
from orchestrator.results import CellResult, Results
from orchestrator.results.gate import Check, Thresholds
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


class _Regression(NamedTuple):
    check: Check
    before: CellResult
    after: CellResult


class _FailedGate(NamedTuple):
    """`regressions` has the worst first, and at least one."""

    manifest: PathLike
    spec: Manifest
    before: Results
    after: Results
    regressions: Sequence[_Regression]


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
        return _from_gate(typed, _failed_gate(typed, results, baseline, run, presets, cache), releases)
    if baseline is not None:
        raise InputError("--baseline goes with --from", "Pass --from RESULTS, of the gate that failed.")
    if typed.manifest is None or typed.good is None or typed.bad is None:
        required = {"MANIFEST": typed.manifest, "--good": typed.good, "--bad": typed.bad}
        missing = next(name for name, value in required.items() if value is None)
        raise InputError(f"{missing} is missing", "Give MANIFEST --good REV --bad REV, or --from RESULTS.")
    return Resolved(typed.manifest, typed.good, typed.bad, typed.metric, typed.only)


def resolve_for_project(
    typed: Given,
    results: PathLike | None,
    baseline: PathLike | None,
    run: str | None,
    revision: str | None,
    presets: Sequence[PathLike],
    cache: CacheAddress | None,
) -> tuple[Resolved, str | None]:
    """The same among the user's own commits, with the revision of ExecuTorch to keep to, if one is named."""
    if results is None:
        return resolve(typed, None, baseline, run, False, presets, cache), revision
    failed = _failed_gate(typed, results, baseline, run, presets, cache)
    if obstacle := _without_commits(failed):
        raise InputError(f"{obstacle}, and --project searches commits", "Name two commits with --good and --bad.")
    assert failed.before.project_commit and failed.after.project_commit
    resolved = _worst(typed, failed, failed.regressions, failed.before.project_commit, failed.after.project_commit)
    cell = failed.regressions[0].after
    # A release has its wheel, and a checkout is taken as it is now. A branch may have moved on.
    stays = re.fullmatch(r"v\d+\.\d+\.\d+", cell.revision) or cell.uncommitted
    return resolved, revision or (cell.revision if stays else _end(cell, False, failed.spec))


def _failed_gate(
    typed: Given,
    results: PathLike,
    baseline: PathLike | None,
    run: str | None,
    presets: Sequence[PathLike],
    cache: CacheAddress | None,
) -> _FailedGate:
    """With the regressions that `only` and `metric` allow."""
    if (typed.good, typed.bad, run) != (None, None, None):
        raise InputError("--from gives both ends and the question", "Leave out --good, --bad and --run.")
    only = typed.only
    metric = typed.metric
    now = results_file.read(path := results_file.file_of(results))
    manifest = typed.manifest or _manifest_of(now, path)
    against, then = _baseline(now, path, baseline, cache)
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
    found = [_Regression(check, against.counterparts[check.cell], cells[check.cell]) for check in regressed]
    return _FailedGate(manifest, spec, then, now, found)


def _from_gate(typed: Given, failed: _FailedGate, releases: bool) -> Resolved:
    """The worst regression between two commits of ExecuTorch."""
    if not (apart := [found for found in failed.regressions if found.before.commit != found.after.commit]):
        raise _not_executorch(failed)
    good, bad = (_end(cell, releases, failed.spec) for cell in (apart[0].before, apart[0].after))
    return _worst(typed, failed, apart, good, bad)


def _worst(typed: Given, failed: _FailedGate, among: Sequence[_Regression], good: str, bad: str) -> Resolved:
    check, _, after = among[0]
    others = f" It is the worst of {len(among)}: --only and --metric choose another." * (len(among) > 1)
    progress.notice(f"Bisecting {wording.regression(check)}.{others}")
    return Resolved(
        manifest=failed.manifest,
        good=good,
        bad=bad,
        metric=typed.metric or (None if check.metric == "outcome" else check.metric),
        only=[f"*/{glob.escape(regressions.without_revision(after))}"],
    )


def _not_executorch(failed: _FailedGate) -> InputError:
    """It says what did change, and what that did."""
    name = failed.regressions[0].check.cell
    found = differences.between(*map(reading.with_private_inputs, (failed.before, failed.after)))
    message = f"{name} ran on the baseline's own commit, so no commit of ExecuTorch is at fault"
    if changes := [change for change in found.inputs if name in change.cells]:
        message += f". What changed: {diff.causes(changes)}"
    elif failed.before.inputs and failed.after.inputs:
        message += ". None of its files, settings and pins changed either"
    if modules := next((cell.modules for cell in found.cells if cell.id == name), ()):
        message += f". The module that moved most: {locations.module(modules[0].module, modules[0].op)}"
    if _without_commits(failed):
        return InputError(message, "`orchestrator diff BASELINE RESULTS` lists all that changed, by cell and module.")
    return InputError(message, "To find which of your own commits did it, run the same command with --project.")


def _without_commits(failed: _FailedGate) -> str | None:
    """Why the runs give no two commits of the user's to search between, if they do not."""
    for name, results in (("the baseline", failed.before), ("the run", failed.after)):
        if not results.project_commit:
            return f"{name} names no commit of your repository"
        if results.project_dirty:
            return f"{name} had uncommitted changes"
    is_same = failed.before.project_commit == failed.after.project_commit
    return "the run and the baseline are of one commit" if is_same else None


def _baseline(
    now: Results, path: Path, typed: PathLike | None, cache: CacheAddress | None
) -> tuple[gating.Baseline, Results]:
    location = BaselineLocation.named(path.with_name(gating.COPY) if typed is None else typed, cache)
    content = location.read()
    if typed is None and not (content and now.gate and now.gate.sha256 == digests.of_bytes(content)):
        raise InputError("no baseline of these results lies beside them", "Pass --baseline.", Location(path))
    if content is None:
        raise InputError("there is no such baseline", "Check the name.", Location(location.path))
    before = results_file.parse(content, location.path)
    return gating.Baseline(location.typed, content, counterparts(now.cells, before.cells)), before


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
