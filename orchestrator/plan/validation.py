"""Refuses what a cell asks of a revision, a preset or a target that lacks it, before any work."""

from __future__ import annotations

import re

from orchestrator.analysis import metrics
from orchestrator.backends import BACKENDS
from orchestrator.errors import InputError, suggest
from orchestrator.imaging.contents import MACHINES, Architecture
from orchestrator.manifest import llm_configs
from orchestrator.manifest.assets import TOKENIZER, Hub, WeightsFolder
from orchestrator.manifest.macros import Written
from orchestrator.manifest.models import GivenModel, SourceModel
from orchestrator.manifest.presets import PYTHON, Platform, Preset, Presets, UnknownPreset
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import ExperimentSpec
from orchestrator.pins.releases import Release, upstream
from orchestrator.plan.firmware import NARROW
from orchestrator.sources.history import blaming
from orchestrator.steps import sdk
from orchestrator.targets import TARGETS
from orchestrator.targets.target import Setup, Target, Unavailable

_ZEPHYRS = ("board", "app", "kconfig", "overlays", "west", "modules")
_RUNNERS = ("threads", "runs", "warmup", "affinity", "mode", "args")
_ON_FIRMWARE = tuple(name for name, backend in BACKENDS.items() if backend.runs_on_firmware)


def target_of(manifest: Manifest, name: str) -> Target:
    experiment = manifest.spec.experiments[name]
    kind = experiment.target.kind
    at = manifest.at("experiments", name, "target")
    if kind not in TARGETS:
        raise InputError(f"unknown target '{kind}'", suggest(kind, TARGETS), at)
    target = TARGETS[kind]
    for key in experiment.target.model_dump(exclude_none=True):
        if key not in ("kind", target.chosen_by, *target.keys):
            is_of_a_device = any(
                other.chosen_by and key in (other.chosen_by, *other.keys) for other in TARGETS.values()
            )
            what = "is no device, and takes no" if is_of_a_device and not target.chosen_by else "takes no"
            raise InputError(f"target '{kind}' {what} `{key}`", "Remove it.", at)
    target.validate(manifest, name)
    if target.needs == "nothing" and experiment.preset:
        at = manifest.at("experiments", name, "preset")
        raise InputError(f"target '{kind}' needs no runner, and takes no preset", "Remove it.", at)
    if target.needs != "nothing" and not experiment.preset:
        raise InputError(f"experiments.{name} has no 'preset'", "Add `preset:`.", manifest.at("experiments", name))
    return target


def own_preset(manifest: Manifest, name: str, host: Architecture, from_git: bool) -> Preset | None:
    """None for one that only the revision's tree can tell, and where there is none."""
    if not manifest.spec.experiments[name].preset:
        return None
    try:
        return preset_of(manifest, name, manifest.presets, host)
    except UnknownPreset as unknown:
        is_in_reach = from_git or manifest.spec.source or unknown.name in upstream().presets
        if is_in_reach and TARGETS[manifest.spec.experiments[name].target.kind].needs == "runner":
            return None
        raise


def preset_of(manifest: Manifest, name: str, presets: Presets, host: Architecture) -> Preset:
    experiment, at = manifest.spec.experiments[name], manifest.at("experiments", name, "preset")
    if experiment.preset == PYTHON and PYTHON not in presets:
        if experiment.cmake or not TARGETS[experiment.target.kind].takes_wheel_runtime:
            remedy = "Use `target: container` and no `cmake`, or another preset."
            raise InputError(f"preset '{PYTHON}' is a wheel's own runtime, on this host", remedy, at)
        return Preset(name=PYTHON, variables={}, is_wheels=True)
    folder = manifest.path.resolve().parent
    overrides = {
        key: Written(value, manifest.at("experiments", name, "cmake", key), folder)
        for key, value in experiment.cmake.items()
    }
    preset = presets.resolve(experiment.preset, overrides, at, for_mac=TARGETS[experiment.target.kind].runs_macos)
    _check_fit(manifest, name, preset.platform(MACHINES[host]), MACHINES[host])
    return preset


def _check_fit(manifest: Manifest, name: str, platform: Platform, host: str) -> None:
    experiment = manifest.spec.experiments[name]
    target = TARGETS[experiment.target.kind]
    if not target.fits(platform, host):
        others = [other.kind for other in TARGETS.values() if other.has_cells and other.fits(platform, host)] or [
            "none"
        ]
        refusal = Unavailable if target.fits(platform, platform.machine) else InputError
        raise refusal(
            f"preset '{experiment.preset}' builds for {platform}, which target '{target.kind}' cannot run here",
            f"Use another preset, or target {' or '.join(others)}.",
            manifest.at("experiments", name, "target"),
        )


def check_keys(manifest: Manifest, name: str, target: Target, preset: Preset | None) -> None:
    """A setting that would do nothing is refused."""
    experiment, firmware = manifest.spec.experiments[name], preset and preset.firmware
    idle = dict.fromkeys(_ZEPHYRS if firmware != "zephyr" else (), "is for preset zephyr")
    idle |= dict.fromkeys(() if firmware else ["npu"], "is for firmware; an export names its own")
    if target.needs != "runner":
        unused = (*_RUNNERS, *(("cmake", "submodules") if target.needs == "nothing" else ()))
        idle |= dict.fromkeys(unused, f"does not apply to target '{target.kind}'")
    for key, why in idle.items():
        if getattr(experiment, key) != ExperimentSpec.model_fields[key].default:
            raise InputError(f"`{key}` {why}", "Remove it.", manifest.at("experiments", name, key))


def check_export(manifest: Manifest, name: str, export: str, target: Target, preset: Preset | None) -> None:
    spec, backends = manifest.spec.exports.get(export), _ON_FIRMWARE if preset and preset.firmware else target.backends
    if backends and (spec.backend not in backends if spec else target.needs == "nothing"):
        what = f"export '{export}' is for {spec.backend}" if spec else "a given .pte is no export"
        message = f"{what}, and experiment '{name}' takes exports for {' or '.join(backends)}"
        raise InputError(message, NARROW, manifest.at("experiments", name, "target"))


def check_cell(manifest: Manifest, setup: Setup) -> None:
    _check_runner(manifest, setup)
    _check_budgets(manifest, setup)
    _check_revision(manifest, setup)
    if any(re.match(r"--?inputs\b", flag) for flag in setup.settings.arguments):
        at = manifest.at("experiments", setup.cell.experiment, "args")
        if setup.export:
            raise InputError("--inputs is only for a given .pte", "Name a function in the model's `inputs`.", at)
        if isinstance(setup.model, GivenModel) and setup.model.shipment:
            message = "a shipped model runs on the inputs of its tests, and takes no --inputs"
            raise InputError(message, "To use your own, copy its .pte out of the folder.", at)
    _check_prompt(manifest, setup)


def _check_revision(manifest: Manifest, setup: Setup) -> None:
    cell, release = setup.cell, setup.revision if isinstance(setup.revision, Release) else None
    narrow = f"Use another release, or narrow experiment '{cell.experiment}' with `revisions`."
    is_stock = _is_compiled(setup) and not setup.experiment.program
    if release and release.lacks("methods") and is_stock and manifest.spec.models[cell.model].methods:
        at = manifest.at("models", cell.model, "methods")
        raise InputError(f"the runner of {cell.revision} cannot be told which of several `methods` to run", narrow, at)
    for backend in setup.export.known_backends if setup.export else ():
        at = manifest.at("exports", cell.export, "backend")
        if release and release.lacks(backend.name):
            raise InputError(f"{cell.revision} has no backend '{backend.name}'", narrow, at)
        with blaming(at):
            backend.check_guest()
            backend.check_host(setup.host)


def _is_compiled(setup: Setup) -> bool:
    return setup.has_plain_runner and not (setup.preset and setup.preset.is_wheels)


def _check_runner(manifest: Manifest, setup: Setup) -> None:
    name, experiment = setup.cell.experiment, setup.experiment
    if _is_compiled(setup):
        return
    what = f"preset '{experiment.preset}'" if experiment.preset else f"target '{experiment.target.kind}'"
    for key in (own for own in ("sources", "program", "selective") if getattr(experiment, own)):
        remedy = "Firmware is always selective, and `app` takes your own code." if setup.hardware else "Remove it."
        raise InputError(f"{what} builds no runner that takes `{key}`", remedy, manifest.at("experiments", name, key))


def _check_budgets(manifest: Manifest, setup: Setup) -> None:
    target = setup.target
    is_timed = target.is_timed and setup.experiment.mode == "timing"
    for key in setup.budgets:
        is_its_own = getattr(setup.experiment.budgets, key) is not None
        has_source: dict[metrics.Source, bool] = {
            "export": target.has_cells or not is_its_own,  # An export's own are checked wherever else it is made.
            "compiled runner": _is_compiled(setup),
            "footprint": bool(setup.hardware) or target.estimates_footprint,
            "timed process": setup.has_plain_runner and is_timed,
            "run": target.has_cells,
        }
        if has_source[metrics.BY_BUDGET[key].source]:
            continue
        section = ("experiments", setup.cell.experiment) if is_its_own else ("exports", setup.cell.export)
        raise InputError(
            f"experiment '{setup.cell.experiment}' does not measure `{key}`, so that budget cannot be checked",
            "Put it in an experiment that does.",
            manifest.at(*section, "budgets", key),
        )


def _is_on_the_sdk(setup: Setup) -> bool:
    has_one = isinstance(setup.revision, Release) and setup.revision.sdk and not setup.replacements
    return bool(has_one and setup.preset and not setup.preset.is_wheels and not sdk.obstacle(setup.preset))


def _check_prompt(manifest: Manifest, setup: Setup) -> None:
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
        isinstance(assets.weights, WeightsFolder) and TOKENIZER in assets.weights.files
    )
    if not (assets.tokenizer or in_weights):
        remedy = f"Name a {TOKENIZER} in its `tokenizer`, or leave it out with the experiment's `models`."
        raise InputError(f"model '{cell.model}' has no tokenizer for the `prompt`", remedy, at)
