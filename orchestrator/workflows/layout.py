"""Where things go in the output folder. Under each revision it follows Arm's SME2 kit."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from orchestrator import digests, files
from orchestrator.errors import InputError, Location
from orchestrator.manifest.cells import Cell
from orchestrator.workflows.selection import PathLike, Selection, Setup


class Layout:
    def __init__(self, folder: Path, commit: Callable[[str], str]) -> None:
        self.folder, self._commit = folder, commit

    def pte(self, setup: Setup) -> Path:
        return self._revision(setup.cell) / _artifact(setup, "pte")

    def etrecord(self, setup: Setup) -> Path:
        return self._revision(setup.cell) / _artifact(setup, "etrecord")

    def run(self, setup: Setup) -> Path:
        return self._revision(setup.cell) / _run(setup)

    def runner(self, setup: Setup) -> Path:
        """Variables over a preset make another runner, and so does a name that is unfit for a folder."""
        preset, cmake = setup.experiment.preset, setup.experiment.cmake
        name = re.sub(r"[^\w-]", "_", preset)[:80]
        variant = f"-{digests.of_json([preset, cmake])[:8]}" if cmake or name != preset else ""
        return self._revision(setup.cell) / "runners" / f"{name}{variant}"

    def _revision(self, cell: Cell) -> Path:
        return self.folder / f"{cell.revision}-{self._commit(cell.revision)[:12]}"


def output_folder(out: PathLike | None, selection: Selection) -> Path:
    """Made now, so that a folder that cannot be written is known before any work is done."""
    _check_names(selection)
    folder = Path(out) if out is not None else Path("out", selection.manifest.path.stem)
    try:
        for each in (folder.parent, folder) if out is None else (folder,):
            files.make_ours(each)
    except OSError as error:
        raise InputError(
            f"cannot be the output folder: {error.strerror}", "Choose another --out.", Location(folder)
        ) from error
    return folder.resolve()


def _artifact(setup: Setup, suffix: str) -> str:
    cell, pin = setup.cell, f"_torch-{setup.pinned_torch}" if setup.pinned_torch else ""
    return f"out_{cell.model}/artifacts/{cell.model}_{cell.export}{pin}.{suffix}"


def _run(setup: Setup) -> str:
    cell = setup.cell
    return f"out_{cell.model}/runs/{setup.settings.target.kind}/{cell.export}_{cell.experiment}_t{cell.threads}"


def _check_names(selection: Selection) -> None:
    """Names can run together, and a Mac's disk does not tell letter case apart."""
    taken: dict[tuple[str, str], Cell] = {}
    for cell, setup in selection.setups.items():
        other = taken.setdefault((cell.revision, unicodedata.normalize("NFC", _run(setup)).casefold()), cell)
        if other != cell:
            at = selection.manifest.at("experiments", cell.experiment)
            raise InputError(f"{other.id} and {cell.id} would share the folder {_run(setup)}", "Rename one.", at)
