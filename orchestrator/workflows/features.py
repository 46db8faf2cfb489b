"""Refuses what a cell asks of a revision, a preset or a target that lacks it, before any work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from orchestrator.errors import InputError
from orchestrator.imaging.contents import Architecture
from orchestrator.manifest.reader import Manifest
from orchestrator.pins.releases import Release
from orchestrator.targets import NONE

if TYPE_CHECKING:
    from orchestrator.plan.selection import Setup

_OF_AN_EXPORT = ("model_size", "planned_memory")
_ON_AMD64 = {"coreml": "coremltools has no wheel", "qnn": "Qualcomm has no SDK"}


def check(manifest: Manifest, setup: Setup, host: Architecture) -> None:
    _check_runner(manifest, setup)
    _check_budgets(manifest, setup)
    cell, release = setup.cell, setup.revision if isinstance(setup.revision, Release) else None
    narrow = f"Use another release, or narrow experiment '{cell.experiment}' with `revisions`."
    is_stock = _is_compiled(setup) and not setup.experiment.program
    if release and release.lacks("methods") and is_stock and manifest.spec.models[cell.model].methods:
        at = manifest.at("models", cell.model, "methods")
        raise InputError(f"the runner of {cell.revision} cannot be told which of several `methods` to run", narrow, at)
    for backend in setup.export.backends if setup.export else ():
        at = manifest.at("exports", cell.export, "backend")
        if release and release.lacks(backend):
            raise InputError(f"{cell.revision} has no backend '{backend}'", narrow, at)
        if backend in _ON_AMD64 and host != "amd64":
            raise InputError(
                f"backend '{backend}' cannot be exported on this host: {_ON_AMD64[backend]} for Linux on {host}",
                "Export on an x86-64 host.",
                at,
            )


def _is_compiled(setup: Setup) -> bool:
    return setup.has_plain_runner and not (setup.preset and setup.preset.is_wheels)


def _check_runner(manifest: Manifest, setup: Setup) -> None:
    name, experiment = setup.cell.experiment, setup.experiment
    if _is_compiled(setup):
        return
    what = f"preset '{experiment.preset}'" if experiment.preset else f"target '{experiment.target.kind}'"
    for key in (each for each in ("sources", "program", "selective") if getattr(experiment, each)):
        remedy = "Firmware is always selective, and `app` takes your own code." if setup.hardware else "Remove it."
        raise InputError(f"{what} builds no runner that takes `{key}`", remedy, manifest.at("experiments", name, key))


def _check_budgets(manifest: Manifest, setup: Setup) -> None:
    target = setup.settings.target
    has_footprint = bool(setup.hardware) or target.kind == "vela"
    is_timed = target is not NONE and target.cost_kind == "measured" and setup.experiment.mode == "timing"
    is_measured = {
        # An export's own are checked wherever else it is made.
        **{key: target is not NONE or getattr(setup.experiment.budgets, key) is None for key in _OF_AN_EXPORT},
        "runner_size": _is_compiled(setup),
        "peak_memory": setup.has_plain_runner and is_timed,
        "flash": has_footprint,
        "ram": has_footprint,
    }
    for key in (each for each in setup.budgets if not is_measured.get(each, True)):
        is_its_own = getattr(setup.experiment.budgets, key) is not None
        section = ("experiments", setup.cell.experiment) if is_its_own else ("exports", setup.cell.export)
        raise InputError(
            f"experiment '{setup.cell.experiment}' does not measure `{key}`, so that budget cannot be checked",
            "Put it in an experiment that does.",
            manifest.at(*section, "budgets", key),
        )
