"""The lock on disk: YAML with one package a line, and no mirror's address."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field, model_validator

from orchestrator import files
from orchestrator.errors import InputError
from orchestrator.imaging.recipes import Package, Registry
from orchestrator.manifest import schema
from orchestrator.manifest.document import Refusal, read_yaml

VERSION = 3  # Each version only added to the one before, so one reader serves them all.

_HEADER = "# Written by `orchestrator lock`. Commit it beside its manifest.\n"
_SEGMENT = r"[\w][\w.+~%:!-]*"  # No `..`, and nothing that a shell or a URL would act on.
PATH = rf"({_SEGMENT}/)*{_SEGMENT}"


class NotLocked(Exception):
    """The lock has no current answer to something that was asked for."""


@dataclass(frozen=True)
class LockSection:
    """`substitutes` names each pin that is not available, and what is used in its place. `wants` is the request."""

    wants: tuple[str, ...]
    packages: tuple[Package, ...]
    substitutes: tuple[str, ...] = ()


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
    file: Annotated[str, Field(pattern=rf"^({PATH}|https?://[^\s@]+/{_SEGMENT}(\?[^\s/]*)?)$")]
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


def read(path: Path) -> Lock:
    """An absent lock is an empty one."""
    if not path.exists():
        return Lock()
    try:
        document = read_yaml(path)
        version = document.data.get("version") if isinstance(document.data, dict) else None
        is_unknown = re.fullmatch(r"\d+", str(version)) and version not in [*map(str, range(1, VERSION + 1))]
        parsed = None if is_unknown else document.validated(_Lock)
    except InputError as error:
        remedy = "Restore the lock from version control, or delete it to resolve everything afresh."
        raise InputError(error.message, remedy) from error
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
        lines.append("    packages:" if section.packages else "    packages: []")
        for package in section.packages:
            fields = ", ".join(f"{key}: {quote(value)}" for key, value in dataclasses.asdict(package).items())
            lines.append(f"      - {{{fields}}}")
    return _HEADER + "\n".join(lines) + "\n"
