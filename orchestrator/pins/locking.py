"""Decides which sections of a lock are stale, and fills them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from orchestrator import digests, progress
from orchestrator.imaging.recipes import Package
from orchestrator.pins.lockfile import Lock, Section
from orchestrator.pins.registries import Registries
from orchestrator.pins.wants import Want


def packages(lock: Lock, want: Want) -> tuple[Package, ...] | None:
    """None if the lock does not answer this want as it stands now."""
    section = lock.sections.get(want.name)
    return section.packages if section and section.wants == _lines(lock, want) else None


def fill(lock: Lock, wants: Iterable[Want], registries: Registries, again: Iterable[str] = ()) -> None:
    """Resolves what is stale, and the sections named in `again`. A package that moves is announced."""
    redo = set(again)
    for want in with_bases(wants):
        if want.name not in redo and packages(lock, want) is not None:
            continue
        resolved = _resolve(lock, want, registries)
        if before := lock.sections.get(want.name):
            _announce(want.name, before.packages, resolved)
            if changed := [name for name, sha256 in want.files if f"file {name} {sha256}" not in before.wants]:
                progress.notice(f"The lock changed in {want.name}, since {', '.join(changed)} did.")
        substitutes = tuple(
            f"{each.name} {each.version} stands in for {want.pins[each.name]}"
            for each in resolved
            if each.name in want.nearest
            and each.version not in SpecifierSet(f"=={want.pins[each.name]}", prereleases=True)
        )
        for each in substitutes:
            progress.notice(f"A pin cannot be had, so in {want.name} {each}. The lock records that.")
        lock.sections[want.name] = Section(_lines(lock, want) or (), resolved, substitutes)


def with_bases(wants: Iterable[Want]) -> list[Want]:
    """Each after those that it builds on."""
    return list(dict.fromkeys(each for want in wants for each in (*with_bases(filter(None, [want.base])), want)))


def _resolve(lock: Lock, want: Want, registries: Registries) -> tuple[Package, ...]:
    """What it adds to its base."""
    if want.files:
        return ()
    in_base = {each for below in with_bases([want])[:-1] for each in lock.sections[below.name].packages}
    if want.extends:  # The installer is left out of each finished image, so this one needs it again.
        in_base = {each for each in in_base if each.name != "uv"}
        held = sorted((each.name, each.version) for each in in_base if each.registry == "python")
        want = dataclasses.replace(want, held=tuple(held))
    return tuple(each for each in registries.resolve(want) if each not in in_base)


def _lines(lock: Lock, want: Want) -> tuple[str, ...] | None:
    if not want.base:
        return tuple(want.lines())
    # A section lists only what its base lacks, so it holds for exactly that base.
    if (base := packages(lock, want.base)) is None:
        return None
    return *want.lines(), f"base {digests.of_json([each.sha256 for each in base])[:16]}"


def _announce(name: str, before: Iterable[Package], after: Iterable[Package]) -> None:
    old, new = ({(each.name, each.registry): each for each in side} for side in (before, after))
    changes = [
        f"{key[0]} {old[key].version if key in old else 'absent'} -> {new[key].version if key in new else 'absent'}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]
    if changes:
        progress.notice(f"The lock changed in {name}: {', '.join(changes)}.")
