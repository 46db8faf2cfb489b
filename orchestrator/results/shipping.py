"""What `ship` and `check` return. The fields of these classes are the keys of the commands' JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from orchestrator.results import CellResult, StepResult

ProblemKind = Literal["damage", "signature", "version", "backend", "operator", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Shipped:
    """`files` are relative to `directory`, and `size` is their sum. `cell` is the result that allowed it."""

    directory: str
    release: str | None
    commit: str
    packages: dict[str, str | None]
    files: tuple[str, ...]
    size: int
    signed: bool
    weaknesses: tuple[str, ...]
    cell: CellResult
    steps: tuple[StepResult, ...]


@dataclass(frozen=True)
class Problem:
    """One of kind `unknown` is something that `check` was asked, and cannot tell."""

    kind: ProblemKind
    message: str
    remedy: str


@dataclass(frozen=True, kw_only=True)
class Checked:
    """`verified` says what holds, and `notes` what this check does not prove. Damage can hide the commit."""

    directory: str
    release: str | None
    commit: str | None
    problems: tuple[Problem, ...]
    verified: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def exit_status(self) -> int:
        if any(problem.kind != "unknown" for problem in self.problems):
            return 1
        return 2 if self.problems else 0
