"""What the rest of the program needs to know of a target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.results import CostKind, Unit


@dataclass(frozen=True, kw_only=True)
class Target:
    kind: str
    image: str
    guests: tuple[str, ...]
    """The program that starts the runner, and then those that it imports."""
    unit: Unit
    cost_kind: CostKind
    runs: int
    warmup: int
    machine: Callable[[str], str]
    """Given the host's machine, the one that a runner must be built for."""
    processes: Callable[[int], int]
    """Given the thread count, how many processes to spread the runs over, at most."""
