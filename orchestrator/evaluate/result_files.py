"""Writes results into the output folder."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from orchestrator import files
from orchestrator.analysis import tables
from orchestrator.documents import fields_of
from orchestrator.formats import legend
from orchestrator.formats.legend import OTHER_TRACES, TRACE
from orchestrator.report import junit, margins, markdown, page, perfetto, sheets
from orchestrator.results import VERSION, Analysis, CellResult, Results

RESULTS = "results.json"
RUNNER_LOG = "executor_runner.log"

_PAGE = "report.html"
_REPORTS: dict[str, Callable[[Results], str]] = {"results.csv": sheets.matrix, "summary.md": markdown.render}
_OF_A_TEST: dict[str, Callable[[Results], str]] = {"junit.xml": junit.render, "pull-request.md": markdown.brief}
RESULT_FILES = (RESULTS, _PAGE, margins.SCRIPT, *_REPORTS, *_OF_A_TEST)

_COMPARISON, _SOURCES = "comparison_report.txt", "source_operators.csv"
_TABLES = {"operator_stats.csv": sheets.operator_stats, "category_stats.csv": sheets.category_stats}
ANALYSIS_TABLES = (*_TABLES, perfetto.FILE, _COMPARISON, _SOURCES)
ANALYSIS_FILES = ("analysis.json", _PAGE, margins.SCRIPT, *_REPORTS)
# By the kind of step that failed.
LOGS = {
    "export": "export.log",
    "reference": "export.log",
    "runner": "build.log",
    "run": RUNNER_LOG,
    "metric": "metric.log",
}
_CELL_FILES = (TRACE, legend.FILE, *_TABLES, perfetto.FILE, _COMPARISON, *LOGS.values())
_NUMBERED = (
    f"{OTHER_TRACES}/trace-*.etdp",
    "vela_*-[0-9]*.csv",
    "mlia-[0-9]*.json",
    "model-explorer-[0-9]*",
    "output-[0-9]*.bin",
)


def clear_cell(folder: Path) -> None:
    """So that an earlier run's trace is never taken for this one's. The user's own files stay.

    It is an error if one of those has a name that the cell needs.
    """
    files.make_folder(folder)
    present = [path for name in _CELL_FILES if os.path.lexists(path := folder / name)]
    for path in present:
        files.require_ours(path)
    numbered = [path for pattern in _NUMBERED for path in folder.glob(pattern)]
    for path in (*present, *numbered):
        files.remove(path)
    for name in (RUNNER_LOG, TRACE):  # They are written in place.
        files.enter(folder / name)


def save_results(results: Results, with_source: bool = False) -> None:
    _save_reports(results, with_source)
    for name, render in _OF_A_TEST.items():
        files.write_text(Path(results.directory, name), render(results))
    _save_json(Path(results.directory, RESULTS), results)


def save_analysis(analysis: Analysis, folder: Path, with_source: bool = False) -> None:
    """There is no junit.xml, since nothing was tested."""
    for cell in analysis.cells:
        own = Path(cell.directory or "")
        for name in (_COMPARISON, _SOURCES):
            files.remove(own / name)
        save_tables(cell)
        if cell.calls:
            files.write_text(own / _SOURCES, sheets.source_operators(cell))
    results = Results(cells=analysis.cells, comparisons=analysis.comparisons, steps=(), directory=str(folder))
    _save_reports(results, with_source)
    _save_json(folder / "analysis.json", analysis)


def save_tables(cell: CellResult) -> None:
    if cell.cost:
        for name, render in _TABLES.items():
            files.write_text(Path(cell.directory or "", name), render(cell.operators, cell.cost))
        files.write_text(Path(cell.directory or "", perfetto.FILE), perfetto.render(cell))


def _save_json(path: Path, value: Results | Analysis) -> None:
    """The text of its `to_json`, written piece by piece since it may be very large."""
    encoder = json.JSONEncoder(indent=1, default=fields_of)
    with files.replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        file.writelines(encoder.iterencode({"version": VERSION, **fields_of(value)}))
        file.write("\n")


def _save_reports(results: Results, with_source: bool) -> None:
    cells = {cell.id: cell for cell in results.cells}
    reports: dict[str, list[str]] = defaultdict(list)
    for comparison in results.comparisons:
        text = tables.comparison_report(comparison, cells[comparison.baseline], cells[comparison.candidate])
        for side in (comparison.baseline, comparison.candidate):
            reports[cells[side].directory or ""].append(text)
    for folder, texts in reports.items():
        files.write_text(Path(folder, _COMPARISON), "\n\n".join(texts))
    for name, render in _REPORTS.items():
        files.write_text(Path(results.directory, name), render(results))
    files.write_text(Path(results.directory, _PAGE), page.render(results, with_source))
    if not with_source and (script := page.source_script(results)):
        files.write_text(Path(results.directory, margins.SCRIPT), script)
    else:
        files.remove(Path(results.directory, margins.SCRIPT))
