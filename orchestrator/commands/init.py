"""`init`: a manifest and a model that run as they are, and workflows that run them in CI."""

from __future__ import annotations

import json
import os
from pathlib import Path

from orchestrator import files, places, progress
from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest.schema import json_schema

_MANIFEST = "manifest.yaml"
# By service: where each file goes, and its name among the starters.
_WORKFLOWS = {
    "github": {f".github/workflows/{name}": name for name in ("orchestrator.yml", "orchestrator-nightly.yml")},
    "gitlab": {".gitlab-ci.yml": "gitlab-ci.yml"},
}


def init(folder: Path, ci: str | None = None, manifest: Path | None = None) -> tuple[Path, list[Path]]:
    """The manifest, and the files written. Nothing is written if any of them exists.

    With `ci`, a manifest that is there already is used as it is: `manifest`, or else the folder's own.
    """
    if manifest and not ci:
        raise InputError("--manifest goes with --ci", "Pass --ci github or --ci gitlab.")
    if manifest and not manifest.is_file():
        raise InputError("there is no such manifest", "Check the path.", Location(manifest))
    manifest = manifest or folder / _MANIFEST
    starter = places.shipped("starter")
    texts = {}
    if not (ci and manifest.is_file()):
        texts = {folder / name: (starter / name).read_text() for name in (_MANIFEST, "model.py")}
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
