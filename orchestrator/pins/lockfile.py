"""The lock: its file, with one package a line and no mirror's address, and how its stale sections are filled."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from orchestrator import digests, files, progress
from orchestrator.errors import InputError
from orchestrator.imaging.recipes import Package, Registry
from orchestrator.manifest import hub_tasks, schema
from orchestrator.manifest.document import Refusal, parse_yaml, read_bytes
from orchestrator.manifest.hub_tasks import Choice
from orchestrator.pins.registries import Registries
from orchestrator.pins.requirements import PATH, SEGMENT, Requirement
from orchestrator.store.memos import Memos

VERSION = 3  # Each version only added to the one before, so one reader serves them all.

_HEADER = "# Written by `orchestrator lock`. Commit it beside its manifest.\n"
_RESTORE = "Restore the lock from version control, or delete it to resolve everything afresh."


class NotLocked(Exception):
    """The lock has no current answer to something that was asked for."""


@dataclass(frozen=True)
class LockSection:
    """`substitutes` names each pin that is not available, and what is used in its place. `wants` is the request.

    Only a whole model of the hub has a `choice`.
    """

    wants: tuple[str, ...]
    packages: tuple[Package, ...]
    substitutes: tuple[str, ...] = ()
    choice: Choice | None = None


@dataclass
class Lock:
    """`source` is a digest of the repository in which `commits` were resolved, if that is not upstream."""

    commits: dict[str, str] = field(default_factory=dict)
    sections: dict[str, LockSection] = field(default_factory=dict)
    source: str | None = None

    def is_release(self, name: str) -> bool:
        return any(section.endswith(f"/sdk/{name}") for section in self.sections)

    def differs_from(self, other: Lock) -> bool:
        """In what it pins. An older version or another layout of the file is no reason to write it again."""
        return _text(self) != _text(other)


class _Package(schema.Section):
    registry: Registry
    name: str
    version: str
    file: Annotated[str, Field(pattern=rf"^({PATH}|https?://[^\s@]+/{SEGMENT}(\?[^\s/]*)?)$")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    size: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _stays_in_its_folder(self) -> _Package:
        """A file of the hub is laid out under its own name."""
        if self.registry == "hub" and not (re.fullmatch(PATH, self.file) and re.fullmatch(PATH, self.name)):
            raise Refusal(f"'{self.file}' of '{self.name}' is no file of the hub", "")
        return self


class _Section(schema.Section):
    wants: list[str]
    substitutes: list[str] = Field(default=[])
    task: Annotated[str, AfterValidator(hub_tasks.name)] | None = None
    encoder_only: bool = False
    packages: list[_Package]


class _Revision(schema.Section):
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class _Lock(schema.Section):
    version: int
    source: str | None = None
    revisions: dict[str, _Revision]
    sections: dict[str, _Section]


def path_for(manifest: Path) -> Path:
    return manifest.with_suffix(".lock")


def read(path: Path, memos: Memos | None = None) -> Lock:
    """An absent lock is an empty one. With `memos`, the same text is parsed only once."""
    if not path.exists():
        return Lock()
    try:
        data = read_bytes(path)
    except InputError as error:
        raise InputError(error.message, _RESTORE) from error
    lock = memos.call(_parse, data, str(path)) if memos else _parse(data, str(path))
    return Lock(dict(lock.commits), dict(lock.sections), lock.source)


def _parse(data: bytes, file: str) -> Lock:
    """`file` is only for the messages."""
    try:
        document = parse_yaml(data, Path(file))
        version = document.data.get("version") if isinstance(document.data, dict) else None
        is_unknown = re.fullmatch(r"\d+", str(version)) and version not in [*map(str, range(1, VERSION + 1))]
        parsed = None if is_unknown else document.validated(_Lock)
    except InputError as error:
        raise InputError(error.message, _RESTORE) from error
    if parsed is None:
        message = f"this lock has format {version}, and this version reads formats up to {VERSION}"
        raise InputError(message, "Upgrade orchestrator.", document.at("version"))
    return Lock(
        {name: revision.commit for name, revision in parsed.revisions.items()},
        {
            name: LockSection(
                tuple(section.wants),
                tuple(Package(**dict(package)) for package in section.packages),
                tuple(section.substitutes),
                Choice(hub_tasks.TASKS[section.task], section.encoder_only) if section.task else None,
            )
            for name, section in parsed.sections.items()
        },
        parsed.source,
    )


def write(path: Path, lock: Lock) -> None:
    files.write_text(path, _text(lock))


def _text(lock: Lock) -> str:
    """Every string is quoted, so that no YAML reader takes a hash or a version for a number."""
    quote = functools.partial(json.dumps, ensure_ascii=False)
    lines = [f"version: {VERSION}"]
    if lock.source and not all(map(lock.is_release, lock.commits)):
        lines.append(f"source: {quote(lock.source)}")
    lines.append("revisions:" if lock.commits else "revisions: {}")
    lines += [f"  {quote(name)}: {{commit: {quote(commit)}}}" for name, commit in sorted(lock.commits.items())]
    lines.append("sections:" if lock.sections else "sections: {}")
    for name, section in sorted(lock.sections.items()):
        lines += [f"  {quote(name)}:", f"    wants: {quote(section.wants)}"]
        if section.substitutes:
            lines.append(f"    substitutes: {quote(section.substitutes)}")
        if section.choice:
            lines.append(f"    task: {quote(section.choice.task.name)}")
            lines += ["    encoder_only: true"] * section.choice.is_encoder_only
        lines.append("    packages:" if section.packages else "    packages: []")
        for package in section.packages:
            fields = ", ".join(f"{key}: {quote(value)}" for key, value in dataclasses.asdict(package).items())
            lines.append(f"      - {{{fields}}}")
    return _HEADER + "\n".join(lines) + "\n"


def packages(lock: Lock, requirement: Requirement) -> tuple[Package, ...] | None:
    """None if the lock has no current section for the requirement."""
    section = lock.sections.get(requirement.name)
    if section and requirement.hub and requirement.hub.task and not section.choice:
        return None
    return section.packages if section and section.wants == _lines(lock, requirement) else None


def fill(lock: Lock, requirements: Iterable[Requirement], registries: Registries, again: Iterable[str] = ()) -> None:
    """Resolves what is stale, and the sections named in `again`. A package that moves is announced."""
    from packaging.specifiers import SpecifierSet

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
        choice = registries.choice(requirement.hub, resolved) if requirement.hub and requirement.hub.task else None
        lock.sections[requirement.name] = LockSection(_lines(lock, requirement) or (), resolved, substitutes, choice)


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
