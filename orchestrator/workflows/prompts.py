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
    from orchestrator.workflows.selection import Setup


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


def _why_not_ours(setup: Setup) -> str | None:
    """Why a cell's runner is not the one that we build on a release's SDK."""
    if not setup.has_plain_runner:
        return f"target '{setup.settings.target.kind}' has no such runner"
    if not (isinstance(setup.revision, Release) and setup.revision.sdk):
        return "this revision has no SDK, which releases have from v1.5.1"
    if not setup.preset or setup.preset.is_wheels:
        return "this preset is not built on it"
    obstacle = sdk.obstacle(setup.preset) or " and ".join(setup.replacements)
    return f"{obstacle} needs a build from source" if obstacle else None


def check(manifest: Manifest, setup: Setup) -> None:
    cell, experiment, assets = setup.cell, setup.experiment, setup.model.assets
    config = setup.model.llm_config if isinstance(setup.model, SourceModel) else None
    not_ours = _why_not_ours(setup) if config or experiment.prompt else None
    if config and not not_ours:
        for key in filter(config.get, llm_configs.NOT_ON_THE_SDK):
            raise InputError(
                f"{key} needs kernels that the SDK of {cell.revision} lacks, in experiment '{cell.experiment}'",
                "Turn it off.",
                config.at(key),
            )
    if not experiment.prompt:
        return
    at = manifest.at("experiments", cell.experiment, "prompt")
    if not_ours:
        raise InputError(
            f"{cell.id} cannot take a `prompt`: only our runner on a release's SDK generates text, and {not_ours}",
            "Use a linux-* preset, which phones and boards run too, and narrow the experiment's `revisions`.",
            at,
        )
    if experiment.program:
        raise InputError("only our own runner takes a `prompt`", "Remove it, or `program`.", at)
    in_weights = isinstance(assets.weights, Hub) or (
        isinstance(assets.weights, Folder) and TOKENIZER in assets.weights.files
    )
    if not (assets.tokenizer or in_weights):
        remedy = f"Name a {TOKENIZER} in its `tokenizer`, or leave it out with the experiment's `models`."
        raise InputError(f"model '{cell.model}' has no tokenizer for the `prompt`", remedy, at)
