"""Which locked files a run would have to download."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from orchestrator.graph.node import Lookup, Node, StepNode, walk
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.pins import lockfile
from orchestrator.pins.catalogue import Catalogue
from orchestrator.store.local import Store


class Downloads:
    """It gives each file once, so that the cells' shares add up. It needs no engine and no network."""

    def __init__(self, store: Store, catalogue: Catalogue, lookup: Lookup) -> None:
        self._store = store
        self._catalogue = catalogue
        self._lookup = lookup
        self._needs: dict[object, list[Package]] = {}
        self._given: set[str] = set()

    def further(self, roots: Iterable[Node[Any]]) -> list[Package]:
        """What these nodes need beyond the store's files and the earlier answers. Raises NotLocked."""
        needed = {package.sha256: package for node in walk(roots) for package in self._of(node)}
        new = [package for sha256, package in needed.items() if sha256 not in self._given]
        self._given.update(needed)
        return new

    def _of(self, node: Node[Any]) -> list[Package]:
        step = self._lookup.step(node) if isinstance(node, StepNode) else None
        if step and step.record:
            return []
        images = [*node.images(self._catalogue)]
        if step and step.job.step.image:
            images.append(self._catalogue.by_tag(step.job.step.image))
        inputs = self._catalogue.input_files.packages_among(step.job.step.inputs.values()) if step else ()
        key = (tuple(node.requirements), tuple(images), inputs)
        if key not in self._needs:
            locked = [
                package
                for requirement in lockfile.with_bases(node.requirements)
                for package in self._catalogue.packages(requirement)
            ]
            spared = {package for image in images for package in self._in_built(image)}.difference(inputs)
            self._needs[key] = [
                package
                for package in locked
                if package not in spared and not self._store.blobs.location(package.sha256).exists()
            ]
        return self._needs[key]

    def _in_built(self, image: Recipe) -> list[Package]:
        """The files of those parts of an image that are built already, by the word of the store."""
        built = [recipe for recipe in image.lineage() if self._store.candidates(recipe.declared)]
        return [package for recipe in built for part in recipe.lineage() for package in part.packages]
