"""Lets heavy work start as cores and memory allow, that with the longest way to go first."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator import digests, files
from orchestrator.graph.step import Job
from orchestrator.store.local import Store

T = TypeVar("T")

# Steps that wait for one image become ready together, and each should have its chance to be first.
_GATHERING_SECONDS = 0.05
_HANDOVER_SECONDS = 0.02  # For what waited for one step to become ready.

_SDK_BUILD, _SOURCE_BUILD, _EXPORT, _OTHER = 5.0, 1000.0, 20.0, 3.0
_BYTES_A_SECOND = 2e6  # Of a .pte that is run. Larger models take longer, and only the order matters.


@dataclass(frozen=True)
class Demand:
    """`path` is the seconds from its start to the end of all that waits for it. `memory` is 0 if unknown.

    No other work waits for one that `is_last`.
    """

    path: float = float("inf")
    memory: int = 0
    is_last: bool = False


class Slots:
    """At most `count` things at a time, each on a thread. One that needs more than all of `memory` runs alone."""

    def __init__(self, count: int, memory: float = float("inf")) -> None:
        self.count, self._memory = count, memory
        self._waiting: list[tuple[float, int, Demand, asyncio.Event]] = []
        self._running: list[Demand] = []
        self._arrivals = itertools.count()

    def shrink(self, count: int, memory: float) -> None:
        """What is running goes on."""
        self.count = min(count, self.count)
        self._memory = min(memory, self._memory)

    async def run(self, work: Callable[[], T], demand: Demand | None = None) -> T:
        demand, admitted = demand or Demand(), asyncio.Event()
        heapq.heappush(self._waiting, entry := (-demand.path, next(self._arrivals), demand, admitted))
        asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self._admit)
        try:
            await admitted.wait()
            return await asyncio.to_thread(work)
        finally:
            if admitted.is_set():
                self._running.remove(demand)
                # What waited for this one may matter more than all that is in the queue.
                asyncio.get_running_loop().call_later(0 if demand.is_last else _HANDOVER_SECONDS, self._admit)
            else:
                self._waiting.remove(entry)
                heapq.heapify(self._waiting)

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self.count:
            *_, demand, admitted = self._waiting[0]
            if self._running and sum(other.memory for other in (*self._running, demand)) > self._memory:
                return
            heapq.heappop(self._waiting)
            self._running.append(demand)
            admitted.set()


class Forecast:
    def __init__(self, store: Store) -> None:
        self._folder, self._blobs = store.folder / "hints", store.blobs
        self._exports_of: Counter[str] = Counter()

    def demand(self, job: Job) -> Demand:
        kind, name = job.step.kind, _name(job)
        seconds, memory = self._recall(kind, name)
        if kind == "runner":  # Every model's runs wait for it, so its path is the longest of theirs.
            return Demand((seconds or (_SOURCE_BUILD if job.compiles else _SDK_BUILD)) + _EXPORT, memory)
        if kind != "export":
            return Demand(seconds or _OTHER + self._model_size(job) / _BYTES_A_SECOND, memory, is_last=kind == "run")
        # Models differ more than one model's exports do, so the slowest is met soonest if each has a turn.
        self._exports_of[model := name.partition("/")[0]] += 1
        guess = _EXPORT * (1 + 1 / self._exports_of[model])
        return Demand((seconds or guess) + (self._recall("run", name)[0] or _OTHER), memory)

    def learn(self, job: Job, seconds: float, memory: int) -> None:
        files.write_text(self._path(job.step.kind, _name(job)), json.dumps([seconds, memory]))

    def _model_size(self, job: Job) -> int:
        with suppress(KeyError, OSError):
            return self._blobs.location(job.step.inputs["model.pte"]).stat().st_size
        return 0

    def _recall(self, kind: str, name: str) -> tuple[float, int]:
        with suppress(OSError, ValueError, TypeError, OverflowError):
            seconds, memory = json.loads(self._path(kind, name).read_bytes())
            return float(seconds), int(memory)
        return 0, 0

    def _path(self, kind: str, name: str) -> Path:
        return self._folder / digests.of_json([kind, name])


def _name(job: Job) -> str:
    """Without the revision. A run goes by its model and export, so that the export can look it up."""
    parts = job.label.split("/")
    return "/".join({"export": parts[-2:], "run": parts[-4:-2]}.get(job.step.kind, parts[-1:]))
