"""Loads a manifest, and checks all that can be checked from its own files."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest import kit
from orchestrator.manifest.document import Document, Key, parse_json, read_bytes, read_yaml
from orchestrator.manifest.models import GivenModel, Model, locate
from orchestrator.manifest.presets import Presets
from orchestrator.manifest.schema import ManifestSpec, revision_name

GIVEN = "given"  # The export of a model that is already a .pte.


@dataclass(frozen=True)
class Manifest:
    document: Document
    spec: ManifestSpec
    revisions: tuple[str, ...]
    models: Mapping[str, Model]
    presets: Presets
    out: Path | None = None  # Where a config of the kit puts its results.

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def export_names(self) -> list[str]:
        given = any(isinstance(model, GivenModel) for model in self.models.values())
        return [*self.spec.exports, *([GIVEN] if given else [])]

    @property
    def revisions_replaced(self) -> bool:
        """If so, what names the manifest's own revisions may rightly come to nothing."""
        return bool(self.spec.revisions) and set(self.revisions) != set(self.spec.revisions)

    def at(self, *keys: Key) -> Location:
        return self.document.at(*keys)

    def revision_at(self, revision: str) -> Location | None:
        """None for a revision that came from the command line."""
        listed = self.spec.revisions
        return self.at("revisions", listed.index(revision)) if revision in listed else None


def load(path: Path, revisions: Sequence[str] = (), preset_files: Sequence[Path] = ()) -> Manifest:
    """`revisions`, if any, replace the manifest's own. `preset_files` are read after those that it names."""
    if path.suffix == ".lock":
        raise InputError("this is a lock, not a manifest", "Give the .yaml file beside it.", Location(path))
    document = read(path)
    translated = None
    if path.suffix.lower() == ".json" and kit.is_config(document.data):
        if not revisions:
            raise InputError("a config of the kit names no revision", "Pass one: --revision v1.5.1.", document.at())
        translated = kit.translate(document, preset_files)
        document = translated.document
    spec = document.validated(ManifestSpec)
    for index, name in enumerate(spec.presets):
        if not (path.parent / name).is_file():
            at = document.at("presets", index)
            raise InputError(f"no such preset file: {name}", "Write a path relative to the manifest.", at)
    if translated:
        presets = translated.presets
        out = translated.out
    else:
        presets = Presets([*(path.parent / name for name in spec.presets), *preset_files])
        out = None
    manifest = Manifest(
        document=document,
        spec=spec,
        revisions=tuple(dict.fromkeys(map(revision_name, revisions or spec.revisions))),
        models={name: locate(name, model, document) for name, model in spec.models.items()},
        presets=presets,
        out=out,
    )
    _check_axes(manifest)
    return manifest


def read(path: Path) -> Document:
    """A manifest may be YAML under any name. What is broken in a .json is told in JSON's terms."""
    if path.suffix.lower() != ".json":
        return read_yaml(path)
    try:
        return parse_json(read_bytes(path), path)
    except InputError:
        with suppress(InputError):
            if isinstance((document := read_yaml(path)).data, dict) and "models" in document.data:
                return document
        raise


def _check_axes(manifest: Manifest) -> None:
    spec = manifest.spec
    if not manifest.revisions:
        raise InputError("no revision is named", "Add `revisions:`, or pass --revision.", manifest.at())
    if GIVEN in spec.exports:
        at = manifest.at("exports", GIVEN)
        raise InputError(f"the export name '{GIVEN}' is kept for .pte models", "Rename it.", at)
    for name, model in manifest.models.items():
        if not isinstance(model, GivenModel) and not spec.exports:
            remedy = "Add one, such as `exports: {fp32: {backend: xnnpack}}`."
            raise InputError(f"model '{name}' needs an export", remedy, manifest.at("models", name))

    axes = {
        "models": list(spec.models),
        "exports": manifest.export_names,
        "revisions": [*spec.revisions, *manifest.revisions],
    }
    for section, entries in (("exports", spec.exports), ("experiments", spec.experiments)):
        for (name, entry), (axis, known) in itertools.product(entries.items(), axes.items()):
            for index, item in enumerate(getattr(entry, axis, None) or ()):
                if item not in known:
                    at = manifest.at(section, name, axis, index)
                    raise InputError(f"'{item}' is not one of the {axis}", suggest(item, known), at)
