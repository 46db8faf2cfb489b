"""Gives each job its record: from the cache, or by having it executed, once, in one of a few slots."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

from orchestrator import cancellation
from orchestrator.errors import OrchestratorError
from orchestrator.graph import cache
from orchestrator.graph.slots import Forecast, Slots
from orchestrator.graph.step import Job
from orchestrator.results import StepResult
from orchestrator.store.local import Store
from orchestrator.store.records import Record, key_of

T = TypeVar("T")

SPARE_THREADS = 16  # Beside the slots, for downloads and cache look-ups.


class StepExecutor(Protocol):
    async def prepare(self, job: Job) -> None:
        """Gets the job's image and inputs. It is called only on a miss, and holds no slot."""

    def execute(self, job: Job) -> Record:
        """Blocks until the step has run and its outputs are stored. The record is not yet published."""


class Once(Generic[T]):
    """Shares one outcome, a failure too, among all who ask for the same thing."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    def __call__(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(start())
            # When all who asked have been cancelled, asyncio would print the outcome as a lost error.
            self._tasks[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._tasks[key]


class Scheduler:
    def __init__(self, store: Store, executor: StepExecutor, slots: Slots, journal: list[StepResult]) -> None:
        self.journal = journal
        self._store = store
        self._executor = executor
        self._slots = slots
        self._once: Once[Record] = Once()
        self._forecast = Forecast(store)
        self.executed: set[str] = set()

    async def resolve(self, job: Job) -> Record:
        if not job.reusable:
            return await self._obtain(job)
        return await self._once((job.step.key, job.tree), lambda: self._obtain(job))

    async def _obtain(self, job: Job) -> Record:
        if record := await asyncio.to_thread(cache.find, self._store, job):
            return self._noted(job, record, cached=True)
        await self._executor.prepare(job)
        return await self._slots.run(lambda: self._execute(job), self._forecast.demand(job))

    def _execute(self, job: Job) -> Record:
        # Commits take turns at one build, since each may leave the next nothing to compile.
        with self._store.working_on(key_of(job.step.declared) if job.compiles else job.step.key):
            if record := cache.find(self._store, job):  # Another process made it while we waited.
                return self._noted(job, record, cached=True)
            with noting_failure(self.journal, job.step.kind, job.step.key, job.label):
                record = self._executor.execute(job)
            self.executed.add(record.key)
            self._store.forget_failure(job.step.key)
            if job.reusable:
                self._store.publish(record)
            return self._noted(job, record, cached=False)

    def _noted(self, job: Job, record: Record, cached: bool) -> Record:
        seconds = 0 if cached else round(record.seconds, 2)
        self.journal.append(
            StepResult(kind=record.kind, key=record.key, label=job.label, cached=cached, seconds=seconds)
        )
        return record


@contextmanager
def noting_failure(journal: list[StepResult], kind: str, key: str, label: str) -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    except OrchestratorError:
        seconds = round(time.monotonic() - started, 2)
        journal.append(StepResult(kind=kind, key=key, label=label, cached=False, seconds=seconds, failed=True))
        raise


def drive(main: Callable[[], Coroutine[Any, Any, T]], threads: int) -> T:
    """Runs `main` to its end. On Ctrl-C or any error, stops every thread's work and waits for its clean-up.

    The event loop gets a thread of its own, so the caller may be running one already, as a notebook does.
    """

    async def guarded() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        loop.set_default_executor(ThreadPoolExecutor(threads))
        try:
            with cancellation.stopped_by(lambda: loop.call_soon_threadsafe(task.cancel)):
                return await main()
        finally:
            cancel()  # Whatever is still going, nobody waits for.

    with cancellation.scope() as cancel, ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(contextvars.copy_context().run, lambda: asyncio.run(guarded())).result()
        except BaseException:
            cancel()
            raise


def summarise(journal: Iterable[StepResult]) -> tuple[StepResult, ...]:
    """Each step once: as done if it was done at any time in this run, and else as found in the cache."""
    entries = list(journal)
    done = {entry.key for entry in entries if not entry.cached}
    steps: dict[object, StepResult] = {}
    for entry in entries:
        if entry.cached and entry.key not in done:
            steps[entry.key] = entry
        elif not entry.cached:  # The processes of one timing are one step.
            name = entry.label if entry.kind == "run" else (entry.key, entry.label)
            before = steps[name].seconds if name in steps else 0
            steps[name] = dataclasses.replace(entry, seconds=round(before + entry.seconds, 2))
    return tuple(steps.values())
