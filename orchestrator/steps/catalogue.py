"""The recipes and packages that a filled lock stands for."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from fnmatch import fnmatchcase

from orchestrator import places
from orchestrator.imaging import recipes
from orchestrator.imaging.contents import Architecture, contents
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.pins import locking, wants
from orchestrator.pins.compilers import Compiler
from orchestrator.pins.lockfile import Lock, NotLocked
from orchestrator.pins.wants import Want
from orchestrator.steps.supplies import Supplies


def wants_of(image: str, host: Architecture) -> list[Want]:
    """All that must be locked for an image that no revision has a say in."""
    return wants.with_stages(wants.image(image, host))


class Catalogue:
    def __init__(self, lock: Lock, host: Architecture, supplies: Supplies) -> None:
        self.host, self.supplies = host, supplies
        self._lock, self._adding = lock, threading.Lock()
        self._recipes: dict[object, Recipe] = {}

    def packages(self, want: Want) -> tuple[Package, ...]:
        if (locked := locking.packages(self._lock, want)) is None:
            raise NotLocked(want.name)
        for package in locked:
            self.supplies.package(package)
        return locked

    def substitutes(self, want: Want) -> tuple[str, ...]:
        section = self._lock.sections.get(want.name)
        return section.substitutes if section else ()

    def image(self, name: str) -> Recipe:
        return self.recipe(wants.image(name, self.host))

    def add(self, recipe: Recipe) -> None:
        """One that was made from another machine's lock. Threads may be reading the old table."""
        with self._adding:
            self._recipes = {**self._recipes, recipe.key: recipe}

    def by_tag(self, tag: str) -> Recipe:
        return next(recipe for recipe in self._recipes.values() if recipe.tag == tag)

    def recipe(self, want: Want, commit: str | None = None) -> Recipe:
        """`commit` is for an image that holds ExecuTorch itself."""
        if want not in self._recipes:
            assert want.image
            declared, packages = contents(want.image), self.packages(want)
            declared = declared.model_copy(update={"imports": [*declared.imports, *want.proves]})
            parents = {"base": self.recipe(want.base)} if want.base else {}
            parents |= {stage: self.recipe(wants.image(stage, want.architecture)) for stage in declared.stages}
            versions = _versions(packages)
            if globs := declared.shared:
                globs = globs if versions["torch"].endswith("+cpu") else [*globs, *declared.shared_cuda]
                lower = [
                    each
                    for each in packages
                    if each.registry == "debian" or any(fnmatchcase(each.name, glob) for glob in globs)
                ]
                parents["torch"] = self._new("torch", want, lower, parents, versions=_versions(lower))
                packages = tuple(each for each in packages if each not in lower)
            self._recipes[want] = self._new(
                want.image,
                want,
                packages,
                parents,
                commit,
                declared.guests,
                contents=declared,
                versions=versions,
                archives={each.name: each for each in packages if each.registry == "vendor"},
            )
        return self._recipes[want]

    def with_ndk(self, toolchain: Want, ndk: Want) -> Recipe:
        if (toolchain, ndk) not in self._recipes:
            parent, packages = self.recipe(toolchain), self.packages(ndk)
            self._recipes[toolchain, ndk] = self._new(
                "ndk", toolchain, packages, {"base": parent}, parent=parent, ndk=packages[0]
            )
        return self._recipes[toolchain, ndk]

    def with_compiler(self, source: Want, compiler: Compiler) -> Recipe:
        if (source, compiler) not in self._recipes:
            want = compiler.want(source.architecture)
            assert want.base
            parents = {"base": self.recipe(want.base), "source": self.recipe(source)}
            recipe = self._new("compiler", want, self.packages(want), parents, compiler=compiler)
            self._recipes[source, compiler] = recipe
        return self._recipes[source, compiler]

    def _new(
        self,
        name: str,
        want: Want,
        packages: Sequence[Package],
        parents: dict[str, Recipe],
        commit: str | None = None,
        guests: Sequence[str] = (),
        **values: object,
    ) -> Recipe:
        platform = {"release": want.release, "architecture": want.architecture, "python": want.interpreter.version}
        return Recipe(
            name=name,
            architecture=want.architecture,
            dockerfile=recipes.render(name, images=parents, commit=commit, **platform, **values),
            packages=tuple(packages),
            files={guest: self.supplies.file(places.guest(guest)) for guest in guests},
            parents=tuple(parents.values()),
            bootstrap=want.base is None,
            commit=commit,
        )


def _versions(packages: Sequence[Package]) -> dict[str, str]:
    return {package.name: package.version for package in packages if package.registry != "debian"}
