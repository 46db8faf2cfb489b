"""A model's weights, as a section of the lock and as a step's inputs."""

from __future__ import annotations

import dataclasses

from orchestrator.graph.step import Job
from orchestrator.manifest.assets import TOKENIZER, Assets, Folder, Hub
from orchestrator.pins import wants
from orchestrator.pins.wants import Want
from orchestrator.steps.catalogue import Catalogue
from orchestrator.steps.supplies import Supplies


def wants_of(weights: Hub | Folder | None, supplies: Supplies) -> list[Want]:
    if isinstance(weights, Folder):
        return [wants.folder(weights.typed, _hashed(weights, supplies))]
    return [wants.hub(weights)] if weights else []


def files(weights: Hub | Folder | None, catalogue: Catalogue) -> dict[str, str]:
    """Each one's hash, by its name. None is downloaded until a step that uses it must run."""
    if isinstance(weights, Folder):
        return _hashed(weights, catalogue.supplies)
    return {each.file: each.sha256 for each in catalogue.packages(wants.hub(weights))} if weights else {}


def tokenizer(assets: Assets, catalogue: Catalogue) -> str | None:
    """Its hash, if the model has one."""
    if assets.tokenizer:
        return catalogue.supplies.file(assets.tokenizer)
    return files(assets.weights, catalogue).get(TOKENIZER)


def given_to(job: Job, weights: Hub | Folder | None, catalogue: Catalogue) -> Job:
    inputs = {f"weights/{name}": sha256 for name, sha256 in files(weights, catalogue).items()}
    return dataclasses.replace(job, step=dataclasses.replace(job.step, inputs={**job.step.inputs, **inputs}))


def _hashed(folder: Folder, supplies: Supplies) -> dict[str, str]:
    return {name: supplies.file(folder.path / name) for name in folder.files}
