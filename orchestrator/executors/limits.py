"""How much of this machine a run may take."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.engine import seal
from orchestrator.errors import InputError
from orchestrator.manifest import values
from orchestrator.manifest.document import Refusal

if TYPE_CHECKING:
    from orchestrator.engine.connection import Engine
    from orchestrator.graph.slots import Slots

_BYTES_PER_JOB = 2 << 30
_LEAST_MEMORY = 1 << 20  # A smaller number has lost its unit.


class DefaultJobs(int):
    """A number of jobs that nobody asked for. It suits the host, since a cached run never meets the engine."""


def memory() -> int | None:
    """Bytes for one step, or None to leave it to the engine's size."""
    if not (typed := os.environ.get("ORCHESTRATOR_MEMORY", "").strip()):
        return None
    with suppress(Refusal):
        if (size := values.size(typed)) >= _LEAST_MEMORY:
            return size
    raise InputError(f"ORCHESTRATOR_MEMORY cannot be '{typed}'", "Write a size such as 8G or 512M.")


def jobs(asked: int | None) -> int:
    """By default one a core, as far as memory allows."""
    if asked is not None:
        if asked < 1:
            raise InputError(f"jobs cannot be {asked}", "Ask for 1 or more.")
        return asked
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return DefaultJobs(_jobs_within(cores, _physical_memory()))


def jobs_on(engine: Engine) -> int:
    """The default for this engine."""
    return min(jobs(None), _jobs_within(engine.cores, engine.memory))


def fit(slots: Slots, engine: Engine) -> None:
    """Holds the steps to the engine's size. In a virtual machine that is far less than the host's."""
    count = jobs_on(engine) if isinstance(slots.count, DefaultJobs) else slots.count
    slots.shrink(count, engine.memory * 8 // 10)


def memory_remedy() -> str:
    """For a step that ran out of it."""
    if memory():
        return "Raise ORCHESTRATOR_MEMORY, or lower --jobs."
    return f"{seal.MEMORY_REMEDY} Or lower --jobs."


def _jobs_within(cores: int, memory: int) -> int:
    return max(1, min(cores, memory // _BYTES_PER_JOB))


def shared_memory() -> int:
    """Bytes for all the steps that run at once."""
    return _physical_memory() * 8 // 10


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def compilers(engine_memory: int, cores: int, builds: int) -> int:
    """For one of so many builds at a time: one a core, as far as its share of the memory allows."""
    share = min(memory() or engine_memory, engine_memory * 9 // 10 // max(builds, 1))
    return _jobs_within(cores, share)
