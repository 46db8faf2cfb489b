"""A matrix's results as lines of text: one table and its notes for a terminal, and folded logs for a CI job."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from orchestrator import progress
from orchestrator.analysis import tables
from orchestrator.report import breakdown, exports, gate, listeners, markdown, shipping, wording
from orchestrator.report.text import Line, counted, size
from orchestrator.results import CellResult, Comparison, Results

COLOURS = {"failed": "red", "error": "red", "skipped": "yellow", "qualified": "yellow"}

_LOG_LINES = 200
_FOLDS = 50
_ANNOTATIONS = 10  # GitHub shows no more of one step's.


def lines(results: Results) -> Iterator[Line]:
    if choices := shipping.sentences(results.cells):
        yield from (*((choice, "bold") for choice in choices), ("", None))
    yield from table(results.cells, results.comparisons)
    yield from _timings(results.cells)
    yield from breakdown.lines(results)
    yield from _kernels(results.cells)
    yield from _facts(results.cells, wording.embedded)
    yield from _facts(results.cells, wording.generation)
    yield from _exports(results.cells)
    yield from failures(results.cells)
    yield from gate_lines(results)
    yield "", None
    yield from ((caveat, None) for caveat in wording.caveats(results.cells))
    for revision, commit, torch in _revisions(results.cells):
        yield f"{revision} is commit {commit}" + (f", exported with torch {torch}." if torch else "."), None
    for experiment, device in dict.fromkeys((c.experiment, c.device) for c in results.cells if c.device):
        yield f"{experiment} ran on {wording.device(device)}.", None
    cached = sum(step.cached for step in results.steps)
    steps = f"{cached} of {counted(len(results.steps), 'step')} came from the cache"
    yield f"{wording.tally(results.cells)}. {steps}.", None
    yield f"Open {short_path(results.directory)}/report.html. Traces, tables and results.json are beside it.", None


def table(cells: Sequence[CellResult], comparisons: Sequence[Comparison]) -> Iterator[Line]:
    measures = {tables.measure(cell.cost) for cell in cells if cell.cost}
    shared = next(iter(measures)) if len(measures) == 1 else None
    notes = wording.footnotes(cells)

    def cost(cell: CellResult) -> str:
        if not cell.cost:
            return "-"
        measure = "" if shared else f" {tables.measure(cell.cost)}"
        return tables.amount(cell.cost.median, cell.cost.unit) + measure + " (cached)" * cell.cost.cached

    def status(cell: CellResult) -> str:
        return tables.status(cell) + "".join(f" [{notes[note]}]" for note in tables.notes(cell))

    columns = [
        ["cell", *(cell.id for cell in cells)],
        ["status", *map(status, cells)],
        [shared or "cost", *map(cost, cells)],
        ["SME", *(tables.amount(cell.sme_instructions, "instructions") for cell in cells)],
        ["delegated", *("-" if cell.delegated_share is None else f"{cell.delegated_share:.1%}" for cell in cells)],
        ["max error", *map(wording.max_error, cells)],
    ]
    if any(cell.score for cell in cells):
        columns.append(["metric", *(tables.score(cell) or "-" for cell in cells)])
    if comparisons:
        columns.append(_compared(cells, comparisons))
    header, *body = tables.columns(list(zip(*columns, strict=True)), "<<>>>>".ljust(len(columns), "<"))
    yield header, "bold"
    yield from ((line, COLOURS.get(wording.tone(cell))) for line, cell in zip(body, cells, strict=True))
    yield from ((f"[{number}] {note}", "yellow") for note, number in notes.items())


def _compared(cells: Sequence[CellResult], comparisons: Sequence[Comparison]) -> list[str]:
    """A column with its heading, which names the other side if all the comparisons have the same."""
    by_id = {cell.id: cell for cell in cells}
    others = [tables.sides(by_id[pair.baseline], by_id[pair.candidate])[1] for pair in comparisons]
    is_shared = len(set(others)) == 1
    against: dict[str, list[str]] = defaultdict(list)
    for pair, other in zip(comparisons, others, strict=True):
        cost = by_id[pair.candidate].cost
        assert cost
        outcome = tables.outcome(pair, cost.unit)
        against[pair.candidate].append(outcome if is_shared else f"{outcome} vs {other}")
    heading = f"vs {others[0]}" if is_shared else "comparison"
    return [heading, *("; ".join(against[cell.id]) for cell in cells)]


def _timings(cells: Sequence[CellResult]) -> Iterator[Line]:
    rows = [
        [
            cell.id,
            *(tables.amount(value, cost.unit) for value in (cost.load, cost.first, cost.median, cost.p90)),
            wording.label(cost),
            "-" if cell.peak_memory is None else size(cell.peak_memory),
        ]
        for cell in cells
        if (cost := cell.cost) and cost.kind == "measured" and (cost.p90 is not None or cell.peak_memory is not None)
    ]
    if rows:
        header, *body = tables.columns(
            [["cell", "load", "first", "median", "p90", "in", "peak memory"], *rows], "<>>>><>"
        )
        yield from (("", None), (header, "bold"), *((line, None) for line in body))


def _kernels(cells: Sequence[CellResult]) -> Iterator[Line]:
    for group in wording.kernel_traces(cells).values():
        yield "", None
        for cell in group:
            yield f"{cell.id} chose {counted(len(cell.kernels), 'kernel')}", "bold"
            yield from ((f"  {kernel}", None) for kernel in cell.kernels)


def _facts(cells: Sequence[CellResult], facts_of: Callable[[CellResult], list[tuple[str, str]]]) -> Iterator[Line]:
    for cell in cells:
        if facts := facts_of(cell):
            yield from (("", None), (cell.id, "bold"), *((f"  {name}: {text}", None) for name, text in facts))


def _exports(cells: Sequence[CellResult]) -> Iterator[Line]:
    for export_table in exports.all_of(cells):
        if export_table.brief:
            yield from (("", None), (export_table.title, "bold"))
            yield from ((f"  {line}", None) for line in tables.columns(export_table.rows, export_table.align))
            if export_table.note:
                yield f"  {export_table.note}", "yellow"


def failures(cells: Sequence[CellResult]) -> Iterator[Line]:
    for first, *others in wording.causes(cells):
        yield "", None
        yield (
            f"{first.status}: {first.id}" + (f" and {counted(len(others), 'more cell')}" if others else ""),
            COLOURS[first.status],
        )
        yield from ((f"  {text}", None) for text in (first.reason, first.remedy) if text)


def gate_lines(results: Results) -> Iterator[Line]:
    if results.gate:
        yield from (("", None), (gate.headline(results.gate), "bold" if results.gate.passed else "red"))
        if rows := gate.rows(results):
            yield from (
                (f"  {line}", None) for line in tables.columns([[*map(str.lower, gate.HEADER)], *rows], "<<>>>>")
            )
        yield from ((f"  {line}", None) for line in gate.movements(results.gate))
        yield from ((f"  {loss}", "red") for loss in gate.losses(results.gate))
        yield from ((f"  {note}", "yellow") for note in gate.notes(results.gate))


def _revisions(cells: Sequence[CellResult]) -> Iterator[tuple[str, str, str]]:
    torches: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cell in cells:
        if cell.commit:
            torches[cell.revision, cell.commit] |= {cell.torch} if cell.torch else set()
    return ((revision, commit, " and ".join(sorted(used))) for (revision, commit), used in torches.items())


def short_path(folder: str) -> str:
    return min(folder, os.path.relpath(folder), key=len)


def tell_ci(results: Results) -> None:
    """Folds the failures' logs into the job's own. The summary of a shard is left to `merge`."""
    if service := listeners.ci_service():
        listeners.unfold(*job_log(results, service))
    if (page := os.environ.get("GITHUB_STEP_SUMMARY")) and not results.shard:
        try:
            with Path(page).open("a", encoding="utf-8") as file:
                file.write(markdown.brief(results))
        except OSError as error:
            progress.notice(f"The job's summary could not be written to {page}: {error.strerror}.")


def job_log(results: Results, service: listeners.CiService) -> Iterator[str]:
    """The log of each cause of failure in a fold, and on GitHub a mark for each regression."""
    for first, *_ in wording.causes(results.cells)[:_FOLDS]:
        if log := wording.log_tail(first, _LOG_LINES):
            yield from (service.start(f"The log of {first.id}"), listeners.inert(log), service.end())
    if results.gate and isinstance(service, listeners.GitHub):
        for check in results.gate.regressions[:_ANNOTATIONS]:
            yield service.error("Regression", gate.regression(check))
