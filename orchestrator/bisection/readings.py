"""From what a step or a cell gave to what the question asks about."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict

from orchestrator.analysis import regressions, tables
from orchestrator.analysis.operators import family
from orchestrator.analysis.tables import with_unit
from orchestrator.bisection import script
from orchestrator.bisection.questions import OUTCOME, PASSED, Question, Reading, cause
from orchestrator.errors import InfrastructureError
from orchestrator.results import CellResult
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import BuiltRunner

_MEMORY_NOISE = 0.02  # A process's peak moves by some pages from run to run.


def of_failure(question: Question, reason: str) -> Reading:
    return Reading(seen=reason, outcome=cause(reason) if question.kind == OUTCOME else None)


def of_export(question: Question, model: Exported) -> Reading:
    is_size = question.kind == "pte_size"
    size = model.pte.size + (model.weights.size if model.weights else 0)
    reading = of_value(size, "bytes") if is_size else of_value(len(model.program.main.delegates), "delegates")
    return _with_program(reading, model)


def of_runner(built: BuiltRunner) -> Reading:
    """The program with its own libraries, and without the system's. Of firmware, its flash."""
    if built.footprint:
        return of_value(built.footprint.flash, "bytes")
    if built.stripped_size and built.registered is None:  # From source, it keeps symbols that nobody ships.
        return of_value(built.stripped_size, "bytes")
    sizes = [blob.size for name, blob in built.files.items() if name.startswith("root/runner/")]
    return of_value(sum(sizes), "bytes") if sizes else Reading(seen="the build made no runner")


def of_status(status: int, about: Reading) -> Reading:
    outcome = None if status == script.SKIP else "failed" if status else PASSED
    seen = f"the command exited with status {status}"
    return dataclasses.replace(about, seen=seen, outcome=outcome, value=None, unit=None)


def of_cell(question: Question, cell: CellResult, model: Exported) -> Reading:
    """A fault of the infrastructure is raised."""
    if cell.status == "error":
        remedy = f"{cell.remedy or ''} The same bisect goes on from here.".strip()
        raise InfrastructureError(f"{cell.reason} (while testing {cell.revision})", remedy)
    costs: dict[str, float] = defaultdict(float)
    for operator in cell.operators:
        costs[family(operator.name)] += operator.cost
    return dataclasses.replace(
        _with_program(_asked_of(question, cell), model),
        costs=dict(costs),
        cost_unit=tables.measure(cell.cost) if cell.cost else "",
        notes=tables.notes(cell),
        directory=cell.directory,
    )


def of_value(value: float, unit: str) -> Reading:
    return Reading(seen=with_unit(value, unit), value=value, unit=unit)


def _asked_of(question: Question, cell: CellResult) -> Reading:
    if question.kind == "max_error" and cell.max_error is not None:  # Beyond the tolerance, too.
        return of_value(cell.max_error, "")
    if question.kind == "score" and cell.score:  # Below `min_score`, too.
        return of_value(cell.score.value, "")
    if cell.status != "passed":
        return of_failure(question, cell.reason or cell.status)
    if not question.is_metric:
        return Reading(seen=PASSED, outcome=PASSED)
    if question.kind == "max_error":
        return Reading(seen="its outputs are unchecked, so it has no max_error")
    if question.kind == "score":
        return Reading(seen="it has no score: the model has no `metric`, or this target does not compute it")
    if question.kind in ("memory", "planned_memory"):
        return _of_memory((regressions.memory if question.kind == "memory" else regressions.planned_memory)(cell))
    if not cell.cost:
        return Reading(seen="it gives no cost")
    if (share := question.share(cell.cost.median, cell.operators)) is None:
        return Reading(seen="its runner does not trace, so it has no operator table")
    spread = (max(cell.cost.samples) - min(cell.cost.samples)) * share / (cell.cost.median or 1)
    return dataclasses.replace(of_value(share, tables.measure(cell.cost)), noise=spread)


def _of_memory(used: regressions.Figure | None) -> Reading:
    if not used:
        return Reading(seen="it does not tell its memory")
    return dataclasses.replace(of_value(used.value, used.unit), noise=used.value * _MEMORY_NOISE * used.of_device)


def _with_program(reading: Reading, model: Exported) -> Reading:
    method = model.program.main
    return dataclasses.replace(reading, kernels=method.operators, delegates=dict(Counter(method.delegates)))
