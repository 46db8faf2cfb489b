"""An experiment's target and preset, as far as they can be checked with no revision at hand."""

from __future__ import annotations

import os
import sys

from orchestrator.errors import InputError, suggest
from orchestrator.imaging.contents import MACHINES, Architecture
from orchestrator.manifest.macros import Written
from orchestrator.manifest.presets import PYTHON, Platform, Preset, Presets, UnknownPreset
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import ExperimentSpec
from orchestrator.pins.upstream import upstream
from orchestrator.targets import TARGETS
from orchestrator.targets.target import Target


class Elsewhere(InputError):
    """The experiment is sound, but needs another host. An optional one is skipped."""


def target_of(manifest: Manifest, name: str) -> Target:
    experiment = manifest.spec.experiments[name]
    kind, at = experiment.target.kind, manifest.at("experiments", name, "target")
    if kind == "fvp" and experiment.optional and not _is_firmware(manifest, experiment.preset):
        raise Elsewhere("target 'fvp' boots firmware, and its preset builds none", "Use preset zephyr.", at)
    if kind not in TARGETS:
        raise InputError(f"unknown target '{kind}'", suggest(kind, TARGETS), at)
    target = TARGETS[kind]
    for key in ("serial", "host", "run", "baud", "explorer"):
        if getattr(experiment.target, key) is not None and key not in (target.chosen_by, *target.keys):
            what = "takes no" if target.chosen_by or key == "explorer" else "is no device, and takes no"
            raise InputError(f"target '{kind}' {what} `{key}`", "Remove it.", at)
    if kind == "ssh" and not experiment.target.host:
        raise InputError("target 'ssh' names no machine", "Write {kind: ssh, host: user@board}.", at)
    if kind == "command" and not experiment.target.run:
        raise InputError(
            "target 'command' names no command",
            'Write {kind: command, run: "pyocd flash {elf}", serial: /dev/ttyACM0}.',
            at,
        )
    if target.needs == "nothing" and experiment.preset:
        raise InputError(
            f"target '{kind}' needs no runner, and takes no preset",
            "Remove it.",
            manifest.at("experiments", name, "preset"),
        )
    if target.needs != "nothing" and not experiment.preset:
        raise InputError(f"experiments.{name} has no 'preset'", "Add `preset:`.", manifest.at("experiments", name))
    if experiment.affinity and kind in ("qemu", "mac"):
        at = manifest.at("experiments", name, "affinity")
        raise InputError(f"target '{kind}' cannot tie a process to CPUs", "Remove `affinity`.", at)
    return target


def _is_firmware(manifest: Manifest, preset: str) -> bool:
    return preset in manifest.presets and bool(manifest.presets.resolve(preset, {}, manifest.at()).firmware)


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
        if experiment.cmake or experiment.target.kind != "container":
            remedy = "Use `target: container` and no `cmake`, or another preset."
            raise InputError(f"preset '{PYTHON}' is a wheel's own runtime, on this host", remedy, at)
        return Preset(name=PYTHON, variables={}, is_wheels=True)
    folder = manifest.path.resolve().parent
    overrides = {
        key: Written(value, manifest.at("experiments", name, "cmake", key), folder)
        for key, value in experiment.cmake.items()
    }
    preset = presets.resolve(experiment.preset, overrides, at, for_mac=experiment.target.kind == "mac")
    _check_fit(manifest, name, preset.platform(MACHINES[host]), MACHINES[host])
    return preset


def mac_of(experiment: ExperimentSpec | None) -> str | None:
    """An ssh destination, empty for this host, or None if no Mac is named and this host is none."""
    named = (experiment and experiment.target.host) or os.environ.get("ORCHESTRATOR_MAC", "").strip()
    if named == "local":
        return ""
    return named or ("" if sys.platform == "darwin" else None)


NO_MAC = "Run this on a Mac, or name one to reach by ssh: `host` in the target, or ORCHESTRATOR_MAC."


def _check_fit(manifest: Manifest, name: str, platform: Platform, host: str) -> None:
    experiment = manifest.spec.experiments[name]
    target = TARGETS[experiment.target.kind]
    if not target.fits(platform, host):
        others = [each.kind for each in TARGETS.values() if each.fits(platform, host)]
        refusal = Elsewhere if target.fits(platform, platform.machine) else InputError
        raise refusal(
            f"preset '{experiment.preset}' builds for {platform}, which target '{target.kind}' cannot run here",
            f"Use another preset, or target {' or '.join(others)}.",
            manifest.at("experiments", name, "target"),
        )
