"""Builds a recipe on an engine, repacks it so that its id repeats, and records that it was built."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from orchestrator import digests, files, progress
from orchestrator.engine import emulation, images
from orchestrator.engine.connection import Engine
from orchestrator.errors import Failure, InfrastructureError
from orchestrator.imaging import recipes, repack, transfer
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.local import Store
from orchestrator.store.records import Record


def build(recipe: Recipe, engine: Engine, store: Store) -> Record:
    """The recipe's parents must be on the engine, and its files in the store."""
    started = time.monotonic()
    lower = recipes.lower(recipe)
    only_copies = recipes.only_copies(recipe)
    remote = store.remote if recipes.may_be_passed_on(recipe) else None
    is_shared = remote is not None and not remote.address.read_only
    with progress.activity(f"image {recipe.name}"), store.scratch() as scratch:
        # What the user built from `render`'s folder only needs repacking.
        is_built = not only_copies and images.exists(engine, recipe.tag)
        with transfer.files_of(recipe.tag, engine, store) if is_built else afresh(recipe, engine, store) as made:
            content = repack.layer(made, transfer.listing(lower, engine, store))
            if is_shared or not (only_copies or images.reuses_layers(engine)):
                path = store.blobs.path(own := store.blobs.add(content).sha256)
            else:
                with (path := scratch / "layer.tar").open("wb") as file:
                    file.writelines(content)
                own = digests.of_file(path)
        hashes = [*transfer.hashes_in(engine, lower), own]
        transfer.load(recipe, hashes, {own: path}, engine, store)
    transfer.LISTINGS[tuple(hashes)] = made.listing
    if remote and is_shared:
        remote.offer_blob(own)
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
    # One name for each store, so that what a killed build left is removed by the next.
    tag = f"{recipe.tag}-raw-{digests.of_bytes(bytes(store.folder))[:8]}"
    with ExitStack() as stack:
        with store.working_on(f"raw-{recipe.key}"), _raw(recipe, tag, engine, store):
            made = stack.enter_context(transfer.files_of(tag, engine, store))
        yield made


@contextmanager
def _raw(recipe: Recipe, tag: str, engine: Engine, store: Store) -> Iterator[None]:
    images.remove(engine, tag)
    if recipe.architecture != engine.architecture:
        for parent in recipe.parents:
            images.unpack(engine, parent.tag)
    try:
        with store.scratch() as scratch, (scratch / "context.tar").open("w+b") as archive:
            shortened = dataclasses.replace(recipe, dockerfile=recipes.dockerfile_to_build(recipe))
            recipes.write_context_archive(shortened, store.blobs, scratch, archive)
            built = images.build(engine, archive, tag, recipe.architecture)
        if built.error:
            log = store.folder / "logs" / f"image-{recipe.slug}.log"
            files.write_text(log, f"{built.log}\n{built.error}\n")
            raise _explain(recipe, built, f"The log is {log}.")
        yield
    finally:
        with suppress(InfrastructureError):  # It would hide why the build failed.
            images.remove(engine, tag)


def _explain(recipe: Recipe, built: images.BuiltImage, where: str) -> Failure | InfrastructureError:
    """A command that fails on locked files is the recipe's fault. All else is the engine's."""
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
