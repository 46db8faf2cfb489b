"""`init`: a manifest and a model that run as they are, and workflows that run them in CI."""

from __future__ import annotations

import json
import os
from pathlib import Path

import jinja2

from orchestrator import files, places, progress
from orchestrator.errors import InputError, Location, suggest
from orchestrator.executors.local import open_machine
from orchestrator.imaging.contents import host_architecture
from orchestrator.manifest import assets, hub_models, hub_tasks
from orchestrator.manifest.document import Refusal
from orchestrator.manifest.hub_models import HubModel
from orchestrator.manifest.schema import json_schema
from orchestrator.pins import requirements
from orchestrator.pins.registries import Registries

_MANIFEST = "manifest.yaml"
# By service: where each file goes, and its name among the starters.
_WORKFLOWS = {
    "github": {f".github/workflows/{name}": name for name in ("orchestrator.yml", "orchestrator-nightly.yml")},
    "gitlab": {".gitlab-ci.yml": "gitlab-ci.yml"},
}


def init(
    folder: Path, ci: str | None = None, manifest: Path | None = None, model: str | None = None
) -> tuple[Path, list[Path]]:
    """The manifest, and the files written. Nothing is written if any of them exists.

    With `ci`, a manifest that is there already is used as it is: `manifest`, or else the folder's own. `model` names
    one of the hub, which takes the place of the example.
    """
    if manifest and not ci:
        raise InputError("--manifest goes with --ci", "Pass --ci github or --ci gitlab.")
    if manifest and model:
        raise InputError("--model writes a manifest, and --manifest names one that exists", "Leave out one of them.")
    if manifest and not manifest.is_file():
        raise InputError("there is no such manifest", "Check the path.", Location(manifest))
    manifest = manifest or folder / _MANIFEST
    starter = places.shipped("starter")
    texts = {}
    if model is not None:
        texts = {folder / name: text for name, text in _of_hub(model).items()}
    elif not (ci and manifest.is_file()):
        texts = {folder / name: (starter / name).read_text() for name in (_MANIFEST, "model.py")}
    if texts:
        texts[folder / "manifest.schema.json"] = json.dumps(json_schema(), indent=1) + "\n"
    if ci:
        texts |= _workflows(ci, folder, manifest)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be a folder: {error.strerror}", "Name another.", Location(folder)) from error
    for path in texts:
        if os.path.lexists(path):
            raise InputError("already exists, and was left as it is", "Name another folder.", Location(path))
    for path, text in texts.items():
        files.write_text(path, text)
    return manifest, list(texts)


def _of_hub(typed: str) -> dict[str, str]:
    """The Python that the model's one line runs, and a manifest that names it. Only its small files are downloaded."""
    try:
        repository, revision = assets.hub_name(typed if assets.is_on_hub(typed) else f"hf:{typed}")
    except Refusal as refusal:
        raise InputError(f"--model: {refusal}", refusal.remedy) from None
    hub = assets.Hub(repository, revision, (), task=hub_tasks.AUTO)
    with open_machine(None) as machine:
        registries = Registries(machine.store, machine.engine, offline=False)
        packages = registries.resolve(requirements.hub(hub))
        model = HubModel(hub, choice=registries.choice(hub, packages))
    source = (places.shipped("starter") / "hub" / f"{_MANIFEST}.j2").read_text()
    manifest = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True).render(
        hub=hub,
        task=model.task,
        files=[package.file for package in packages],
        packages=hub_models.PACKAGES,
        preset={"amd64": "linux-x86_64", "arm64": "linux-arm64"}[host_architecture()],
    )
    return {_MANIFEST: manifest, **model.python()}


def _workflows(ci: str, folder: Path, manifest: Path) -> dict[Path, str]:
    if ci not in _WORKFLOWS:
        raise InputError(f"there are no workflows for '{ci}'", suggest(ci, _WORKFLOWS))
    top = folder.resolve()
    place = manifest.parent.resolve() / manifest.name
    if not place.is_relative_to(top):
        raise InputError(f"this lies outside {folder}", "Run `init` on the top of the repository.", Location(manifest))
    # Both services expand what follows a $, even in quotes.
    if "$" in (name := f"./{place.relative_to(top)}") or not name.isprintable():
        raise InputError("a workflow cannot name this file", "Rename it, with no $.", Location(manifest))
    repository = next((parent for parent in (top, *top.parents) if (parent / ".git").exists()), top)
    if repository != top:
        progress.notice(
            f"Workflows count only at the top of a repository. Run `init --ci {ci} --manifest` in {repository}."
        )
    own = f"MANIFEST: {json.dumps(name, ensure_ascii=False)}"
    return {
        folder / path: (places.shipped("starter") / ci / starter).read_text().replace(f"MANIFEST: {_MANIFEST}", own)
        for path, starter in _WORKFLOWS[ci].items()
    }
