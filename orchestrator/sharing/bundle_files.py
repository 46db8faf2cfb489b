"""What goes into a bundle: each .pte with its runner and no more unless asked, or the whole project."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from orchestrator import digests
from orchestrator.evaluate.project import Project
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.assets import Folder
from orchestrator.manifest.models import GivenModel, SourceModel
from orchestrator.places import PathLike
from orchestrator.plan.selection import Selection
from orchestrator.sharing.collection import Collection
from orchestrator.sources import packs
from orchestrator.steps import provenance
from orchestrator.store import bundles, privacy
from orchestrator.store.blobs import Blobs
from orchestrator.store.records import Record

_ALWAYS = (".pte", ".ptd", "tokenizer.json", provenance.SUFFIX)
_OF_A_RUNNER = "root/runner/"
_TENSORS = (".bin", ".npy", "label.pt")


def of_pairs(
    collected: Collection, folder: Path, blobs: Blobs, with_samples: bool, with_etrecord: bool
) -> bundles.Index:
    """`folder` is the output folder that gathering filled. Of each step there is only a summary, for `inspect`."""
    endings = list(_ALWAYS)
    if with_samples:
        endings.append(".bpte")
    if with_etrecord:
        endings.append(".etrecord")
    runners = {sha256 for _, record in collected.steps for sha256 in _runner_files(record)}
    found = bundles.Index()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and (path.name.endswith(tuple(endings)) or digests.of_file(path) in runners):
            file = bundles.File(sha256=blobs.add_file(path).sha256, executable=os.access(path, os.X_OK))
            found.files[path.relative_to(folder).as_posix()] = file
    taken = {file.sha256 for file in found.files.values()}
    for job, record in collected.steps:
        outputs = {name: blob for name, blob in record.outputs.items() if blob.sha256 in taken}
        found.steps.append(bundles.Step(text=privacy.summary(record, outputs).dumps(), commit=job.commit))
    for pte, record in collected.exports.items() if with_samples else ():
        samples = pte.relative_to(folder).with_suffix(".samples")
        for name, blob in record.outputs.items():
            if name.endswith(_TENSORS) and not name.startswith("compiler/"):
                found.files[(samples / name).as_posix()] = bundles.File(sha256=blob.sha256)
    return found


def _runner_files(record: Record) -> list[str]:
    """One that has samples linked in is not among them."""
    outputs = privacy.public_outputs(record)
    return [blob.sha256 for name, blob in outputs.items() if name.startswith(_OF_A_RUNNER)]


def origins(project: Project, collected: Collection) -> dict[str, list[str]]:
    given = [each.path for each in project.selection.manifest.models.values() if isinstance(each, GivenModel)]
    exported = [record.outputs["model.pte"].sha256 for record in collected.exports.values()]
    return {each: project.store.origins(each) for each in (*map(digests.of_file, given), *exported)}


def of_project(
    project: Project, whole: Selection, collected: Collection, include: Sequence[PathLike]
) -> tuple[bundles.Index, dict[str, Path]]:
    """With the files that are left out. Of the models' folders, only what an export read is looked at."""
    manifest, blobs = project.selection.manifest, project.store.blobs
    own, lock = (each.parent.resolve() / each.name for each in (manifest.path, project.resolver.lock_path))
    named = _normal([own, *([lock] if lock.exists() else []), *_named_files(whole), *_included(include)])
    read = {job: _normal(job.tree.root / name for name in record.files) for job, record in collected.steps if job.tree}
    found = _normal(_files_in_named_folders(whole)).union(*read.values())
    top = Path(os.path.commonpath([each.parent for each in named | found]))
    secret = {path for path in found - named if privacy.is_secret(path, own.parent)}
    index = bundles.Index(manifest=own.relative_to(top).as_posix())
    for path in sorted((named | found) - secret):
        file = bundles.File(sha256=blobs.add_file(path).sha256, executable=os.access(path, os.X_OK))
        index.files[path.relative_to(top).as_posix()] = file
    for job, record in collected.steps:
        if secret.isdisjoint(read.get(job, ())):  # Otherwise its log and its other outputs may repeat the secret.
            index.steps.append(bundles.Step(text=record.dumps(), commit=job.commit))
    return index, {path.relative_to(top).as_posix(): path for path in sorted(secret)}


def _normal(paths: Iterable[Path]) -> set[Path]:
    return {Path(os.path.normpath(path)) for path in paths}


def _included(typed: Sequence[PathLike]) -> Iterator[Path]:
    """A folder stands for all the files in it."""
    for path in (Path(name).parent.resolve() / Path(name).name for name in typed):
        yield from filter(Path.is_file, [path, *path.rglob("*")])


def _named_files(whole: Selection) -> Iterator[Path]:
    """A manifest cannot be read without them, whichever cells are selected."""
    yield from whole.manifest.presets.user_files
    for model in whole.manifest.models.values():
        if isinstance(model, GivenModel):
            yield from filter(None, [model.path, model.weights])
        elif isinstance(model, SourceModel):
            yield from (model.root / each.file for each in (model.source, model.inputs) if each)
        yield from filter(None, [model.assets.tokenizer])
    for setup in whole.setups.values():
        yield from setup.own_code.files.values()
        if isinstance(setup.model, SourceModel):
            yield from filter(Path.is_file, (setup.model.root / name for name in setup.extras.files))


def _files_in_named_folders(whole: Selection) -> Iterator[Path]:
    for model in whole.manifest.models.values():
        if isinstance(weights := model.assets.weights, Folder):
            yield from (weights.path / name for name in weights.files)
    for setup in whole.setups.values():
        if setup.hardware:
            yield from (*setup.hardware.app.values(), *setup.hardware.overlays.values())


def add_tools(index: bundles.Index, project: Project, collected: Collection, recipes: list[Recipe]) -> None:
    """What it takes to do the steps again, for a model that is changed there."""
    from orchestrator.imaging import transfer

    store, mirror = project.store, project.resolver.history.mirror
    for recipe in recipes:
        index.more.append(transfer.layer(recipe, project.machine.engine(), store))
        record = transfer.adopt(recipe, project.machine.engine(), store)
        assert record
        index.steps.append(bundles.Step(text=record.dumps(), commit=recipe.commit))
    for job, _ in collected.steps:
        project.resolver.input_files.provide(job.step.inputs.values(), f"{job.step.kind} {job.label}")
        index.more += job.step.inputs.values()
    for commit in sorted(
        {*mirror.consulted, *(each for job, _ in collected.steps for each in job.step.sources.values())}
    ):
        with store.scratch() as scratch:
            tree, pack = packs.write(mirror, commit, scratch)
            index.sources[commit] = bundles.Source(tree=tree, pack=store.blobs.add_file(pack).sha256)
