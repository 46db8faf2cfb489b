"""Where things go in the output folder. Under each revision it follows Arm's SME2 kit. All paths are relative."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path

from orchestrator import digests
from orchestrator.errors import InputError
from orchestrator.manifest.cells import Cell
from orchestrator.manifest.schema import ExperimentSpec
from orchestrator.manifest.schema.fields import affecting
from orchestrator.plan.selection import Selection
from orchestrator.steps import firmware
from orchestrator.steps.runner import PROGRAM, Traits
from orchestrator.steps.source import SourceBuild
from orchestrator.targets.target import Setup


def revision(name: str, commit: str, is_dirty: bool) -> Path:
    return Path(f"{_slug(name)}-{commit[:12]}{'-dirty' * is_dirty}")


def pte(setup: Setup) -> str:
    """The ETRecord and the export's other files differ from it only in their suffix."""
    cell = setup.cell
    pins = "".join(f"_{name}-{version}" for name, version in setup.pinned.items())
    return f"out_{cell.model}/artifacts/{cell.model}_{cell.export}{pins}.pte"


def run(setup: Setup) -> str:
    cell = setup.cell
    return f"out_{cell.model}/runs/{setup.target.kind}/{cell.export}_{cell.experiment}_t{cell.threads}"


def runner(setup: Setup, build: Traits) -> str:
    """What an experiment adds to a preset makes another runner, and so does a name that is unfit for a folder."""
    cell = setup.cell
    if setup.hardware:  # It holds the .pte, so it lies beside that.
        return f"out_{cell.model}/firmware/{cell.export}_{cell.experiment}/{Path(firmware.ELF).name}"
    experiment = setup.experiment
    name = re.sub(r"[^\w-]", "_", experiment.preset)[:80]
    # The order is part of the name. A key that is not listed comes last.
    settings: dict[str, object] = {
        **dict.fromkeys(("pins", "sources", "program")),
        "selected for": experiment.selective and cell.experiment,
        "ours for": isinstance(build, SourceBuild) and build.needs_ours and cell.experiment,
        "submodules": None,
        "libraries": isinstance(build, SourceBuild) and not build.runs,
        "mac": build.platform.is_apple and (experiment.target.host or not name.startswith(("mac", "ios"))),
        **runner_settings(experiment),
    }
    for key in ("preset", "cmake", "selective"):
        settings.pop(key, None)
    if build.route == "sdk":  # No pin has a say in prebuilt libraries.
        settings.pop("pins")
    added = [[key, value] for key, value in settings.items() if value]
    if name != experiment.preset or experiment.cmake or added:
        name += "-" + digests.of_json([experiment.preset, experiment.cmake, *added])[:8]
    return f"runners/{name}/{Path(PROGRAM).name}"


def runner_settings(experiment: ExperimentSpec) -> dict[str, object]:
    """Those that it sets, of the keys that affect a runner."""
    changed = experiment.model_dump(include=affecting(experiment, "runner"), exclude_defaults=True)
    return experiment.model_dump(include=set(changed), exclude_none=True)


def check_names(selection: Selection) -> None:
    """Names can run together, and a Mac's disk does not tell letter case apart."""
    taken: dict[tuple[str, str], Cell] = {}
    for cell, setup in selection.setups.items():
        other = taken.setdefault(
            (_slug(cell.revision).lower(), unicodedata.normalize("NFC", run(setup)).casefold()), cell
        )
        if other != cell:
            at = selection.manifest.at("experiments", cell.experiment)
            raise InputError(f"{other.id} and {cell.id} would share the folder {run(setup)}", "Rename one.", at)


def _slug(revision: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", revision, flags=re.ASCII)[-80:].strip(".-") or "checkout"
