"""What `bisect` and `compat` return. The fields of these classes are the keys of the commands' JSON."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.results import VERSION, CellResult, Change, StepResult
from orchestrator.results.movement import Movement

Likeness = Literal["good", "bad", "untestable", "inconclusive", "skipped"]
Role = Literal["good end", "bad end", "merge base"]
Side = Literal["export", "runtime", "both", "either", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Revision:
    """`revision` is a release's name, or else the commit. A release has no title, author or date."""

    revision: str
    commit: str | None = None
    title: str | None = None
    author: str | None = None
    date: str | None = None


@dataclass(frozen=True, kw_only=True)
class Tested(Revision):
    """`position` orders it in the history. It is `cached` if nothing was executed for it."""

    position: int
    role: Role | None
    verdict: Likeness
    value: float | None
    seen: str
    cached: bool
    directory: str | None


@dataclass(frozen=True, kw_only=True)
class Crossing:
    """A deliberate mismatch: one revision's export on another's runner."""

    exported_by: str
    run_by: str
    verdict: Likeness
    value: float | None
    seen: str
    cached: bool


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """There is a `first`, or else there are `suspects`. `blamed` describes whichever it is, oldest first.

    With `project` they are commits of the user's own repository, and only then are there `settings`.

    With `reverse`, the older behaviour is the bad end's, and `first` brought the good end's.
    The changes are those from `parent` to the last of `blamed`. Those of `modules` are in `cost_unit`.
    """

    first: str | None
    suspects: tuple[str, ...]
    tested: tuple[Tested, ...]
    blamed: tuple[Revision, ...]
    parent: str | None
    reverse: bool
    cell: str
    question: str
    unit: str | None
    side: Side
    crossings: tuple[Crossing, ...]
    pins: tuple[Change, ...]
    submodules: tuple[Change, ...]
    operators: tuple[Change, ...]
    files: tuple[str, ...]
    settings: tuple[Change, ...] = ()
    project: bool = False
    notes: tuple[str, ...]
    commands: tuple[str, ...]
    narrow: str | None
    steps: tuple[StepResult, ...]
    directory: str
    modules: tuple[Movement, ...] = ()
    cost_unit: str = ""

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """One revision's export on a revision's runner. `cell` is the id without the revision."""

    cell: str
    exported_by: str
    run_by: str
    mismatch: bool
    result: CellResult


@dataclass(frozen=True, kw_only=True)
class Compatibility:
    pairings: tuple[Pairing, ...]
    steps: tuple[StepResult, ...]
    directory: str

    @property
    def exit_status(self) -> int:
        """A mismatch that fails is a finding, and no failure."""
        if any(pairing.result.status == "error" for pairing in self.pairings):
            return 3
        return int(any(pairing.result.status == "failed" and not pairing.mismatch for pairing in self.pairings))

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}
