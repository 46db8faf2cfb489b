"""`compat`: every revision's export on every revision's runner."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections import defaultdict
from collections.abc import Sequence

from orchestrator import files
from orchestrator.analysis.regressions import without_revision
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.evaluate import timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.output_folders import own_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.places import PathLike
from orchestrator.plan.selection import Selection, select
from orchestrator.results import CellResult
from orchestrator.results.bisection import Compatibility, Pairing
from orchestrator.store import address
from orchestrator.targets.target import Setup

RESULTS = "compat.json"


def compat(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    out: PathLike | None = None,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
) -> Compatibility:
    """Crosses the cells that differ only in their revision. A pairing's failure is in its result, and is not raised."""
    selection = select(manifest, only, revisions, presets)
    slots = limits.jobs(jobs)
    limits.memory()
    apart = [cell for cell, setup in selection.setups.items() if not (setup.export and setup.has_plain_runner)]
    if apart and len(apart) == len(selection.setups):
        raise InputError(
            "there is nothing to cross: no cell has both an export and a runner that takes any .pte",
            "Choose a model's source, and an experiment whose preset is no firmware.",
        )
    selection = present(selection.without(dict.fromkeys(apart, "")), "run")
    with open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project:
        project.skip_unready()
        pairs = [(exporter, runner) for grid in _grids(project.selection) for exporter in grid for runner in grid]
        folder = own_folder(out, selection, "compat")
        (folder / RESULTS).unlink(missing_ok=True)
        pairings = project.evaluate(functools.partial(_run, project, pairs), folder, slots)
        found = Compatibility(pairings=tuple(pairings), steps=project.steps, directory=str(folder))
        files.write_text(folder / RESULTS, json.dumps(found.to_json(), indent=1) + "\n")
    return found


def _grids(selection: Selection) -> list[list[Setup]]:
    for error in selection.errors.values():
        raise error
    if not selection.setups and (why := next(filter(None, selection.skipped.values()), None)):
        raise InfrastructureError(f"every cell is skipped: {why}", "Choose an experiment that can run here.")
    kinds: dict[str, list[Setup]] = defaultdict(list)
    for cell, setup in selection.setups.items():
        kinds[without_revision(cell)].append(setup)
    if grids := [setups for setups in kinds.values() if len(setups) > 1]:
        return grids
    raise InputError(
        "there is nothing to cross: no model is exported at two revisions",
        "List more `revisions`, or pass --revision for each.",
    )


async def _run(project: Project, pairs: Sequence[tuple[Setup, Setup]], evaluator: Evaluator) -> list[Pairing]:
    """Each of `pairs` is the cell that exports, and the one that runs."""
    plan = project.plan
    artifacts = Artifacts(evaluator)
    runs = []
    mismatches = [plan.cell(exporter).commit != plan.cell(runner).commit for exporter, runner in pairs]
    for (exporter, runner), mismatch in zip(pairs, mismatches, strict=True):
        runs.append(CellRun(plan.cell(runner) if exporter is runner else plan.crossed(runner, exporter), artifacts))
        if mismatch:
            runs[-1].add_notes(
                f"Deliberate mismatch: the export of {exporter.cell.revision}, on the runner of this revision."
            )
    await timing.run_cells(runs, evaluator.executor, alone=False)
    return [
        Pairing(
            cell=without_revision(runner.cell),
            exported_by=exporter.cell.revision,
            run_by=runner.cell.revision,
            mismatch=mismatch,
            result=_without_times(run.result),
        )
        for (exporter, runner), mismatch, run in zip(pairs, mismatches, runs, strict=True)
    ]


def _without_times(result: CellResult) -> CellResult:
    """Other work went on beside its run."""
    if result.cost and result.cost.kind == "measured":
        return dataclasses.replace(result, cost=None, operators=(), modules=(), hints=())
    return result
