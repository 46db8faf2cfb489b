"""What a filled lock stands for: images' recipes, and the files that steps take as inputs."""

from __future__ import annotations

import functools
import json
import re
import threading
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from orchestrator import digests, places
from orchestrator.errors import InfrastructureError
from orchestrator.imaging import recipes
from orchestrator.imaging.bundled import BundledImages
from orchestrator.imaging.contents import Architecture, contents
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.pins import lockfile, requirements
from orchestrator.pins.compilers import Compiler
from orchestrator.pins.lockfile import Lock, NotLocked
from orchestrator.pins.registries import Registries
from orchestrator.pins.requirements import Requirement
from orchestrator.store.blobs import Blobs, WrongContent

_GUEST_IMPORT = re.compile(r"^ *from orchestrator\.guest([\w.]*) import (\([^)]*\)|[\w, ]+)", re.MULTILINE)


class InputFiles:
    def __init__(self, blobs: Blobs, registries: Registries) -> None:
        self.blobs = blobs
        self._registries = registries
        self._hashes: dict[Path, str] = {}
        self._sources: dict[str, Path | Package | bytes] = {}

    def file(self, path: Path) -> str:
        if path not in self._hashes:
            self._hashes[path] = digests.of_file(path)
            self._sources[self._hashes[path]] = path
        return self._hashes[path]

    def guests(self, *names: str) -> dict[str, str]:
        """Inputs for these files of guest/, and for all that they import.

        Those that are not Python lie directly in /in/guest, since a compiler writes a source's path into the runner.
        """
        pending = [*names, "__main__.py"]
        inputs = {}
        while pending:
            name = pending.pop()
            is_python = name.endswith(".py")
            place = f"guest/{name if is_python else Path(name).name}"
            if place not in inputs:
                inputs[place] = self.file(places.guest(name))
                if is_python:
                    pending += _imported_guests(name)
        return inputs

    def package(self, package: Package) -> str:
        self._sources[package.sha256] = package
        return package.sha256

    def packages_among(self, hashes: Iterable[str]) -> tuple[Package, ...]:
        return tuple(source for sha256 in hashes if isinstance(source := self._sources.get(sha256), Package))

    def json(self, value: Any) -> str:
        return self.text(json.dumps(value, indent=1, sort_keys=True))

    def text(self, value: str) -> str:
        return self.data(value.encode())

    def data(self, data: bytes) -> str:
        self._sources[digests.of_bytes(data)] = data
        return digests.of_bytes(data)

    def provide(self, hashes: Iterable[str], purpose: str, keep: bool = True) -> None:
        """Hashes of no known source are earlier steps' outputs, which the store has already.

        What it is told to `keep` stays in the store, even if an image was built from it.
        """
        sources = {sha256: self._sources[sha256] for sha256 in hashes if sha256 in self._sources}
        packages = [source for source in sources.values() if isinstance(source, Package)]
        for package in packages if keep else ():
            self.blobs.keep(package.sha256)
        self._registries.fetch(packages, purpose)
        for sha256, source in sources.items():
            if isinstance(source, Package) or self.blobs.intact(sha256):
                continue
            try:
                if isinstance(source, Path):
                    self.blobs.add_file(source, sha256)
                else:
                    self.blobs.add([source], sha256)
            except WrongContent as error:
                raise InfrastructureError(f"{source!s} changed during the run", "Run it again.") from error


def image_requirements(image: str, host: Architecture) -> list[Requirement]:
    """All that must be locked for an image that no revision has a say in."""
    return requirements.with_stages(requirements.image(image, host))


class Catalogue:
    """With `bundled`, those images are used in place of any that could not be built."""

    def __init__(self, lock: Lock, host: Architecture, input_files: InputFiles, bundled: BundledImages | None) -> None:
        self._bundled = bundled
        self.host = host
        self.input_files = input_files
        self._lock = lock
        self._adding = threading.Lock()
        self._recipes: dict[object, Recipe] = {}

    def packages(self, requirement: Requirement) -> tuple[Package, ...]:
        if (locked := lockfile.packages(self._lock, requirement)) is None:
            raise NotLocked(requirement.name)
        for package in locked:
            self.input_files.package(package)
        return locked

    def substitutes(self, requirement: Requirement) -> tuple[str, ...]:
        section = self._lock.sections.get(requirement.name)
        return section.substitutes if section else ()

    def image(self, name: str) -> Recipe:
        return self.recipe(requirements.image(name, self.host))

    def add(self, recipe: Recipe) -> None:
        """One that was made from another machine's lock. Threads may be reading the old table."""
        with self._adding:
            self._recipes = {**self._recipes, recipe.key: recipe}

    def by_tag(self, tag: str) -> Recipe:
        return next(recipe for recipe in self._recipes.values() if recipe.tag == tag)

    def recipe(self, requirement: Requirement, commit: str | None = None) -> Recipe:
        """`commit` is for an image that holds ExecuTorch itself."""
        if requirement not in self._recipes:
            assert requirement.image
            declared = contents(requirement.image)
            packages = self.packages(requirement)
            declared = declared.model_copy(update={"imports": [*declared.imports, *requirement.proves]})
            parents = {"base": self.recipe(requirement.base)} if requirement.base else {}
            parents |= {
                stage: self.recipe(requirements.image(stage, requirement.architecture)) for stage in declared.stages
            }
            if declared.completes:
                packages = (*packages, *parents["base"].packages)
            versions = _versions(packages)
            if globs := declared.shared:
                globs = globs if versions["torch"].endswith("+cpu") else [*globs, *declared.shared_cuda]
                lower = [
                    package
                    for package in packages
                    if package.registry == "debian" or any(fnmatchcase(package.name, glob) for glob in globs)
                ]
                parents["torch"] = self._new(
                    "torch", requirement, lower, parents, guests=["image/unzip_torch.py"], versions=_versions(lower)
                )
                packages = tuple(package for package in packages if package not in lower)
            self._recipes[requirement] = self._new(
                requirement.image,
                requirement,
                packages,
                parents,
                commit,
                declared.guests,
                contents=declared,
                versions=versions,
                archives={package.name: package for package in packages if package.registry == "vendor"},
            )
        return self._recipes[requirement]

    def with_ndk(self, toolchain: Requirement, ndk: Requirement) -> Recipe:
        if (toolchain, ndk) not in self._recipes:
            parent = self.recipe(toolchain)
            packages = self.packages(ndk)
            self._recipes[toolchain, ndk] = self._new(
                "ndk", toolchain, packages, {"base": parent}, parent=parent, ndk=packages[0]
            )
        return self._recipes[toolchain, ndk]

    def with_compiler(self, source: Requirement, compiler: Compiler) -> Recipe:
        if (source, compiler) not in self._recipes:
            requirement = compiler.requirement(source.architecture)
            assert requirement.base
            parents = {"base": self.recipe(requirement.base), "source": self.recipe(source)}
            recipe = self._new("compiler", requirement, self.packages(requirement), parents, compiler=compiler)
            self._recipes[source, compiler] = recipe
        return self._recipes[source, compiler]

    def _new(
        self,
        name: str,
        requirement: Requirement,
        packages: Sequence[Package],
        parents: dict[str, Recipe],
        commit: str | None = None,
        guests: Sequence[str] = (),
        **values: object,
    ) -> Recipe:
        platform = {
            "release": requirement.release,
            "architecture": requirement.architecture,
            "python": requirement.interpreter.version,
        }
        recipe = Recipe(
            name=name,
            architecture=requirement.architecture,
            dockerfile=recipes.render(name, images=parents, commit=commit, **platform, **values),
            packages=tuple(packages),
            files={Path(guest).name: self.input_files.file(places.guest(guest)) for guest in guests},
            parents=tuple(parents.values()),
            bootstrap=requirement.base is None,
            commit=commit,
        )
        return self._bundled.choose(recipe) if self._bundled else recipe


def _versions(packages: Sequence[Package]) -> dict[str, str]:
    return {package.name: package.version for package in packages if package.registry != "debian"}


@functools.cache
def _imported_guests(name: str) -> list[str]:
    """The files that one imports, in functions too. Parsing them all would slow a run that is wholly cached."""
    candidates = []
    for package, members in _GUEST_IMPORT.findall(places.guest(name).read_text("utf-8")):
        stem = package.replace(".", "/").lstrip("/")
        for module in (stem, *(f"{stem}/{member}".lstrip("/") for member in re.findall(r"\w+", members))):
            candidates += [f"{module}.py", f"{module}/__init__.py"] if module else []
    return [file for file in candidates if places.guest(file).is_file()]
