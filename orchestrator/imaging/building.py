"""Builds a recipe on an engine, and records that it was built."""

from __future__ import annotations

import time

from orchestrator import files, progress
from orchestrator.engine import images
from orchestrator.engine.connection import Engine
from orchestrator.errors import Failure, InfrastructureError
from orchestrator.imaging import context
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.local import Store
from orchestrator.store.records import Record


def build(recipe: Recipe, engine: Engine, store: Store) -> Record:
    """The recipe's parents must be on the engine, and its files in the store."""
    started = time.monotonic()
    with (
        progress.activity(f"image {recipe.name}"),
        store.scratch() as scratch,
        (scratch / "context.tar").open("w+b") as archive,
    ):
        context.write_archive(recipe, store.blobs, scratch, archive)
        built = images.build(engine, archive, recipe.tag, recipe.architecture)
        if built.error:
            log = store.folder.parent / "logs" / f"image-{recipe.slug}.log"
            files.write_text(log, f"{built.log}\n{built.error}\n")
            raise _explain(recipe, built, f"The log is {log}.")
    return record(recipe, store, time.monotonic() - started)


def record(recipe: Recipe, store: Store, seconds: float = 0) -> Record:
    published = Record(
        kind="image", label=recipe.tag, declared=recipe.declared, needs=tuple(recipe.context.values()), seconds=seconds
    )
    store.publish(published)
    return published


def _explain(recipe: Recipe, built: images.Built, where: str) -> Failure | InfrastructureError:
    """A command that fails on locked files is the recipe's fault. All else is the engine's."""
    error = built.error or ""
    if "no space left on device" in (built.log + error).lower():
        return InfrastructureError(f"the disk filled up while building image {recipe.name}", where)
    complaints = [line for line in built.log.splitlines() if "Error: " in line]
    if complaints and ("non-zero code" in error or "exit status" in error):
        return Failure(f"image {recipe.name} did not build: {complaints[-1].strip()}", f"Check the pins. {where}")
    return InfrastructureError(f"image {recipe.name} did not build: {' '.join(error.split())[-200:]}", where)
