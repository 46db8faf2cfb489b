"""What the reports say of a place in the model: a module, a hint, or the modules that moved."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.analysis import modules, tables
from orchestrator.results import Hint, Operator
from orchestrator.results.movement import Movement

_MOST_MOVED = 3
_NOT_MODULES = {
    modules.TOP: "in the top module",
    modules.OVERHEAD: "in the overhead between operators",
    modules.UNKNOWN: "in rows whose module is not known",
}


def operator(op: str | None) -> str:
    return (op or "").removeprefix("aten::")


def module(name: str, op: str | None) -> str:
    """With its operator, since a step of a `Sequential` has only a number."""
    return f"{name} ({operator(op)})" if op else name


def place(name: str | None, source: str | None, op: str | None = None) -> str:
    """Such as `in module layer.*.attention (bmm) at model.py:41`, without what is not known."""
    within = name and module(_NOT_MODULES.get(name, f"in module {name}"), op)
    return " ".join(filter(None, (within, source and f"at {source}")))


def of_row(row: Operator) -> str:
    """What the model wrote that a row comes from, and how sure that is. Empty if nothing is known."""
    held = dict.fromkeys(operator(origin.op) for origin in row.origins if origin.op)
    if row.attribution == "fused":
        return " + ".join(held)
    if row.attribution == "added":
        return f"added for {operator(row.op)}" if row.op else "added by lowering"
    if len(held) > 1:
        return f"one of {', '.join(held)}"
    return operator(row.op)


def candidates(row: Operator) -> list[str]:
    """The places that an uncertain row may come from, unless they are all the same."""
    if row.attribution != "uncertain" or (row.module and row.source):
        return []
    places = (" at ".join(filter(None, (origin.module, origin.source))) for origin in row.origins)
    return list(filter(None, dict.fromkeys(places)))


def of_hint(hint: Hint) -> str:
    """Empty if it has no one place."""
    return place(hint.module, hint.source)


def share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.095 else f"{fraction:.1%}"


def difference(movement: Movement, unit: str) -> str:
    """`unit` is a cost's, such as `ms`."""
    return ("+" if movement.change > 0 else "-") + tables.amount(abs(movement.change), unit)


def moved(movements: Sequence[Movement], measure: str) -> str:
    """One sentence, or nothing if none moved. `measure` is the kind and the unit, such as `emulated instructions`."""
    if not movements:
        return ""
    unit = measure.rpartition(" ")[2]
    told = [f"{module(one.module, one.op)} {difference(one, unit)}{_fate(one)}" for one in movements[:_MOST_MOVED]]
    if more := len(movements) - len(told):
        told.append(f"and {more:,} more")
    return f"Modules that moved, in {measure}: {'; '.join(told)}."


def _fate(movement: Movement) -> str:
    if movement.before is None:
        return ", new"
    return ", gone" if movement.after is None else ""
