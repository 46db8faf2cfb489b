"""Results as CSV: the whole matrix, and one cell's operators and categories."""

from __future__ import annotations

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from orchestrator.analysis import tables
from orchestrator.analysis.metrics import model_size
from orchestrator.analysis.operators import by_category
from orchestrator.report.text import printable

if TYPE_CHECKING:
    from orchestrator.results import AnalyzedCell, CellResult, Comparison, Cost, Operator, Origin, Results

_NAMES = ("id", "revision", "commit", "model", "export", "experiment", "threads", "mode", "target", "status")
_COST = ("unit", "kind", "cached", "median", "p90", "load", "first")
_FACTS = ("peak_memory", "max_error", "delegated_share", "sme_instructions")
_GENERATION = ("first_token", "per_token", "tokens_per_second", "agreeing", "text")
_ORIGIN = ("module", "source", "op", "macs", "bytes", "attribution")
_MATRIX = (
    *(*_NAMES, *_COST, "samples", "processes", *_FACTS, "baseline", "baseline_cached", "ratio", "ratio_low"),
    *("ratio_high", "verdict", "kernels", "device", "device_sme2", "torch", "pte_sha256", "preset", "route", "sealed"),
    *("runner_sha256", "uncommitted", "reason", "notes", "npu", "footprint", "flash", "ram", "dram"),
    *("model_size", "sqnr", "score", "unbeaten", *_GENERATION),
    *("check", "weaknesses", "raised_tolerance", "metric", "eager_score", "min_score", "comparison", "unbeaten_by"),
)


def matrix(results: Results) -> str:
    """A row for each cell, and another for each further cell that it is compared with."""
    cells = {cell.id: cell for cell in results.cells}
    against: dict[str, list[Comparison]] = defaultdict(list)
    for comparison in results.comparisons:
        against[comparison.candidate].append(comparison)
    rows = []
    for cell in results.cells:
        for extra in [_compared(pair, cell, cells[pair.baseline]) for pair in against[cell.id]] or [{}]:
            row = _cell(cell) | extra
            rows.append([row.get(name) for name in _MATRIX])
    return _table(_MATRIX, rows)


def operator_stats(operators: Sequence[Operator], cost: Cost) -> str:
    return _table(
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
            *_ORIGIN,
            "origins",
        ],
        (
            [
                index,
                operator.name,
                operator.category,
                operator.delegated,
                *_share(operator.cost, cost),
                operator.sme_instructions,
                " ".join(operator.kernels),
                *(getattr(operator, name) for name in _ORIGIN),
                "; ".join(map(_origin, operator.origins)),
            ]
            for index, operator in enumerate(operators)
        ),
    )


def category_stats(operators: Sequence[Operator], cost: Cost) -> str:
    counts = Counter(operator.category for operator in operators)
    return _table(
        ["category", "operators", "cost", "unit", "kind", "share"],
        ([name, counts[name], *_share(total, cost)] for name, total in by_category(operators).items()),
    )


def source_operators(cell: AnalyzedCell) -> str:
    """A row for each source operator. `first` and `last` are the positions in operator_stats.csv that its call has."""
    return _table(
        ["instruction", "backend", "first", "last", "source", "module", "line"],
        (
            [
                call.instruction,
                call.backend,
                call.operators[0],
                call.operators[-1],
                source.name,
                source.module,
                source.line,
            ]
            for call in cell.calls
            for source in call.sources
        ),
    )


def _origin(origin: Origin) -> str:
    return " ".join(filter(None, (origin.op, origin.module, origin.source)))


def _share(part: float, whole: Cost) -> list[object]:
    """The columns `cost`, `unit`, `kind` and `share`."""
    return [part, whole.unit, whole.kind, round(part / whole.median, 6) if whole.median else None]


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *([_inert(value) for value in row] for row in rows)])
    return text.getvalue()


def _cell(cell: CellResult) -> dict[str, object]:
    row = {name: getattr(cell, name) for name in (*_NAMES, *_FACTS, "torch", "reason", "npu")}
    row |= {
        "kernels": " ".join(cell.kernels),
        "uncommitted": "; ".join(cell.uncommitted),
        "notes": " ".join(cell.notes),
    }
    if cost := cell.cost:
        row |= {name: getattr(cost, name) for name in _COST}
        row |= {"samples": len(cost.samples), "processes": len(cost.process_medians)}
    if used := cell.footprint:
        row |= {"footprint": used.kind, "flash": used.flash, "ram": used.ram, "dram": used.dram}
    if cell.generation:
        row |= {name: getattr(cell.generation, name) for name in _GENERATION}
    if cell.device:
        row |= {"device": cell.device.name, "device_sme2": cell.device.sme2}
    if cell.pte:
        row |= {"pte_sha256": cell.pte.sha256, "model_size": model_size(cell)}
    row |= {"sqnr": cell.sqnr, "score": cell.score and cell.score.value, "unbeaten": cell.unbeaten}
    row |= {"check": cell.check, "weaknesses": " ".join(cell.weaknesses), "raised_tolerance": cell.raised_tolerance}
    if score := cell.score:
        row |= {"metric": score.name, "eager_score": score.eager, "min_score": score.minimum}
    if cost and cell.unbeaten is not None:
        row["unbeaten_by"] = f"size, error and {tables.measure(cost)}"
    if runner := cell.runner:
        row |= {"preset": runner.preset, "route": runner.route, "sealed": runner.sealed, "runner_sha256": runner.sha256}
    return row


def _compared(comparison: Comparison, candidate: CellResult, baseline: CellResult) -> dict[str, object]:
    low, high = comparison.interval or (None, None)
    return {
        "baseline": baseline.id,
        "baseline_cached": baseline.cost and baseline.cost.cached,
        "ratio": comparison.ratio,
        "ratio_low": low,
        "ratio_high": high,
        "verdict": comparison.verdict,
        "comparison": candidate.cost and tables.outcome(comparison, candidate.cost.unit),
        "notes": " ".join((*candidate.notes, *comparison.notes)),
    }


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
