"""Finds the traces of earlier runs, ours or the SME2 kit's, and the files around them that say more."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.ci import results_file
from orchestrator.errors import InputError, Location
from orchestrator.evaluate import result_files
from orchestrator.formats import legend
from orchestrator.results import CellResult, Results

_SUFFIXES = (".etdump", ".etdp")
_CELL_DEPTH = 5  # REVISION/out_MODEL/runs/TARGET/RUN


@dataclass(frozen=True)
class Recorded:
    """A cell as its `matrix` left it in the results.json of `folder`."""

    cell: CellResult
    results: Results
    folder: Path


def traces(path: Path) -> tuple[list[Path], list[Path]]:
    """The traces at `path`, and apart from them those that other runs left in an output folder.

    A file is taken whatever its name. In a folder, a cell's further processes are not runs of their own.
    """
    if not path.is_dir():
        return [path], []
    found = sorted(each for each in path.rglob("*") if each.suffix in _SUFFIXES and not each.is_dir())
    if not found:
        raise InputError(
            "there is no .etdump or .etdp file in this folder", "Give a trace, or a folder of runs.", Location(path)
        )
    found = [each for each in found if main_trace(each) is None] or found
    records = Records()
    left_over = [trace for trace in found if trace.parent != path and records.is_left_over(trace, path)]
    if left_over == found:
        raise InputError(
            "the last run left no trace here, and those in this folder are of other runs",
            f"Give one by its name, such as {found[0]}.",
            Location(path),
        )
    return [trace for trace in found if trace not in left_over], left_over


def main_trace(trace: Path) -> Path | None:
    """For one of a cell's further processes, the trace that its etdump.json lies beside."""
    main = trace.parent.parent / legend.TRACE
    return main if trace.parent.name == legend.OTHER_TRACES and main.is_file() else None


def place(trace: Path) -> Path:
    """What names a run: its folder if the trace has the usual name, and else the trace."""
    return trace.parent if trace.stem == "etdump" else trace.with_suffix("")


def model_folder(trace: Path) -> Path | None:
    return next((folder for folder in trace.parents[:_CELL_DEPTH] if folder.name.startswith("out_")), None)


def etrecords(trace: Path, program: str | None) -> list[Path]:
    """The ETRecords that may be this trace's. With exactly one there is no doubt."""
    model = model_folder(trace)
    folders = [trace.parent, *([model / "artifacts"] if model else [])]
    found = {path: path.stem.removesuffix(".pte") for each in folders for path in sorted(each.glob("*.etrecord"))}
    if program:
        return [path for path, stem in found.items() if stem == Path(program).stem][:1]
    # The kit's traces start with the program's name, and our folders with the export's.
    names = [trace.stem, *([f"{model.name.removeprefix('out_')}_{trace.parent.name}"] if model else [])]
    named = [path for path, stem in found.items() if any(f"{name}_".startswith(f"{stem}_") for name in names)]
    return [max(named, key=lambda path: len(found[path]))] if named else list(found)


class Records:
    """The results.json of each output folder, read once. A folder may have moved since it was written."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[Path, Recorded] | None] = {}

    def of(self, trace: Path) -> Recorded | None:
        if trace.name != legend.TRACE or len(trace.parents) <= _CELL_DEPTH:
            return None
        return (self._cells(trace.parents[_CELL_DEPTH]) or {}).get(trace.parent)

    def is_left_over(self, trace: Path, asked: Path) -> bool:
        """Whether it is a cell's that the results of its output folder, or of the folder asked about, do not list."""
        if trace.name != legend.TRACE or len(trace.parents) <= _CELL_DEPTH or not model_folder(trace):
            return False
        known = (self._cells(folder) for folder in (trace.parents[_CELL_DEPTH], asked))
        return any(cells is not None and trace.parent not in cells for cells in known)

    def _cells(self, folder: Path) -> dict[Path, Recorded] | None:
        if folder not in self._folders:
            self._folders[folder] = _recorded(folder)
        return self._folders[folder]


def _recorded(folder: Path) -> dict[Path, Recorded] | None:
    """The traces stand without it, so a file that is absent, damaged or another tool's just adds nothing."""
    try:
        results = results_file.read(folder / result_files.RESULTS)
    except InputError:
        return None
    return {
        folder / os.path.relpath(cell.directory, results.directory): Recorded(cell, results, folder)
        for cell in results.cells
        if cell.directory
    }
