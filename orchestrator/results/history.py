"""What `history` and `diff` return. The fields of these classes are the keys of the commands' JSON."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.results import VERSION, Status
from orchestrator.results.inputs import InputKind
from orchestrator.results.movement import Movement
from orchestrator.results.recorded import RecordedCell as RecordedCell
from orchestrator.results.recorded import RecordedCost as RecordedCost
from orchestrator.results.recorded import RecordedRun as RecordedRun

Plotted = Literal["cost", "pte_size", "score"]
ChangeKind = InputKind | Literal["revision", "device"]


@dataclass(frozen=True, kw_only=True)
class Shift:
    """A step in a series: `run` is the first at the new level, and `previous` the last at the old one."""

    run: str
    previous: str
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class Series:
    """One line of a plot: a figure of one cell, in one unit and from one device. `runs` has an id for each value.

    `cell` is the cell's latest id, since a series goes on when the manifest moves to another revision.
    """

    cell: str
    metric: Plotted
    unit: str
    device: str | None
    runs: tuple[str, ...]
    values: tuple[float, ...]
    steps: tuple[Shift, ...]


@dataclass(frozen=True, kw_only=True)
class RunHistory:
    """`runs` are oldest first. It is not `complete` if the shared cache could not be read, and then has no `page`."""

    runs: tuple[RecordedRun, ...]
    series: tuple[Series, ...]
    page: str | None
    complete: bool

    @property
    def exit_status(self) -> int:
        return 0 if self.complete else 3

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}


@dataclass(frozen=True, kw_only=True)
class InputChange:
    """A side that lacks the input has None. `cells` are those that it is an input of."""

    kind: ChangeKind
    input: str
    before: str | None
    after: str | None
    cells: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class FigureChange:
    metric: str
    before: float
    after: float
    unit: str


@dataclass(frozen=True, kw_only=True)
class CellChange:
    """`baseline` is its id in the first run. `before` and `after` are its statuses, or None in a run that lacks it."""

    id: str
    baseline: str | None
    before: Status | None
    after: Status | None
    figures: tuple[FigureChange, ...] = ()
    modules: tuple[Movement, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ComparedRun:
    """`run` is its id in the history, if it has one."""

    run: str | None
    project_commit: str | None
    project_dirty: bool


@dataclass(frozen=True, kw_only=True)
class Diff:
    """Only what changed is listed. `notes` says what could not be compared."""

    before: ComparedRun
    after: ComparedRun
    inputs: tuple[InputChange, ...]
    cells: tuple[CellChange, ...]
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}
