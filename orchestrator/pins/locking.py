"""Decides which sections of a lock are stale, and fills them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from orchestrator import digests, progress
from orchestrator.imaging.recipes import Package
from orchestrator.pins.lockfile import Lock, LockSection
from orchestrator.pins.registries import Registries
from orchestrator.pins.requirements import Requirement


def packages(lock: Lock, requirement: Requirement) -> tuple[Package, ...] | None:
    """None if the lock has no current section for the requirement."""
    section = lock.sections.get(requirement.name)
    return section.packages if section and section.wants == _lines(lock, requirement) else None


def fill(lock: Lock, requirements: Iterable[Requirement], registries: Registries, again: Iterable[str] = ()) -> None:
    """Resolves what is stale, and the sections named in `again`. A package that moves is announced."""
    redo = set(again)
    for requirement in with_bases(requirements):
        if requirement.name not in redo and packages(lock, requirement) is not None:
            continue
        resolved = _resolve(lock, requirement, registries)
        if before := lock.sections.get(requirement.name):
            _announce(requirement.name, before.packages, resolved)
            if changed := [name for name, sha256 in requirement.files if f"file {name} {sha256}" not in before.wants]:
                progress.notice(f"The lock changed in {requirement.name}, since {', '.join(changed)} did.")
        substitutes = tuple(
            f"{package.name} {package.version} is used in place of {requirement.pins[package.name]}"
            for package in resolved
            if package.name in requirement.nearest
            and package.version not in SpecifierSet(f"=={requirement.pins[package.name]}", prereleases=True)
        )
        for substitute in substitutes:
            progress.notice(f"A pin is not available, so in {requirement.name} {substitute}. The lock records that.")
        lock.sections[requirement.name] = LockSection(_lines(lock, requirement) or (), resolved, substitutes)


def with_bases(requirements: Iterable[Requirement]) -> list[Requirement]:
    """Each after those that it builds on."""
    return list(
        dict.fromkeys(
            needed
            for requirement in requirements
            for needed in (*with_bases(filter(None, [requirement.base])), requirement)
        )
    )


def _resolve(lock: Lock, requirement: Requirement, registries: Registries) -> tuple[Package, ...]:
    """What it adds to its base."""
    if requirement.files:
        return ()
    in_base = {package for below in with_bases([requirement])[:-1] for package in lock.sections[below.name].packages}
    if requirement.extends:  # The installer is left out of each finished image, so this one needs it again.
        in_base = {package for package in in_base if package.name != "uv"}
        held = sorted((package.name, package.version) for package in in_base if package.registry == "python")
        requirement = dataclasses.replace(requirement, held=tuple(held))
    return tuple(package for package in registries.resolve(requirement) if package not in in_base)


def _lines(lock: Lock, requirement: Requirement) -> tuple[str, ...] | None:
    if not requirement.base:
        return tuple(requirement.lines())
    # A section lists only what its base lacks, so it holds for exactly that base.
    if (base := packages(lock, requirement.base)) is None:
        return None
    return *requirement.lines(), f"base {digests.of_json([package.sha256 for package in base])[:16]}"


def _announce(name: str, before: Iterable[Package], after: Iterable[Package]) -> None:
    old, new = ({(package.name, package.registry): package for package in side} for side in (before, after))
    changes = [
        f"{key[0]} {old[key].version if key in old else 'absent'} -> {new[key].version if key in new else 'absent'}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]
    if changes:
        progress.notice(f"The lock changed in {name}: {', '.join(changes)}.")
