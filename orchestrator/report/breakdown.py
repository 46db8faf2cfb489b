"""What a terminal says of where the cost goes: the top modules, those that moved, and the best hints."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from orchestrator.analysis import tables
from orchestrator.report import answer, hotspots, locations
from orchestrator.report.hotspots import Hotspot
from orchestrator.report.text import Line, counted
from orchestrator.results import CellResult, Comparison, Results

_TOP = 4
_WIDTH = 110
_INDENT = " " * 8


def lines(results: Results) -> Iterator[Line]:
    """A table for each comparison, and one for each model that is in none."""
    cells = {cell.id: cell for cell in results.cells}
    for pair in results.comparisons:
        yield from _of_a_comparison(pair, cells[pair.baseline], cells[pair.candidate])
    compared = {cells[pair.candidate].model for pair in results.comparisons}
    for cell in answer.leads(results)[: answer.MOST_MODELS]:
        if cell.cost and cell.modules and cell.model not in compared:
            yield from _of_a_cell(cell)
    yield from hints(results)


def of_traces(results: Results) -> Iterator[Line]:
    """For `analyze`, which has its own tables for comparisons. Nothing if no trace has modules."""
    for cell in answer.leads(results)[: answer.MOST_MODELS]:
        if cell.modules:
            yield from _of_a_cell(cell)
    cells = {cell.id: cell for cell in results.cells}
    for pair in results.comparisons:
        if pair.modules and (cost := cells[pair.candidate].cost):
            yield "", None
            yield f"{pair.candidate}: {locations.moved(pair.modules, tables.measure(cost))}", None
    yield from hints(results)


def hints(results: Results) -> Iterator[Line]:
    if best := answer.best_hints(results):
        yield from (("", None), ("What to change first", "bold"))
    for cell, hint in best:
        yield f"  {locations.share(hint.share):>5} {answer.hint_place(results, cell, hint)}", None
        for text in (hint.message, hint.remedy):
            wrapped = textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
            yield from ((_INDENT + line, None) for line in wrapped)


def _of_a_comparison(pair: Comparison, baseline: CellResult, candidate: CellResult) -> Iterator[Line]:
    assert baseline.cost and candidate.cost
    unit = baseline.cost.unit
    shared, *names = tables.sides(baseline, candidate)
    line = "line" * hotspots.have_modules([baseline, candidate])
    rows = [[shared, *names, tables.quantity(unit), line, f"kernel of {names[1]}" * bool(candidate.kernels)]]
    total = Hotspot("total", [baseline.cost.median, candidate.cost.median], [])
    for name, hotspot in _top([baseline, candidate]) or [(total.name, total)]:
        before, after = hotspot.costs
        figures = [tables.amount(before, unit), tables.amount(after, unit), tables.ratio(before, after, unit)]
        kernel = hotspot.kernel if after and hotspot.rows else ""
        rows.append([f"  {name}", *figures, _line(hotspot) if line else "", kernel])
    yield from _table(rows, "<>>><<")
    if pair.modules:
        yield f"  {locations.moved(pair.modules, tables.measure(candidate.cost))}", None
    yield from ((f"  {note}", "yellow") for note in tables.comparison_notes(pair, unit))


def _of_a_cell(cell: CellResult) -> Iterator[Line]:
    assert cell.cost
    rows = [[cell.id, tables.measure(cell.cost), "share", "line"]]
    for name, hotspot in _top([cell]):
        cost = hotspot.costs[0] or 0
        share = locations.share(cost / cell.cost.median)
        rows.append([f"  {name}", tables.amount(cost, cell.cost.unit), share, _line(hotspot)])
    yield from _table(rows, "<>><")


def _top(sides: Sequence[CellResult]) -> list[tuple[str, Hotspot]]:
    """Each with its name. They are modules if every side has them, and otherwise kinds of operator."""
    if hotspots.have_modules(sides):
        found = hotspots.with_rest(hotspots.by_module(sides), _TOP)
        return [(locations.module(one.name, one.main.op), one) for one in found]
    found = hotspots.with_rest(hotspots.by_kind(sides), _TOP)
    return [(one.name + f" ({counted(len(one.rows), 'row')})" * (len(one.rows) > 1), one) for one in found]


def _line(hotspot: Hotspot) -> str:
    """Without its folders, which in a package would take half of the terminal."""
    return (hotspot.main.source or "").rpartition("/")[2]


def _table(rows: Sequence[Sequence[str]], align: str) -> Iterator[Line]:
    header, *body = tables.columns(rows, align)
    yield from (("", None), (header, "bold"), *((line, None) for line in body))
