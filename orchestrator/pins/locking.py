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
            f"{each.name} {each.version} is used in place of {requirement.pins[each.name]}"
            for each in resolved
            if each.name in requirement.nearest
            and each.version not in SpecifierSet(f"=={requirement.pins[each.name]}", prereleases=True)
        )
        for each in substitutes:
            progress.notice(f"A pin is not available, so in {requirement.name} {each}. The lock records that.")
        lock.sections[requirement.name] = LockSection(_lines(lock, requirement) or (), resolved, substitutes)


def with_bases(requirements: Iterable[Requirement]) -> list[Requirement]:
    """Each after those that it builds on."""
    return list(
        dict.fromkeys(
            each
            for requirement in requirements
            for each in (*with_bases(filter(None, [requirement.base])), requirement)
        )
    )


def _resolve(lock: Lock, requirement: Requirement, registries: Registries) -> tuple[Package, ...]:
    """What it adds to its base."""
    if requirement.files:
        return ()
    in_base = {each for below in with_bases([requirement])[:-1] for each in lock.sections[below.name].packages}
    if requirement.extends:  # The installer is left out of each finished image, so this one needs it again.
        in_base = {each for each in in_base if each.name != "uv"}
        held = sorted((each.name, each.version) for each in in_base if each.registry == "python")
        requirement = dataclasses.replace(requirement, held=tuple(held))
    return tuple(each for each in registries.resolve(requirement) if each not in in_base)


def _lines(lock: Lock, requirement: Requirement) -> tuple[str, ...] | None:
    if not requirement.base:
        return tuple(requirement.lines())
    # A section lists only what its base lacks, so it holds for exactly that base.
    if (base := packages(lock, requirement.base)) is None:
        return None
    return *requirement.lines(), f"base {digests.of_json([each.sha256 for each in base])[:16]}"


def _announce(name: str, before: Iterable[Package], after: Iterable[Package]) -> None:
    old, new = ({(each.name, each.registry): each for each in side} for side in (before, after))
    changes = [
        f"{key[0]} {old[key].version if key in old else 'absent'} -> {new[key].version if key in new else 'absent'}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]
    if changes:
        progress.notice(f"The lock changed in {name}: {', '.join(changes)}.")
