"""`matrix`: runs the cells."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.analysis import comparison, tradeoffs
from orchestrator.ci import gating, sharding
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InputError
from orchestrator.evaluate import result_files, timing
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.evaluator import SPARE_THREADS, Pipeline, summarise
from orchestrator.evaluate.hosts import is_this_host, this_host
from orchestrator.evaluate.presence import Place, present
from orchestrator.evaluate.project import Workspace, open_workspace
from orchestrator.executors import limits
from orchestrator.graph.scheduler import drive
from orchestrator.manifest.cells import Cell
from orchestrator.plan.layout import output_folder, own_folder
from orchestrator.plan.selection import PathLike, select
from orchestrator.results import CellResult, Comparison, Results, StepResult
from orchestrator.store import address

if TYPE_CHECKING:
    from orchestrator.executors.dask.cluster import Cluster

_OF_AN_EXPORT = ("granularity", "group_size", "modules", "operators", "passes", "memory_planner", "weights", "soc")


def matrix(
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
    accept_eula: bool = False,
    baseline: PathLike | None = None,
    allow_no_baseline: bool = False,
    save_baseline: PathLike | None = None,
    shard: str | None = None,
    cluster: str | None = None,
) -> Results:
    """Runs the cells and fills the output folder. A cell's failure is in its result, and is not raised."""
    slots, shared = limits.jobs(jobs), address.parse(cache, cache_read_only, offline)
    limits.memory()
    if shard is not None and save_baseline is not None:
        raise InputError("one shard is no baseline", "Pass --save-baseline to `merge`.")
    keeping = BaselineLocation.to_fill(save_baseline, shared) if save_baseline is not None else None
    journal: list[StepResult] = []
    with ExitStack() as stack:
        workers = stack.enter_context(_joined(cluster, shared, offline)) if cluster is not None else None
        selecting = functools.partial(select, manifest, only, revisions, presets)
        whole = workers.plan(selecting) if workers else selecting()
        scope = gating.scope_of(whole.manifest, only)
        against = None
        if baseline is not None:
            against = gating.baseline(baseline, whole.cells, scope, shared, allow_no_baseline)
        part = sharding.part(whole, shard, only) if shard is not None else None
        selection = present(
            part.selection if part else whole, "run", accept_eula, workers.link if workers else Place.link
        )
        workspace = stack.enter_context(open_workspace(selection, locked, offline, shared))
        folder = own_folder(out, selection, part.name) if part else output_folder(out, selection)
        if keeping:
            keeping.check_apart_from(folder)
        if against:
            against.check_apart_from(folder)
            against.copy_to(folder)
        workspace.leave_out_unready(workspace.requirements)
        if workers:
            workers.adopt(workspace)
            slots = jobs or workers.threads
        runs = workspace.renewing(
            workspace.requirements,
            lambda: drive(lambda: _run_all(workspace, folder, slots, journal), slots + SPARE_THREADS),
        )
        comparisons = tuple(_comparisons(workspace, runs))
        cells = tuple(runs[cell].result if cell in runs else _not_run(workspace, cell) for cell in selection.cells)
        cells = cells if part else tradeoffs.marked(cells)  # A rival may be in another shard.
        gate = against.gate(cells, gating.thresholds(whole.manifest), part.index if part else 1) if against else None
        results = Results(
            cells=cells,
            comparisons=comparisons,
            steps=summarise(journal),
            directory=str(folder),
            manifest=str(selection.manifest.path.absolute()),
            gate=gate,
            shard=part.record(comparisons) if part else None,
        )
        result_files.save_results(results)
    if keeping:
        keeping.keep_if_good(results, scope)
    return results


def _joined(cluster: str, cache: address.CacheAddress | None, offline: bool) -> AbstractContextManager[Cluster]:
    from orchestrator.executors.dask.cluster import joined

    if offline:
        raise InputError("--cluster needs the network, which --offline forbids", "Leave out one of them.")
    return joined(cluster, cache)


async def _run_all(workspace: Workspace, folder: Path, slots: int, journal: list[StepResult]) -> dict[Cell, CellRun]:
    for name in result_files.RESULT_FILES:  # They speak of files that are about to be replaced.
        (folder / name).unlink(missing_ok=True)
    pipeline = Pipeline(workspace, folder, slots, journal)
    runs = {cell: CellRun(setup, workspace, pipeline) for cell, setup in workspace.selection.setups.items()}

    async def all_but_timing(run: CellRun) -> None:
        await run.prepare()
        if (settings := run.setup.settings).target.cost_kind != "measured":
            await run.take(settings.spread(settings.target.processes(settings.threads)))
            run.finish()

    await asyncio.gather(*map(all_but_timing, runs.values()))
    pairs = [(runs[pair.baseline], runs[pair.candidate]) for pair in workspace.selection.pairs]
    await timing.time_all(list(runs.values()), pairs, workspace)
    await asyncio.gather(*(run.score() for run in runs.values()))
    timed_on = workspace.cluster.executor.timed_on if workspace.cluster else {}
    for cell, run in runs.items():
        if run.result.status == "passed" and is_this_host(run.setup):
            run.learn(host=timed_on.get(cell.id) or this_host())
    return runs


def _not_run(workspace: Workspace, cell: Cell) -> CellResult:
    error, commit = workspace.selection.errors.get(cell), workspace.commit_if_known(cell)
    return CellResult(
        **dataclasses.asdict(cell),
        id=cell.id,
        commit=commit,
        status="error" if error else "skipped",
        reason=error.message if error else workspace.selection.skipped[cell],
        remedy=error.remedy if error else None,
    )


def _comparisons(workspace: Workspace, runs: dict[Cell, CellRun]) -> Iterator[Comparison]:
    # A timing cannot say which kernels ran, but the kernel trace of the same program on the same device can.
    traced = {_program(run) for run in runs.values() if any("sme2" in name for name in run.result.kernels)}
    for pair in workspace.selection.pairs:
        sides = baseline, candidate = runs[pair.baseline], runs[pair.candidate]
        if not (baseline.result.cost and candidate.result.cost):
            continue
        if timing.lacks_sme2(sides):
            for each in sides:
                each.learn("The hardware has no SME2, so SME2 on and off are not compared.")
            continue
        yield comparison.compare(
            baseline.result,
            candidate.result,
            [_facets(baseline, candidate), _facets(candidate, baseline)],
            in_turns=baseline.result.cost.unit == "ms",
            sme2_was_traced=any(_program(each) in traced for each in sides),
        )


def _program(run: CellRun) -> object:
    cell = run.result
    return cell.commit, cell.model, cell.export, cell.target, cell.device, run.build.features_off


def _facets(run: CellRun, other: CellRun) -> dict[str, object]:
    """The things in which it can differ from the other side. A revision's own pins are part of the revision."""
    setup, build = run.setup, run.build
    is_pinned = setup.pinned.get("torch") or other.setup.pinned.get("torch")
    from_source = setup.pins.model_dump(include={"cmake", "ndk"}) if build.route == "source" else {}
    return {
        "revision": setup.cell.revision,
        "torch": run.result.torch if is_pinned else None,
        "torchao": setup.pinned.get("torchao"),
        "backend": setup.export and setup.export.backend,
        "precision": setup.export and setup.export.precision,
        **{key: getattr(setup.export, key, None) for key in _OF_AN_EXPORT},
        "own sources": setup.experiment.sources,
        "program": setup.experiment.program,
        "selective": setup.experiment.selective,
        "NPU": setup.npu and setup.npu.name,
        "memory mode": setup.npu and setup.npu.memory_mode,
        # Each family has its own.
        "system config": setup.npu.system_config
        if setup.npu and other.setup.npu and setup.npu.family == other.setup.npu.family
        else None,
        "cpu": setup.export and setup.export.lowering.get("cpu"),
        **{name: setup.pinned.get(name) for name in setup.tools},
        "target": setup.settings.target.kind,
        "device": run.result.device.name if run.result.device and run.result.target == other.result.target else None,
        "machine": str(build.platform),
        "SME2": build.features_off,
        # Prebuilt libraries were made with other compilers and options, which cannot be listed.
        **(
            {**build.facets, **from_source}
            if build.route == other.build.route
            else {"how the runner is built": build.route}
        ),
        "threads": setup.cell.threads,
        "warmup": setup.settings.warmup,
        "affinity": setup.settings.affinity,
        "args": setup.settings.arguments,
        "prompt": setup.experiment.prompt,
    }
