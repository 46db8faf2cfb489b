"""Holds a cell's sizes against the manifest's budgets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping

from orchestrator.analysis import tradeoffs
from orchestrator.results import CellResult, Runner

REMEDY = "Make it smaller, or change `budgets`."


def _planned(cell: CellResult) -> int | None:
    """Of the method that plans the most."""
    totals = Counter[str]()
    for arena in cell.arenas:
        totals[arena.method] += arena.size
    return max(totals.values(), default=0) if cell.pte else None


# By its key in the manifest: what it is called, and its figure once that is known.
_FIGURES: dict[str, tuple[str, Callable[[CellResult], int | None]]] = {
    "model_size": ("the model", lambda cell: tradeoffs.size(cell) if cell.pte else None),
    "planned_memory": ("the planned memory", _planned),
    "runner_size": ("the stripped runner", lambda cell: cell.runner.stripped_size if cell.runner else None),
    "peak_memory": ("the peak memory", lambda cell: cell.peak_memory),
    "flash": ("flash", lambda cell: cell.footprint.flash if cell.footprint else None),
    "ram": ("RAM", lambda cell: cell.footprint.ram if cell.footprint else None),
}


def breach(cell: CellResult, budgets: Mapping[str, int], is_over: bool) -> str | None:
    """The first that is exceeded so far. When the cell `is_over`, one that was never measured counts too."""
    for key, allowed in budgets.items():
        name, read = _FIGURES[key]
        if (figure := read(cell)) is None:
            if is_over:
                return f"the budget `{key}` cannot be checked: this cell does not measure {name}"
        elif figure > allowed:
            return _excess(key, figure, allowed)
    return None


def breach_by_runner(runner: Runner, budgets: Mapping[str, int]) -> str | None:
    """For one that is only built."""
    used = runner.footprint
    figures = {"runner_size": runner.stripped_size, "flash": used and used.flash, "ram": used and used.ram}
    over = (
        _excess(key, figure, allowed) for key, allowed in budgets.items() if (figure := figures.get(key) or 0) > allowed
    )
    return next(over, None)


def _excess(key: str, figure: int, allowed: int) -> str:
    return f"{_FIGURES[key][0]} takes {figure:,} bytes, {figure - allowed:,} over its budget `{key}` of {allowed:,}"
