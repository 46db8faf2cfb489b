"""Tests one revision, with only the steps that the question needs. The infrastructure's faults are raised."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import json
import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import cancellation, digests, files, progress
from orchestrator.bisection import questions, timings
from orchestrator.bisection.checkpoint import Checkpoint, CheckpointScheduler
from orchestrator.bisection.questions import COMMAND, PASSED, Question, Reading
from orchestrator.bisection.timings import ProbedCell
from orchestrator.errors import Failure, InfrastructureError, InputError, SettingError
from orchestrator.evaluate import result_files, timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.project import Project
from orchestrator.graph.node import Node, StepNode, walk
from orchestrator.graph.step import StepFailure
from orchestrator.pins.lockfile import NotLocked
from orchestrator.plan import layout
from orchestrator.plan.graph import Plan
from orchestrator.results import CellResult
from orchestrator.store.records import Record
from orchestrator.targets.target import Setup

T = TypeVar("T")
_NOT_TRIED = Reading(seen="not tested", is_unclear=True)

_COMMAND_LOG = "command.log"
_UNTESTABLE = 125
_NOT_STARTED = (126, 127)
# git would stop at these. But to die of one is the commonest way for a runner to be bad.
_CRASHES = {128 + number for number in (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)}


class Prober:
    """Call `ends` first. `records` gathers those of the steps that read a commit."""

    def __init__(
        self,
        question: Question,
        project: Project,
        plan_of: Callable[[Setup], Plan],
        checkpoint: Checkpoint,
        folder: Path,
        slots: int,
    ) -> None:
        self.journal = project.journal
        self.records: dict[str, Record] = {}
        self._question = question
        self._project = project
        self._plan_of = plan_of
        self._checkpoint = checkpoint
        self._folder = folder
        self._slots = slots
        self._command = _command_identity(question.argument) if question.kind == COMMAND else None
        self._commands_run = 0
        self._reference_end: timings.ReferenceEnd | None = None

    def ends(self, good: Setup, bad: Setup) -> Sequence[Reading]:
        """If one cannot be tested, the other may be left unclear. So are both, if timings cannot tell them apart."""
        if not (self._question.is_cost and good.target.is_timed):
            first = self.read(good)
            return first, self.read(bad) if first.is_usable else _NOT_TRIED
        if any(refusals := [self._refusal(end) for end in (good, bad)]):
            return [refusal or _NOT_TRIED for refusal in refusals]
        return self._evaluate([good, bad], lambda artifacts: self._time_ends(artifacts, good, bad))

    def read(self, setup: Setup, exported_by: Setup | None = None) -> Reading:
        if refusal := self._refusal(setup):
            return refusal
        steps = len(self.journal)
        commands = self._commands_run
        setups = [setup, *filter(None, [exported_by, self._reference_end.setup if self._reference_end else None])]
        reading = self._evaluate(setups, lambda artifacts: self._read(artifacts, setup, exported_by))
        did_nothing = commands == self._commands_run and all(step.cached for step in self.journal[steps:])
        return dataclasses.replace(reading, is_cached=did_nothing)

    def is_cached(self, setup: Setup) -> bool:
        """Whether the store has the export and the runner, as far as the question needs them."""
        with suppress(NotLocked, InputError):
            plan = self._plan_of(setup)
            nodes = [plan.export(setup)] if self._question.needs != "runner" else []
            runner = plan.runner(setup) if self._question.needs != "export" else None
            steps = [node for node in walk([*nodes, *filter(None, [runner])]) if isinstance(node, StepNode)]
            return not steps or self._project.lookup().is_cached(steps)
        return False

    def _refusal(self, setup: Setup) -> Reading | None:
        """For a revision that lacks the preset, a pin or a submodule."""
        try:
            self._project.resolver.fill_lock(
                lambda: self._project.requirements(functools.partial(self._roots, [setup]))
            )
        except InputError as error:
            if isinstance(error, SettingError) or (error.at and error.at.file == self._project.resolver.lock_path):
                raise
            return Reading(seen=error.cause)
        return None

    def _roots(self, setups: Sequence[Setup], _: Plan) -> list[Node[Any]]:
        """Only what the question needs."""
        if self._question.needs == "export":
            return [self._plan_of(setup).export(setup) for setup in setups]
        if self._question.needs == "runner":
            return [*filter(None, (self._plan_of(setup).runner(setup) for setup in setups))]
        return [node for setup in setups for node in self._plan_of(setup).cell(setup).nodes]

    def _evaluate(self, setups: Sequence[Setup], work: Callable[[Artifacts], Coroutine[Any, Any, T]]) -> T:
        return self._project.evaluate(
            lambda evaluator: work(Artifacts(evaluator, makes_images=False)),
            self._folder,
            self._slots,
            functools.partial(self._roots, setups),
            make_scheduler=functools.partial(CheckpointScheduler, self._checkpoint, self.records),
        )

    async def _read(self, artifacts: Artifacts, setup: Setup, exported_by: Setup | None) -> Reading:
        started = await self._start(artifacts, setup, exported_by)
        if isinstance(started, Reading):
            return started
        key = self._key(started)
        known = self._checkpoint.reading(key)
        # A run that the store keeps is asked for all the same, so that it is recorded under this commit too.
        if known and started.is_active and setup.target.is_timed:
            return known
        executor = artifacts.evaluator.executor
        if self._reference_end:
            reference = await self._start(artifacts, self._reference_end.setup)
            reading = await timings.time_beside(self._reference_end, started, reference, executor)
        else:
            await timing.run_cells([started], executor, alone=bool(self._command))
            reading = started.reading()
        if self._command:
            reading = known or await self._ask_command(started, reading)
        self._checkpoint.add_reading(key, reading)
        return reading

    async def _start(
        self, artifacts: Artifacts, setup: Setup, exported_by: Setup | None = None
    ) -> Reading | ProbedCell:
        """The reading, if it is known without a run. Else the cell, ready to run."""
        question = self._question
        plan = self._plan_of(setup)
        cell = None
        if question.needs == "run":
            cell = plan.crossed(setup, exported_by) if exported_by else plan.cell(setup)
        folder = self._folder / (cell.folder if cell else plan.revision_folder(setup) / layout.run(setup))
        try:
            if question.needs == "runner" and (runner := plan.runner(setup)):
                reading = questions.of_runner(question, await artifacts.runner(runner))
                return dataclasses.replace(reading, directory=str(self._folder / runner.path.parent))
            # Before the runner, which takes far longer and is of no use without it.
            export = plan.export(exported_by or setup)
            model = await artifacts.export(export)
        except StepFailure as failure:
            self._project.store.blobs.copy(failure.log.sha256, folder / result_files.LOGS[failure.step])
            return dataclasses.replace(questions.of_failure(question, failure.message), directory=str(folder))
        except Failure as failure:
            return questions.of_failure(question, failure.message)
        if not cell:
            reading = questions.of_export(question, model)
            return dataclasses.replace(reading, directory=str(self._folder / export.path.parent))
        probed = ProbedCell(question, cell, artifacts, model)
        await probed.prepare()
        has_files = probed.result.runner or not setup.experiment.preset
        return probed if probed.is_active or (self._command and has_files) else probed.reading()

    async def _ask_command(self, probed: ProbedCell, of_cell: Reading) -> Reading:
        self._commands_run += 1
        etrecord = self._folder / probed.plan.export.path.with_suffix(".etrecord")
        status = await asyncio.to_thread(_run_command, self._question.argument, probed.result, etrecord)
        outcome = {0: PASSED, _UNTESTABLE: None}.get(status, "failed")
        seen = f"the command exited with status {status}"
        return dataclasses.replace(of_cell, seen=seen, outcome=outcome, value=None, unit=None)

    async def _time_ends(self, artifacts: Artifacts, *setups: Setup) -> Sequence[Reading]:
        started = [await self._start(artifacts, setup) for setup in setups]
        ends = [end for end in started if isinstance(end, ProbedCell)]
        if len(ends) < len(started):
            return [end if isinstance(end, Reading) else _NOT_TRIED for end in started]
        fingerprints = [end.fingerprint for end in ends]
        keys = [digests.of_json([fingerprint, None, fingerprints]) for fingerprint in fingerprints]
        found = [reading for key in keys if (reading := self._checkpoint.reading(key))]
        if len(found) < len(keys):
            found = await timings.time_ends(ends[0], ends[1], artifacts.evaluator.executor)
            for key, reading in zip(keys, found, strict=True):
                self._checkpoint.add_reading(key, reading)
        self._reference_end = timings.ReferenceEnd.of(setups, found, fingerprints)
        return found

    def _key(self, probed: ProbedCell) -> str:
        """A verdict holds for any revision with the same bytes. A timing holds only beside the same ends."""
        return digests.of_json([probed.fingerprint, self._command, self._reference_end and self._reference_end.ends])


def _command_identity(command: str) -> object:
    """The command, with the content of each file that it names."""
    words: list[str] = []
    with suppress(ValueError):
        words = shlex.split(command)
    named = [word for word in words if os.path.isfile(word) and os.access(word, os.R_OK)]  # noqa: PTH113
    return [command, str(Path.cwd()), [digests.of_file(Path(word)) for word in named]]


def _run_command(command: str, cell: CellResult, etrecord: Path) -> int:
    """Runs `--run` in the user's shell on this host, with the cell's files in its environment.

    Returns 0, 125 for untestable, or a status that means bad. One that is no verdict is raised.
    """
    assert cell.directory and cell.pte
    folder = Path(cell.directory)
    files.write_text(folder / "cell.json", json.dumps(dataclasses.asdict(cell), indent=1) + "\n")
    given = {
        "PTE": cell.pte.path,
        "ETRECORD": str(etrecord) if etrecord.exists() else "",
        "RUNNER": cell.runner.path if cell.runner else "",
        "DIRECTORY": cell.directory,
        "RESULT": str(folder / "cell.json"),
    }
    files.take(folder / _COMMAND_LOG)
    environment = os.environ | {f"ORCHESTRATOR_{name}": value for name, value in given.items()}
    with (
        progress.activity("run your command"),
        (folder / _COMMAND_LOG).open("wb") as log,
        subprocess.Popen(
            command, shell=True, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
        ) as process,
    ):

        def stop() -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

        with cancellation.stopped_by(stop):
            status = process.wait()
    status = 128 - status if status < 0 else status
    if status in _NOT_STARTED:
        message = f"the command could not be started at {cell.revision} (status {status})"
        raise InputError(message, f"Check its path and its permissions. Its log is {folder / _COMMAND_LOG}.")
    if status >= 128 and status not in _CRASHES:
        message = f"the command stopped the bisect at {cell.revision}, with status {status}"
        raise InfrastructureError(message, f"Its log is {folder / _COMMAND_LOG}. Run the same bisect again to go on.")
    return status
