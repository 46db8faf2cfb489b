"""Finds, among the images that a bundle brought, the one for a recipe that cannot be built offline.

A bundle holds layers and not their downloads. So when another version's Dockerfile made them, they are all there is.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from contextlib import suppress

from orchestrator import progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InfrastructureError
from orchestrator.imaging import recipes, repack
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.store.local import Store
from orchestrator.store.records import Record

_OF_AN_IMAGE = '"kind": "image"'


class BundledImages:
    def __init__(self, store: Store, engine: OnDemand) -> None:
        self._store = store
        self._engine = engine
        self._announce = functools.cache(
            lambda: progress.notice("This version's images cannot be built offline, so a bundle's are used.")
        )

    def choose(self, recipe: Recipe) -> Recipe:
        """The recipe itself if it is available. Else one of the same locked packages that is, if any."""
        if recipe.tag in self._records:
            return recipe
        tags = [tag for tag in self._records if tag.rpartition(":")[0] == recipe.tag.rpartition(":")[0]]
        for stored in filter(None, (self._recipe(tag, recipe) for tag in tags)):
            if _packages(stored) == _packages(recipe) and not all(map(self._is_available, recipes.stack(recipe))):
                self._announce()
                return stored
        return recipe

    def _is_available(self, recipe: Recipe) -> bool:
        from orchestrator.imaging import transfer

        if all(self._store.blobs.location(package.sha256).exists() for package in recipe.packages):
            return True
        if transfer.stocked(recipe, self._store):
            return True
        with suppress(InfrastructureError):  # A command that runs nothing needs no engine.
            return bool(transfer.hashes_in(self._engine(), recipe))
        return False

    @functools.cached_property
    def _records(self) -> dict[str, Record]:
        """By tag, for the images whose layer is in the store."""
        blobs = self._store.blobs
        found = {}
        for record in self._store.mentioning(_OF_AN_IMAGE):
            hashes = repack.hashes_of(record, blobs) if record.kind == "image" else []
            if hashes and blobs.location(hashes[-1]).exists():
                found[record.label] = record
        return found

    def _recipe(self, tag: str, wanted: Recipe) -> Recipe | None:
        """As its record declares it. What a record lacks, such as its packages' names, comes from `wanted`."""
        dockerfile, context = (self._records[tag].declared[name] for name in ("dockerfile", "context"))
        locked = {package.place: package for part in wanted.lineage() for package in part.packages}
        named = [name for name in dict.fromkeys(re.findall(r"(?m)^FROM (\S+)", dockerfile)) if name in self._records]
        for part in wanted.lineage():
            packages = [locked[name] for name in context if name in locked and locked[name].sha256 == context[name]]
            places = {package.place for package in packages}
            recipe = dataclasses.replace(
                part,
                dockerfile=dockerfile,
                packages=tuple(packages),
                files={name: sha256 for name, sha256 in context.items() if name not in places},
            )
            if recipe.tag == tag:
                parents = (self._recipe(name, wanted) for name in named)
                return dataclasses.replace(recipe, parents=tuple(filter(None, parents)))
        return None


def _packages(recipe: Recipe) -> set[Package]:
    return {package for part in recipes.stack(recipe) for package in part.packages}
