"""What `debug` returns."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.results import VERSION, Status, StepResult


@dataclass(frozen=True, kw_only=True)
class Value:
    """What one operator of the model computed. `line` is FILE:NUMBER, and `fault` is None if the value was right.

    With no `backend`, one of the runtime's own kernels ran it.
    """

    operator: str
    module: str | None
    line: str | None
    backend: str | None
    max_error: float | None
    sqnr: float | None
    fault: str | None


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """`status` and `reason` are the cell's own. `values` are all that were compared, in the model's order."""

    id: str
    status: Status
    reason: str | None
    first: Value | None = None
    found_by: Literal["intermediate values", "lowering less"] | None = None
    values: tuple[Value, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Debugged:
    cells: tuple[Diagnosis, ...]
    steps: tuple[StepResult, ...]
    directory: str

    @property
    def exit_status(self) -> int:
        """As with a bisect, finding the culprit is success."""
        statuses = {cell.status for cell in self.cells if not cell.first}
        if "error" in statuses or all(cell.status == "skipped" for cell in self.cells):
            return 3
        return 1 if "failed" in statuses else 0

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}
