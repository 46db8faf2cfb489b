"""`compat`'s grids: a row for each revision's export, and a column for each one's runner."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.analysis import tables
from orchestrator.report import wording
from orchestrator.report.bisection import Line, short
from orchestrator.results.bisection import Compatibility, Pairing


def lines(found: Compatibility) -> Iterator[Line]:
    failed = (each.result.reason or "" for each in found.pairings if each.result.status != "passed")
    causes = {reason: number for number, reason in enumerate(dict.fromkeys(failed), 1)}
    for cell in dict.fromkeys(each.cell for each in found.pairings):
        own = {(each.exported_by, each.run_by): each for each in found.pairings if each.cell == cell}
        names = list(dict.fromkeys(name for name, _ in own))
        rows = [[short(row), *(_entry(own[row, column], causes) for column in names)] for row in names]
        yield cell, "bold"
        for line in tables.columns([["export \\ runner", *map(short, names)], *rows], "<" * (len(names) + 1)):
            yield f"  {line}", None
        yield "", None
    yield "* is a deliberate mismatch. A figure is the largest error against the eager model.", None
    yield from ((f"[{number}] {reason}", "red") for reason, number in causes.items())
    notes = [*wording.footnotes(each.result for each in found.pairings if not each.mismatch)]
    notes += [weakness for pairing in found.pairings for weakness in pairing.result.weaknesses]
    yield from ((note, "yellow") for note in dict.fromkeys(notes))
    yield f"Results are in {found.directory}", None


def _entry(pairing: Pairing, causes: dict[str, int]) -> str:
    result = pairing.result
    head = result.status + "*" * pairing.mismatch
    if result.status != "passed":
        head += f" [{causes[result.reason or '']}]"
    elif result.max_error is not None:
        head += f" {wording.max_error(result)}"
    return ", ".join(filter(None, (head, tables.qualifier(result), tables.score(result))))
