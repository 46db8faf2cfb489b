"""A Zephyr workspace frozen to commits, from a west manifest and its imports. ExecuTorch is one of its modules.

west's own library follows imports only in a workspace of clones, and here there is one bare mirror.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest import revisions
from orchestrator.manifest.document import Document, parse_yaml, read_bytes, read_yaml
from orchestrator.pins.releases import arm
from orchestrator.sources import git, pinned
from orchestrator.sources.git import Tree
from orchestrator.sources.history import History, blaming

_Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])]
_MAX_DEPTH = 20

# Given a path in one repository: the manifest there, or those in the folder there, each with its name.
Reader = Callable[[str], list[tuple[Path, bytes]]]

TOP = "/src"
MODULE = "modules/lib/executorch"
CMSIS_NN = "modules/lib/cmsis-nn"
_OURS = (MODULE, "manifest", ".west")


class _Keys(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"), extra="forbid", defer_build=True
    )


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

    def admits(self, project: WestProject) -> bool:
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


class _WestFile(BaseModel, defer_build=True):
    manifest: _Manifest


@dataclass(frozen=True, kw_only=True)
class WestProject:
    """`submodules` are globs of their paths."""

    name: str
    url: str
    revision: str
    path: str
    submodules: tuple[str, ...]
    commands: tuple[str, ...]
    groups: tuple[str, ...]
    at: Location


class WestReader:
    """`open_project` fetches a project whose manifest is imported."""

    def __init__(self, open_project: Callable[[WestProject], Reader]) -> None:
        self._open = open_project
        self._filter: list[str] = []

    def projects(self, document: Document, read: Reader) -> list[WestProject]:
        """Of those with one name, the first counts."""
        first: dict[str, WestProject] = {}
        for project in self._of(document, read, 0):
            first.setdefault(project.name, project)
        return list(first.values())

    def is_active(self, project: WestProject) -> bool:
        """An importing manifest's word on a group goes over an imported one's."""
        words = {rule[1:]: rule[0] for rule in self._filter}
        return not project.groups or any(words.get(group) != "-" for group in project.groups)

    def _of(self, document: Document, read: Reader, depth: int) -> Iterator[WestProject]:
        if depth > _MAX_DEPTH:
            raise InputError("west manifests import each other in a cycle", "Remove one `import`.", document.at())
        manifest = document.validated(_WestFile).manifest
        self._filter[:0] = manifest.group_filter
        for spec in manifest.self_.import_ if manifest.self_ else ():
            yield from self._imported(spec, self._documents(spec, read), read, depth)
        inner = []
        for index, entry in enumerate(manifest.projects or ()):
            project = _project(entry, manifest, document.at("manifest", "projects", index))
            for spec in entry.import_:
                documents = self._documents(spec, reader := self._open(project))
                inner.append((spec, documents, reader))
                own = [imported.validated(_WestFile).manifest.self_ for imported in documents]
                commands = (*project.commands, *(file for section in own if section for file in section.west_commands))
                project = replace(project, commands=commands, path=posixpath.join(spec.path_prefix, project.path))
            yield project
        for spec, documents, reader in inner:
            yield from self._imported(spec, documents, reader, depth)

    def _documents(self, spec: _Import, read: Reader) -> list[Document]:
        return [parse_yaml(data, name) for name, data in read(spec.file)]

    def _imported(self, spec: _Import, documents: list[Document], read: Reader, depth: int) -> Iterator[WestProject]:
        for project in (project for document in documents for project in self._of(document, read, depth + 1)):
            if spec.admits(moved := replace(project, path=posixpath.join(spec.path_prefix, project.path))):
                yield moved


def _project(entry: _Project, manifest: _Manifest, at: Location) -> WestProject:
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
    return WestProject(
        name=entry.name,
        url=entry.url or f"{remotes[remote].rstrip('/')}/{entry.repo_path or entry.name}",
        revision=entry.revision or defaults.get("revision", "master"),
        path=entry.path or entry.name,
        submodules=tuple(f"{submodule.get('path')}/**" for submodule in listed if isinstance(submodule, dict)),
        commands=tuple(entry.west_commands),
        groups=tuple(entry.groups),
        at=at,
    )


@dataclass(frozen=True)
class ZephyrWorkspace:
    """`manifest` is the frozen west.yml. `sources` has all but ExecuTorch, and `version` is Zephyr's.

    `npus` are the Kconfig symbols of the Ethos-U sizes that it knows, if they could be found.
    """

    manifest: dict[str, Any]
    sources: dict[str, str]
    base: str
    version: tuple[int, ...]
    npus: tuple[str, ...]


def sample(tree: Tree, revision: str) -> str:
    """The stock application's folder."""
    for folder in arm().zephyr_samples:
        if tree.text(f"{folder}/CMakeLists.txt") is not None and tree.text("zephyr/module.yml") is not None:
            return folder
    raise InputError(f"{revision} has no Zephyr support", "Use v1.1.0 or later, or preset arm-baremetal.")


def workspace(
    history: History, tree: Tree, own: Path | None, pin: str | None, modules: Sequence[str]
) -> ZephyrWorkspace:
    """From the user's `own` west.yml, or else from Zephyr's at the revision's version of it, or at `pin`."""

    def fetched(project: WestProject) -> Tree:
        if project.name == "executorch":
            return tree
        with blaming(project.at if project.at.file == own else None):
            url = revisions.address(project.url, own.parent if own else Path(), None)
            return history.pinned(project.name, url, project.revision)

    resolver = WestReader(lambda project: _in_tree(history, fetched(project), project.name))
    if own:
        known = resolver.projects(read_yaml(own), _on_host(own.parent))
        projects = [project for project in known if resolver.is_active(project) or project.name in modules]
        if not any(posixpath.normpath(project.path) == CMSIS_NN for project in projects):
            message = f"this west manifest has no active project at {CMSIS_NN}, which ExecuTorch would then download"
            raise InputError(message, "Allow `cmsis-nn` in its `import`, or add it.", Location(own))
    else:
        url, _, name = (pin or pinned.pin(tree, "zephyr") or "").rpartition("#")
        if not name:
            raise InputError("the revision names no Zephyr", "Name one: `pins: {zephyr: v4.3.0}`.")
        entry = {"name": "zephyr", "url": url or arm().zephyr_url, "revision": name, "import": "true"}
        known = resolver.projects(
            Document(Path("west.yml"), {"manifest": {"projects": [entry]}}, {(): 1}), lambda _: []
        )
        projects = [project for project in known if project.name in ("zephyr", *arm().zephyr_modules, *modules)]
    for name in set(modules) - {project.name for project in projects}:
        raise InputError(f"the workspace has no module '{name}'", suggest(name, [project.name for project in known]))
    return _frozen([(project, fetched(project)) for project in projects if project.name != "executorch"], tree, own)


def _frozen(projects: list[tuple[WestProject, Tree]], executorch: Tree, own: Path | None) -> ZephyrWorkspace:
    # No address is in it: nothing is fetched in the build, and a mirror must not change the key.
    entries = [{"name": "executorch", "url": "frozen", "revision": executorch.commit, "path": MODULE}]
    sources = {}
    zephyr = None
    for project, tree in projects:
        path = posixpath.normpath(project.path)
        if path.startswith(("/", "..")) or path in (".", *_OURS) or f"{TOP}/{path}" in sources:
            raise InputError(
                f"project {project.name} cannot lie at '{project.path}'",
                "Give it a folder of its own in the workspace.",
                project.at,
            )
        sources[f"{TOP}/{path}"] = tree.commit
        sources |= {f"{TOP}/{path}/{inner}": subtree.commit for inner, subtree in tree.submodules(project.submodules)}
        commands = {"west-commands": project.commands[0]} if project.commands else {}
        entries.append({"name": project.name, "url": "frozen", "revision": tree.commit, "path": path, **commands})
        zephyr = (path, tree) if project.name == "zephyr" or (path == "zephyr" and not zephyr) else zephyr
    if zephyr is None:
        raise InputError(
            "this west manifest has no project zephyr", "Add it, with `import`.", Location(own) if own else None
        )
    version = tuple(map(int, re.findall(r"VERSION_M(?:AJ|IN)OR *= *(\d+)", zephyr[1].text("VERSION") or "")))
    npus = re.findall(r"config (ETHOS_U\d\d_\d+)", zephyr[1].text("modules/hal_ethos_u/Kconfig") or "")
    return ZephyrWorkspace(
        {"manifest": {"projects": entries}},
        sources,
        f"{TOP}/{zephyr[0]}",
        version,
        tuple(f"CONFIG_{npu}" for npu in npus),
    )


def _in_tree(history: History, tree: Tree, name: str) -> Reader:
    def read(path: str) -> list[tuple[Path, bytes]]:
        if (text := tree.text(path)) is not None:
            return [(Path(name, path), text.encode())]
        try:
            files = history.mirror.text("ls-tree", "--name-only", "-z", f"refs/whole/{tree.commit}:{path}").split("\0")
        except git.GitFailed:
            raise InputError(f"project {name} has no {path} to import", "Fix its `import`.") from None
        return [document for file in files if file.endswith((".yml", ".yaml")) for document in read(f"{path}/{file}")]

    return read


def _on_host(folder: Path) -> Reader:
    def read(path: str) -> list[tuple[Path, bytes]]:
        files = sorted((folder / path).glob("*.y*ml")) if (folder / path).is_dir() else [folder / path]
        return [(file, read_bytes(file)) for file in files]

    return read
