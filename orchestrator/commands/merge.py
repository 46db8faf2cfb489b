"""`merge`: the results of a matrix's shards, as one run would have given them."""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator import files, progress
from orchestrator.analysis import tradeoffs
from orchestrator.ci import gating, results_file
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InputError, Location
from orchestrator.evaluate import result_files
from orchestrator.evaluate.output_folders import made_folder
from orchestrator.graph.scheduler import summarise
from orchestrator.history import recording
from orchestrator.places import PathLike
from orchestrator.report import margins
from orchestrator.results import Artifact, CellResult, Results, Runner
from orchestrator.results.gate import Gate, Shard
from orchestrator.store import address

T = TypeVar("T")
File = TypeVar("File", Artifact, Runner)
_SHOWN = 10
_IMAGES = "images"


@dataclass(frozen=True)
class _ShardResults:
    path: Path
    results: Results
    shard: Shard


def merge(
    shards: Sequence[PathLike],
    *,
    out: PathLike | None = None,
    baseline: PathLike | None = None,
    allow_no_baseline: bool = False,
    save_baseline: PathLike | None = None,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    with_source: bool = False,
    history: bool = True,
) -> Results:
    """Each of `shards` is a results.json, its folder, or a folder of such folders. All of one matrix must be there."""
    typed = [shards] if isinstance(shards, str | os.PathLike) else shards
    parts = _complete([part for name in typed for part in _shards_at(Path(name))])
    first = parts[0]
    cells = _in_order((part.shard.cells, part.results.cells) for part in parts)
    shared = address.parse(cache, cache_read_only)
    destination = BaselineLocation.to_fill(save_baseline, shared) if save_baseline is not None else None
    scope = first.shard.scope
    against = gating.baseline(baseline, cells, scope, shared, allow_no_baseline) if baseline is not None else None
    gate = against.gate(cells, first.shard.thresholds) if against else _joined_gate(parts, cells)
    folder = made_folder(Path("out", Path(first.results.manifest or "merged").stem), out)
    if folder in {part.path.parent.resolve() for part in parts}:
        raise InputError("this is a shard's own folder", "Choose another --out.", Location(folder))
    if destination:
        destination.check_apart_from(folder)
    if against:
        against.check_apart_from(folder)
    moved = [(part.shard.cells, [_moved(cell, part, folder) for cell in part.results.cells]) for part in parts]
    merged = _in_order(moved)
    _remove_source_text(merged)
    for part in parts:
        _copy_files(part, folder)
    if against:
        against.copy_to(folder)
    results = Results(
        cells=tradeoffs.marked(merged),
        comparisons=_in_order((part.shard.comparisons, part.results.comparisons) for part in parts),
        steps=summarise(step for part in parts for step in part.results.steps),
        directory=str(folder),
        manifest=first.results.manifest,
        gate=gate,
    )
    results = recording.merged(results, [part.results for part in parts], shared, history)
    result_files.save_results(results, with_source)
    if destination:
        destination.keep_if_good(results, scope)
    return results


def _shards_at(path: Path) -> Iterator[_ShardResults]:
    """In a folder, results that are no shard's are passed over: they may be those of an earlier merge."""
    paths = (
        [*path.glob(result_files.RESULTS), *sorted(path.glob(f"*/{result_files.RESULTS}"))] if path.is_dir() else [path]
    )
    found = [(file, results_file.read(file)) for file in paths]
    if not any(results.shard for _, results in found):
        raise InputError("no shard's results are here", "Give what `matrix --shard I/N` wrote.", Location(path))
    return (_ShardResults(file, results, results.shard) for file, results in found if results.shard)


def _complete(found: Sequence[_ShardResults]) -> list[_ShardResults]:
    """In order. Refuses shards that are not exactly those of one matrix."""
    if not found:
        raise InputError("there is nothing to merge", "Name the shards' results.")
    first = found[0]
    commits = dict[str, str]()
    parts: dict[int, _ShardResults] = {}
    for part in found:
        shard = part.shard
        at = Location(part.path)
        if (shard.matrix, shard.count) != (first.shard.matrix, first.shard.count):
            remedy = "Run every shard with the same manifest, --only, --revision and N."
            raise InputError(f"this is a shard of another matrix than {first.path}", remedy, at)
        if not (other := parts.setdefault(shard.index, part)).path.samefile(part.path):
            raise InputError(f"shard {shard.index} is in {other.path} too", "Give each shard once.", at)
        for cell in part.results.cells:
            if cell.commit and (known := commits.setdefault(cell.revision, cell.commit)) != cell.commit:
                message = f"{cell.revision} is commit {cell.commit[:12]} here, and {known[:12]} in another shard"
                raise InputError(message, "Run `orchestrator lock` once, and give every shard that lock.", at)
    count = first.shard.count
    if lacking := count - sum(1 <= index <= count for index in parts):
        missing = [index for index in range(1, min(count, len(parts) + _SHOWN) + 1) if index not in parts][:_SHOWN]
        names = ", ".join(map(str, missing)) + f" and {lacking - len(missing)} more" * (lacking > len(missing))
        raise InputError(
            f"shard {names} of {count} is missing" if lacking == 1 else f"shards {names} of {count} are missing",
            f"Run `orchestrator matrix` with --shard {missing[0]}/{count}, and give its results too.",
        )
    for part in parts.values():
        _check_whole(part)
    if len({place for part in parts.values() for place in part.shard.cells}) != first.shard.total:
        raise InputError(f"the shards do not add up to {first.shard.total} cells", "Run them again.")
    return [parts[index] for index in sorted(parts)]


def _check_whole(part: _ShardResults) -> None:
    shard = part.shard
    results = part.results
    counts_agree = (len(shard.cells), len(shard.comparisons)) == (len(results.cells), len(results.comparisons))
    if not (counts_agree and all(cell.experiment in shard.thresholds for cell in results.cells)):
        raise InputError("this shard has been edited or damaged", "Run it again.", Location(part.path))


def _in_order(parts: Iterable[tuple[Sequence[int], Sequence[T]]]) -> tuple[T, ...]:
    placed = {place: item for places, items in parts for place, item in zip(places, items, strict=True)}
    return tuple(placed[place] for place in sorted(placed))


def _joined_gate(parts: Sequence[_ShardResults], cells: Sequence[CellResult]) -> Gate | None:
    gates = [part.results.gate for part in parts]
    if len({gate and (gate.sha256,) for gate in gates}) > 1:
        raise InputError("the shards were not all compared with one baseline", "Pass --baseline, to gate them afresh.")
    if gates[0] is None:
        return None
    places = {cell.id: place for place, cell in enumerate(cells)}
    checks = [check for gate in gates if gate for check in gate.checks]
    checks.sort(key=lambda check: places.get(check.cell, len(places)))
    return dataclasses.replace(gates[0], passed=all(gate.passed for gate in gates if gate), checks=tuple(checks))


def _moved(cell: CellResult, part: _ShardResults, folder: Path) -> CellResult:
    """With its paths in `folder`. Reports read and write at these paths, so none may lead out of it."""
    old = part.results.directory

    def moved(path: str) -> str:
        inside = Path(os.path.normpath(path))
        if not inside.is_relative_to(old):
            raise InputError(f"{path} lies outside the shard's folder", "Run the shard again.", Location(part.path))
        return str(folder / inside.relative_to(old))

    def with_path(file: File | None) -> File | None:
        return dataclasses.replace(file, path=moved(file.path)) if file and file.path else file

    return dataclasses.replace(
        cell,
        directory=moved(cell.directory or "") if cell.cost else cell.directory and moved(cell.directory),
        log=cell.log and moved(cell.log),
        remedy=cell.remedy and cell.remedy.replace(f"{old}/", f"{folder}/"),
        pte=with_path(cell.pte),
        weights=with_path(cell.weights),
        bundle=with_path(cell.bundle),
        runner=with_path(cell.runner),
    )


def _remove_source_text(cells: Sequence[CellResult]) -> None:
    """A shard from CI comes without it, and an earlier merge's may be of other lines."""
    for cell in cells:
        if cell.pte and cell.pte.path:
            files.remove(Path(cell.pte.path).with_suffix(margins.SUFFIX))


def _copy_files(part: _ShardResults, folder: Path) -> None:
    """The folder of each of its revisions and that of its images, with no links."""
    here = part.path.parent
    old = part.results.directory
    own = [Path(os.path.normpath(cell.directory)).relative_to(old) for cell in part.results.cells if cell.directory]
    for place in own:
        result_files.clear_cell(folder / place)
    provenance = [_IMAGES] if (here / _IMAGES).is_dir() else []
    for top in [*sorted({place.parts[0] for place in own if place.parts}), *provenance]:
        if (here / top).is_symlink() or not (here / top).is_dir():
            progress.notice(f"Shard {part.shard.index} came without its folder {top}, so its traces and logs are lost.")
            continue
        for parent, _, names in os.walk(here / top):
            for path in (Path(parent, name) for name in names):
                if path.is_file() and not path.is_symlink():
                    with files.replacing(folder / path.relative_to(here)) as partial:
                        shutil.copy(path, partial)
    if part.results.gate and (copy := here / gating.COPY).is_file() and not copy.is_symlink():
        with files.replacing(folder / gating.COPY) as partial:
            shutil.copy(copy, partial)
