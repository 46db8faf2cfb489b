"""Asks the graph for a cell's export, runner and run, each made once however many cells share it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass

from orchestrator.errors import OrchestratorError
from orchestrator.graph.scheduler import Once, Scheduler, Slots
from orchestrator.graph.step import Job
from orchestrator.manifest.models import GivenModel
from orchestrator.results import Runner, StepResult
from orchestrator.steps import export, products, runner
from orchestrator.store.records import Record
from orchestrator.workflows.executor import LocalExecutor
from orchestrator.workflows.layout import Layout
from orchestrator.workflows.selection import Setup
from orchestrator.workflows.workspace import Workspace

SPARE_THREADS = 16  # Beside the slots, for downloads and cache look-ups.


@dataclass(frozen=True)
class ReadyRunner:
    built: runner.Built
    summary: Runner


class Pipeline:
    """What it makes is also copied to the output folder, and listed in `journal`."""

    def __init__(self, workspace: Workspace, layout: Layout, jobs: int, journal: list[StepResult]) -> None:
        self._workspace, self._store, self._layout = workspace, workspace.store, layout
        slots = Slots(jobs)
        self._executor = LocalExecutor(workspace, slots, journal)
        self._scheduler = Scheduler(workspace.store, self._executor, slots, journal)
        self._exports: Once[export.Exported] = Once()
        self._runners: Once[ReadyRunner] = Once()

    def exported(self, setup: Setup) -> Awaitable[export.Exported]:
        cell = setup.cell
        return self._exports((cell.revision, cell.model, cell.export, setup.torch), lambda: self._export(setup))

    def runner(self, setup: Setup, prove_image: bool = False) -> Awaitable[ReadyRunner]:
        """With `prove_image`, the engine is asked for the runner's image even if the store recalls it."""
        key = (setup.cell.revision, setup.experiment.preset, setup.build)
        return self._runners(key, lambda: self._runner(setup, prove_image))

    async def resolve(self, job: Job) -> Record:
        record = await self._scheduler.resolve(job)
        products.check_commit(record, self._store.blobs, job.commit)
        if job.reusable:
            self._store.mark_used(record, job.commit)
        self._executor.recall(self._workspace.catalogue.by_tag(job.step.image))
        return record

    def was_executed(self, record: Record) -> bool:
        return record.key in self._scheduler.executed

    async def _export(self, setup: Setup) -> export.Exported:
        supplies = self._workspace.supplies
        if job := self._workspace.export_job(setup):
            try:
                exported = export.exported(await self.resolve(job), self._store.blobs)
            except OrchestratorError:  # An earlier export's files would pass for this one's.
                for path in (self._layout.pte(setup), self._layout.etrecord(setup)):
                    path.unlink(missing_ok=True)
                raise
            self._store.add_origin(exported.pte.sha256, job.commit)
        else:
            assert isinstance(setup.model, GivenModel)
            exported = await asyncio.to_thread(export.given, setup.model, supplies)
            await asyncio.to_thread(supplies.provide, [exported.pte.sha256], setup.cell.model)
        for blob, path in ((exported.pte, self._layout.pte(setup)), (exported.etrecord, self._layout.etrecord(setup))):
            if blob:
                await asyncio.to_thread(self._store.blobs.copy, blob.sha256, path)
        return exported

    async def _runner(self, setup: Setup, prove_image: bool) -> ReadyRunner:
        job, preset = self._workspace.runner_job(setup), setup.experiment.preset
        record = await self.resolve(job)
        built = runner.built(record, self._store.blobs, job.commit)
        image = runner.image(built, preset, setup.build)
        if prove_image or self.was_executed(record) or not self._executor.recall(image):
            await self._executor.image(image)
        folder = self._layout.runner(setup)
        for name, blob in built.files.items():
            if name.startswith("root/runner/"):
                await asyncio.to_thread(
                    self._store.blobs.copy, blob.sha256, folder / name.removeprefix("root/runner/"), True
                )
        program = built.files[runner.PROGRAM]
        summary = Runner(
            preset=preset,
            commit=built.commit,
            sha256=program.sha256,
            size=program.size,
            image=image.tag,
            path=str(folder / "executor_runner"),
        )
        return ReadyRunner(built, summary)


def summarise(journal: Iterable[StepResult]) -> tuple[StepResult, ...]:
    """Each step once: as done if it was done at any time in this run, and else as found in the cache."""
    entries = list(journal)
    done = {entry.key for entry in entries if not entry.cached}
    found = {entry.key: entry for entry in entries if entry.key not in done}
    return tuple(entry for entry in entries if not entry.cached or found.get(entry.key) is entry)
