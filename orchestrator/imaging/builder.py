"""Builds a recipe on an engine, repacks it so that its id repeats, and records that it was built."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator import digests, files, progress
from orchestrator.engine import containers, emulation, images
from orchestrator.engine.connection import Engine
from orchestrator.engine.seal import MEMORY_REMEDY, Seal
from orchestrator.errors import Failure, InfrastructureError
from orchestrator.imaging import contexts, recipes, repack, scripts, transfer
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.local import Store
from orchestrator.store.records import Record

_SECONDS = 6 * 3600  # An emulated build is slow, but it ends.


def build(recipe: Recipe, engine: Engine, store: Store) -> Record:
    """The recipe's parents must be on the engine, and its files in the store."""
    started = time.monotonic()
    lower = recipes.lower(recipe)
    only_copies = recipes.only_copies(recipe)
    remote = store.remote if recipes.may_be_passed_on(recipe) else None
    is_shared = remote is not None and not remote.address.read_only
    # What the user built from `render`'s folder only needs repacking.
    is_built = not only_copies and images.exists(engine, recipe.tag)
    with (
        progress.activity(f"image {recipe.name}"),
        transfer.files_of(recipe.tag, engine, store) if is_built else afresh(recipe, engine, store) as made,
    ):
        content = functools.partial(repack.layer, made, transfer.listing(lower, engine, store))
        if is_shared or not (only_copies or images.reuses_layers(engine)):
            own = store.blobs.add(content()).sha256
            layer = repack.Layer.of_file(own, store.blobs.path(own))
        else:
            layer = repack.Layer.of_stream(content)
        hashes = [*transfer.hashes_in(engine, lower), layer.sha256]
        transfer.load(recipe, hashes, layer, engine, store)
    transfer.LISTINGS[tuple(hashes)] = made.listing
    if remote and is_shared:
        remote.offer_blob(layer.sha256)
    store.publish(record := repack.record(recipe, hashes, store.blobs, time.monotonic() - started))
    return record


@contextmanager
def afresh(recipe: Recipe, engine: Engine, store: Store) -> Iterator[repack.Files]:
    """The files of a new build, which leaves no image behind."""
    if recipes.only_copies(recipe):
        yield repack.of_blobs(
            {name.removeprefix("root/"): sha256 for name, sha256 in recipe.files.items()}, store.blobs
        )
        return
    with store.scratch() as scratch, ThreadPoolExecutor(1) as background:
        with ExitStack() as leftovers:
            leftovers.enter_context(store.working_on(f"raw-{recipe.key}"))
            if script := scripts.of(recipe):
                _run(recipe, script, scratch, engine, store, leftovers)
            else:
                _run_builder(recipe, scratch, engine, store)
            background.submit(leftovers.pop_all().close)  # Deleting a container's files takes seconds.
        made = repack.of_archive(scratch / "out" / scripts.FILES)
        if script and script.only_adds:
            below = transfer.listing(recipes.lower(recipe), engine, store)
            made = dataclasses.replace(made, listing={**below, **made.listing})
        yield made


def _run(
    recipe: Recipe, script: scripts.Script, scratch: Path, engine: Engine, store: Store, leftovers: ExitStack
) -> None:
    """Closing `leftovers` removes what it made in the engine."""
    for folder in ("in", "out"):
        (scratch / folder).mkdir()
    for name, sha256 in recipe.context.items():
        store.blobs.link(sha256, scratch / "in" / name)
    if not (start := recipes.lower(recipe)):
        start = _raw(recipe, store)
        leftovers.enter_context(_removed(start.tag, engine))
        contexts.unpack_debs(recipe, store.blobs, rootfs := scratch / "rootfs.tar")
        layer = repack.Layer.of_file(digests.of_file(rootfs), rootfs)
        transfer.load(start, [layer.sha256], layer, engine, store)
    command = ["sh", "-c", script.text]
    seal = Seal(start.tag, command, {}, {"/in": scratch / "in"}, scratch / "out", _SECONDS, installs=True)
    ended = leftovers.enter_context(containers.finished(engine, seal))
    if ended.out_of_memory:  # Even with a status of 0, since compiling to bytecode is allowed to fail.
        raise InfrastructureError(f"the engine ran out of memory while building image {recipe.name}", MEMORY_REMEDY)
    if ended.timed_out:
        raise InfrastructureError(f"image {recipe.name} did not build in {_SECONDS // 3600} hours", "Check the engine.")
    if ended.status:
        error = f"a command ended with exit status {ended.status}"
        raise _failure(recipe, images.BuiltImage(ended.log.decode(errors="replace"), error), store)


def _run_builder(recipe: Recipe, scratch: Path, engine: Engine, store: Store) -> None:
    if recipe.architecture != engine.architecture:
        for parent in recipe.parents:
            images.unpack(engine, parent.tag)
    with _removed(tag := _raw(recipe, store).tag, engine):
        with tempfile.TemporaryFile(dir=scratch) as archive:
            shortened = dataclasses.replace(recipe, dockerfile=recipes.dockerfile_to_build(recipe))
            contexts.write_archive(shortened, store.blobs, scratch, archive)
            built = images.build(engine, archive, tag, recipe.architecture)
        if built.error:
            raise _failure(recipe, built, store)
        (scratch / "out").mkdir()
        with (scratch / "out" / scripts.FILES).open("wb") as archive:
            images.export(engine, tag, archive)


def _raw(recipe: Recipe, store: Store) -> Recipe:
    """For an image that only the build needs. Each store has one name, so the next removes what a killed one left."""
    dockerfile = f"# For {recipe.key} in {digests.of_bytes(bytes(store.folder))}.\nFROM scratch\n"
    return Recipe(f"{recipe.name}-raw", recipe.architecture, dockerfile, (), {}, ())


@contextmanager
def _removed(tag: str, engine: Engine) -> Iterator[None]:
    """Both before and after. A killed build's container may still hold it, which is no reason to fail."""

    def remove() -> None:
        with suppress(InfrastructureError):
            images.remove(engine, tag)

    remove()
    try:
        yield
    finally:
        remove()


def _failure(recipe: Recipe, built: images.BuiltImage, store: Store) -> Failure | InfrastructureError:
    """A command that fails on locked files is the recipe's fault. All else is the engine's."""
    log = store.folder / "logs" / f"image-{recipe.slug}.log"
    files.write_text(log, f"{built.log}\n{built.error}\n")
    where = f"The log is {log}."
    error = built.error or ""
    if "no space left on device" in (built.log + error).lower():
        return InfrastructureError(f"the disk filled up while building image {recipe.name}", where)
    if "exec format error" in (built.log + error).lower():
        message = f"the engine cannot run {recipe.architecture} programs, which image {recipe.name} needs"
        return InfrastructureError(message, emulation.REMEDY)
    complaints = [line for line in built.log.splitlines() if "Error: " in line]
    if complaints and ("non-zero code" in error or "exit status" in error):
        return Failure(f"image {recipe.name} did not build: {complaints[-1].strip()}", f"Check the pins. {where}")
    return InfrastructureError(f"image {recipe.name} did not build: {' '.join(error.split())[-200:]}", where)
