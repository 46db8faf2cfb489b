"""Expands a manifest into cells, selects among them, and pairs them for comparison."""

from __future__ import annotations

import fnmatch
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest.models import GivenModel
from orchestrator.manifest.reader import GIVEN, Manifest
from orchestrator.manifest.schema import CompareSpec, revision_name

MAX_CELLS = 100_000


@dataclass(frozen=True)
class Cell:
    revision: str
    model: str
    export: str
    experiment: str
    threads: int

    @property
    def id(self) -> str:
        return f"{self.revision}/{self.model}/{self.export}/{self.experiment}/t{self.threads}"


@dataclass(frozen=True)
class Pair:
    baseline: Cell
    candidate: Cell
    at: Location


def expand(manifest: Manifest) -> list[Cell]:
    """Every cell, with those that differ only in their experiment next to each other."""
    cells = list(itertools.islice(_cells(manifest), MAX_CELLS + 1))
    if len(cells) > MAX_CELLS:
        raise InputError(f"more than {MAX_CELLS:,} cells", "Split the manifest.", manifest.at())
    used = {cell.experiment for cell in cells}
    idle = [name for name in manifest.spec.experiments if name not in used]
    if idle and not (cells and manifest.revisions_replaced):
        remedy = "Widen its `models`, `exports` or `revisions`."
        raise InputError(f"experiment '{idle[0]}' has no cells", remedy, manifest.at("experiments", idle[0]))
    return cells


def _cells(manifest: Manifest) -> Iterator[Cell]:
    for revision, (model, source) in itertools.product(manifest.revisions, manifest.models.items()):
        exports = [name for name, export in manifest.spec.exports.items() if model in (export.models or [model])]
        if isinstance(source, GivenModel):
            exports = [GIVEN]
        for export, (name, experiment) in itertools.product(exports, manifest.spec.experiments.items()):
            narrowed = [(revision, experiment.revisions), (model, experiment.models), (export, experiment.exports)]
            if all(allowed is None or item in allowed for item, allowed in narrowed):
                yield from (Cell(revision, model, export, name, threads) for threads in experiment.threads)


def select(cells: Sequence[Cell], globs: Sequence[str]) -> list[Cell]:
    """The cells whose whole id matches any glob. A glob that matches nothing is an error."""
    ids = [cell.id for cell in cells]
    chosen: set[str] = set()
    for glob in globs:
        matches = [cell_id for cell_id in ids if cell_id == glob or fnmatch.fnmatchcase(cell_id, glob)]
        if not matches:
            remedy = f"A glob matches the whole id, such as {ids[0]}. `orchestrator plan` lists the ids."
            raise InputError(f"--only '{glob}' selects no cell", remedy)
        chosen.update(matches)
    return [cell for cell in cells if not globs or cell.id in chosen]


def pair(manifest: Manifest, cells: Sequence[Cell]) -> list[Pair]:
    """The pairs of every `compare`, among all of the manifest's cells."""
    pairs: dict[tuple[Cell, Cell], Pair] = {}
    for index, compare in enumerate(manifest.spec.compare):
        at = manifest.at("compare", index)
        axis, baseline, candidate = _axis(manifest, compare, index)
        others = [name for name in ("revision", "model", "export", "experiment") if name != axis]
        groups: dict[tuple[str, ...], dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for cell in cells:
            groups[tuple(getattr(cell, name) for name in others)][getattr(cell, axis)].append(cell)
        found = [
            sides_pair
            for sides in groups.values()
            for sides_pair in _by_threads(sides[baseline], sides[candidate], compare.threads)
        ]
        if not found and not manifest.revisions_replaced:
            message = f"'{baseline}' and '{candidate}' have no cells that can be paired"
            raise InputError(message, "Give both sides the same models, exports, revisions and threads.", at)
        for sides in found:
            pairs.setdefault(sides, Pair(*sides, at))
    return list(pairs.values())


def _by_threads(baselines: list[Cell], candidates: list[Cell], threads: list[int] | None) -> list[tuple[Cell, Cell]]:
    if threads:
        return [(a, b) for a, b in itertools.product(baselines, candidates) if [a.threads, b.threads] == threads]
    if len(baselines) == len(candidates) == 1:  # One thread count each: it may be what is compared.
        return [(baselines[0], candidates[0])]
    return [(a, b) for a, b in itertools.product(baselines, candidates) if a.threads == b.threads]


def _axis(manifest: Manifest, compare: CompareSpec, index: int) -> tuple[str, str, str]:
    names = {
        "experiment": list(manifest.spec.experiments),
        "export": manifest.export_names,
        "revision": [*manifest.spec.revisions, *manifest.revisions],
    }

    def readings(key: str) -> dict[str, str]:
        typed: str = getattr(compare, key)
        spelt = {axis: revision_name(typed) if axis == "revision" else typed for axis in names}
        if found := {axis: name for axis, name in spelt.items() if name in names[axis]}:
            return found
        remedy = suggest(typed, itertools.chain(*names.values()))
        raise InputError(f"'{typed}' is no experiment, export or revision", remedy, manifest.at("compare", index, key))

    baseline = readings("baseline")
    candidate = readings("candidate")
    shared = [axis for axis in baseline if axis in candidate]
    sides = f"'{compare.baseline}' and '{compare.candidate}'"
    at = manifest.at("compare", index)
    if not shared:
        raise InputError(f"{sides} are not of one kind", "Name two experiments, exports or revisions.", at)
    if len(shared) > 1:
        raise InputError(f"{sides} are both {shared[0]}s and {shared[1]}s", "Rename one pair.", at)
    axis = shared[0]
    if baseline[axis] == candidate[axis] and len(set(compare.threads or ())) < 2:
        raise InputError(f"'{baseline[axis]}' is compared with itself", "Change one side.", at)
    return axis, baseline[axis], candidate[axis]
