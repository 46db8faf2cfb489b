"""What `debug` found, as lines of text."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.analysis import tables
from orchestrator.report.summary import Line, short
from orchestrator.results.debugging import Debugged, Diagnosis, Value

_BEFORE, _AFTER = 5, 2


def lines(debugged: Debugged) -> Iterator[Line]:
    for cell in debugged.cells:
        yield f"{cell.id} {cell.status}" + (f": {cell.reason}" if cell.reason else ", so nothing diverges."), "bold"
        yield from ((f"  {note}", "yellow") for note in cell.notes)
        if cell.first:
            yield from _culprit(cell, cell.first)
    yield f"The probes and debug.json are in {short(debugged.directory)}.", None


def _culprit(cell: Diagnosis, first: Value) -> Iterator[Line]:
    at = cell.values.index(first)
    rows = [
        [
            ">" if each is first else "",
            each.operator,
            each.module or "-",
            each.line or "-",
            each.backend or "a kernel",
            "-" if each.max_error is None else f"{each.max_error:.2g}",
            "-" if each.sqnr is None else f"{each.sqnr:.1f} dB",
        ]
        for each in cell.values[max(0, at - _BEFORE) : at + _AFTER + 1]
    ]
    header = ["", "operator", "module", "line", "ran in", "max error", "SQNR"]
    yield from ((f"  {line}", None) for line in tables.columns([header, *rows], "<<<<<>>"))
    where = "".join(f" {word} {each}" for word, each in (("at", first.line), ("in", first.backend)) if each)
    yield f"  The first to diverge is {first.operator}{where}, found by {cell.found_by}. It {first.fault}.", "red"
