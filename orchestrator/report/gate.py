"""What the reports say of a gate, worded once so that every format agrees."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from orchestrator.bisection.questions import amount
from orchestrator.report.text import counted
from orchestrator.results import Results
from orchestrator.results.gate import Check, Gate

HEADER = ("Cell", "Metric", "Baseline", "Now", "Change", "Allowed")


def headline(gate: Gate) -> str:
    if gate.sha256 is None:
        return f"Nothing was gated: there is no baseline {gate.baseline} yet."
    verdicts = Counter(each.verdict for each in gate.checks)
    if set(verdicts) <= {"not compared"}:
        return f"Nothing was gated: no cell could be held against {gate.baseline}."
    counts = ", ".join(f"{verdicts[each]:,} {each}" for each in ("regressed", "improved", "held") if verdicts[each])
    left_out = f"; {verdicts['not compared']:,} not compared" * bool(verdicts["not compared"])
    return f"The gate {'passed' if gate.passed else 'failed'} against {gate.baseline}. Checks: {counts}{left_out}."


def rows(results: Results) -> list[tuple[str, ...]]:
    """For each check that moved, the regressions first, under HEADER."""
    assert results.gate
    cached = {cell.id for cell in results.cells if cell.cost and cell.cost.cached}
    moved = [*results.gate.regressions, *(each for each in results.gate.checks if each.verdict == "improved")]
    found: list[tuple[str, ...]] = []
    for each in moved:
        before, after = _values(each)
        after += " (cached)" * (each.metric == "cost" and each.cell in cached)
        found.append((each.cell, each.metric, before, after, f"{_change(each)} {each.verdict}".strip(), _allowed(each)))
    return found


def regression(check: Check) -> str:
    before, after = _values(check)
    if check.metric == "outcome":
        return f"{check.cell}: it passed, and now fails"
    change = f"{_change(check)}, " * bool(check.before)
    return f"{check.cell}: {check.metric} rose from {before} to {after} ({change}where {_allowed(check)} is allowed)"


def notes(gate: Gate) -> Iterator[str]:
    """Why checks were not made, or were let pass. Those with one reason are told once."""
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in gate.checks:
        if each.reason and each.verdict != "regressed":
            groups[each.metric, each.verdict, each.reason].append(each.cell)
    for (metric, verdict, reason), (first, *others) in groups.items():
        cells = first + f" and {counted(len(others), 'more cell')}" * bool(others)
        what = "" if metric == "outcome" else f"{metric} "
        fate = "moved past its threshold, but" if verdict == "held" else "not compared, since"
        yield f"{cells}: {what}{fate} {reason}."


def _values(check: Check) -> tuple[str, str]:
    if check.before is None or check.after is None:
        return ("passed", "failed") if check.verdict == "regressed" else ("failed", "passed")
    return amount(check.before, check.unit), amount(check.after, check.unit)


def _change(check: Check) -> str:
    return f"{check.after / check.before - 1:+.1%}" if check.before and check.after is not None else ""


def _allowed(check: Check) -> str:
    return "-" if check.threshold is None else f"+{check.threshold * 100:g}%"
