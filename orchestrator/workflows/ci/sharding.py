"""`--shard`: one machine's part of a selection."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator import digests, progress
from orchestrator.manifest import cells, shards
from orchestrator.results import Comparison
from orchestrator.results.gate import Shard
from orchestrator.workflows.ci import gating
from orchestrator.workflows.selection import Selection


@dataclass(frozen=True)
class Part:
    selection: Selection
    _shard: Shard
    _pairs: dict[tuple[str, str], int]

    @property
    def index(self) -> int:
        return self._shard.index

    @property
    def name(self) -> str:
        return f"shard-{self._shard.index}-of-{self._shard.count}"

    def record(self, comparisons: Sequence[Comparison]) -> Shard:
        places = tuple(self._pairs[each.baseline, each.candidate] for each in comparisons)
        return dataclasses.replace(self._shard, comparisons=places)


def part(whole: Selection, typed: str, only: Sequence[str] = ()) -> Part:
    index, count = shards.parse(typed)
    manifest, places = whole.manifest, {cell: place for place, cell in enumerate(whole.cells)}
    # Not the selection's own pairs, which lack those that this host cannot run.
    sides = ((each.baseline, each.candidate) for each in cells.pair(manifest, cells.expand(manifest)))
    pairs = [(baseline, candidate) for baseline, candidate in sides if baseline in places and candidate in places]
    split = shards.split(manifest, whole.cells, pairs, count)
    if not (own := set(split[index - 1])):
        progress.notice(f"Shard {index} of {count} has no cells: the matrix has only {sum(map(bool, split))} parts.")
    selection = dataclasses.replace(
        whole,
        cells=split[index - 1],
        setups={cell: setup for cell, setup in whole.setups.items() if cell in own},
        skipped={cell: why for cell, why in whole.skipped.items() if cell in own},
        pairs=[each for each in whole.pairs if each.baseline in own],
    )
    # `source` may hold a job's own token or path. `merge` holds the commits against each other instead.
    settings = manifest.spec.model_dump(mode="json", exclude={"source"})
    shard = Shard(
        index=index,
        count=count,
        matrix=digests.of_json([settings, [[(places[cell], cell.id) for cell in each] for each in split]]),
        total=len(places),
        cells=tuple(places[cell] for cell in selection.cells),
        comparisons=(),
        thresholds=gating.thresholds(manifest),
        scope=gating.scope_of(manifest, only),
    )
    return Part(selection, shard, {(one.id, other.id): place for place, (one, other) in enumerate(pairs)})
