"""What the reports say of a gate, worded once so that every format agrees."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from orchestrator.analysis.metrics import METRICS
from orchestrator.analysis.tables import with_unit
from orchestrator.report import locations
from orchestrator.report.text import counted
from orchestrator.results import Results
from orchestrator.results.gate import Check, Gate, Standing

HEADER = ("Cell", "Metric", "Baseline", "Now", "Change", "Allowed")
_COUNTED: dict[Standing, str] = {"regressed": "regressed", "improved": "improved", "held": "unchanged"}
_ACCEPT = "To accept a loss of coverage, list the cell in the gate's `waive_coverage`, or save a new baseline."


def headline(gate: Gate) -> str:
    if gate.sha256 is None:
        return f"Nothing was gated: there is no baseline {gate.baseline} yet."
    verdicts = Counter(check.verdict for check in gate.checks)
    if set(verdicts) <= {"not compared"}:
        return f"Nothing was gated: no cell could be compared with {gate.baseline}."
    counts = ", ".join(f"{verdicts[verdict]:,} {word}" for verdict, word in _COUNTED.items() if verdicts[verdict])
    left_out = f"; {verdicts['not compared']:,} not compared" * bool(verdicts["not compared"])
    return f"The gate {'passed' if gate.passed else 'failed'} against {gate.baseline}. Checks: {counts}{left_out}."


def rows(results: Results) -> list[tuple[str, ...]]:
    """For each check that moved, the regressions first, under HEADER."""
    assert results.gate
    cached = {cell.id for cell in results.cells if cell.cost and cell.cost.cached}
    moved = [*results.gate.regressions, *(check for check in results.gate.checks if check.verdict == "improved")]
    found: list[tuple[str, ...]] = []
    for check in moved:
        before, after = _values(check)
        after += " (cached)" * (check.metric == "cost" and check.cell in cached)
        found.append(
            (check.cell, check.metric, before, after, f"{_change(check)} {check.verdict}".strip(), _allowed(check))
        )
    return found


def regression(check: Check) -> str:
    before, after = _values(check)
    if check.metric == "outcome":
        return f"{check.cell}: it passed, and now fails"
    if check.metric == "coverage":
        return f"{check.cell}: {check.reason}"
    change = f"{_change(check)}, " * bool(check.before)
    moved = "fell" if METRICS[check.metric].higher_is_better else "rose"
    told = f"{check.cell}: {check.metric} {moved} from {before} to {after} ({change}where {_allowed(check)} is allowed)"
    return ". ".join(filter(None, (told, locations.moved(check.modules, check.unit))))


def movements(gate: Gate) -> Iterator[str]:
    """For each cost that is among the `rows`, the modules that moved."""
    for check in (*gate.regressions, *(check for check in gate.checks if check.verdict == "improved")):
        if check.modules:
            yield f"{check.cell}: {locations.moved(check.modules, check.unit)}"


def losses(gate: Gate) -> Iterator[str]:
    """What `rows` has no room for: how each cell's coverage was lost."""
    lost = [check for check in gate.regressions if check.metric == "coverage"]
    for cells, _, _, reason in _by_reason(lost):
        yield f"{cells}: {reason}."


def notes(gate: Gate) -> Iterator[str]:
    """Why checks were not made, or were let pass, and how to accept lost coverage."""
    lost = {check.cell for check in gate.regressions if check.metric == "coverage"}
    if lost:
        yield _ACCEPT
    others = [check for check in gate.checks if check.verdict != "regressed" and check.cell not in lost]
    for cells, metric, verdict, reason in _by_reason(others):
        what = "" if metric == "outcome" else f"{metric} "
        fate = "moved past its threshold, but" if verdict == "held" else "not compared, since"
        yield f"{cells}: {what}{fate} {reason}."


def _by_reason(checks: Iterable[Check]) -> Iterator[tuple[str, str, str, str]]:
    """The cells, metric, verdict and reason of those that have one. Cells that share all three are told once."""
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for check in checks:
        if check.reason:
            groups[check.metric, check.verdict, check.reason].append(check.cell)
    for shared, (first, *others) in groups.items():
        yield first + f" and {counted(len(others), 'more cell')}" * bool(others), *shared


def _values(check: Check) -> tuple[str, str]:
    if check.metric == "coverage":
        return "covered", "lost"
    if check.before is None or check.after is None:
        return ("passed", "failed") if check.verdict == "regressed" else ("failed", "passed")
    return with_unit(check.before, check.unit), with_unit(check.after, check.unit)


def _change(check: Check) -> str:
    return "" if check.change is None else f"{check.change:+,.1%}"


def _allowed(check: Check) -> str:
    if check.threshold is None:
        return "-"
    sign = "-" if METRICS[check.metric].higher_is_better else "+"
    return f"{sign}{check.threshold * 100:g}%"
