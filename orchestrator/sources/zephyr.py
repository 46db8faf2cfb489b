"""A Zephyr workspace frozen to commits, with ExecuTorch as a module at the cell's own."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest import revisions
from orchestrator.manifest.document import Document, read_bytes, read_yaml
from orchestrator.pins.upstream import arm
from orchestrator.sources import git, pinned, west
from orchestrator.sources.history import History, blaming
from orchestrator.sources.trees import Tree

TOP = "/src"
MODULE = "modules/lib/executorch"
CMSIS_NN = "modules/lib/cmsis-nn"
_OURS = (MODULE, "manifest", ".west")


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

    def fetched(project: west.Project) -> Tree:
        if project.name == "executorch":
            return tree
        with blaming(project.at if project.at.file == own else None):
            url = revisions.address(project.url, own.parent if own else Path(), None)
            return history.pinned(project.name, url, project.revision)

    resolver = west.ManifestReader(lambda project: _in_tree(history, fetched(project), project.name))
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


def _frozen(projects: list[tuple[west.Project, Tree]], executorch: Tree, own: Path | None) -> ZephyrWorkspace:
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


def _in_tree(history: History, tree: Tree, name: str) -> west.Reader:
    def read(path: str) -> list[tuple[Path, bytes]]:
        if (text := tree.text(path)) is not None:
            return [(Path(name, path), text.encode())]
        try:
            files = history.mirror.text("ls-tree", "--name-only", "-z", f"refs/whole/{tree.commit}:{path}").split("\0")
        except git.GitFailed:
            raise InputError(f"project {name} has no {path} to import", "Fix its `import`.") from None
        return [document for file in files if file.endswith((".yml", ".yaml")) for document in read(f"{path}/{file}")]

    return read


def _on_host(folder: Path) -> west.Reader:
    def read(path: str) -> list[tuple[Path, bytes]]:
        files = sorted((folder / path).glob("*.y*ml")) if (folder / path).is_dir() else [folder / path]
        return [(file, read_bytes(file)) for file in files]

    return read
