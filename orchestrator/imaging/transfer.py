"""Moves repacked images between the engine, the store and the shared cache.

The engine has the files, so the store keeps a layer only for another reader: the cache, a bundle, or an engine that
takes no image without its lower layers. Any other time, repacking the engine's image gives the same layer again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from orchestrator import progress
from orchestrator.engine import images
from orchestrator.engine.connection import Engine
from orchestrator.errors import InfrastructureError
from orchestrator.imaging import recipes, repack
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.blobs import WrongContent
from orchestrator.store.local import Store
from orchestrator.store.records import Record

# By the hashes of an image's layers. It saves reading an image again for each one that is built on it.
LISTINGS: dict[tuple[str, ...], repack.Listing] = {}


def hashes_in(engine: Engine, recipe: Recipe | None) -> list[str]:
    """Of its layers. Empty if the engine lacks it, or has only what a plain `docker build` made."""
    found = recipe and images.describe(engine, recipe.tag)
    if not found or found["Created"] != repack.CREATED:
        return []
    return [diff_id.removeprefix("sha256:") for diff_id in found["RootFS"]["Layers"]]


def adopt(recipe: Recipe, engine: Engine, store: Store) -> Record | None:
    """An image's tag holds its key, so one that the engine has is the right one, whoever built it."""
    if not (hashes := hashes_in(engine, recipe)):
        return None
    record = repack.record(recipe, hashes, store.blobs)
    # One that is known already also says when it was built.
    if known := next(
        (stored for stored in store.candidates(recipe.declared) if stored.outputs == record.outputs), None
    ):
        return known
    store.keep(record)
    return record


def stocked(recipe: Recipe, store: Store) -> Record | None:
    """Its record, if its layer is in the store or could be fetched from the cache."""
    if not (record := store.find(recipe.declared)) or not (hashes := repack.hashes_of(record, store.blobs)):
        return None
    if store.blobs.intact(hashes[-1]):
        return record
    if not (store.remote and store.remote.has(hashes[-1])):
        return None
    with progress.activity(f"fetch image {recipe.name} from the cache"):
        return record if store.obtain({hashes[-1]: None}) else None


def restore(recipe: Recipe, record: Record, engine: Engine, store: Store) -> bool:
    """Loads what is `stocked`. False if it was made on other lower layers than the engine's."""
    *below, own = hashes = repack.hashes_of(record, store.blobs)
    if below != hashes_in(engine, recipes.lower(recipe)):
        return False
    with progress.activity(f"load image {recipe.name}"):
        load(recipe, hashes, _stored(own, store), engine, store)
    return True


def load(recipe: Recipe, hashes: Sequence[str], own: repack.Layer, engine: Engine, store: Store) -> None:
    below = recipes.stack(recipe)[:-1]
    if below and images.reuses_layers(engine):
        below = []
    lower = {layer(image, engine, store) for image in below} - {own.sha256}
    images.load(engine, repack.archive(recipe, hashes, [*(_stored(sha256, store) for sha256 in sorted(lower)), own]))


def _stored(sha256: str, store: Store) -> repack.Layer:
    return repack.Layer.of_file(sha256, store.blobs.path(sha256))


def layer(recipe: Recipe, engine: Engine, store: Store) -> str:
    """Puts the top layer of an image that the engine has into the store, and returns its hash."""
    hashes = _present(engine, recipe)
    if not store.blobs.intact(hashes[-1]):
        with progress.activity(f"read image {recipe.name}"), files_of(recipe.tag, engine, store) as files:
            LISTINGS[tuple(hashes)] = files.listing
            try:
                store.blobs.add(repack.layer(files, listing(recipes.lower(recipe), engine, store)), hashes[-1])
            except WrongContent as error:
                raise InfrastructureError(
                    f"the files of the engine's {recipe.tag} do not make its layer: {error}",
                    "Remove that image, so that it is built again.",
                ) from error
    return hashes[-1]


def listing(recipe: Recipe | None, engine: Engine, store: Store) -> repack.Listing:
    """Of an image that the engine has."""
    if recipe is None:
        return {}
    if (hashes := tuple(_present(engine, recipe))) not in LISTINGS:
        with files_of(recipe.tag, engine, store) as files:
            LISTINGS[hashes] = files.listing
    return LISTINGS[hashes]


@contextmanager
def files_of(tag: str, engine: Engine, store: Store) -> Iterator[repack.Files]:
    with store.scratch() as scratch:
        with (scratch / "files.tar").open("wb") as archive:
            images.export(engine, tag, archive)
        yield repack.of_archive(scratch / "files.tar")


def _present(engine: Engine, recipe: Recipe) -> list[str]:
    if hashes := hashes_in(engine, recipe):
        return hashes
    raise InfrastructureError(f"the image {recipe.tag} has left the engine", "Run the command again.")
