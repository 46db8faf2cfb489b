"""What one part of `check` found."""

from __future__ import annotations

from dataclasses import dataclass, field

from orchestrator.errors import InputError, Location
from orchestrator.results.shipping import Problem, ProblemKind


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    verified: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, kind: ProblemKind, message: str, remedy: str, at: Location | None = None) -> None:
        self.add_error(kind, InputError(message, remedy, at))

    def add_error(self, kind: ProblemKind, error: InputError) -> None:
        self.problems.append(Problem(kind, error.message, error.remedy))
