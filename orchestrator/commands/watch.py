"""`matrix --watch`: runs the cells again after each edit, with the engine and the exports' containers kept."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator import places, progress
from orchestrator.commands.matrix import matrix
from orchestrator.errors import InputError, OrchestratorError, from_os_error
from orchestrator.evaluate.edits import Edits
from orchestrator.evaluate.project import Project
from orchestrator.executors import limits
from orchestrator.executors.local import LocalExecutor, Machine, open_machine
from orchestrator.graph.scheduler import SPARE_THREADS, Scheduler, StepExecutor, drive
from orchestrator.graph.slots import Slots
from orchestrator.graph.step import Job, StepFailure
from orchestrator.pins.lockfile import Lock
from orchestrator.places import PathLike
from orchestrator.plan.selection import Selection, select
from orchestrator.results import Results, StepResult
from orchestrator.store import address
from orchestrator.store.address import CacheAddress
from orchestrator.store.local import Store, open_store
from orchestrator.store.records import Record

_ONLY_ONCE = ("shard", "cluster", "save_baseline")


@dataclass(frozen=True)
class Round:
    """One run of a watch. `changed` is what started it, and is empty for the first."""

    changed: Sequence[Path]
    outcome: Results | OrchestratorError
    seconds: float


def watch(
    manifest: PathLike, announce: Callable[[Sequence[Path]], None], **options: Any
) -> Generator[Round, None, None]:
    """Takes the options of `matrix`, and never ends. Closing it removes its containers.

    `announce` is told what changed, before the run that answers it.
    """
    for name in _ONLY_ONCE:
        if options.get(name) is not None:
            raise InputError(f"--watch cannot be used with --{name.replace('_', '-')}", "Leave out one of them.")
    # No edit could fix these.
    slots = limits.jobs(options.get("jobs"))
    limits.memory()
    address.parse(options.get("cache"), options.get("cache_read_only", False), options.get("offline", False))
    selecting = functools.partial(
        select, manifest, *(options.get(name, ()) for name in ("only", "revisions", "presets"))
    )
    if not Path(manifest).exists():
        selecting()

    with open_machine(None) as machine:
        edits = Edits(Path(manifest), selecting, machine.store)
        changed: list[Path] = []
        while True:
            started = time.monotonic()
            edits.begin()
            machine.engine.forget_failure()
            with _Run(machine, edits) as run:
                outcome = run.matrix(manifest, options)
                edits.finish(Path(outcome.directory) if isinstance(outcome, Results) else None, run.lock)
                yield Round(changed, outcome, time.monotonic() - started)
                run.warm_up(slots)
            options = options | {"history": False}  # Half-finished edits would drown the commits.
            changed = edits.wait()
            announce(changed)


class _Run(ExitStack):
    """It shares the watch's engine and containers. All else is opened afresh, as a new command would."""

    def __init__(self, machine: Machine, edits: Edits) -> None:
        super().__init__()
        self._machine = machine
        self._edits = edits
        self._project: Project | None = None
        self._exports: dict[object, Job] = {}

    @property
    def lock(self) -> Lock | None:
        return self._project.resolver.lock if self._project else None

    def matrix(self, manifest: PathLike, options: dict[str, Any]) -> Results | OrchestratorError:
        try:
            return matrix(manifest, **options, _session=self)
        except OrchestratorError as error:
            return error
        except OSError as error:
            return from_os_error(error)

    def warm_up(self, slots: int) -> None:
        """A run that was cached has started no container, and the next edit should not wait for one."""
        if not (project := self._project) or not self._exports:
            return

        async def main() -> None:
            executor = LocalExecutor(project.machine, project.resolver.catalogue, Slots(slots), [])
            await executor.warm_up(list(self._exports.values()))

        try:
            drive(main, slots + SPARE_THREADS)
        except OrchestratorError as error:
            progress.notice(f"No container is ready for the next export: {error.message}. {error.remedy}")

    def open_project(self, selection: Selection, locked: bool, offline: bool, cache: CacheAddress | None) -> Project:
        store = self.enter_context(open_store(places.home(), cache=cache))
        self._project = Project(selection, dataclasses.replace(self._machine, store=store), locked, offline)
        return self._project

    def scheduler(self, store: Store, executor: StepExecutor, slots: Slots, journal: list[StepResult]) -> Scheduler:
        return _NotingScheduler(self._note, store, executor, slots, journal)

    def _note(self, job: Job, reads: Mapping[str, str] | None) -> None:
        self._edits.note(job, reads)
        if job.step.forks and job.tree:
            self._exports[job.step.key, job.tree] = job


class _NotingScheduler(Scheduler):
    """Tells `note` what each job read, or None if that is not known."""

    def __init__(self, note: Callable[[Job, Mapping[str, str] | None], None], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._note = note

    async def resolve(self, job: Job) -> Record:
        reads = None
        try:
            record = await super().resolve(job)
            reads = record.reads
            return record
        except StepFailure as failure:
            reads = failure.reads
            raise
        finally:
            self._note(job, reads)
