"""`verify`: builds each image, .pte and runner a second time, and says where the two differ."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator import digests, files, places, progress
from orchestrator.devices import locks
from orchestrator.errors import Failure
from orchestrator.evaluate.output_folders import own_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.executors.local import LocalExecutor
from orchestrator.formats.identify import read_etrecord
from orchestrator.graph.scheduler import SPARE_THREADS, drive
from orchestrator.graph.slots import Slots
from orchestrator.graph.step import Job
from orchestrator.imaging import recipes, repack
from orchestrator.imaging.recipes import Recipe
from orchestrator.places import PathLike
from orchestrator.plan.selection import select
from orchestrator.results.sharing import Difference, Verification, Verified
from orchestrator.sharing import differences
from orchestrator.sharing.collection import collect, distinct
from orchestrator.store import address
from orchestrator.store.blobs import Blobs
from orchestrator.store.records import Record

_RESULTS = "verify.json"
_DIFFERENCES = "differences"
_ETRECORD = "model.etrecord"
_UNREPEATABLE = {
    "log": "not compared: it holds times",
    _ETRECORD: "compared by what it says of each instruction: its bytes hold times and an object id",
}
_MOST_FILES = 20  # Of an image, to look into and to keep. All are named.


def verify(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    out: PathLike | None = None,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    accept_eula: bool = False,
    images: bool = True,
) -> Verification:
    """The first build is the one that `matrix` would use, from the store or the cache. The second is never stored."""
    selection = present(select(manifest, only, revisions, presets), "build", accept_eula)
    slots = limits.jobs(jobs)
    with open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project:
        folder = own_folder(out, selection, "verify")
        files.remove(folder / _RESULTS)
        files.remove(folder / _DIFFERENCES)
        first = collect(project, folder, slots, Recipe.lineage if images else lambda _: [], accept_eula)
        recipes = distinct(layer for recipe in first.images for layer in recipe.lineage()) if images else []

        async def again() -> list[Verified]:
            second = SecondBuild(project, Slots(slots, limits.shared_memory()), folder / _DIFFERENCES)
            return await asyncio.gather(*map(second.image, recipes), *(second.step(*step) for step in first.steps))

        verification = Verification(steps=tuple(drive(again, slots + SPARE_THREADS)), directory=str(folder))
        files.write_text(folder / _RESULTS, json.dumps(dataclasses.asdict(verification), indent=1) + "\n")
    return verification


class SecondBuild:
    """Each part is built on the first build of those below it, so a difference shows only where it arises."""

    def __init__(self, project: Project, slots: Slots, folder: Path) -> None:
        self._project = project
        self._store = project.store
        self._slots = slots
        self._folder = folder
        self._executor = LocalExecutor(project.machine, project.resolver.catalogue, slots, [])

    async def image(self, recipe: Recipe) -> Verified:
        await asyncio.to_thread(
            self._project.resolver.input_files.provide, recipe.context.values(), f"image {recipe.name}"
        )
        try:
            found = await self._slots.run(functools.partial(self._compare_image, recipe))
        except Failure as failure:
            found = [_failed(failure)]
        return _verdict("image", recipe.key, recipe.name, found, {})

    async def step(self, job: Job, first: Record) -> Verified:
        varied = await asyncio.to_thread(self._varied, job)
        await self._executor.prepare(varied)
        try:
            second = await self._slots.run(functools.partial(self._executor.execute, varied))
            found = await asyncio.to_thread(list, self._compare_outputs(first, second))
        except Failure as failure:
            found = [_failed(failure)]
        unrepeatable = {name: why for name, why in _UNREPEATABLE.items() if name in first.outputs}
        return _verdict(first.kind, first.key, job.label, found, unrepeatable)

    def _varied(self, job: Job) -> Job:
        """The same step at another time, and with nothing from the compilers' cache.

        It reads the user's real folder. A copy of what the record names would hide a file that the record misses.
        """
        inputs = dict(job.step.inputs)
        # With another environment it gets no container of the first build, and so no object that was compiled there.
        environment = {**job.step.environment, "SECOND_BUILD": "1"}
        if job.step.kind == "export":
            inputs["clock/sitecustomize.py"] = self._project.resolver.input_files.file(
                places.guest("export/other_time.py")
            )
            environment["PYTHONPATH"] = "/in/clock"
        if job.compiles:
            environment["CCACHE_RECACHE"] = "1"
        return dataclasses.replace(
            job,
            step=dataclasses.replace(job.step, inputs=inputs, environment=environment),
            label=f"{job.label} again",
        )

    def _compare_outputs(self, first: Record, second: Record) -> Iterator[Difference]:
        for name in sorted((first.outputs.keys() | second.outputs.keys()) - {"log"}):
            was, now = first.outputs.get(name), second.outputs.get(name)
            if not (was and now):
                yield Difference(name, (_only_in(bool(was)),))
            elif was != now and (where := _places(name, was.sha256, now.sha256, self._store.blobs)):
                for blob, path in zip((was, now), self._kept(first.kind, first.key, name), strict=True):
                    self._store.blobs.copy(blob.sha256, path)
                yield Difference(name, tuple(where))

    def _compare_image(self, recipe: Recipe) -> list[Difference]:
        from orchestrator.imaging import builder, transfer

        engine = self._project.machine.engine()
        store = self._store
        with (
            locks.host_shared(),
            progress.activity(f"image {recipe.name} again"),
            builder.afresh(recipe, engine, store) as second,
        ):
            below = transfer.listing(recipes.lower(recipe), engine, store)
            # The id is a function of the recipe and the layers.
            if [digests.of_chunks(repack.layer(second, below))] == transfer.hashes_in(engine, recipe)[-1:]:
                return []
            with transfer.files_of(recipe.tag, engine, store) as first:
                found = list(self._compare_files(recipe, first, second))
        return found or [Difference("", ("the layer differs, though its files do not",))]

    def _compare_files(self, recipe: Recipe, first: repack.Files, second: repack.Files) -> Iterator[Difference]:
        before, after = first.listing, second.listing
        names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
        for index, name in enumerate(names):
            if not ((was := before.get(name)) and (now := after.get(name))):
                yield Difference(f"/{name}", (_only_in(bool(was)),))
            elif was.kind == now.kind == "file" and was.content != now.content and index < _MOST_FILES:
                paths = self._kept("image", recipe.key, name)
                for side, path in zip((first, second), paths, strict=True):
                    with files.replacing(path) as partial, partial.open("wb") as file:
                        file.writelines(side.read(name))
                yield Difference(f"/{name}", tuple(differences.places(*paths)))
            else:
                fields = [field for field in was._fields if getattr(was, field) != getattr(now, field)]
                yield Difference(f"/{name}", (f"its {' and '.join(fields)}",))

    def _kept(self, kind: str, key: str, name: str) -> tuple[Path, Path]:
        folder = self._folder / f"{kind}-{key[:12]}"
        return folder / "first" / name, folder / "second" / name


def _places(name: str, first: str, second: str, blobs: Blobs) -> list[str]:
    if name != _ETRECORD:
        return differences.places(blobs.path(first), blobs.path(second))
    was, now = (read_etrecord(blobs.path(sha256)) for sha256 in (first, second))
    return [f"the instructions of method {method}" for method in was | now if was.get(method) != now.get(method)]


def _only_in(first: bool) -> str:
    return f"only the {'first' if first else 'second'} build has it"


def _failed(failure: Failure) -> Difference:
    return Difference("", (f"the second build failed: {failure.message}",))


def _verdict(kind: str, key: str, label: str, found: list[Difference], unrepeatable: dict[str, str]) -> Verified:
    return Verified(
        kind=kind, key=key, label=label, reproducible=not found, differences=tuple(found), unrepeatable=unrepeatable
    )
