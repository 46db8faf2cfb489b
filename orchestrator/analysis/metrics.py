"""The figures that gates, budgets and bisects judge: what each is called, what it needs, and how it is read.

A new one is a row in METRICS. Give it a key in `manifest/schema/limits.py` if it has a gate or a budget.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from orchestrator.analysis import tables

if TYPE_CHECKING:
    from orchestrator.formats.pte import Program
    from orchestrator.results import CellResult, Runner
    from orchestrator.results.gate import Gated

Needs = Literal["export", "runner", "run"]
Source = Literal["export", "compiled runner", "footprint", "timed process", "run"]

BUDGET_REMEDY = "Make it smaller, or change `budgets`."


class Figure(NamedTuple):
    """One that is `of_device` was read off real hardware: it is true there alone, and it varies."""

    value: float
    unit: str
    of_device: bool = False


class MetricDefinition(NamedTuple):
    title: str
    """What a sentence calls it."""
    unit: str
    """Empty for a plain number, and where it differs by cell. A Figure's own may say more, as `linked bytes` does."""
    source: Source
    """What a cell must have for it to be measured."""
    read: Callable[[CellResult], Figure | None]
    gate: Gated | None = None
    """Its key under `gate`, which is also its name in METRICS."""
    budget: str | None = None
    """Its key under `budgets`."""
    bisect: bool = False
    """`bisect --metric` takes its name in METRICS."""
    higher_is_better: bool = False
    survives_failure: bool = False
    """It means something in a cell that failed, too."""
    is_optional: bool = False
    """Its absence neither breaks a budget nor counts as lost coverage."""
    when_absent: str = ""
    """Why a cell that passed may lack it."""
    of_program: Callable[[Program, int], int] | None = None
    """Reads it without a cell, from a program and the size of its files."""
    of_runner: Callable[[Runner], Figure | None] | None = None
    """Reads it without a cell, from a runner that is only built."""

    @property
    def needs(self) -> Needs:
        """The steps that it takes to read it."""
        if self.of_program:
            return "export"
        return "runner" if self.of_runner else "run"


def model_size(cell: CellResult) -> int:
    """Of all that is shipped: the .pte and its weights."""
    return sum(file.size for file in (cell.pte, cell.weights) if file)


def _bytes(count: int | None) -> Figure | None:
    return None if count is None else Figure(count, "bytes")


def _delegates(cell: CellResult) -> Figure | None:
    return Figure(sum(share.partitions for share in cell.delegation), "delegates") if cell.delegation else None


def _runner_size(runner: Runner) -> Figure | None:
    """The program with its own libraries, and without the system's. Of firmware, its flash."""
    if not runner.size:
        return None
    if runner.footprint:
        return Figure(runner.footprint.flash, "bytes of flash")
    if runner.route == "source" and runner.stripped_size:  # It keeps its symbols for our sake, and nobody ships those.
        return _bytes(runner.stripped_size)
    return _bytes(runner.size + (runner.libraries_size or 0))


def _flash(owner: CellResult | Runner) -> Figure | None:
    return _bytes(owner.footprint.flash) if owner.footprint else None


def _ram(owner: CellResult | Runner) -> Figure | None:
    return _bytes(owner.footprint.ram) if owner.footprint else None


def _planned_memory(cell: CellResult) -> Figure | None:
    """Of the method that plans the most."""
    methods = Counter[str]()
    for arena in cell.arenas:
        methods[arena.method] += arena.size
    return _bytes(max(methods.values(), default=None))


def _peak_memory(cell: CellResult) -> Figure | None:
    return Figure(cell.peak_memory, "measured bytes", of_device=True) if cell.peak_memory else None


def _memory(cell: CellResult) -> Figure | None:
    if used := cell.footprint:
        return Figure(used.ram + used.dram, f"{used.kind} bytes")
    return _peak_memory(cell)


def _cost(cell: CellResult) -> Figure | None:
    cost = cell.cost
    return Figure(cost.median, tables.measure(cost), of_device=cost.kind == "measured") if cost else None


METRICS = {
    "pte_size": MetricDefinition(
        "the model",
        "bytes",
        "export",
        lambda cell: _bytes(model_size(cell)) if cell.pte else None,
        gate="pte_size",
        budget="model_size",
        bisect=True,
        of_program=lambda program, size: size,
    ),
    "delegates": MetricDefinition(
        "the delegates",
        "delegates",
        "export",
        _delegates,
        bisect=True,
        of_program=lambda program, size: len(program.main.delegates),
    ),
    "runner_size": MetricDefinition(
        "the runner",
        "bytes",
        "compiled runner",
        lambda cell: _runner_size(cell.runner) if cell.runner else None,
        gate="runner_size",
        bisect=True,
        when_absent="the build made no runner",
        of_runner=_runner_size,
    ),
    "stripped_size": MetricDefinition(
        "the stripped runner",
        "bytes",
        "compiled runner",
        lambda cell: _bytes(cell.runner.stripped_size) if cell.runner else None,
        budget="runner_size",
        of_runner=lambda runner: _bytes(runner.stripped_size),
    ),
    "planned_memory": MetricDefinition(
        "the planned memory",
        "bytes",
        "export",
        _planned_memory,
        gate="planned_memory",
        budget="planned_memory",
        bisect=True,
        is_optional=True,
        when_absent="it plans no memory",
    ),
    "memory": MetricDefinition(
        "the memory", "bytes", "run", _memory, gate="memory", bisect=True, when_absent="it does not tell its memory"
    ),
    "peak_memory": MetricDefinition("the peak memory", "bytes", "timed process", _peak_memory, budget="peak_memory"),
    "flash": MetricDefinition("flash", "bytes", "footprint", _flash, budget="flash", of_runner=_flash),
    "ram": MetricDefinition("RAM", "bytes", "footprint", _ram, budget="ram", of_runner=_ram),
    "max_error": MetricDefinition(
        "the largest error",
        "",
        "run",
        lambda cell: None if cell.max_error is None else Figure(cell.max_error, ""),
        gate="max_error",
        bisect=True,
        survives_failure=True,
        is_optional=True,  # The loss of the output check is reported by itself.
        when_absent="its outputs are unchecked, so it has no max_error",
    ),
    "score": MetricDefinition(
        "the score",
        "",
        "run",
        lambda cell: Figure(cell.score.value, "") if cell.score else None,
        gate="score",
        bisect=True,
        higher_is_better=True,
        survives_failure=True,
        when_absent="it has no score: the model has no `metric`, or this target does not compute it",
    ),
    "cost": MetricDefinition("the cost", "", "run", _cost, gate="cost", bisect=True, when_absent="it gives no cost"),
}
BY_BUDGET = {metric.budget: metric for metric in METRICS.values() if metric.budget}


def over_budget(cell: CellResult, budgets: Mapping[str, int], is_over: bool) -> str | None:
    """Describes the first budget that is exceeded so far. Once the cell `is_over`, one never measured counts too."""
    for key, allowed in budgets.items():
        metric = BY_BUDGET[key]
        figure = metric.read(cell)
        if figure and figure.value > allowed:
            return _excess(key, figure, allowed)
        if not figure and is_over and not metric.is_optional:
            return f"the budget `{key}` cannot be checked: this cell does not measure {metric.title}"
    return None


def runner_over_budget(runner: Runner, budgets: Mapping[str, int]) -> str | None:
    """For a runner that is only built."""
    for key, allowed in budgets.items():
        read = BY_BUDGET[key].of_runner
        if read and (figure := read(runner)) and figure.value > allowed:
            return _excess(key, figure, allowed)
    return None


def _excess(key: str, figure: Figure, allowed: int) -> str:
    over = figure.value - allowed
    return f"{BY_BUDGET[key].title} takes {figure.value:,} bytes, {over:,} over its budget `{key}` of {allowed:,}"
