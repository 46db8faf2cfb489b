"""`bundle create` and `bundle load`: a matched pair, or all that an offline machine needs, as one file."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator import digests, places, progress
from orchestrator.errors import InputError, Location, from_os_error
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import open_project
from orchestrator.executors import limits
from orchestrator.graph.scheduler import drive
from orchestrator.imaging import dockerfile
from orchestrator.imaging.recipes import Recipe
from orchestrator.places import PathLike
from orchestrator.plan.selection import select
from orchestrator.results.sharing import Bundle
from orchestrator.sharing import bundle_files
from orchestrator.sharing.collection import collect, distinct
from orchestrator.sources import packs
from orchestrator.sources.mirror import Mirror
from orchestrator.store import address, bundles
from orchestrator.store.local import open_store


def create_bundle(
    manifest: PathLike,
    file: PathLike,
    *,
    pair: bool = False,
    with_samples: bool = False,
    with_etrecord: bool = False,
    include: Sequence[PathLike] = (),
    restricted: bool = False,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    accept_eula: bool = False,
) -> Bundle:
    """The whole project, source and samples included, but for hidden files and keys that `include` does not name.

    With `restricted`, also the images that may not be passed on. With `pair`, only each .pte and its runner: then
    `with_samples` adds the inputs, labels and reference outputs, and `with_etrecord` the ETRecord, which quotes source.
    """
    _check_choices(pair, with_samples or with_etrecord, include)
    selection, slots = present(select(manifest, only, revisions, presets), "build", accept_eula), limits.jobs(jobs)
    path = _destination(Path(file))

    def taken(recipe: Recipe) -> list[Recipe]:
        layered = [] if pair else dockerfile.stack(recipe)
        return [each for each in layered if restricted or dockerfile.may_be_passed_on(each)]

    with (
        open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project,
        project.store.scratch() as scratch,
    ):
        collected = collect(project, scratch, slots, taken, accept_eula, as_pairs=pair)
        for recipe in collected.images:
            if not pair and recipe not in taken(recipe):
                progress.notice(f"The image {recipe.name} is left out for its licence. --restricted takes it along.")

        def write() -> Bundle:
            left_out: dict[str, Path] = {}
            if pair:
                index = bundle_files.of_pairs(collected, scratch, project.store.blobs, with_samples, with_etrecord)
            else:
                index, left_out = bundle_files.of_project(
                    project, select(manifest, (), revisions, presets), collected, include
                )
                bundle_files.add_tools(
                    index, project, collected, distinct(e for each in collected.images for e in taken(each))
                )
                secrets = set(map(digests.of_file, left_out.values()))
                index.more = [sha256 for sha256 in index.more if sha256 not in secrets]
            index.origins, index.left_out = bundle_files.origins(project, collected), list(left_out)
            bundles.write(index, project.store.blobs, path)
            return _summary(index, path, Path())

        return drive(lambda: asyncio.to_thread(write), threads=1)


def load_bundle(file: PathLike, *, out: PathLike | None = None) -> Bundle:
    """Fills the store, and writes the plain files under `out`. It replaces no file, and needs no engine."""
    path = Path(file)
    folder = Path(out if out is not None else path.name.partition(".")[0] or "bundle").resolve()
    try:
        with open_store(places.home()) as store:
            index = bundles.read(path, store.blobs)
            _check_room(index.files, folder)
            for commit, source in index.sources.items():
                packs.take_in(Mirror(store), commit, source.tree, store.blobs.path(source.pack))
            for step in index.steps:
                store.keep(record := step.record)
                store.mark_used(record, step.commit)
            for sha256, commits in index.origins.items():
                for commit in commits:
                    store.add_origin(sha256, commit)
            for name, each in index.files.items():
                store.blobs.copy(each.sha256, folder / name, each.executable)
    except OSError as error:
        raise from_os_error(error) from error
    return _summary(index, path, folder)


def _check_choices(pair: bool, adds_to_pair: bool, include: Sequence[PathLike]) -> None:
    if adds_to_pair and not pair:
        remedy = "Add --pair, or leave them out: a full bundle holds the samples and the ETRecords."
        raise InputError("--with-samples and --with-etrecord are for a pair", remedy)
    if include and pair:
        raise InputError("--include is for a full bundle", "Leave out --pair, or send the file beside the bundle.")
    for path in map(Path, include):
        if not path.exists():
            raise InputError("no such file or folder to include", "Check the path.", Location(path))
        if ".git" in path.parts:
            raise InputError("git's own files cannot be included", "Clone the repository there.", Location(path))


def _destination(path: Path) -> Path:
    """Checked before any work is done. A slip of the arguments must not cost the user a manifest or a model."""
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError("cannot be written", "Name a file in a folder that exists.", Location(path))
    if path.is_file() and path.stat().st_size and not bundles.looks_like_one(path):
        raise InputError("this file exists, and is no bundle", "Choose another name.", Location(path))
    return path


def _check_room(wanted: Mapping[str, bundles.File], folder: Path) -> None:
    for name, file in wanted.items():
        at = Location(path := folder / name)
        if path.resolve() != path:
            raise InputError("a link lies on the way to this file", "Load the bundle into another --out.", at)
        above = [each for each in path.parents if each.is_relative_to(folder)]
        if any(each.is_file() or each.relative_to(folder).as_posix() in wanted for each in above):
            raise InputError("a file lies where its folder should be", "Load the bundle into another --out.", at)
        if path.exists() and not (path.is_file() and digests.of_file(path) == file.sha256):
            raise InputError("the bundle has another file of this name", "Move it, or choose another --out.", at)


def _summary(index: bundles.Index, path: Path, folder: Path) -> Bundle:
    return Bundle(
        path=str(path.resolve()),
        size=path.stat().st_size,
        manifest=index.manifest and str(folder / index.manifest),
        files=tuple(str(folder / name) for name in index.files),
        left_out=tuple(str(folder / name) for name in index.left_out),
        steps=len(index.steps),
        commits=tuple(sorted({step.commit for step in index.steps if step.commit})),
    )
