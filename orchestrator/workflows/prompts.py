"""How a language model's cell is run, and the refusal of one that cannot work."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from orchestrator.errors import InputError
from orchestrator.manifest import llm_configs
from orchestrator.manifest.assets import TOKENIZER, Folder, Hub
from orchestrator.manifest.models import SourceModel
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import ExperimentSpec
from orchestrator.pins.releases import Release
from orchestrator.steps import run, sdk

if TYPE_CHECKING:
    from orchestrator.plan.selection import Setup


def settings(plain: run.Settings, experiment: ExperimentSpec) -> run.Settings:
    """By default few runs, since each is a whole generation."""
    if not experiment.prompt:
        return plain
    return dataclasses.replace(
        plain,
        runs=plain.runs if experiment.runs else min(plain.runs, 5),
        warmup=min(plain.warmup, 1) if experiment.warmup is None else plain.warmup,
        arguments=(*plain.arguments, f"--max_new_tokens={experiment.new_tokens}"),
    )


def _is_on_the_sdk(setup: Setup) -> bool:
    has_one = isinstance(setup.revision, Release) and setup.revision.sdk and not setup.replacements
    return bool(has_one and setup.preset and not setup.preset.is_wheels and not sdk.obstacle(setup.preset))


def check(manifest: Manifest, setup: Setup) -> None:
    cell, experiment, assets = setup.cell, setup.experiment, setup.model.assets
    if isinstance(setup.model, SourceModel) and (config := setup.model.llm_config) and _is_on_the_sdk(setup):
        for key in filter(config.get, llm_configs.NOT_ON_THE_SDK):
            raise InputError(
                f"{key} needs kernels that the SDK of {cell.revision} lacks, in experiment '{cell.experiment}'",
                "Turn it off.",
                config.at(key),
            )
    if not experiment.prompt:
        return
    at = manifest.at("experiments", cell.experiment, "prompt")
    if not setup.has_plain_runner or (setup.preset and setup.preset.is_wheels):
        what = f"preset '{experiment.preset}'" if experiment.preset else f"target '{experiment.target.kind}'"
        raise InputError(f"{what} has no runner that takes a `prompt`", "Use a preset such as linux-arm64.", at)
    if experiment.program:
        raise InputError("only our own runner takes a `prompt`", "Remove it, or `program`.", at)
    in_weights = isinstance(assets.weights, Hub) or (
        isinstance(assets.weights, Folder) and TOKENIZER in assets.weights.files
    )
    if not (assets.tokenizer or in_weights):
        remedy = f"Name a {TOKENIZER} in its `tokenizer`, or leave it out with the experiment's `models`."
        raise InputError(f"model '{cell.model}' has no tokenizer for the `prompt`", remedy, at)
