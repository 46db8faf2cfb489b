"""Lets heavy work start as cores and memory allow, that with the longest way to go first."""

from __future__ import annotations

import asyncio
import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

# Steps that wait for one image become ready together, and each should have its chance to be first.
_GATHERING_SECONDS = 0.05


@dataclass(frozen=True)
class Demand:
    """`path` is the seconds from its start to the end of all that waits for it. `memory` is 0 if unknown."""

    path: float = float("inf")
    memory: int = 0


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
                asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self._admit)
            else:
                self._waiting.remove(entry)
                heapq.heapify(self._waiting)

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self.count:
            *_, demand, admitted = self._waiting[0]
            if self._running and sum(each.memory for each in (*self._running, demand)) > self._memory:
                return
            heapq.heappop(self._waiting)
            self._running.append(demand)
            admitted.set()
