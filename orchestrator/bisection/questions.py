"""What a bisect looks for, how that is read from a step or a cell, and which end a reading resembles."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.analysis import movement, tables
from orchestrator.analysis.metrics import METRICS, MetricDefinition, Needs
from orchestrator.analysis.operators import category, family
from orchestrator.analysis.tables import with_unit
from orchestrator.bisection.search import Ancestry
from orchestrator.errors import InfrastructureError, InputError, suggest
from orchestrator.results import CellResult, Operator, Runner
from orchestrator.results.bisection import Likeness, Side
from orchestrator.steps.export import Exported

OUTCOME = "outcome"
COMMAND = "command"
PASSED = "passed"
NOTHING = 1e-9  # The time of an operator that is absent, since ratios are taken.
_METRICS = [name for name, metric in METRICS.items() if metric.bisect]
_PARTS = ("operator", "category")
# Sizes, lines, addresses and made-up names move from commit to commit. Statuses and error codes say what went wrong.
_INCIDENTAL = re.compile(
    r"(status \d+\b|0x[0-9a-f]{1,2}\b)|\b0x[0-9a-f]+|\b[0-9a-f]{12,}\b|(?<![\w.])\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?"
    r"|(?<=/tmp/tmp)\w+|(?<=[a-z])_\d+\b"
)

_MEMORY_NOISE = 0.02  # A process's peak moves by some pages from run to run.


@dataclass(frozen=True)
class Question:
    """`kind` is OUTCOME, COMMAND, a metric, `operator` or `category`. `argument` is the command or the name."""

    kind: str
    argument: str = ""

    @classmethod
    def asked(cls, metric: str | None, run: str | None) -> Question:
        if run is not None:
            if metric is not None:
                raise InputError("--metric and --run ask different questions", "Give one of them.")
            if not run.strip() or "\0" in run:
                raise InputError("--run names no command", "Write it as you would in a shell, in quotes.")
            return cls(COMMAND, run)
        if metric is None:
            return cls(OUTCOME)
        kind, _, name = (part.strip() for part in metric.partition(":"))
        if (kind in _METRICS and not name) or (kind in _PARTS and name):
            return cls(kind, name)
        raise InputError(f"unknown metric '{metric}'", suggest(metric, [*_METRICS, *(f"{p}:NAME" for p in _PARTS)]))

    def __str__(self) -> str:
        return f"{self.kind}:{self.argument}" if self.kind in _PARTS else self.kind

    @property
    def metric(self) -> MetricDefinition:
        """Only for a question that `is_metric`. An operator's or a category's is the cost."""
        return METRICS["cost" if self.is_cost else self.kind]

    @property
    def needs(self) -> Needs:
        return self.metric.needs if self.is_metric else "run"

    @property
    def is_metric(self) -> bool:
        return self.kind not in (OUTCOME, COMMAND)

    @property
    def is_cost(self) -> bool:
        return self.kind in ("cost", *_PARTS)

    def share(self, total: float, operators: Sequence[Operator]) -> float | None:
        """The part of an inference's cost that it asks about. None if that takes a table, and there is none."""
        if self.kind == "cost":
            return total
        return sum(operator.cost for operator in operators if self._covers(operator)) if operators else None

    def _covers(self, operator: Operator) -> bool:
        """A family is matched too, since a label changes with its kernel."""
        names = [operator.category] if self.kind == "category" else [operator.name, family(operator.name)]
        return _plain(self.argument) in map(_plain, names)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What one test showed: a metric's `value`, or else an `outcome`. With neither, `seen` says why not.

    `noise` is how far the value moves between inferences. `kernels` and `delegates` are the .pte's, if there is one.
    `costs` has each family of operators, in `cost_unit`, and `modules` each module's `OwnCost`. They vary from run
    to run if it `is_timed`.
    """

    seen: str
    value: float | None = None
    unit: str | None = None
    outcome: str | None = None
    noise: float = 0
    is_unclear: bool = False
    is_cached: bool = False
    kernels: Sequence[str] | None = None
    delegates: dict[str, int] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    modules: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # A checkpoint gives lists back.
    cost_unit: str = ""
    is_timed: bool = False
    notes: Sequence[str] = ()
    directory: str | None = None

    @property
    def is_usable(self) -> bool:
        return self.value is not None or self.outcome is not None


def cause(reason: str) -> str:
    """Equal for two failures of one cause. A graph's first node of a name has no number, and later ones have."""
    return _INCIDENTAL.sub(lambda found: found[1] or "#" * (found[0][0] != "_"), reason)


def are_alike(good: Reading, bad: Reading) -> bool:
    if good.value is None or bad.value is None:
        return good.outcome == bad.outcome
    return abs(good.value - bad.value) <= max(good.noise, bad.noise)


def likeness(reading: Reading, good: Reading, bad: Reading) -> Likeness:
    """A value is like the nearer end. Half-way, it has left the good one."""
    if reading.is_unclear:
        return "inconclusive"
    if reading.value is not None and good.value is not None and bad.value is not None:
        return "good" if abs(reading.value - good.value) < abs(reading.value - bad.value) else "bad"
    if reading.outcome is None:
        return "untestable"
    if reading.outcome == bad.outcome:
        return "bad"
    return "good" if reading.outcome == good.outcome else "untestable"


def side(new_export: bool | None, new_runtime: bool | None) -> Side:
    """Given whether each of them shows the change beside the other's old version. None where it could not be run."""
    if new_export is None or new_runtime is None:
        if new_export is new_runtime:
            return "unknown"
        return "export" if new_export or new_runtime is False else "runtime"
    if new_export == new_runtime:
        return "either" if new_export else "both"
    return "export" if new_export else "runtime"


def _plain(name: str) -> str:
    return name.removeprefix("aten::").casefold().replace(" ", "_")


def check_related(ancestry: Ancestry, members: Sequence[str], names: Sequence[str]) -> None:
    if members[0] == members[1]:
        raise InputError(f"the ends behave alike: both are {members[0]}", "Name two different revisions.")
    if not ancestry.merge_bases(*members):
        raise InputError(
            f"the histories are unrelated: {names[0]} ({members[0][:12]}) and {names[1]} ({members[1][:12]}) "
            "share no commit",
            "Name two revisions of one repository. If it is a shallow clone, deepen it.",
        )


def check_readings(question: Question, found: Sequence[Reading], names: Sequence[str]) -> None:
    """`found` and `names` are the good end's and the bad end's."""
    for end, reading, name in zip(("good", "bad"), found, names, strict=True):
        if not (reading.is_usable or reading.is_unclear):
            raise InputError(f"the {end} end, {name}, cannot be tested: {reading.seen}", _another(reading))
    good, bad = found
    seen = f"{names[0]}: {good.seen}; {names[1]}: {bad.seen}"
    if question.is_cost and question.argument and max(good.value or 0, bad.value or 0) <= NOTHING:
        families = sorted({*good.costs, *bad.costs})
        known = families if question.kind == "operator" else sorted({*map(category, families)})
        raise InputError(
            f"neither end has a cost for the {question.kind} '{question.argument}'",
            f"They have: {', '.join(known)}. One that takes under a microsecond is timed as nothing.",
        )
    if good.is_unclear or bad.is_unclear:
        remedy = "Raise the experiment's `budget` or `runs`, quieten the machine, or count instructions on qemu."
        raise InputError(f"the ends' timings are inconclusive ({seen})", remedy)
    if are_alike(good, bad):
        remedy = "Move the ends further apart, or look for something else with --metric or --run."
        raise InputError(f"the ends behave alike ({seen})", remedy)
    if good.outcome and PASSED not in (good.outcome, bad.outcome):
        message = f"the good end cannot be tested: it fails too, for another cause ({seen})"
        raise InputError(message, _another(good))


def _another(reading: Reading) -> str:
    return "Choose another end." + (f" Its files are in {reading.directory}." if reading.directory else "")


def of_failure(question: Question, reason: str) -> Reading:
    return Reading(seen=reason, outcome=cause(reason) if question.kind == OUTCOME else None)


def of_export(question: Question, model: Exported) -> Reading:
    metric = question.metric
    assert metric.of_program
    size = model.pte.size + (model.weights.size if model.weights else 0)
    return _with_program(of_value(metric.of_program(model.program, size), metric.unit), model)


def of_runner(question: Question, runner: Runner) -> Reading:
    metric = question.metric
    assert metric.of_runner
    figure = metric.of_runner(runner)
    return of_value(figure.value, metric.unit) if figure else Reading(seen=metric.when_absent)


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
        modules=movement.own_costs(cell.operators),
        cost_unit=tables.measure(cell.cost) if cell.cost else "",
        is_timed=bool(cell.cost and cell.cost.kind == "measured"),
        notes=tables.notes(cell),
        directory=cell.directory,
    )


def of_value(value: float, unit: str) -> Reading:
    return Reading(seen=with_unit(value, unit), value=value, unit=unit)


def _asked_of(question: Question, cell: CellResult) -> Reading:
    figure = question.metric.read(cell) if question.is_metric else None
    if cell.status != "passed" and not (figure and question.metric.survives_failure):
        return of_failure(question, cell.reason or cell.status)
    if not question.is_metric:
        return Reading(seen=PASSED, outcome=PASSED)
    if not figure:
        return Reading(seen=question.metric.when_absent)
    if not (question.is_cost and cell.cost):
        noise = figure.value * _MEMORY_NOISE if figure.of_device else 0
        return dataclasses.replace(of_value(figure.value, figure.unit), noise=noise)
    if (share := question.share(figure.value, cell.operators)) is None:
        return Reading(seen="its runner does not trace, so it has no operator table")
    spread = (max(cell.cost.samples) - min(cell.cost.samples)) * share / (figure.value or 1)
    return dataclasses.replace(of_value(share, figure.unit), noise=spread)


def _with_program(reading: Reading, model: Exported) -> Reading:
    method = model.program.main
    return dataclasses.replace(reading, kernels=method.operators, delegates=dict(Counter(method.delegates)))
