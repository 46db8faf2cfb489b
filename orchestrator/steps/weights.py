"""A model's weights, as a section of the lock and as a step's inputs."""

from __future__ import annotations

import dataclasses

from orchestrator.graph.step import Job
from orchestrator.manifest.assets import TOKENIZER, Assets, Hub, WeightsFolder
from orchestrator.pins import requirements
from orchestrator.pins.catalogue import Catalogue, InputFiles
from orchestrator.pins.requirements import Requirement


def requirements_of(weights: Hub | WeightsFolder | None, input_files: InputFiles) -> list[Requirement]:
    if isinstance(weights, WeightsFolder):
        return [requirements.folder(weights.typed, _hashed(weights, input_files))]
    return [requirements.hub(weights)] if weights else []


def files(weights: Hub | WeightsFolder | None, catalogue: Catalogue) -> dict[str, str]:
    """Each one's hash, by its name. None is downloaded until a step that uses it must run."""
    if isinstance(weights, WeightsFolder):
        return _hashed(weights, catalogue.input_files)
    return (
        {package.file: package.sha256 for package in catalogue.packages(requirements.hub(weights))} if weights else {}
    )


def tokenizer(assets: Assets, catalogue: Catalogue) -> str | None:
    """Its hash, if the model has one."""
    if assets.tokenizer:
        return catalogue.input_files.file(assets.tokenizer)
    return files(assets.weights, catalogue).get(TOKENIZER)


def given_to(job: Job, weights: Hub | WeightsFolder | None, catalogue: Catalogue) -> Job:
    inputs = {f"weights/{name}": sha256 for name, sha256 in files(weights, catalogue).items()}
    return dataclasses.replace(job, step=dataclasses.replace(job.step, inputs={**job.step.inputs, **inputs}))


def _hashed(folder: WeightsFolder, input_files: InputFiles) -> dict[str, str]:
    return {name: input_files.file(folder.path / name) for name in folder.files}
