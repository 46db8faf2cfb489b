"""Writes results into the output folder."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator import files
from orchestrator.analysis import operators, tables
from orchestrator.analysis.profile import TICKS_PER_UNIT
from orchestrator.formats.etdump import Trace
from orchestrator.results import CellResult, Results
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.targets.target import Target

RESULTS = "results.json"
RUNNER_LOG = "executor_runner.log"
_CELL_FILES = (
    *("etdump.etdp", "etdump.json", "operator_stats.csv", "category_stats.csv", "comparison_report.txt"),
    *(RUNNER_LOG, "export.log", "build.log"),
)


def clear_cell(folder: Path) -> None:
    """So that an earlier run's trace is never taken for this one's. The user's own files stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in _CELL_FILES:
        (folder / name).unlink(missing_ok=True)


def save_cell(cell: CellResult, trace: Trace, trace_file: Blob, target: Target, blobs: Blobs) -> None:
    folder = Path(cell.directory or "")
    blobs.copy(trace_file.sha256, folder / "etdump.etdp")
    if (cost := cell.cost) is None:
        return
    clock = {"unit": target.unit, "kind": target.cost_kind, "ticks_per_unit": TICKS_PER_UNIT[target.unit]}
    files.write_text(folder / "etdump.json", json.dumps(clock | dataclasses.asdict(trace)) + "\n")
    labels = [cost.unit, cost.kind]
    _write_csv(
        folder / "operator_stats.csv",
        [
            "position",
            "operator",
            "category",
            "delegated",
            "cost",
            "unit",
            "kind",
            "share",
            "sme_instructions",
            "kernels",
        ],
        (
            [
                index,
                each.name,
                each.category,
                each.delegated,
                each.cost,
                *labels,
                round(each.cost / cost.median, 6),
                each.sme_instructions,
                " ".join(each.kernels),
            ]
            for index, each in enumerate(cell.operators)
        ),
    )
    counts = Counter(each.category for each in cell.operators)
    _write_csv(
        folder / "category_stats.csv",
        ["category", "operators", "cost", "unit", "kind", "share"],
        (
            [name, counts[name], total, *labels, round(total / cost.median, 6)]
            for name, total in operators.by_category(cell.operators).items()
        ),
    )


def save_results(results: Results) -> None:
    cells = {cell.id: cell for cell in results.cells}
    reports: dict[str, list[str]] = defaultdict(list)
    for each in results.comparisons:
        text = tables.comparison_report(each, cells[each.baseline], cells[each.candidate])
        for side in (each.baseline, each.candidate):
            reports[cells[side].directory or ""].append(text)
    for folder, texts in reports.items():
        files.write_text(Path(folder, "comparison_report.txt"), "\n\n".join(texts))
    files.write_text(Path(results.directory, RESULTS), json.dumps(results.to_json(), indent=1) + "\n")


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *([_inert(each) for each in row] for row in rows)])
    files.write_text(path, text.getvalue())


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
