"""`bundle create` and `bundle load`: a matched pair, or all that an offline machine needs, as one file."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator import digests, places, progress
from orchestrator.errors import InputError, Location, from_os_error
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.formats import shipment
from orchestrator.graph.scheduler import drive
from orchestrator.imaging import recipes
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.assets import WeightsFolder
from orchestrator.manifest.models import GivenModel, SourceModel
from orchestrator.places import PathLike
from orchestrator.plan.selection import Selection, select
from orchestrator.results.sharing import Bundle
from orchestrator.sharing.collection import Collection, collect, distinct
from orchestrator.sources import git
from orchestrator.sources.git import Mirror
from orchestrator.steps import pairing, provenance
from orchestrator.store import address, bundles, privacy
from orchestrator.store.blobs import Blobs
from orchestrator.store.local import open_store
from orchestrator.store.records import Record

_ALWAYS = (".pte", ".ptd", "tokenizer.json", provenance.SUFFIX)
_OF_A_RUNNER = "root/runner/"
_TENSORS = (".bin", ".npy", "label.pt")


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
    selection = present(select(manifest, only, revisions, presets), "build", accept_eula)
    slots = limits.jobs(jobs)
    path = _destination(Path(file))

    def taken(recipe: Recipe) -> list[Recipe]:
        layered = [] if pair else recipes.stack(recipe)
        return [layer for layer in layered if restricted or recipes.may_be_passed_on(layer)]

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
                index = _index_of_pairs(collected, scratch, project.store.blobs, with_samples, with_etrecord)
            else:
                index, left_out = _index_of_project(
                    project, select(manifest, (), revisions, presets), collected, include
                )
                _add_tools(index, project, collected, distinct(e for image in collected.images for e in taken(image)))
                secrets = set(map(digests.of_file, left_out.values()))
                index.more = [sha256 for sha256 in index.more if sha256 not in secrets]
            index.origins = _origins(project, collected)
            index.left_out = list(left_out)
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
                git.add_pack(Mirror(store), commit, source.tree, store.blobs.path(source.pack))
            for step in index.steps:
                store.keep(record := step.record)
                store.mark_used(record, step.commit)
            for sha256, commits in index.origins.items():
                for commit in commits:
                    store.add_origin(sha256, commit)
            for name, entry in index.files.items():
                store.blobs.copy(entry.sha256, folder / name, entry.executable)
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


def _check_room(planned: Mapping[str, bundles.BundledFile], folder: Path) -> None:
    for name, file in planned.items():
        at = Location(path := folder / name)
        if path.resolve() != path:
            raise InputError("a link lies on the way to this file", "Load the bundle into another --out.", at)
        above = [parent for parent in path.parents if parent.is_relative_to(folder)]
        if any(parent.is_file() or parent.relative_to(folder).as_posix() in planned for parent in above):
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


def _index_of_pairs(
    collected: Collection, folder: Path, blobs: Blobs, with_samples: bool, with_etrecord: bool
) -> bundles.Index:
    """`folder` is the output folder that `collect` filled. Of each step there is only a summary, for `inspect`."""
    endings = list(_ALWAYS)
    if with_samples:
        endings.append(".bpte")
    if with_etrecord:
        endings.append(".etrecord")
    runners = {sha256 for _, record in collected.steps for sha256 in _runner_files(record)}
    found = bundles.Index()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and (path.name.endswith(tuple(endings)) or digests.of_file(path) in runners):
            file = bundles.BundledFile(sha256=blobs.add_file(path).sha256, executable=os.access(path, os.X_OK))
            found.files[path.relative_to(folder).as_posix()] = file
    taken = {file.sha256 for file in found.files.values()}
    for job, record in collected.steps:
        outputs = {name: blob for name, blob in record.outputs.items() if blob.sha256 in taken}
        found.steps.append(bundles.BundledStep(text=privacy.summary(record, outputs).dumps(), commit=job.commit))
    for pte, record in collected.exports.items() if with_samples else ():
        samples = pte.relative_to(folder).with_suffix(".samples")
        for name, blob in record.outputs.items():
            if name.endswith(_TENSORS) and not name.startswith("compiler/"):
                found.files[(samples / name).as_posix()] = bundles.BundledFile(sha256=blob.sha256)
    return found


def _runner_files(record: Record) -> list[str]:
    """One that has samples linked in is not among them."""
    outputs = privacy.public_outputs(record)
    return [blob.sha256 for name, blob in outputs.items() if name.startswith(_OF_A_RUNNER)]


def _origins(project: Project, collected: Collection) -> dict[str, list[str]]:
    exported = [record.outputs["model.pte"].sha256 for record in collected.exports.values()]
    origins = {sha256: project.store.origins(sha256) for sha256 in exported}
    for model in project.selection.manifest.models.values():
        if isinstance(model, GivenModel):
            sha256 = digests.of_file(model.path)
            origins[sha256] = pairing.origins(model, sha256, project.store)
    return origins


def _index_of_project(
    project: Project, whole: Selection, collected: Collection, include: Sequence[PathLike]
) -> tuple[bundles.Index, dict[str, Path]]:
    """With the files that are left out. Of the models' folders, only what an export read is looked at."""
    manifest = project.selection.manifest
    blobs = project.store.blobs
    own, lock = (file.parent.resolve() / file.name for file in (manifest.path, project.resolver.lock_path))
    named = _normal([own, *([lock] if lock.exists() else []), *_named_files(whole), *_included(include)])
    read = {job: _normal(job.tree.root / name for name in record.files) for job, record in collected.steps if job.tree}
    found = _normal(_files_in_named_folders(whole)).union(*read.values())
    top = Path(os.path.commonpath([file.parent for file in named | found]))
    secret = {path for path in found - named if privacy.is_secret(path, own.parent)}
    index = bundles.Index(manifest=own.relative_to(top).as_posix())
    for path in sorted((named | found) - secret):
        file = bundles.BundledFile(sha256=blobs.add_file(path).sha256, executable=os.access(path, os.X_OK))
        index.files[path.relative_to(top).as_posix()] = file
    for job, record in collected.steps:
        if secret.isdisjoint(read.get(job, ())):  # Otherwise its log and its other outputs may repeat the secret.
            index.steps.append(bundles.BundledStep(text=record.dumps(), commit=job.commit))
    return index, {path.relative_to(top).as_posix(): path for path in sorted(secret)}


def _normal(paths: Iterable[Path]) -> set[Path]:
    return {Path(os.path.normpath(path)) for path in paths}


def _included(typed: Sequence[PathLike]) -> Iterator[Path]:
    """A folder means all the files in it."""
    for path in (Path(name).parent.resolve() / Path(name).name for name in typed):
        yield from filter(Path.is_file, [path, *path.rglob("*")])


def _named_files(whole: Selection) -> Iterator[Path]:
    """A manifest cannot be read without them, whichever cells are selected."""
    yield from whole.manifest.presets.user_files
    for model in whole.manifest.models.values():
        if isinstance(model, GivenModel):
            yield from filter(None, [model.path, model.weights])
            if model.shipment:
                yield from map(model.path.parent.joinpath, [shipment.SUMS, *shipment.listed(model.path.parent)])
        elif isinstance(model, SourceModel):
            own = [model.inputs] if model.of_hub else [model.source, model.inputs]
            yield from (model.root / reference.file for reference in own if reference)
        yield from filter(None, [model.assets.tokenizer])
    for setup in whole.setups.values():
        yield from setup.own_code.files.values()
        if isinstance(setup.model, SourceModel):
            yield from filter(Path.is_file, (setup.model.root / name for name in setup.extras.files))


def _files_in_named_folders(whole: Selection) -> Iterator[Path]:
    for model in whole.manifest.models.values():
        if isinstance(weights := model.assets.weights, WeightsFolder):
            yield from (weights.path / name for name in weights.files)
    for setup in whole.setups.values():
        if setup.hardware:
            yield from (*setup.hardware.app.values(), *setup.hardware.overlays.values())


def _add_tools(index: bundles.Index, project: Project, collected: Collection, recipes: list[Recipe]) -> None:
    """What it takes to do the steps again, for a model that is changed there."""
    from orchestrator.imaging import transfer

    store = project.store
    mirror = project.resolver.history.mirror
    for recipe in recipes:
        index.more.append(transfer.layer(recipe, project.machine.engine(), store))
        record = transfer.adopt(recipe, project.machine.engine(), store)
        assert record
        index.steps.append(bundles.BundledStep(text=record.dumps(), commit=recipe.commit))
    for job, _ in collected.steps:
        project.resolver.input_files.provide(job.step.inputs.values(), f"{job.step.kind} {job.label}")
        index.more += job.step.inputs.values()
    for commit in sorted(
        {*mirror.consulted, *(source for job, _ in collected.steps for source in job.step.sources.values())}
    ):
        with store.scratch() as scratch:
            tree, pack = git.write_pack(mirror, commit, scratch)
            index.sources[commit] = bundles.Source(tree=tree, pack=store.blobs.add_file(pack).sha256)
