"""The recipes and packages that a filled lock stands for."""

from __future__ import annotations

from orchestrator import places
from orchestrator.imaging import recipes
from orchestrator.imaging.contents import Architecture, contents
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.pins import locking, wants
from orchestrator.pins.lockfile import Lock
from orchestrator.pins.wants import Want
from orchestrator.steps.supplies import Supplies


class NotLocked(Exception):
    """The lock has no current answer to something that was asked for."""


def wants_of(image: str, host: Architecture, executorch: str | None = None, torch: str | None = None) -> list[Want]:
    """All that must be locked for an image, the images that it is built in included."""
    own = wants.image(image, host, executorch, torch)
    return [*(each for stage in contents(image).stages for each in wants_of(stage, own.architecture)), own]


class Catalogue:
    def __init__(self, lock: Lock, host: Architecture, supplies: Supplies) -> None:
        self.host, self.supplies = host, supplies
        self._lock = lock
        self._recipes: dict[Want, Recipe] = {}

    def commit(self, revision: str) -> str:
        if revision not in self._lock.commits:
            raise NotLocked(revision)
        return self._lock.commits[revision]

    def packages(self, want: Want) -> tuple[Package, ...]:
        if (locked := locking.packages(self._lock, want)) is None:
            raise NotLocked(want.name)
        for package in locked:
            self.supplies.package(package)
        return locked

    def image(self, name: str, executorch: str | None = None, torch: str | None = None) -> Recipe:
        commit = self.commit(f"v{executorch}") if executorch else None
        return self._recipe(name, wants.image(name, self.host, executorch, torch), commit)

    def by_tag(self, tag: str) -> Recipe:
        return next(recipe for recipe in self._recipes.values() if recipe.tag == tag)

    def _recipe(self, name: str, want: Want, commit: str | None = None) -> Recipe:
        if want in self._recipes:
            return self._recipes[want]
        declared, packages = contents(name), self.packages(want)
        parents = {"base": self._recipe("base", want.base)} if want.base else {}
        parents |= {stage: self._recipe(stage, wants.image(stage, want.architecture)) for stage in declared.stages}
        dockerfile = recipes.render(
            name,
            contents=declared,
            release=want.release,
            architecture=want.architecture,
            images=parents,
            versions={package.name: package.version for package in packages if package.registry != "debian"},
            commit=commit,
        )
        self._recipes[want] = Recipe(
            name=name,
            architecture=want.architecture,
            dockerfile=dockerfile,
            packages=packages,
            files={guest: self.supplies.file(places.guest(guest)) for guest in declared.guests},
            parents=tuple(parents.values()),
            bootstrap=want.base is None,
            commit=commit,
        )
        return self._recipes[want]
