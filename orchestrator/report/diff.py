"""The difference between two runs, as lines for the terminal and as one sentence for an error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from orchestrator.analysis import tables
from orchestrator.analysis.metrics import METRICS
from orchestrator.report import locations
from orchestrator.report.history import commit, percentage
from orchestrator.report.text import Line, counted, printable
from orchestrator.results.history import CellChange, ChangeKind, ComparedRun, Diff, FigureChange, InputChange

_TITLES: dict[ChangeKind, str] = {
    "file": "Files",
    "setting": "Settings",
    "revision": "Revision",
    "pin": "Pins",
    "device": "Device",
}
_ABSENT: dict[ChangeKind, str] = {"file": "not read", "setting": "the default"}
_MOST_INPUTS = 12
_MOST_MODULES = 5
_MOST_NAMED = 5
_LONGEST_VALUE = 60


def lines(found: Diff) -> Iterator[Line]:
    yield f"From {_run(found.before, 'the first run')} to {_run(found.after, 'the second run')}", "bold"
    for kind, title in _TITLES.items():
        if changes := [change for change in found.inputs if change.kind == kind]:
            yield title, None
            yield from _table([_input(change) for change in changes[:_MOST_INPUTS]], "<<<<<")
            yield from _more(len(changes) - _MOST_INPUTS)
    if not found.inputs:
        yield "No recorded input changed.", None
    for cell in found.cells:
        yield "", None
        yield from _cell(cell)
    if not found.cells:
        yield "No cell's status or figures changed.", None
    units = " ".join(figure.unit for cell in found.cells for figure in cell.figures)
    caveats = {"emulated instructions": tables.NOT_LATENCY, "estimated": tables.NOT_A_RUN}
    for note in (*found.notes, *(text for unit, text in caveats.items() if unit in units)):
        yield note, "yellow"


def causes(changes: Sequence[InputChange]) -> str:
    """Such as `the file model.py, the setting exports.a.precision (the default to int8)`."""
    told = []
    for change in changes[:_MOST_NAMED]:
        values = f" ({_value(change, change.before)} to {_value(change, change.after)})"
        told.append(f"the {change.kind} {change.input}{values * (change.kind != 'file')}")
    more = len(changes) - len(told)
    return ", ".join(told) + f" and {more:,} more" * bool(more)


def _run(run: ComparedRun, unnamed: str) -> str:
    name = f"run {run.run}" if run.run else unnamed
    return f"{name} (commit {commit(run.project_commit, run.project_dirty)})" if run.project_commit else name


def _input(change: InputChange) -> list[str]:
    cells = change.cells[0] if len(change.cells) == 1 else counted(len(change.cells), "cell")
    return [change.input, _value(change, change.before), "->", _value(change, change.after), f"in {cells}"]


def _value(change: InputChange, value: str | None) -> str:
    if value is None:
        return _ABSENT.get(change.kind, "none")
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."


def _cell(cell: CellChange) -> Iterator[Line]:
    if cell.before is None or cell.after is None:
        yield f"{cell.id}: only in the {'first' if cell.before else 'second'} run", None
        return
    status = f": {cell.before} -> {cell.after}" * (cell.before != cell.after)
    yield cell.id + status, "red" if status and cell.after != "passed" else "bold"
    yield from ((f"  {note}", None) for note in cell.notes)
    yield from _table([_figure(figure) for figure in cell.figures], "<><><")
    unit = next((figure.unit for figure in cell.figures if figure.metric == "cost"), "").rpartition(" ")[2]
    if cell.modules:
        yield "  Modules that moved", None
        rows = [
            [f"  {locations.module(moved.module, moved.op)}", locations.difference(moved, unit), moved.source or ""]
            for moved in cell.modules[:_MOST_MODULES]
        ]
        yield from _table(rows, "<><")
        yield from _more(len(cell.modules) - _MOST_MODULES)


def _figure(figure: FigureChange) -> list[str]:
    is_better = (figure.after > figure.before) == METRICS[figure.metric].higher_is_better
    before, after = (tables.with_unit(value, figure.unit) for value in (figure.before, figure.after))
    verdict = f"{percentage(figure.before, figure.after)}, {'better' if is_better else 'worse'}"
    return [figure.metric, before, "->", after, verdict]


def _table(rows: Sequence[Sequence[str]], align: str) -> Iterator[Line]:
    plain = [[printable(text).replace("\n", " ") for text in row] for row in rows]
    return ((f"  {line}", None) for line in (tables.columns(plain, align) if plain else ()))


def _more(count: int) -> Iterator[Line]:
    if count > 0:
        yield f"  and {count:,} more, which --json lists", None
