"""Each module's own cost, and which modules moved between two cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from orchestrator.analysis import modules
from orchestrator.results import CellResult, Operator
from orchestrator.results.movement import Movement


class OwnCost(NamedTuple):
    """A module's cost without its children's, with its costliest operator and line."""

    cost: float
    op: str | None
    source: str | None


class _Noise(NamedTuple):
    """What a change must exceed: a part of the whole inference to be told, and a part of one layer to count for it."""

    of_the_whole: float
    of_a_layer: float


_OF_COUNTS = _Noise(0.001, 0.01)
_OF_TIMINGS = _Noise(0.03, 0.1)


def own_costs(rows: Sequence[Operator]) -> dict[str, OwnCost]:
    """By module, in the order in which they first ran. Empty if no row has a module."""
    groups: dict[str, list[Operator]] = defaultdict(list)
    for row in rows:
        groups[modules.module_of(row)].append(row)
    if groups.keys() <= {modules.OVERHEAD, modules.UNKNOWN}:
        return {}
    return {name: own_cost(group) for name, group in groups.items()}


def own_cost(rows: Sequence[Operator]) -> OwnCost:
    """The line is one at which the operator was called."""
    op = next(iter(modules.by_op(rows)), None)
    source = next(iter(modules.by_line(row for row in rows if row.op == op)), None)
    return OwnCost(sum(row.cost for row in rows), op, source)


def moved(before: CellResult, after: CellResult) -> tuple[Movement, ...]:
    """The modules whose cost changed by more than noise, the largest change first. No cost is in two of them.

    Empty unless both cells have modules, and costs of one unit and kind.
    """
    if not (before.cost and after.cost):
        return ()
    if (before.cost.unit, before.cost.kind) != (after.cost.unit, after.cost.kind):
        return ()
    return between(own_costs(before.operators), own_costs(after.operators), varies(before, after))


def varies(*cells: CellResult) -> bool:
    """Whether another run may give other costs. A count repeats exactly only on one thread."""
    return any(cell.threads > 1 or (cell.cost and cell.cost.kind == "measured") for cell in cells)


def between(before: Mapping[str, OwnCost], after: Mapping[str, OwnCost], is_noisy: bool) -> tuple[Movement, ...]:
    """As `moved`, from what `own_costs` gave. A cost that `is_noisy` has to move further.

    The repeats of a layer are told as one if most of them moved, and in one direction.
    """
    if not (before and after):
        return ()
    noise = _OF_TIMINGS if is_noisy else _OF_COUNTS
    names = list({**before, **after})
    folded = modules.fold(names)
    repeats: dict[str, list[Movement]] = defaultdict(list)
    for name in names:
        repeats[folded[name]].append(_of_module(name, before.get(name), after.get(name)))
    found = []
    for name, layers in repeats.items():
        movers = [layer for layer in layers if abs(layer.change) > noise.of_a_layer * (layer.before or 0)]
        directions = {layer.change > 0 for layer in movers}
        if len(layers) > 1 and len(movers) > len(layers) / 2 and len(directions) == 1:
            found.append(_joined(name, layers))
        else:
            found += movers
    least = noise.of_the_whole * sum(own.cost for own in before.values())
    noticeable = (movement for movement in found if abs(movement.change) > least)
    return tuple(sorted(noticeable, key=lambda movement: -abs(movement.change)))


def _of_module(name: str, before: OwnCost | None, after: OwnCost | None) -> Movement:
    latest = after or before
    assert latest
    return Movement(
        module=name,
        op=latest.op,
        source=latest.source,
        before=before.cost if before else None,
        after=after.cost if after else None,
    )


def _joined(name: str, layers: Sequence[Movement]) -> Movement:
    main = max(layers, key=lambda layer: abs(layer.change))
    before = [layer.before for layer in layers if layer.before is not None]
    after = [layer.after for layer in layers if layer.after is not None]
    return Movement(
        module=name,
        op=main.op,
        source=main.source,
        before=sum(before) if before else None,
        after=sum(after) if after else None,
    )
