"""What a baseline covered and a run no longer does: cells that are gone, and checks that are weaker."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from orchestrator.results import CellResult
from orchestrator.results.gate import Scope

UNRECORDED = "An earlier version checked its outputs, and did not record how strong the check was."


class Named(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def revision(self) -> str: ...


def without_revision(cell: Named) -> str:
    return cell.id.removeprefix(f"{cell.revision}/")


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in globs)


def has_result(cell: CellResult) -> bool:
    return cell.status in ("passed", "failed")


def left_out(baseline: Sequence[CellResult], scope: Scope) -> list[CellResult]:
    """The baseline's cells that `--only` or `--revision` kept out of the run."""
    known = {cell.revision for cell in baseline}
    new_revisions = [revision for revision in scope.revisions if revision not in known]
    declared = set(scope.declared)

    def is_left_out(cell: CellResult) -> bool:
        names = [cell.id]
        if cell.revision not in scope.revisions:
            if without_revision(cell) in declared:
                return True
            # A glob may name the revision that has taken this one's place.
            names += [f"{revision}/{without_revision(cell)}" for revision in new_revisions]
        return bool(scope.only) and not any(matches(name, scope.only) for name in names)

    return [cell for cell in baseline if is_left_out(cell)]


def gone(baseline: Sequence[CellResult], met: Iterable[CellResult], scope: Scope) -> list[CellResult]:
    """The baseline's results that the run should have had a cell for. It has one for each of `met`."""
    excused = {cell.id for cell in (*met, *left_out(baseline, scope))}
    return [cell for cell in baseline if has_result(cell) and cell.id not in excused]


def weakenings(before: CellResult, after: CellResult) -> Iterator[str]:
    """Each way in which a cell that passes now had less to prove than in the baseline."""
    if after.check == "none" and before.check != "none":
        yield "its outputs are no longer checked"
        return
    if _is_looser(before, after):
        assert after.raised_tolerance is not None
        yield f"its `tolerance` was raised to {after.raised_tolerance:g}"
    elif (before.check, after.check) == ("full", "weak"):
        yield "its output check was full, and is weak now"
    if (count := max(len(after.cases), 1)) < len(before.cases):
        yield f"its checked cases fell from {len(before.cases):,} to {count:,}"
    old, new = before.score, after.score
    if old and new and old.name == new.name and old.minimum is not None:
        if new.minimum is None:
            yield f"its `min_score` of {old.minimum:g} was removed"
        elif new.minimum < old.minimum:
            yield f"its `min_score` was lowered from {old.minimum:g} to {new.minimum:g}"


def _is_looser(before: CellResult, after: CellResult) -> bool:
    """False where the baseline does not tell what its tolerance was."""
    if after.raised_tolerance is None or before.check == "none" or UNRECORDED in before.weaknesses:
        return False
    return after.raised_tolerance > (before.raised_tolerance or 0)


def upgraded(cell: CellResult) -> CellResult:
    """A cell of results that were written before `check` existed. It was checked if it has an error."""
    if cell.max_error is None:
        return cell
    return dataclasses.replace(cell, check="weak", weaknesses=(UNRECORDED,))
