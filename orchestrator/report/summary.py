"""A matrix's results as lines of text: one table, then all that needs saying about it."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.analysis import tables
from orchestrator.report.text import counted
from orchestrator.results import CellResult, Comparison, Results

Line = tuple[str, str | None]  # Text, and its colour in a terminal.

_COLOURS = {"failed": "red", "error": "red", "skipped": "yellow"}
_TOP_OPERATORS = 4


def lines(results: Results) -> Iterator[Line]:
    cells = {cell.id: cell for cell in results.cells}
    yield from _table(results)
    for comparison in results.comparisons:
        yield "", None
        yield from _operators(comparison, cells[comparison.baseline], cells[comparison.candidate])
    yield from _failures(results.cells)
    yield "", None
    if any(cell.cost and cell.cost.unit == "instructions" for cell in results.cells):
        yield tables.NOT_LATENCY, None
    for revision, commit, torch in _revisions(results.cells):
        yield f"{revision} is commit {commit}" + (f", exported with torch {torch}." if torch else "."), None
    statuses = ", ".join(
        f"{count} {status}" for status, count in Counter(cell.status for cell in results.cells).items()
    )
    cached = sum(step.cached for step in results.steps)
    steps = f"{cached} of {counted(len(results.steps), 'step')} came from the cache"
    yield f"{counted(len(results.cells), 'cell')}: {statuses}. {steps}.", None
    yield f"Traces, operator tables and results.json are in {_short(results.directory)}", None


def _table(results: Results) -> Iterator[Line]:
    against: dict[str, list[str]] = defaultdict(list)
    for comparison in results.comparisons:
        against[comparison.candidate].append(tables.outcome(comparison))
    measures = {tables.measure(cell.cost) for cell in results.cells if cell.cost}
    shared = next(iter(measures)) if len(measures) == 1 else None
    notes = list(dict.fromkeys(note for cell in results.cells for note in cell.notes))

    rows = [["cell", "status", shared or "cost", "SME", "delegated", "max error", "vs baseline"]]
    for cell in results.cells:
        cost = tables.amount(cell.cost.median, cell.cost.unit) if cell.cost else "-"
        if cell.cost:
            cost += ("" if shared else f" {tables.measure(cell.cost)}") + " (cached)" * cell.cost.cached
        error = "unchecked" if cell.status == "passed" else "-"
        rows.append(
            [
                cell.id,
                cell.status + "".join(f" [{notes.index(note) + 1}]" for note in cell.notes),
                cost,
                tables.amount(cell.sme_instructions, "instructions"),
                "-" if cell.delegated_share is None else f"{cell.delegated_share:.1%}",
                error if cell.max_error is None else f"{cell.max_error:.1e}",
                "; ".join(against[cell.id]),
            ]
        )
    align = "<<>>>><" if results.comparisons else "<<>>>>"
    header, *body = tables.columns([row[: len(align)] for row in rows], align)
    yield header, "bold"
    yield from ((line, _COLOURS.get(cell.status)) for line, cell in zip(body, results.cells, strict=True))
    yield from ((f"[{number}] {note}", "yellow") for number, note in enumerate(notes, 1))


def _operators(comparison: Comparison, baseline: CellResult, candidate: CellResult) -> Iterator[Line]:
    """The costliest operators of the baseline, and what became of them. The rest add up to one line."""
    assert baseline.cost and candidate.cost
    unit = baseline.cost.unit
    pairs = sorted(
        tables.matched(comparison, baseline, candidate), key=lambda sides: -max(side.cost for side in sides if side)
    )
    sides = list(zip(baseline.id.split("/"), candidate.id.split("/"), strict=True))
    names = ["/".join(pair[index] for pair in sides if pair[0] != pair[1]) for index in (0, 1)]
    rows = [
        ["/".join(a for a, b in sides if a == b), *names, "ratio", f"kernel of {names[1]}" * bool(candidate.kernels)]
    ]

    def row(name: str, before: float | None, after: float | None, kernels: Sequence[str] = ()) -> list[str]:
        main = sorted(kernels, key=lambda kernel: "_pack_" in kernel)[:1]  # Packing only prepares for the other.
        return [
            f"  {name}",
            tables.amount(before, unit),
            tables.amount(after, unit),
            tables.ratio(before, after),
            "".join(main),
        ]

    for before, after in pairs[:_TOP_OPERATORS]:
        named = before or after
        assert named
        rows.append(
            row(
                named.name,
                before.cost if before else None,
                after.cost if after else None,
                after.kernels if after else (),
            )
        )
    if rest := pairs[_TOP_OPERATORS:]:
        totals = [sum(each.cost for each in side if each) for side in zip(*rest, strict=True)]
        rows.append(row(f"{len(rest)} more in comparison_report.txt", totals[0], totals[1]))
    header, *body = tables.columns(rows, "<>>><")
    yield header, "bold"
    yield from ((line, None) for line in body)
    yield from ((f"  {note}", "yellow") for note in comparison.notes)


def _failures(cells: Sequence[CellResult]) -> Iterator[Line]:
    """Cells with one cause share one message."""
    causes: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.reason:
            causes[cell.status, cell.reason].append(cell)
    for (status, reason), (first, *others) in causes.items():
        yield "", None
        yield (
            f"{status}: {first.id}" + (f" and {counted(len(others), 'more cell')}" if others else ""),
            _COLOURS[status],
        )
        yield from ((f"  {text}", None) for text in (reason, first.remedy) if text)


def _revisions(cells: Sequence[CellResult]) -> Iterator[tuple[str, str, str]]:
    torches: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cell in cells:
        if cell.commit:
            torches[cell.revision, cell.commit] |= {cell.torch} if cell.torch else set()
    return ((revision, commit, " and ".join(sorted(used))) for (revision, commit), used in torches.items())


def _short(folder: str) -> str:
    return min(folder, os.path.relpath(folder), key=len)
