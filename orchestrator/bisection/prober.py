"""Tests one revision, with only the steps that the question needs. The infrastructure's faults are raised."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import digests
from orchestrator.bisection import readings, script, timings
from orchestrator.bisection.checkpoint import Checkpoint
from orchestrator.bisection.questions import COMMAND, Question, Reading
from orchestrator.bisection.timings import Trial, TrialPipeline
from orchestrator.commands import compat
from orchestrator.errors import Failure, InputError, SettingError
from orchestrator.evaluate.evaluator import SPARE_THREADS, Pipeline
from orchestrator.evaluate.project import Workspace
from orchestrator.graph import cache
from orchestrator.graph.scheduler import drive
from orchestrator.graph.step import StepFailure
from orchestrator.pins.lockfile import NotLocked
from orchestrator.pins.requirements import Requirement
from orchestrator.plan.selection import Setup
from orchestrator.results import StepResult
from orchestrator.store.records import Record

T = TypeVar("T")
_NOT_TRIED = Reading(seen="not tested", is_unclear=True)


class Prober:
    """Call `ends` first. `records` gathers those of the steps that read a commit."""

    def __init__(
        self, question: Question, workspace: Workspace, checkpoint: Checkpoint, folder: Path, slots: int
    ) -> None:
        self.journal: list[StepResult] = []
        self.records: dict[str, Record] = {}
        self._question, self._workspace, self._checkpoint = question, workspace, checkpoint
        self._folder, self._slots = folder, slots
        self._command = script.identity(question.argument) if question.kind == COMMAND else None
        self._commands_run = 0
        self._reference_end: timings.ReferenceEnd | None = None

    def ends(self, good: Setup, bad: Setup) -> Sequence[Reading]:
        """If one cannot be tested, the other may be left unclear. So are both, if timings cannot tell them apart."""
        if not (self._question.is_cost and good.settings.target.cost_kind == "measured"):
            first = self.read(good)
            return first, self.read(bad) if first.is_usable else _NOT_TRIED
        if any(refusals := [self._refusal(each) for each in (good, bad)]):
            return [each or _NOT_TRIED for each in refusals]
        return self._drive([good, bad], lambda pipeline: self._time_ends(pipeline, good, bad))

    def read(self, setup: Setup, exported_by: Setup | None = None) -> Reading:
        if refusal := self._refusal(setup):
            return refusal
        steps, commands = len(self.journal), self._commands_run
        setups = [setup, *filter(None, [exported_by, self._reference_end.setup if self._reference_end else None])]
        reading = self._drive(setups, lambda pipeline: self._read(pipeline, setup, exported_by))
        did_nothing = commands == self._commands_run and all(step.cached for step in self.journal[steps:])
        return dataclasses.replace(reading, is_cached=did_nothing)

    def is_cached(self, setup: Setup) -> bool:
        """Whether the store has the export and the runner, as far as the question needs them."""
        workspace, needs = self._workspace, self._question.needs
        if setup.hardware and needs != "export":  # Its build is known only once its export is.
            return False
        with suppress(NotLocked, InputError):
            jobs = [workspace.export_job(setup) if needs != "runner" else None]
            jobs += [workspace.runner_job(setup)] if needs != "export" and setup.has_plain_runner else []
            return all(cache.find(workspace.store, job) for job in jobs if job)
        return False

    def _refusal(self, setup: Setup) -> Reading | None:
        """For a revision that lacks the preset, a pin or a submodule."""
        try:
            self._workspace.fill_lock(self._needs([setup]))
        except InputError as error:
            if isinstance(error, SettingError) or (error.at and error.at.file == self._workspace.lock_path):
                raise
            return Reading(seen=error.cause)
        return None

    def _needs(self, setups: Sequence[Setup]) -> Callable[[], list[Requirement]]:
        workspace = self._workspace

        def requirements() -> list[Requirement]:
            if self._question.needs != "export":
                return (
                    workspace.requirements(setups) if self._question.needs == "run" else workspace.runner_wants(setups)
                )
            for each in setups:
                workspace.routes.commit(each)
            return [requirement for each in setups for requirement in workspace.model_wants(each)]

        return requirements

    def _drive(self, setups: Sequence[Setup], work: Callable[[Pipeline], Coroutine[Any, Any, T]]) -> T:
        async def main() -> T:
            return await work(
                TrialPipeline(self._workspace, self._folder, self._slots, self.journal, self._checkpoint, self.records)
            )

        return self._workspace.renewing(self._needs(setups), lambda: drive(main, self._slots + SPARE_THREADS))

    async def _read(self, pipeline: Pipeline, setup: Setup, exported_by: Setup | None) -> Reading:
        if exported_by:
            setup = compat.crossed(setup, exported_by, self._workspace)
        started = await self._start(pipeline, setup, exported_by or setup)
        if isinstance(started, Reading):
            return started
        key = self._key(started)
        known = self._checkpoint.reading(key)
        # A run that the store keeps is asked for all the same, so that it is recorded under this commit too.
        if known and started.is_going and setup.settings.target.cost_kind == "measured":
            return known
        if self._reference_end:
            reference = await self._start(pipeline, self._reference_end.setup, self._reference_end.setup)
            reading = await timings.time_beside(self._reference_end, started, reference, self._workspace)
        else:
            await compat.complete([started], self._workspace, times_matter=bool(self._command))
            reading = started.reading()
        if self._command:
            reading = known or await self._ask_command(pipeline, started, reading)
        self._checkpoint.add_reading(key, reading)
        return reading

    async def _start(self, pipeline: Pipeline, setup: Setup, exported_by: Setup) -> Reading | Trial:
        """The reading, if it is known without a run. Else the cell, ready to run."""
        question, folder = self._question, pipeline.layout.run(setup)
        try:
            if question.needs == "runner":
                reading = readings.of_runner((await pipeline.runner(setup)).built)
                return dataclasses.replace(reading, directory=str(pipeline.layout.runner(setup)))
            # Before the runner, which takes far longer and is of no use without it.
            model = await pipeline.exported(exported_by)
        except StepFailure as failure:
            log = folder / ("build.log" if question.needs == "runner" else "export.log")
            self._workspace.store.blobs.copy(failure.log.sha256, log)
            return dataclasses.replace(readings.of_failure(question, failure.message), directory=str(folder))
        except Failure as failure:
            return readings.of_failure(question, failure.message)
        if question.needs == "export":
            return dataclasses.replace(
                readings.of_export(question, model), directory=str(pipeline.layout.pte(setup).parent)
            )
        trial = Trial(question, setup, self._workspace, pipeline, exported_by, model)
        await trial.prepare()
        has_files = trial.result.runner or not setup.experiment.preset
        return trial if trial.is_going or (self._command and has_files) else trial.reading()

    async def _ask_command(self, pipeline: Pipeline, trial: Trial, of_cell: Reading) -> Reading:
        self._commands_run += 1
        etrecord = pipeline.layout.etrecord(trial.exported_by)
        status = await asyncio.to_thread(script.status, self._question.argument, trial.result, etrecord)
        return readings.of_status(status, of_cell)

    async def _time_ends(self, pipeline: Pipeline, *setups: Setup) -> Sequence[Reading]:
        started = [await self._start(pipeline, each, each) for each in setups]
        trials = [each for each in started if isinstance(each, Trial)]
        if len(trials) < len(started):
            return [each if isinstance(each, Reading) else _NOT_TRIED for each in started]
        fingerprints = [each.fingerprint for each in trials]
        keys = [digests.of_json([each, None, fingerprints]) for each in fingerprints]
        found = [reading for key in keys if (reading := self._checkpoint.reading(key))]
        if len(found) < len(keys):
            found = await timings.time_ends(trials[0], trials[1], self._workspace)
            for key, reading in zip(keys, found, strict=True):
                self._checkpoint.add_reading(key, reading)
        self._reference_end = timings.ReferenceEnd.of(setups, found, fingerprints)
        return found

    def _key(self, trial: Trial) -> str:
        """A verdict holds for any revision with the same bytes. A timing holds only beside the same ends."""
        return digests.of_json([trial.fingerprint, self._command, self._reference_end and self._reference_end.ends])
