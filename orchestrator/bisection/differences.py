"""What differs between the two revisions at a boundary."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from orchestrator.analysis.tables import with_unit
from orchestrator.bisection.questions import Reading
from orchestrator.results import Change

# Of the whole inference. A timed operator always moves a little.
_NOTICEABLE = {"measured": 0.05, "other": 0.001}


def between(before: Mapping[str, str | None], after: Mapping[str, str | None]) -> tuple[Change, ...]:
    changes = (Change(name, before.get(name), after.get(name)) for name in sorted(before.keys() | after.keys()))
    return tuple(each for each in changes if each.before != each.after)


def operators(before: Reading, after: Reading, timed_in_turns: bool) -> tuple[Change, ...]:
    """In the .pte, and then in cost, largest first. Timings that were not taken for comparison are left out."""
    in_file = between(_program(before), _program(after)) if None not in (before.kernels, after.kernels) else ()
    is_fair = timed_in_turns or not after.cost_unit.startswith("measured")
    return (*in_file, *(_costs(before, after) if is_fair and before.costs and after.costs else ()))


def _program(reading: Reading) -> dict[str, str]:
    delegates = {name: with_unit(count, "delegates") for name, count in reading.delegates.items()}
    return dict.fromkeys(reading.kernels or (), "a kernel") | delegates


def _costs(before: Reading, after: Reading) -> Iterator[Change]:
    least = sum(before.costs.values()) * _NOTICEABLE["measured" if after.cost_unit.startswith("measured") else "other"]
    moves = {name: abs(after.costs.get(name, 0) - before.costs.get(name, 0)) for name in before.costs | after.costs}
    for name in sorted(moves, key=lambda each: -moves[each]):
        if moves[name] > least:
            yield Change(
                name,
                *(
                    with_unit(each.costs[name], each.cost_unit) if name in each.costs else None
                    for each in (before, after)
                ),
            )
