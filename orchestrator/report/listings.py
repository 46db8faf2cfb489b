"""What `analyze`, `compat`, `debug` and `mlia` print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from orchestrator.analysis import tables
from orchestrator.analysis.operators import by_category
from orchestrator.report import breakdown, locations, summary, wording
from orchestrator.report.bisection import short_revision
from orchestrator.report.summary import short_path
from orchestrator.report.text import Line
from orchestrator.results import Advice, Analysis, AnalyzedCell, Call, Results, SourceOperator
from orchestrator.results.bisection import Compatibility, Pairing
from orchestrator.results.debugging import Debugged, Diagnosis, Value

_BEFORE = 5
_AFTER = 2


def of_analysis(analysis: Analysis) -> Iterator[Line]:
    """One run or one pair is shown in full, and more than that in outline."""
    cells = {cell.id: cell for cell in analysis.cells}
    in_full = len(cells) == 1 or (len(cells) == 2 and len(analysis.comparisons) == 1)
    if len(cells) == 1:
        yield from _one_run(analysis.cells[0])
    elif in_full:
        (pair,) = analysis.comparisons
        report = tables.comparison_report(pair, cells[pair.baseline], cells[pair.candidate])
        yield from ((line, None) for line in report.splitlines())
    else:
        yield from summary.table(analysis.cells, analysis.comparisons)
        notes: list[str] = []
        for pair in analysis.comparisons:
            if cost := cells[pair.candidate].cost:
                notes += tables.comparison_notes(pair, cost.unit)
        yield from ((note, "yellow") for note in dict.fromkeys(notes))
        yield from ((caveat, None) for caveat in wording.caveats(analysis.cells))
    for cell in analysis.cells:
        yield "", None
        yield f"{cell.id}: {wording.remaining(cell)}", None
        if in_full and cell.calls:
            yield f"Source operators, from {cell.etrecord}:", "bold"
            yield from ((f"  {_call(cell, call)}", None) for call in cell.calls)
    yield from breakdown.of_traces(
        Results(cells=analysis.cells, comparisons=analysis.comparisons, steps=(), directory=analysis.directory or "")
    )
    yield "", None
    yield from ((f"Left out {skipped.trace}: {skipped.reason}.", "yellow") for skipped in analysis.left_out)
    if analysis.directory:
        yield f"The tables and report.html are in {summary.short_path(analysis.directory)}", None
    else:
        yield "Nothing was written. With --out DIR you get the tables and report.html.", None


def _one_run(cell: AnalyzedCell) -> Iterator[Line]:
    cost = cell.cost
    assert cost

    def share(part: float) -> list[str]:
        return [tables.amount(part, cost.unit), f"{part / cost.median:.1%}"]

    yield f"{cell.id}: {wording.median(cell)}", "bold"
    yield from ((caveat, None) for caveat in wording.caveats([cell]))
    yield from ((note, "yellow") for note in tables.notes(cell))
    if cell.score:
        yield f"Metric: {tables.score(cell)}", None
    categories = [[name, *share(total)] for name, total in by_category(cell.operators).items()]
    yield from _table([["category", wording.label(cost), "share"], *categories], "<>>")
    rows = [
        [str(at), operator.name, operator.category, *share(operator.cost)] for at, operator in enumerate(cell.operators)
    ]
    header = ["#", "operator", "category", wording.label(cost), "share"]
    if cell.modules:
        header += ["written as", "module", "line"]
        for row, operator in zip(rows, cell.operators, strict=True):
            row += [locations.of_row(operator), operator.module or "", operator.source or ""]
    yield from _table([header, *rows], "><<>>".ljust(len(header), "<"))


def _table(rows: Sequence[Sequence[str]], align: str) -> Iterator[Line]:
    header, *body = tables.columns(rows, align)
    yield from (("", None), (header, "bold"), *((line, None) for line in body))


def _call(cell: AnalyzedCell, call: Call) -> str:
    first, last = call.operators[0], call.operators[-1]
    rows = f"#{first}" if first == last else f"#{first} to #{last}"
    if not call.backend:
        return f"{rows} {cell.operators[first].name}: {'; '.join(map(_source, call.sources)) or 'added by lowering'}"
    counts = Counter(source.name for source in call.sources)
    return f"{rows} in {call.backend}: {', '.join(f'{count} {name}' for name, count in counts.most_common())}"


def _source(source: SourceOperator) -> str:
    return source.name + f" in module {source.module}" * bool(source.module) + f" at {source.line}" * bool(source.line)


def of_compat(found: Compatibility) -> Iterator[Line]:
    """A grid for each cell: a row for each revision's export, and a column for each one's runner."""
    failed = (pairing.result.reason or "" for pairing in found.pairings if pairing.result.status != "passed")
    causes = {reason: number for number, reason in enumerate(dict.fromkeys(failed), 1)}
    for cell in dict.fromkeys(pairing.cell for pairing in found.pairings):
        own = {(pairing.exported_by, pairing.run_by): pairing for pairing in found.pairings if pairing.cell == cell}
        names = list(dict.fromkeys(name for name, _ in own))
        rows = [[short_revision(row), *(_grid_entry(own[row, column], causes) for column in names)] for row in names]
        yield cell, "bold"
        for line in tables.columns([["export \\ runner", *map(short_revision, names)], *rows], "<" * (len(names) + 1)):
            yield f"  {line}", None
        yield "", None
    yield "* is a deliberate mismatch. A figure is the largest error against the eager model.", None
    yield from ((f"[{number}] {reason}", "red") for reason, number in causes.items())
    notes = [*wording.footnotes(pairing.result for pairing in found.pairings if not pairing.mismatch)]
    notes += [weakness for pairing in found.pairings for weakness in pairing.result.weaknesses]
    yield from ((note, "yellow") for note in dict.fromkeys(notes))
    yield f"Results are in {found.directory}", None


def _grid_entry(pairing: Pairing, causes: dict[str, int]) -> str:
    result = pairing.result
    head = result.status + "*" * pairing.mismatch
    if result.status != "passed":
        head += f" [{causes[result.reason or '']}]"
    elif result.max_error is not None:
        head += f" {wording.max_error(result)}"
    return ", ".join(filter(None, (head, tables.qualifier(result), tables.score(result))))


def of_debug(debugged: Debugged) -> Iterator[Line]:
    for cell in debugged.cells:
        yield f"{cell.id} {cell.status}" + (f": {cell.reason}" if cell.reason else ", so nothing diverges."), "bold"
        yield from ((f"  {note}", "yellow") for note in cell.notes)
        if cell.first:
            yield from _culprit(cell, cell.first)
    yield f"The probes and debug.json are in {short_path(debugged.directory)}.", None


def _culprit(cell: Diagnosis, first: Value) -> Iterator[Line]:
    at = cell.values.index(first)
    rows = [
        [
            ">" if value is first else "",
            value.operator,
            value.module or "-",
            value.line or "-",
            value.backend or "a kernel",
            "-" if value.max_error is None else f"{value.max_error:.2g}",
            "-" if value.sqnr is None else f"{value.sqnr:.1f} dB",
        ]
        for value in cell.values[max(0, at - _BEFORE) : at + _AFTER + 1]
    ]
    header = ["", "operator", "module", "line", "ran in", "max error", "SQNR"]
    yield from ((f"  {line}", None) for line in tables.columns([header, *rows], "<<<<<>>"))
    where = "".join(f" {word} {place}" for word, place in (("at", first.line), ("in", first.backend)) if place)
    yield f"  The first to diverge is {first.operator}{where}, found by {cell.found_by}. It {first.fault}.", "red"


def of_advice(results: Sequence[Advice]) -> Iterator[Line]:
    for advice in results:
        head, *findings = (f"{name}: {text}" for name, text in wording.advice([advice]))
        yield head, "bold"
        rows = [
            [
                f"  {one.of or ''}",
                one.name,
                "unavailable" if one.value is None else f"{one.value:,}",
                f"{advice.kind} {one.unit}",
            ]
            for one in advice.metrics
        ]
        yield from ((line, None) for line in tables.columns(rows, "<<><"))
        yield from ((f"  {line}", "yellow") for line in findings)
