"""Puts off the engine, and the half second that its SDK takes to import, until a cache miss."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import InfrastructureError

if TYPE_CHECKING:
    from orchestrator.engine.connection import Engine


class OnDemand(ExitStack):
    """Call it for the engine. Leaving it as a context manager lets the engine go."""

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._home = home
        self._lock = threading.Lock()
        self._outcome: Engine | InfrastructureError | None = None

    def __call__(self) -> Engine:
        from orchestrator.engine.connection import connect

        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self.enter_context(connect(self._home))
                except InfrastructureError as error:
                    self._outcome = error
        if isinstance(self._outcome, InfrastructureError):
            raise self._outcome
        return self._outcome

    def forget_failure(self) -> None:
        """If there was no engine, the next call looks again."""
        with self._lock:
            if isinstance(self._outcome, InfrastructureError):
                self._outcome = None
