"""What a watch prints after an edit: the cells that are different, and how each moved since it last passed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.analysis import comparison, movement, tables
from orchestrator.report import locations, summary, wording
from orchestrator.report.text import Line, counted
from orchestrator.results import CellResult, Results

_MOST_FILES = 4
_MOST_MODULES = 6


class Changes:
    """Give it each run's results in turn."""

    def __init__(self) -> None:
        self._last: dict[str, CellResult] | None = None
        self._last_passed: dict[str, CellResult] = {}

    def lines(self, results: Results) -> list[Line]:
        """The first results are shown in full."""
        if self._last is None:
            shown = list(summary.lines(results))
        else:
            shown = list(_since(results, self._last, self._last_passed))
        self._last = {cell.id: cell for cell in results.cells}
        self._last_passed |= {cell.id: cell for cell in results.cells if cell.status == "passed"}
        return shown


def heading(changed: Sequence[Path]) -> str:
    names = [summary.short_path(str(path)) for path in changed[:_MOST_FILES]]
    more = len(changed) - len(names)
    return f"Changed: {', '.join(names)}" + (f" and {more:,} more" if more else "")


def _since(results: Results, last: Mapping[str, CellResult], passed: Mapping[str, CellResult]) -> Iterator[Line]:
    """A cell that fails is shown each time."""
    cells = [
        cell
        for cell in results.cells
        if cell.status in ("failed", "error") or cell.id not in last or _figures(cell) != _figures(last[cell.id])
    ]
    ids = {cell.id for cell in cells}
    if cells:
        compared = [pair for pair in results.comparisons if not ids.isdisjoint((pair.baseline, pair.candidate))]
        ids.update(side for pair in compared for side in (pair.baseline, pair.candidate))
        yield from summary.table([cell for cell in results.cells if cell.id in ids], compared)
    for cell in cells:
        if cell.status == "passed" and cell.id in passed:
            yield from _moved(passed[cell.id], cell)
    yield from summary.failures(cells)
    yield from summary.gate_lines(results)
    if cells:
        yield "", None
        yield from ((caveat, None) for caveat in wording.caveats(cells))
    if gone := last.keys() - {cell.id for cell in results.cells}:
        yield f"No longer in the matrix: {', '.join(sorted(gone))}.", None
    same = len(results.cells) - len(cells)
    unmoved = f" {counted(same, 'cell')} gave the same result as before." if same else ""
    yield f"{wording.tally(results.cells)}.{unmoved}", None


def _figures(cell: CellResult) -> object:
    artifacts = [artifact and artifact.sha256 for artifact in (cell.pte, cell.weights, cell.runner)]
    return tables.status(cell), cell.cost and cell.cost.median, cell.max_error, cell.score, artifacts


def _moved(before: CellResult, after: CellResult) -> Iterator[Line]:
    rows = [*_cost_rows(before, after)]
    for name, old, new in ((".pte", before.pte, after.pte), (".ptd", before.weights, after.weights)):
        if old and new and old.size != new.size:
            rows.append([f"{name} bytes", f"{old.size:,}", f"{new.size:,}", _percent(old.size, new.size), ""])
    if before.score and after.score and before.score.value != after.score.value:
        values = (before.score.value, after.score.value)
        rows.append([after.score.name, *(f"{value:.4g}" for value in values), f"{values[1] - values[0]:+.4g}", ""])
    if rows:
        indented = [[f"  {name}", *rest] for name, *rest in rows]
        header, *body = tables.columns([[after.id, "before", "now", "change", ""], *indented], "<>>><")
        yield from (("", None), (header, "bold"), *((line, None) for line in body))


def _cost_rows(before: CellResult, after: CellResult) -> Iterator[list[str]]:
    """The total, and under it the modules. Costs of different kinds or machines are not compared."""
    old = before.cost
    new = after.cost
    if not (old and new) or (tables.measure(old), before.device) != (tables.measure(new), after.device):
        return
    if old.median == new.median and before.operators == after.operators:
        return
    is_noise = new.kind == "measured" and comparison.verdict(comparison.confidence(old, new)) not in ("better", "worse")
    totals = (tables.amount(cost.median, cost.unit) for cost in (old, new))
    yield [tables.measure(new), *totals, _percent(old.median, new.median), "may be noise" * is_noise]
    modules = () if is_noise else movement.moved(before, after)
    for one in modules[:_MOST_MODULES]:
        costs = (tables.amount(cost, new.unit) for cost in (one.before, one.after))
        yield [
            f"  {locations.module(one.module, one.op)}",
            *costs,
            locations.difference(one, new.unit),
            one.source or "",
        ]
    if more := len(modules[_MOST_MODULES:]):
        yield [f"  and {counted(more, 'more module')}", "", "", "", ""]


def _percent(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}" if before else "-"
