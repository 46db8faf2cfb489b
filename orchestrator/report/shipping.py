"""Which export of a matrix to ship: the sentences that its reports open with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis import tables, tradeoffs
from orchestrator.analysis.metrics import model_size
from orchestrator.results import CellResult

_MOST = 6


def sentences(cells: Sequence[CellResult]) -> list[str]:
    """For each model with several exports and a `min_score`. Experiments that agree share a sentence."""
    places: dict[tuple[str, str], list[str]] = defaultdict(list)
    for group in tradeoffs.contests(cells):
        first = group[0]
        if first.recommended is not None:  # A shard has only some of the exports.
            places[_answer(group)].append(f"{first.experiment}/t{first.threads}")
    found = [f"{start} on {' and '.join(where)}{end}" for (start, end), where in places.items()]
    if rest := len(found[_MOST:]):
        return [*found[:_MOST], f"results.json has {rest:,} more such choices, as `recommended`."]
    return found


def _answer(group: Sequence[CellResult]) -> tuple[str, str]:
    """What goes before the experiment's name, and what goes after."""
    model = f"{group[0].revision}/{group[0].model}"
    scores = [(cell.score, cell) for cell in group if cell.score]
    shipped = next((cell for cell in group if cell.recommended), None)
    if not shipped:
        _, nearest = max(scores, key=lambda pair: pair[0].value)
        advice = " `orchestrator tune` searches for one." * tradeoffs.misses_its_score(nearest)
        return (
            f"Ship no export of {model}",
            f": none passes. {nearest.export} has the best {tables.score(nearest)}.{advice}",
        )
    reaching = tradeoffs.reaching(group)
    facts = [tables.score(shipped), f"{model_size(shipped):,} bytes"]
    if len(reaching) == 1:
        why = "only export that passes"
    elif shipped.cost and tradeoffs.is_decided_by_cost(reaching):
        why = f"cheapest of {len(reaching)} exports that reach the score"
        facts.append(
            tables.with_unit(shipped.cost.median, tables.measure(shipped.cost)) + " (cached)" * shipped.cost.cached
        )
    else:
        why = f"smallest of {len(reaching)} exports that reach the score"
    if qualifier := tables.qualifier(shipped):
        facts.append(qualifier)
    return f"Ship {shipped.export} for {model}", f". It is the {why}: {', '.join(facts)}."
