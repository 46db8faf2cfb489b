"""A west manifest and its imports, resolved to a flat list of projects.

west's own library follows imports only in a workspace of clones, and here there is one bare mirror.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest.document import Document, parse_yaml

_Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])]
_MAX_DEPTH = 20

# Given a path in one repository: the manifest there, or those in the folder there, each with its name.
Reader = Callable[[str], list[tuple[Path, bytes]]]


class _Keys(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.rstrip("_").replace("_", "-"), extra="forbid")


class _Import(_Keys):
    file: str = "west.yml"
    name_allowlist: _Names = Field(default=[])
    name_blocklist: _Names = Field(default=[])
    path_allowlist: _Names = Field(default=[])
    path_blocklist: _Names = Field(default=[])
    path_prefix: str = ""

    @model_validator(mode="before")
    @classmethod
    def _older_names(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            key.replace("whitelist", "allowlist").replace("blacklist", "blocklist"): value
            for key, value in data.items()
        }

    def admits(self, project: Project) -> bool:
        def listed(names: list[str], paths: list[str]) -> bool:
            return project.name in names or any(Path(project.path).match(pattern) for pattern in paths)

        is_open = not (self.name_allowlist or self.path_allowlist)
        return listed(self.name_allowlist, self.path_allowlist) or (
            is_open and not listed(self.name_blocklist, self.path_blocklist)
        )


def _imports(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [spec for item in value for spec in _imports(item)]
    if isinstance(value, str):
        return {"true": [{}], "false": []}.get(value.lower(), [{"file": value}])
    return [] if value is None else [value]


class _Project(_Keys):
    name: str
    url: str | None = None
    remote: str | None = None
    repo_path: str | None = None
    revision: str | None = None
    path: str | None = None
    submodules: Any = None
    description: Any = None
    clone_depth: Any = None
    userdata: Any = None
    west_commands: _Names = Field(default=[])
    groups: _Names = Field(default=[])
    import_: Annotated[list[_Import], BeforeValidator(_imports)] = Field(default=[])


class _Remote(_Keys):
    name: str
    url_base: str


class _Own(_Keys):
    path: Any = None
    userdata: Any = None
    west_commands: _Names = Field(default=[])
    import_: Annotated[list[_Import], BeforeValidator(_imports)] = Field(default=[])


class _Manifest(_Keys):
    version: Any = None
    defaults: dict[str, str] | None = None
    remotes: list[_Remote] | None = None
    projects: list[_Project] | None = None
    group_filter: _Names = Field(default=[])
    self_: _Own | None = None


class _File(BaseModel):
    manifest: _Manifest


@dataclass(frozen=True, kw_only=True)
class Project:
    """`submodules` are globs of their paths."""

    name: str
    url: str
    revision: str
    path: str
    submodules: tuple[str, ...]
    commands: tuple[str, ...]
    groups: tuple[str, ...]
    at: Location


class ManifestReader:
    """`open_project` fetches a project whose manifest is imported."""

    def __init__(self, open_project: Callable[[Project], Reader]) -> None:
        self._open = open_project
        self._filter: list[str] = []

    def projects(self, document: Document, read: Reader) -> list[Project]:
        """Of those with one name, the first counts."""
        first: dict[str, Project] = {}
        for project in self._of(document, read, 0):
            first.setdefault(project.name, project)
        return list(first.values())

    def is_active(self, project: Project) -> bool:
        """An importing manifest's word on a group goes over an imported one's."""
        words = {rule[1:]: rule[0] for rule in self._filter}
        return not project.groups or any(words.get(group) != "-" for group in project.groups)

    def _of(self, document: Document, read: Reader, depth: int) -> Iterator[Project]:
        if depth > _MAX_DEPTH:
            raise InputError("west manifests import each other in a cycle", "Remove one `import`.", document.at())
        manifest = document.validated(_File).manifest
        self._filter[:0] = manifest.group_filter
        for spec in manifest.self_.import_ if manifest.self_ else ():
            yield from self._imported(spec, self._documents(spec, read), read, depth)
        inner = []
        for index, entry in enumerate(manifest.projects or ()):
            project = _project(entry, manifest, document.at("manifest", "projects", index))
            for spec in entry.import_:
                documents = self._documents(spec, reader := self._open(project))
                inner.append((spec, documents, reader))
                own = [imported.validated(_File).manifest.self_ for imported in documents]
                commands = (*project.commands, *(file for section in own if section for file in section.west_commands))
                project = replace(project, commands=commands, path=posixpath.join(spec.path_prefix, project.path))
            yield project
        for spec, documents, reader in inner:
            yield from self._imported(spec, documents, reader, depth)

    def _documents(self, spec: _Import, read: Reader) -> list[Document]:
        return [parse_yaml(data, name) for name, data in read(spec.file)]

    def _imported(self, spec: _Import, documents: list[Document], read: Reader, depth: int) -> Iterator[Project]:
        for project in (project for document in documents for project in self._of(document, read, depth + 1)):
            if spec.admits(moved := replace(project, path=posixpath.join(spec.path_prefix, project.path))):
                yield moved


def _project(entry: _Project, manifest: _Manifest, at: Location) -> Project:
    defaults = manifest.defaults or {}
    remotes = {known.name: known.url_base for known in manifest.remotes or ()}
    if not entry.url and (remote := entry.remote or defaults.get("remote", "")) not in remotes:
        raise InputError(
            f"project {entry.name} has no `url` and no known `remote`",
            suggest(remote, remotes) if remotes else "Add a `url`.",
            at,
        )
    listed = entry.submodules if isinstance(entry.submodules, list) else []
    if str(entry.submodules).lower() == "true":
        listed = [{"path": "*"}]
    return Project(
        name=entry.name,
        url=entry.url or f"{remotes[remote].rstrip('/')}/{entry.repo_path or entry.name}",
        revision=entry.revision or defaults.get("revision", "master"),
        path=entry.path or entry.name,
        submodules=tuple(f"{submodule.get('path')}/**" for submodule in listed if isinstance(submodule, dict)),
        commands=tuple(entry.west_commands),
        groups=tuple(entry.groups),
        at=at,
    )
