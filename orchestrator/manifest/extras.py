"""All that an export uses beside the model's source: the user's data, methods, partitioners, passes and planner."""

from __future__ import annotations

import dataclasses
import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator import places
from orchestrator.backends import BACKENDS
from orchestrator.backends.backend import Backend
from orchestrator.errors import InputError, Location
from orchestrator.manifest import hub_models, llm_configs, models
from orchestrator.manifest.document import Key
from orchestrator.manifest.models import Function, GivenModel, SourceModel
from orchestrator.manifest.reader import Manifest

_SAMPLES = (".npy", ".npz", ".pt", ".pth")
_OF_A_MODEL = ("calibration", "evaluation", "metric", "methods", "dynamic")


@dataclass(frozen=True)
class Extras:
    """`request` is for the guest, and `files` are those that it names, relative to the model's root.

    `token_metric` names a score that needs no function: the share of tokens after a prompt that are the eager model's.
    """

    request: Mapping[str, Any] = field(default_factory=dict, hash=False)
    files: tuple[str, ...] = ()
    metric: Function | None = None
    min_score: float | None = None
    token_metric: str | None = None


def of(manifest: Manifest, model: str, export: str) -> Extras:
    spec = manifest.spec.models[model]
    lowering = manifest.spec.exports.get(export)
    if isinstance(manifest.models[model], GivenModel) or lowering is None:
        for key in (key for key in _OF_A_MODEL if getattr(spec, key)):
            raise InputError(f"a .pte model takes no `{key}`", "Remove it.", manifest.at("models", model, key))
        return Extras()
    if isinstance(found := manifest.models[model], SourceModel) and (config := found.llm_config):
        overrides = llm_configs.overrides(config, lowering, manifest.at("exports", export))
        return Extras({"export_llm": config.text, "overrides": overrides})
    for key in (key for key in ("methods", "dynamic") if getattr(spec, key)):
        if lacking := lowering.backend_lacking(key):
            raise InputError(
                f"model '{model}' has `{key}`, which backend '{lacking}' does not take",
                f"Leave the model out of export '{export}' with `models`.",
                manifest.at("exports", export, "backend"),
            )
    finder = _Finder(manifest, model)
    own = ("models", model)
    its = ("exports", export)
    planner = lowering.memory_planner
    request: dict[str, Any] = {
        "calibration": spec.calibration and finder.samples(spec.calibration, *own, "calibration"),
        "evaluation": spec.evaluation and finder.samples(spec.evaluation, *own, "evaluation"),
        "methods": {name: finder.function(text, *own, "methods", name) for name, text in spec.methods.items()},
        "dynamic": {name: dimension.request for name, dimension in spec.dynamic.items()},
        "passes": [finder.function(text, *its, "passes", index) for index, text in enumerate(lowering.passes or ())],
        "memory_planner": finder.function(planner, *its, "memory_planner") if ":" in planner else planner,
    }
    for backend in lowering.known_backends:
        for key in backend.folder_keys:
            if typed := getattr(lowering, key):
                request[key] = finder.folder(backend, typed, *its, key)
    if planner == "greedy":  # It is every revision's default, so none need know how it is chosen.
        del request["memory_planner"]
    if len(lowering.backends) > 1 or lowering.backends[0] not in BACKENDS:
        request["delegates"] = [
            backend if backend in BACKENDS else finder.function(backend, *its, "backend")
            for backend in lowering.backends
        ]
    metric = Function(**finder.function(spec.metric, *own, "metric")) if spec.metric else None
    if isinstance(found, SourceModel) and found.of_hub:  # plan/hub_models.py fits these to its task.
        for key in ("calibration", "evaluation"):
            request[key] = request[key] or dataclasses.asdict(Function(hub_models.MODEL, key))
        metric = metric or Function(hub_models.SCORES, "score")
        finder.files += found.of_hub.data
    return Extras({key: value for key, value in request.items() if value}, tuple(finder.files), metric, spec.min_score)


class _Finder:
    """An export sees the model's root and nothing else, so all must lie in there."""

    def __init__(self, manifest: Manifest, model: str) -> None:
        self._manifest = manifest
        self._name = model
        self._model = manifest.models[model]
        self._folder = manifest.path.parent.resolve()
        self.files: list[str] = []

    def function(self, text: str, *keys: Key) -> dict[str, str]:
        at = self._manifest.at(*keys)
        path, name = models.named_function(self._folder, text, at)
        return dataclasses.asdict(Function(self._inside(path, at), name))

    def samples(self, text: str, *keys: Key) -> dict[str, Any]:
        """A function's, or those of a file, a folder or a glob."""
        if text.rpartition(":")[0].endswith(".py") or text.endswith(".py"):
            return self.function(text, *keys)
        at = self._manifest.at(*keys)
        path = self._folder / places.expanded(text)
        if os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long.
            matches = [*path.iterdir()] if path.is_dir() else [path]
        else:
            names = glob.glob(str(places.expanded(text)), root_dir=self._folder, recursive=True)  # noqa: PTH207
            matches = [self._folder / name for name in names]
        # A Mac leaves `._NAME` beside each file that it copies.
        found = sorted(file for file in matches if file.suffix.lower() in _SAMPLES and not file.name.startswith("."))
        if not found:
            raise InputError(
                f"the {keys[-1]} set is empty: '{text}' has no .npy, .npz or .pt file",
                "Name a folder or a glob of such files, relative to the manifest, or FILE.py:FUNCTION.",
                at,
            )
        return {"files": [self._inside(file.resolve(), at) for file in found]}

    def folder(self, backend: Backend, text: str, *keys: Key) -> str:
        at = self._manifest.at(*keys)
        path = self._folder / places.expanded(text)
        try:
            backend.check_folder(text, path)
        except InputError as error:
            raise InputError(error.cause, error.remedy, at) from None
        return self._inside(path.resolve(), at)

    def _inside(self, path: Path, at: Location) -> str:
        if not isinstance(self._model, SourceModel):
            raise InputError(
                f"model '{self._name}' has no folder of yours, so its export cannot see {path.name}",
                "Build it in a file of your own, or leave it out with `models`.",
                at,
            )
        if not path.is_relative_to(self._model.root):
            raise InputError(
                f"{path} is not inside {self._model.root}, which is all that model '{self._name}' sees",
                "Move it there, or widen the model's `root`.",
                at,
            )
        self.files.append(path.relative_to(self._model.root).as_posix())
        return self.files[-1]
