"""`--shard`: one machine's part of a matrix. The split reads the manifest alone, so every machine finds the same.

Cells that belong together form a group. Groups are lined up so that those with the same export, or else the same
runner, are neighbours, and the line is cut into stretches of about equal work. The best of a few such line-ups wins.
"""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator import digests, progress
from orchestrator.ci import gating
from orchestrator.errors import InputError
from orchestrator.manifest import cells
from orchestrator.manifest.cells import MAX_CELLS, Cell
from orchestrator.manifest.reader import Manifest
from orchestrator.plan.graph import Outline, outlines
from orchestrator.plan.selection import Selection
from orchestrator.results import Comparison
from orchestrator.results.gate import Shard

Work = dict[Hashable, int]  # Steps, each with a rough guess at its seconds. Only their proportions matter.

_IMAGES = 100
_SOURCE_BUILD = 600
_PREBUILT = 10
_EXPORT = 20
_RUN = 3
_LINE_UPS: Sequence[Callable[[Cell], tuple[object, ...]]] = (
    lambda cell: (cell.revision,),
    lambda cell: (cell.revision, cell.model, cell.export),
    lambda cell: (cell.revision, cell.experiment),
    lambda cell: (cell.revision, cell.model, cell.export, cell.experiment, cell.threads),
    lambda cell: (cell.revision, cell.experiment, cell.model, cell.export, cell.threads),
)


def parse(typed: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", typed, re.ASCII)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_CELLS:
        raise InputError(f"--shard cannot be '{typed}'", "Write I/N, with I from 1 to N, as in 2/3.")
    return int(found[1]), int(found[2])


def split(
    manifest: Manifest, cells: Sequence[Cell], pairs: Iterable[tuple[Cell, Cell]], count: int
) -> list[list[Cell]]:
    """Each cell is in one shard, and both sides of a pair are in the same. None is empty while another can be split."""
    nodes = outlines(manifest, cells)
    groups = _groups(cells, [*pairs, *_traced(manifest, cells), *_selective(nodes)])
    works = [dict(step for cell in group for step in _work(manifest, cell, nodes[cell])) for group in groups]

    def line_up(key: Callable[[Cell], tuple[object, ...]]) -> list[list[int]]:
        blocks: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for index, group in enumerate(groups):
            blocks[key(group[0])].append(index)
        ordered = [blocks[name] for name in sorted(blocks)]
        stretches = _cut([_joined(works[index] for index in block) for block in ordered], count)
        return [[index for at in stretch for index in ordered[at]] for stretch in stretches]

    def badness(shards: list[list[int]]) -> tuple[int, int]:
        """A step is worth doing twice only if that shortens the slowest shard by more than it takes."""
        loads = [sum(_joined(works[index] for index in shard).values()) for shard in shards]
        return -len(shards), max(loads) + sum(loads)

    best = min(map(line_up, _LINE_UPS), key=badness)
    owners = {cell: number for number, shard in enumerate(best) for index in shard for cell in groups[index]}
    shards: list[list[Cell]] = [[] for _ in range(count)]
    for cell in cells:
        shards[owners[cell]].append(cell)
    return shards


def _groups(cells: Sequence[Cell], ties: Iterable[tuple[Cell, Cell]]) -> list[list[Cell]]:
    tied: dict[Cell, list[Cell]] = {cell: [] for cell in cells}
    for one, other in ties:
        tied[one].append(other)
        tied[other].append(one)
    groups = []
    seen = set()
    for cell in cells:
        if cell not in seen:
            seen.add(cell)
            groups.append(group := [cell])
            for member in group:  # It grows as it is walked.
                group += (fresh := [other for other in dict.fromkeys(tied[member]) if other not in seen])
                seen.update(fresh)
    return groups


def _traced(manifest: Manifest, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Cell]]:
    """A kernel trace is evidence for the timings of the same program on the same target."""

    def program(cell: Cell) -> tuple[str, ...]:
        return cell.revision, cell.model, cell.export, manifest.spec.experiments[cell.experiment].target.kind

    traces = {program(cell): cell for cell in cells if manifest.spec.experiments[cell.experiment].mode == "xnntrace"}
    return ((traces[program(cell)], cell) for cell in cells if program(cell) in traces)


def _selective(nodes: Mapping[Cell, Outline]) -> Iterator[tuple[Cell, Cell]]:
    """Such a runner is made for all of its cells, and would be another with only some."""
    last = {outline.runner: cell for cell, outline in nodes.items()}
    return ((last[outline.runner], cell) for cell, outline in nodes.items() if outline.is_selective)


def _work(manifest: Manifest, cell: Cell, outline: Outline) -> Iterator[tuple[Hashable, int]]:
    yield cell.id, _RUN
    yield cell.revision, _IMAGES
    yield outline.export, _EXPORT
    if outline.runner and not manifest.spec.experiments[cell.experiment].optional:  # Most machines skip those.
        is_release = re.fullmatch(r"v\d+\.\d+\.\d+", cell.revision)
        yield outline.runner, _PREBUILT if is_release and outline.may_be_prebuilt else _SOURCE_BUILD


def _joined(works: Iterable[Work]) -> Work:
    return {step: seconds for work in works for step, seconds in work.items()}


def _cut(blocks: Sequence[Work], count: int) -> list[range]:
    """So many stretches, or one for each block, with the longest about as short as it can be."""
    low, high = 0, sum(_joined(blocks).values())
    while high - low > max(1, high // 200):
        if len(_filled(blocks, middle := (low + high) // 2, count)) <= count:
            high = middle
        else:
            low = middle
    return _filled(blocks, high, count)


def _filled(blocks: Sequence[Work], capacity: int, count: int) -> list[range]:
    """Fills each stretch in turn, while enough blocks are left for the others. A shared step counts once in each."""
    starts = [0]
    load = 0
    steps: set[Hashable] = set()
    for at, block in enumerate(blocks):
        more = sum(seconds for step, seconds in block.items() if step not in steps)
        if steps and (load + more > capacity or len(blocks) - at <= count - len(starts)):
            starts.append(at)
            steps = set()
            load = 0
            more = sum(block.values())
        steps.update(block)
        load += more
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(blocks)], strict=True)]


@dataclass(frozen=True)
class ShardPlan:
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
        places = tuple(self._pairs[pair.baseline, pair.candidate] for pair in comparisons)
        return dataclasses.replace(self._shard, comparisons=places)


def part(whole: Selection, typed: str, only: Sequence[str] = ()) -> ShardPlan:
    index, count = parse(typed)
    manifest = whole.manifest
    places = {cell: place for place, cell in enumerate(whole.cells)}
    # Not the selection's own pairs, which lack those that this host cannot run.
    sides = ((pair.baseline, pair.candidate) for pair in cells.pair(manifest, cells.expand(manifest)))
    pairs = [(baseline, candidate) for baseline, candidate in sides if baseline in places and candidate in places]
    parts = split(manifest, whole.cells, pairs, count)
    if not (own := set(parts[index - 1])):
        progress.notice(f"Shard {index} of {count} has no cells: the matrix has only {sum(map(bool, parts))} parts.")
    selection = dataclasses.replace(
        whole,
        cells=parts[index - 1],
        setups={cell: setup for cell, setup in whole.setups.items() if cell in own},
        skipped={cell: why for cell, why in whole.skipped.items() if cell in own},
        pairs=[pair for pair in whole.pairs if pair.baseline in own],
    )
    # `source` may hold a job's own token or path. `merge` compares the commits instead.
    settings = manifest.spec.model_dump(mode="json", exclude={"source"})
    shard = Shard(
        index=index,
        count=count,
        matrix=digests.of_json([settings, [[(places[cell], cell.id) for cell in group] for group in parts]]),
        total=len(places),
        cells=tuple(places[cell] for cell in selection.cells),
        comparisons=(),
        thresholds=gating.thresholds(manifest),
        scope=gating.scope_of(manifest, only),
    )
    return ShardPlan(selection, shard, {(one.id, other.id): place for place, (one, other) in enumerate(pairs)})
