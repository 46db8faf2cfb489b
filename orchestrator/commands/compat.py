"""Deliberate mismatches, and `compat`: every revision's export on every revision's runner."""

from __future__ import annotations

import asyncio
import dataclasses
import json
from collections import defaultdict
from collections.abc import Sequence

from orchestrator import files
from orchestrator.analysis.regressions import without_revision
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.evaluate import timing
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.evaluator import SPARE_THREADS, Pipeline, summarise
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Workspace, open_workspace
from orchestrator.executors import limits
from orchestrator.graph.scheduler import drive
from orchestrator.plan.layout import own_folder
from orchestrator.plan.selection import PathLike, Selection, Setup, select
from orchestrator.results import StepResult
from orchestrator.results.bisection import Compatibility, Pairing
from orchestrator.store import address

RESULTS = "compat.json"


def crossed(setup: Setup, exported_by: Setup, workspace: Workspace) -> Setup:
    """The cell that takes the other's export. Its name says so, and so it has a folder of its own."""
    export = f"{setup.cell.export}@{workspace.routes.commit(exported_by)[:12]}"
    return dataclasses.replace(setup, cell=dataclasses.replace(setup.cell, export=export))


async def complete(runs: Sequence[CellRun], workspace: Workspace, times_matter: bool) -> None:
    """Takes prepared cells to their results, with no comparison among them."""

    async def untimed(run: CellRun) -> None:
        if (settings := run.setup.settings).target.cost_kind != "measured":
            await run.take(settings.spread(settings.target.processes(settings.threads)))
            run.finish()

    await asyncio.gather(*map(untimed, runs))
    await timing.time_all(runs, [], workspace, alone=times_matter)
    await asyncio.gather(*(run.score() for run in runs))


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
    selection, slots = select(manifest, only, revisions, presets), limits.jobs(jobs)
    limits.memory()
    apart = [cell for cell, setup in selection.setups.items() if not (setup.export and setup.has_plain_runner)]
    if apart and len(apart) == len(selection.setups):
        raise InputError(
            "there is nothing to cross: no cell has both an export and a runner that takes any .pte",
            "Choose a model's source, and an experiment whose preset is no firmware.",
        )
    selection = present(selection.without(dict.fromkeys(apart, "")), "run")
    journal: list[StepResult] = []
    with open_workspace(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as workspace:
        workspace.leave_out_unready(workspace.requirements)
        grids, folder = _grids(workspace.selection), own_folder(out, selection, "compat")
        (folder / RESULTS).unlink(missing_ok=True)

        async def run_all() -> list[Pairing]:
            pipeline = Pipeline(workspace, folder, slots, journal)
            pairs = [(exporter, runner) for grid in grids for exporter in grid for runner in grid]
            runs = [_run(exporter, runner, workspace, pipeline) for exporter, runner in pairs]
            await asyncio.gather(*(run.prepare() for run in runs))
            await complete(runs, workspace, times_matter=False)
            for run in runs:
                if run.result.cost and run.result.cost.kind == "measured":  # Other work went on beside it.
                    run.learn(cost=None, operators=())
            return [
                Pairing(
                    cell=without_revision(runner.cell),
                    exported_by=exporter.cell.revision,
                    run_by=runner.cell.revision,
                    mismatch=workspace.routes.commit(exporter) != workspace.routes.commit(runner),
                    result=run.result,
                )
                for (exporter, runner), run in zip(pairs, runs, strict=True)
            ]

        pairings = workspace.renewing(workspace.requirements, lambda: drive(run_all, slots + SPARE_THREADS))
        found = Compatibility(pairings=tuple(pairings), steps=summarise(journal), directory=str(folder))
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


def _run(exporter: Setup, runner: Setup, workspace: Workspace, pipeline: Pipeline) -> CellRun:
    if exporter is runner:
        return CellRun(runner, workspace, pipeline)
    run = CellRun(crossed(runner, exporter, workspace), workspace, pipeline, exported_by=exporter)
    if workspace.routes.commit(exporter) != run.result.commit:
        run.learn(f"Deliberate mismatch: the export of {exporter.cell.revision}, on the runner of this revision.")
    return run
