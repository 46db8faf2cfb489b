"""`history`: a manifest's earlier runs, as series and as a page."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from orchestrator import files, places
from orchestrator.analysis import regressions, trends
from orchestrator.errors import InputError, Location
from orchestrator.evaluate.output_folders import made
from orchestrator.history import identity, reading
from orchestrator.places import PathLike
from orchestrator.report import history_page
from orchestrator.results.history import RecordedRun, RunHistory
from orchestrator.store import address
from orchestrator.store.local import open_store

PAGE = "index.html"


def history(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    branch: str | None = None,
    last: int | None = None,
    out: PathLike | None = None,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
) -> RunHistory:
    """It needs no engine, and does not read the manifest, so one that is broken today still has its history."""
    path = Path(manifest)
    if not path.is_file() or path.suffix == ".lock":
        raise InputError("there is no such manifest", "Give the manifest that `matrix` ran.", Location(path))
    if last is not None and last < 1:
        raise InputError(f"the last {last} runs are none", "Give --last a number from 1.")
    project = identity.identify(path)
    with open_store(places.home(), cache=address.parse(cache, cache_read_only, offline)) as store:
        runs = reading.runs_of(project, store, last, branch)
        is_complete = not (store.remote and "reading" in store.remote.troubles)
    if only and runs:
        runs = _selected(runs, [only] if isinstance(only, str) else only)
    found = RunHistory(runs=tuple(runs), series=trends.series(runs), page=None, complete=is_complete)
    if not is_complete:  # A job must not publish a part in the place of the whole.
        return found
    page = made(Path("out", path.stem, "history"), out, [PAGE]) / PAGE
    files.write_text(page, history_page.render(found, path.name))
    return dataclasses.replace(found, page=str(page))


def _selected(runs: Sequence[RecordedRun], globs: Sequence[str]) -> list[RecordedRun]:
    names = dict.fromkeys(cell.id for run in reversed(runs) for cell in run.cells)
    if not (chosen := {name for name in names if regressions.matches(name, globs)}):
        example = next(iter(names), "*")
        raise InputError("--only matches no cell of the history", f"A glob matches a whole id, such as {example}.")
    narrowed = (dataclasses.replace(run, cells=tuple(cell for cell in run.cells if cell.id in chosen)) for run in runs)
    return [run for run in narrowed if run.cells]
