"""`matrix`: runs the cells."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import TYPE_CHECKING, Protocol

from orchestrator.analysis import tradeoffs
from orchestrator.ci import gating, sharding
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InputError
from orchestrator.evaluate import comparisons, result_files, timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.output_folders import output_folder, own_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import MakeExecutor, Project, open_project
from orchestrator.executors import limits
from orchestrator.graph.node import requirements_of
from orchestrator.graph.scheduler import Scheduler, StepExecutor
from orchestrator.graph.slots import Slots
from orchestrator.history.recording import Recorder
from orchestrator.imaging.contents import Architecture
from orchestrator.manifest.cells import Cell
from orchestrator.places import PathLike
from orchestrator.plan.selection import Selection, select
from orchestrator.results import CellResult, Comparison, Results, StepResult
from orchestrator.store import address
from orchestrator.store.local import Store
from orchestrator.targets.target import Setup, Unavailable

if TYPE_CHECKING:
    from orchestrator.executors.dask.cluster import Cluster


class Session(Protocol):
    """What outlasts one run, as a watch does. It closes the projects that it opens."""

    def open_project(
        self, selection: Selection, locked: bool, offline: bool, cache: address.CacheAddress | None
    ) -> Project: ...

    def scheduler(self, store: Store, executor: StepExecutor, slots: Slots, journal: list[StepResult]) -> Scheduler: ...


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
    with_source: bool = False,
    history: bool = True,
    _session: Session | None = None,
) -> Results:
    """Runs the cells and fills the output folder. A cell's failure is in its result, and is not raised."""
    slots = limits.jobs(jobs)
    shared = address.parse(cache, cache_read_only, offline)
    limits.memory()
    if shard is not None and save_baseline is not None:
        raise InputError("one shard is no baseline", "Pass --save-baseline to `merge`.")
    to_save = BaselineLocation.to_fill(save_baseline, shared) if save_baseline is not None else None
    with ExitStack() as stack:
        workers = stack.enter_context(_joined(cluster, shared, offline)) if cluster is not None else None
        whole = _select(functools.partial(select, manifest, only, revisions, presets), workers)
        recorder = Recorder(whole)
        scope = gating.scope_of(whole.manifest, only)
        against = None
        if baseline is not None:
            against = gating.baseline(baseline, whole.cells, scope, shared, allow_no_baseline)
        part = sharding.part(whole, shard, only) if shard is not None else None
        selection = present(part.selection if part else whole, "run", accept_eula, workers.link if workers else None)
        if _session:
            project = _session.open_project(selection, locked, offline, shared)
        else:
            project = stack.enter_context(open_project(selection, locked, offline, shared))
        folder = own_folder(out, selection, part.name) if part else output_folder(out, selection)
        if to_save:
            to_save.check_apart_from(folder)
        if against:
            against.check_apart_from(folder)
            against.copy_to(folder)
        project.skip_unready()
        make_executor = None
        if workers:
            make_executor = _on_cluster(workers, project)
            slots = jobs or workers.threads
        work = functools.partial(_run, project, recorder)
        scheduler = _session.scheduler if _session else Scheduler
        ran, compared = project.evaluate(work, folder, slots, make_executor=make_executor, make_scheduler=scheduler)
        cells = tuple(ran.get(cell) or _not_run(project, cell) for cell in selection.cells)
        if not part:  # A rival may be in another shard.
            cells = tradeoffs.marked(cells)
        gate = against.gate(cells, gating.thresholds(whole.manifest), part.index if part else 1) if against else None
        results = Results(
            cells=cells,
            comparisons=compared,
            steps=project.steps,
            directory=str(folder),
            manifest=str(selection.manifest.path.absolute()),
            gate=gate,
            shard=part.record(compared) if part else None,
        )
        results = recorder.described(results)
        if history:
            results = recorder.remembered(results, project.store)
        result_files.save_results(results, with_source)
    if to_save:
        to_save.keep_if_good(results, scope)
    return results


async def _run(
    project: Project, recorder: Recorder, evaluator: Evaluator
) -> tuple[dict[Cell, CellResult], tuple[Comparison, ...]]:
    for name in result_files.RESULT_FILES:  # They describe files that are about to be replaced.
        (evaluator.folder / name).unlink(missing_ok=True)
    artifacts = Artifacts(evaluator)
    runs = {plan.setup.cell: CellRun(plan, artifacts) for plan in project.plan.cells}
    pairs = [(runs[pair.baseline], runs[pair.candidate]) for pair in project.selection.pairs]
    await timing.run_cells(list(runs.values()), evaluator.executor, pairs)
    for cell, run in runs.items():
        if run.result.status == "passed" and _is_measured_on_its_host(run.setup):
            run.result = dataclasses.replace(run.result, host=evaluator.executor.timed_on(cell.id))
    recorder.observe(project.plan.cells, evaluator)
    compared = tuple(comparisons.compare(runs.values(), pairs))
    return {cell: run.result for cell, run in runs.items()}, compared


def _is_measured_on_its_host(setup: Setup) -> bool:
    """Or on a board that has no name but that host's."""
    device = setup.target.device(setup)
    return setup.target.cost_kind == "measured" and (device is None or device.is_this_host)


def _not_run(project: Project, cell: Cell) -> CellResult:
    error = project.selection.errors.get(cell)
    return CellResult(
        **dataclasses.asdict(cell),
        id=cell.id,
        commit=project.commit_if_known(cell),
        status="error" if error else "skipped",
        reason=error.message if error else project.selection.skipped[cell],
        remedy=error.remedy if error else None,
    )


def _joined(cluster: str, cache: address.CacheAddress | None, offline: bool) -> AbstractContextManager[Cluster]:
    from orchestrator.executors.dask.cluster import joined

    if offline:
        raise InputError("--cluster needs the network, which --offline forbids", "Leave out one of them.")
    return joined(cluster, cache)


def _select(for_host: Callable[[Architecture | None], Selection], workers: Cluster | None) -> Selection:
    """On a cluster: for this host's architecture if a worker has it and the manifest allows, else for the workers'."""
    if not workers:
        return for_host(None)
    *preferred, last = workers.architectures
    for architecture in preferred:
        with suppress(Unavailable):
            return for_host(architecture)
    return for_host(last)


def _on_cluster(workers: Cluster, project: Project) -> MakeExecutor:
    """A cell that needs an image which no worker runs is refused at once."""
    from orchestrator.executors.dask.executor import ClusterExecutor

    if project.selection.setups:  # Before the lock is resolved for nothing.
        workers.placer.able("this matrix", project.selection.host)
    for cell in project.with_lock(lambda: project.plan.cells):
        for requirement in () if cell.setup.experiment.optional else requirements_of(cell.nodes):
            if requirement.image:
                workers.placer.able(f"the image {requirement.image} of {cell.setup.cell.id}", requirement.architecture)
    return functools.partial(ClusterExecutor, workers)
