"""`matrix`: runs the cells."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.analysis import comparison
from orchestrator.analysis.profile import profile
from orchestrator.errors import Failure, OrchestratorError, from_os_error
from orchestrator.graph.scheduler import drive
from orchestrator.graph.step import StepFailure
from orchestrator.manifest.cells import Cell
from orchestrator.pins.registries import Gone
from orchestrator.results import Artifact, CellResult, Comparison, Results, StepResult
from orchestrator.steps import pairing, run
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import Built
from orchestrator.workflows import limits, saving
from orchestrator.workflows.layout import Layout, output_folder
from orchestrator.workflows.pipeline import SPARE_THREADS, Pipeline, summarise
from orchestrator.workflows.selection import PathLike, Selection, Setup, select
from orchestrator.workflows.workspace import Workspace, open_workspace


def matrix(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    out: PathLike | None = None,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
) -> Results:
    """Runs the cells and fills the output folder. A cell's failure is in its result, and is not raised."""
    selection, slots = select(manifest, only, revisions), limits.jobs(jobs)
    limits.memory()
    journal: list[StepResult] = []
    with open_workspace(selection, locked, offline) as workspace:
        folder = output_folder(out, selection)
        cells = workspace.renewing(
            selection.wants(), lambda: drive(lambda: _run_all(workspace, folder, slots, journal), slots + SPARE_THREADS)
        )
        comparisons = tuple(_comparisons(selection, cells))
        results = Results(
            cells=tuple(cells.values()), comparisons=comparisons, steps=summarise(journal), directory=str(folder)
        )
        saving.save_results(results)
    return results


def _comparisons(selection: Selection, cells: dict[Cell, CellResult]) -> Iterator[Comparison]:
    for pair in selection.pairs:
        baseline, candidate = cells[pair.baseline], cells[pair.candidate]
        if baseline.cost and candidate.cost:
            before, after = selection.setups[pair.baseline], selection.setups[pair.candidate]
            yield comparison.compare(baseline, candidate, [before.facets(after), after.facets(before)])


async def _run_all(workspace: Workspace, folder: Path, slots: int, journal: list[StepResult]) -> dict[Cell, CellResult]:
    selection, layout = workspace.selection, Layout(folder, workspace.catalogue.commit)
    (folder / saving.RESULTS).unlink(missing_ok=True)  # It speaks of files that are about to be replaced.
    pipeline = Pipeline(workspace, layout, slots, journal)
    runs = {cell: _CellRun(setup, workspace, pipeline, layout) for cell, setup in selection.setups.items()}
    await asyncio.gather(*(each.prepare() if each.is_timed else each.complete() for each in runs.values()))
    for each in runs.values():  # Wall time is taken last and alone, with no build or export beside it.
        if each.is_timed:
            await each.measure()

    def skipped(cell: Cell) -> CellResult:
        commit, reason = workspace.lock.commits.get(cell.revision), selection.skipped[cell]
        return CellResult(**dataclasses.asdict(cell), id=cell.id, commit=commit, status="skipped", reason=reason)

    return {cell: runs[cell].result if cell in runs else skipped(cell) for cell in selection.cells}


class _CellRun:
    """One cell on its way. `result` holds all that is known so far, so a failure loses none of it."""

    def __init__(self, setup: Setup, workspace: Workspace, pipeline: Pipeline, layout: Layout) -> None:
        self._setup, self._workspace, self._pipeline, self._layout = setup, workspace, pipeline, layout
        self._blobs, self._folder = workspace.store.blobs, layout.run(setup)
        self._commit = workspace.catalogue.commit(setup.cell.revision)
        self._pair: tuple[Exported, Built] | None = None
        self.is_timed = setup.settings.target.cost_kind == "measured"
        notes = []
        if setup.pinned_torch and (own := setup.release.own_torch):
            notes.append(f"torch is pinned to {setup.torch}, in place of the release's own {own}.")
        if workspace.selection.manifest.spec.source:
            notes.append("`source` was not used: a release comes from its published wheel.")
        self.result = CellResult(
            **dataclasses.asdict(setup.cell),
            id=setup.cell.id,
            commit=self._commit,
            status="error",
            directory=str(self._folder),
            notes=tuple(notes),
        )

    async def complete(self) -> None:
        await self.prepare()
        await self.measure()

    async def prepare(self) -> None:
        setup = self._setup
        with self._owning_faults("export.log"):
            saving.clear_cell(self._folder)
            if setup.export is None:
                await self._check_origin()
            exporting, building = self._pipeline.exported(setup), self._pipeline.runner(setup)
            await asyncio.gather(exporting, building, return_exceptions=True)  # Neither is left running.
            model = await exporting
            pte = Artifact(path=str(self._layout.pte(setup)), sha256=model.pte.sha256, size=model.pte.size)
            self._learn(pte=pte, torch=model.torch)
            with self._owning_faults("build.log"):
                runner = await building
                self._learn(runner=runner.summary)
                pairing.check_needs(model.program, runner.built)
                self._pair = (model, runner.built)

    async def measure(self) -> None:
        if self._pair is None:
            return
        from orchestrator.workflows.judging import judge  # It imports NumPy, which no other command needs.

        setup, model = self._setup, self._pair[0]
        with self._owning_faults(saving.RUNNER_LOG):
            record = await self._pipeline.resolve(self._workspace.run_job(setup, *self._pair))
            self._blobs.copy(record.outputs["log"].sha256, self._folder / saving.RUNNER_LOG)
            processes = run.processes(record, self._blobs, setup.settings)
            measured = profile(processes, setup.settings.warmup, setup.settings.target.unit)
            cached = not self._pipeline.was_executed(record)
            result = judge(self.result, setup, model, record, measured, self._blobs, cached)
            left = saving.process_files(record)
            saving.save_cell(result, processes, left, measured.process, setup.settings, self._blobs)
            self.result = result

    async def _check_origin(self) -> None:
        pte = (await self._pipeline.exported(self._setup)).pte
        origins = self._workspace.store.origins(pte.sha256)
        if note := pairing.check_origin(origins, self._commit, self._setup.experiment.allow_mismatch):
            self._learn(notes=(*self.result.notes, note))

    def _learn(self, **facts: object) -> None:
        self.result = dataclasses.replace(self.result, **facts)  # type: ignore[arg-type]

    @contextmanager
    def _owning_faults(self, log_name: str) -> Iterator[None]:
        """What goes wrong inside ends this cell, and no other."""
        try:
            try:
                yield
            except StepFailure as failure:
                self._blobs.copy(failure.log.sha256, self._folder / log_name)
                raise Failure(failure.message, f"{failure.remedy} Its log is {self._folder / log_name}.") from None
        except (OrchestratorError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            if isinstance(error, Gone) and self._workspace.can_renew(error):
                raise
            self._learn(
                status="failed" if isinstance(error, Failure) else "error", reason=error.message, remedy=error.remedy
            )
