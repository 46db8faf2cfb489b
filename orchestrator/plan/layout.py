"""Where things go in the output folder. Under each revision it follows Arm's SME2 kit."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path

from orchestrator import digests
from orchestrator.errors import InputError
from orchestrator.evaluate import output_folders
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.assets import TOKENIZER
from orchestrator.manifest.cells import Cell
from orchestrator.plan.routes import Routes
from orchestrator.plan.selection import PathLike, Selection, Setup
from orchestrator.steps import provenance
from orchestrator.steps.source import SourceBuild


class Layout:
    def __init__(self, folder: Path, routes: Routes) -> None:
        self.folder, self._routes = folder, routes

    def pte(self, setup: Setup) -> Path:
        return self._revision(setup) / _artifact(setup, "pte")

    def etrecord(self, setup: Setup) -> Path:
        return self._revision(setup) / _artifact(setup, "etrecord")

    def tokenizer(self, setup: Setup) -> Path:
        return self._revision(setup) / _artifact(setup, TOKENIZER)

    def run(self, setup: Setup) -> Path:
        return self._revision(setup) / _run(setup)

    def image_statement(self, recipe: Recipe) -> Path:
        return self.folder / "images" / f"{recipe.slug}-{recipe.tag.rpartition(':')[2]}{provenance.SUFFIX}"

    def package(self, setup: Setup, kind: str) -> Path:
        return self._revision(setup) / "packages" / kind

    def runner(self, setup: Setup) -> Path:
        """What an experiment adds to a preset makes another runner, and so does a name that is unfit for a folder."""
        if setup.hardware:  # It holds the .pte, so it lies beside that.
            cell = setup.cell
            return self._revision(setup) / f"out_{cell.model}/firmware/{cell.export}_{cell.experiment}"
        experiment, build = setup.experiment, self._routes.build(setup)
        name = re.sub(r"[^\w-]", "_", experiment.preset)[:80]
        more = {
            "pins": build.route != "sdk" and experiment.pins.model_dump(exclude_none=True),
            "sources": experiment.sources,
            "program": experiment.program and experiment.program.model_dump(),
            "selected for": experiment.selective and setup.cell.experiment,
            "ours for": isinstance(build, SourceBuild) and build.needs_ours and setup.cell.experiment,
            "submodules": experiment.submodules,
            "libraries": build.route == "source" and experiment.target.kind == "none",
            "mac": build.platform.is_apple and (experiment.target.host or not name.startswith(("mac", "ios"))),
        }
        added = [experiment.preset, experiment.cmake, *([key, value] for key, value in more.items() if value)]
        is_plain = name == experiment.preset and not any(added[1:])
        return self._revision(setup) / "runners" / (name if is_plain else f"{name}-{digests.of_json(added)[:8]}")

    def _revision(self, setup: Setup) -> Path:
        snapshot = self._routes.snapshot(setup)
        dirty = "-dirty" if snapshot and snapshot.uncommitted else ""
        return self.folder / f"{_slug(setup.cell.revision)}-{self._routes.commit(setup)[:12]}{dirty}"


def output_folder(out: PathLike | None, selection: Selection, command: str = "matrix") -> Path:
    """Made now, so that a folder that cannot be used is known before any work is done."""
    _check_names(selection)
    default = Path("out", selection.manifest.path.stem)
    return made_folder(default, selection.manifest.out if out is None else out, command)


def own_folder(out: PathLike | None, selection: Selection, name: str) -> Path:
    """By default beside the results of `matrix`, which it leaves alone. `name` is a command's, or a shard's."""
    command = name if name in output_folders.NAMES else "matrix"
    if out is None:
        out = output_folders.made(Path("out", selection.manifest.path.stem), selection.manifest.out, ()) / name
    return output_folder(out, selection, command)


def made_folder(default: Path, out: PathLike | None, command: str = "matrix") -> Path:
    return output_folders.made(default, out, output_folders.NAMES[command])


def _slug(revision: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", revision, flags=re.ASCII)[-80:].strip(".-") or "checkout"


def _artifact(setup: Setup, suffix: str) -> str:
    cell, pin = setup.cell, "".join(f"_{name}-{version}" for name, version in setup.pinned.items())
    return f"out_{cell.model}/artifacts/{cell.model}_{cell.export}{pin}.{suffix}"


def _run(setup: Setup) -> str:
    cell = setup.cell
    return f"out_{cell.model}/runs/{setup.settings.target.kind}/{cell.export}_{cell.experiment}_t{cell.threads}"


def _check_names(selection: Selection) -> None:
    """Names can run together, and a Mac's disk does not tell letter case apart."""
    taken: dict[tuple[str, str], Cell] = {}
    for cell, setup in selection.setups.items():
        other = taken.setdefault(
            (_slug(cell.revision).lower(), unicodedata.normalize("NFC", _run(setup)).casefold()), cell
        )
        if other != cell:
            at = selection.manifest.at("experiments", cell.experiment)
            raise InputError(f"{other.id} and {cell.id} would share the folder {_run(setup)}", "Rename one.", at)
