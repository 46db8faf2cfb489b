"""The graph and its cells, as a bisect needs them: with a memory for failures, and a series of timings."""

from __future__ import annotations

import asyncio
import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator import digests
from orchestrator.analysis import sequential
from orchestrator.bisection.questions import COMMAND, NOTHING, Question, Reading
from orchestrator.errors import InfrastructureError
from orchestrator.graph.step import Job, StepFailure
from orchestrator.results import StepResult
from orchestrator.steps.export import Exported
from orchestrator.store.blobs import Blob
from orchestrator.store.records import Record
from orchestrator.workflows import judging
from orchestrator.workflows.bisecting import readings
from orchestrator.workflows.bisecting.notebook import Notebook
from orchestrator.workflows.cell_runs import CellRun
from orchestrator.workflows.pipeline import Pipeline
from orchestrator.workflows.selection import Setup
from orchestrator.workflows.workspace import Workspace


class TrialPipeline(Pipeline):
    """It adds the record of each export and build to `records`."""

    makes_images = False

    def __init__(
        self,
        workspace: Workspace,
        folder: Path,
        jobs: int,
        journal: list[StepResult],
        notebook: Notebook,
        records: dict[str, Record],
    ) -> None:
        super().__init__(workspace, folder, jobs, journal)
        self._notebook, self._records = notebook, records

    async def resolve(self, job: Job) -> Record:
        if not job.reusable:
            return await super().resolve(job)
        if known := await asyncio.to_thread(self._notebook.failure, job, self._store):
            raise known
        try:
            record = await super().resolve(job)
        except StepFailure as failure:
            if failure.was_killed or (failure.lacked_memory and job.compiles):  # It may be another program's doing.
                raise InfrastructureError(failure.message, failure.remedy) from failure
            self._notebook.add_failure(job, failure)
            raise
        if job.step.sources:
            self._records[record.key] = record
        return record


class Trial(CellRun):
    """`series` has what the question asks about, for each process."""

    def __init__(
        self,
        question: Question,
        setup: Setup,
        workspace: Workspace,
        pipeline: Pipeline,
        exported_by: Setup,
        model: Exported,
    ) -> None:
        super().__init__(setup, workspace, pipeline, exported_by)
        self.exported_by, self.series = exported_by, sequential.Times()
        self._question, self._model = question, model

    def reading(self) -> Reading:
        return readings.of_cell(self._question, self.result, self._model)

    @property
    def median(self) -> float:
        return statistics.median(self.series.samples)

    @property
    def fingerprint(self) -> str:
        """Equal for two prepared trials that would run the very same bytes in the same way."""
        if not self._pair:  # It is over already, and is like no other.
            return digests.of_json([self.result.id, self._model.pte.sha256, self.result.reason])
        model, built = self._pair
        blobs: list[Mapping[Any, Blob]] = [model.inputs, model.references, model.files, built.files if built else {}]
        blobs += [each for case in model.cases[1:] for each in (case.inputs, case.references)]
        blobs += [case.variation for case in model.cases]
        blobs += [{"weights": model.weights}] if model.weights else []
        export = self.setup.export
        return digests.of_json(
            [
                [model.pte.sha256, built and built.image],
                self._question.kind == COMMAND and model.etrecord and model.etrecord.sha256,
                [{str(name): blob.sha256 for name, blob in each.items()} for each in blobs],
                [self.setup.experiment.model_dump(mode="json"), export and export.model_dump(mode="json")],
            ]
        )

    def finish(self) -> None:
        """What it would say of its cost is left out, unless that was asked about."""
        notes = self.result.notes
        super().finish()
        if not self._question.is_cost:
            self.result = dataclasses.replace(self.result, notes=notes)

    async def take(self, runs: Sequence[int]) -> None:
        earlier = len(self._samples)
        await super().take(runs)
        for sample in self._samples[earlier:] if self._question.is_cost else ():
            measured = judging.profile_of([sample], self.setup)
            if measured and (cost := self._question.share(measured.median, measured.operators)) is not None:
                self.series.samples.append(max(cost, NOTHING))
                self.series.process_medians.append(max(cost, NOTHING))
