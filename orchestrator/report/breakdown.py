"""An analysis as lines of text. One run or one pair is shown in full, and more than that in outline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from orchestrator.analysis import tables
from orchestrator.analysis.operators import by_category
from orchestrator.report import summary, wording
from orchestrator.report.summary import Line
from orchestrator.results import Analysis, AnalyzedCell, Call, SourceOperator


def lines(analysis: Analysis) -> Iterator[Line]:
    cells = {cell.id: cell for cell in analysis.cells}
    in_full = len(cells) == 1 or (len(cells) == 2 and len(analysis.comparisons) == 1)
    if len(cells) == 1:
        yield from _one(analysis.cells[0])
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
    yield "", None
    yield from ((f"Left out {each.trace}: {each.reason}.", "yellow") for each in analysis.left_out)
    if analysis.directory:
        yield f"The tables and report.html are in {summary.short(analysis.directory)}", None
    else:
        yield "Nothing was written. With --out DIR you get the tables and report.html.", None


def _one(cell: AnalyzedCell) -> Iterator[Line]:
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
    rows = [[str(at), each.name, each.category, *share(each.cost)] for at, each in enumerate(cell.operators)]
    yield from _table([["#", "operator", "category", wording.label(cost), "share"], *rows], "><<>>")


def _table(rows: Sequence[Sequence[str]], align: str) -> Iterator[Line]:
    header, *body = tables.columns(rows, align)
    yield from (("", None), (header, "bold"), *((line, None) for line in body))


def _call(cell: AnalyzedCell, call: Call) -> str:
    first, last = call.operators[0], call.operators[-1]
    rows = f"#{first}" if first == last else f"#{first} to #{last}"
    if not call.backend:
        return f"{rows} {cell.operators[first].name}: {'; '.join(map(_source, call.sources)) or 'added by lowering'}"
    counts = Counter(each.name for each in call.sources)
    return f"{rows} in {call.backend}: {', '.join(f'{count} {name}' for name, count in counts.most_common())}"


def _source(source: SourceOperator) -> str:
    return source.name + f" in module {source.module}" * bool(source.module) + f" at {source.line}" * bool(source.line)
