"""What the rest of the program needs to know of a target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from orchestrator.manifest.presets import Platform
from orchestrator.results import CostKind, Unit


@dataclass(frozen=True, kw_only=True)
class Target:
    kind: str
    fits: Callable[[Platform, str], bool]
    """Whether it could run a runner for this platform, given the host's machine."""
    needs: Literal["runner", "firmware", "nothing"] = "runner"
    """Firmware has the .pte linked in. A target that needs nothing takes no preset."""
    backends: tuple[str, ...] = ()
    """The only ones whose exports it takes, if it is particular."""
    keys: tuple[str, ...] = ()
    """Its further keys in the manifest."""
    image: str | None = None
    """Where the runner is started. None for a device, and where the revision has a say in it."""
    guests: tuple[str, ...] = ()
    """The program that starts the runner there, and then those that it imports."""
    chosen_by: str | None = None
    """The key of the manifest's target that says which device is meant."""
    unit: Unit = "ms"
    cost_kind: CostKind = "measured"
    runs: int = 50
    warmup: int = 5
    processes: Callable[[int], int] = lambda threads: 5
    """Given the thread count, how many processes to spread the runs over, at most."""
