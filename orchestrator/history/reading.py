"""Reads runs back from the store, and from the shared cache those that the store lacks."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from orchestrator import places, progress
from orchestrator.errors import InputError, Location
from orchestrator.history import entries
from orchestrator.history.identity import Identity
from orchestrator.report.text import counted
from orchestrator.results import Results
from orchestrator.results.history import RecordedRun
from orchestrator.store import runs
from orchestrator.store.local import Store, open_store
from orchestrator.store.runs import ProjectRuns

_LEAST_BATCH = 64  # Where a branch may leave out most of them.
_ID = re.compile(rf"[0-9a-fA-F]{{4,{runs.ID_LENGTH}}}")


def runs_of(project: Identity, store: Store, last: int | None, branch: str | None) -> list[RecordedRun]:
    """The `last` ones of that `branch`, oldest first. No more are read or fetched than that takes."""
    own = ProjectRuns(store, project.key)
    own.send()
    histories = [own, *(ProjectRuns(store, key) for key in project.earlier_keys(store))]
    shared = {name: history for history in histories for name in history.shared_names()}
    homes = shared | {name: history for history in histories for name in history.names()}
    pending = sorted(homes, reverse=True)
    found: list[RecordedRun] = []
    while pending and (last is None or len(found) < last):
        batch = pending[: max(last, _LEAST_BATCH) if last and branch else last]
        del pending[: len(batch)]
        read = _read(batch, homes, shared)
        strangers = _strangers(project, [run for name, run in read.items() if homes[name] is not own])
        found += [run for run in read.values() if run.id not in strangers and branch in (None, run.project_branch)]
    return found[:last][::-1]


def _read(names: list[str], homes: dict[str, ProjectRuns], shared: dict[str, ProjectRuns]) -> dict[str, RecordedRun]:
    """In the order of `names`. The cache's copy takes the place of one that is absent or damaged."""
    found = {name: _summary(homes[name].path(name)) for name in names}
    lacking = [name for name in names if not found[name] and name in shared]
    for history in {shared[name] for name in lacking}:
        history.fetch([name for name in lacking if shared[name] is history])
    found |= {name: _summary(shared[name].path(name)) for name in lacking}
    if damaged := [name for name in names if not found[name] and homes[name].path(name).exists()]:
        progress.notice(
            f"The history leaves out {counted(len(damaged), 'damaged run')}, such as {runs.id_of(damaged[0])}. "
            "`orchestrator store check --repair` removes such files."
        )
    return {name: run for name, run in found.items() if run}


def _summary(path: Path) -> RecordedRun | None:
    with suppress(FileNotFoundError):
        return entries.summary_in(runs.read(path) or b"")
    return None


def _strangers(project: Identity, earlier: Collection[RecordedRun]) -> set[str]:
    """Projects that began as copies of one template have one first commit, but not each other's later ones."""
    commits = {run.project_commit for run in earlier if run.project_commit}
    known = project.repository.commits_among(commits) if project.repository and commits else set()
    return {run.id for run in earlier if run.project_commit and run.project_commit not in known}


def is_id(typed: str) -> bool:
    """Or the start of one."""
    return bool(_ID.fullmatch(typed))


def results_of(typed: str) -> Results:
    """The run of any project in this store whose id starts so."""
    with open_store(places.home()) as store:
        paths = _starting_with(store, typed.lower())
        if not paths:
            remedy = "`orchestrator history MANIFEST` lists the runs. With --cache, it fetches those of other machines."
            raise InputError(f"this store has no run {typed}, and there is no such file", remedy)
        if len(paths) > 1:
            raise InputError(f"{typed} is the start of {len(paths)} runs' ids", "Give more of the id.")
        if (content := runs.read(paths[0])) is None:
            raise InputError("this run is damaged", "Give its results.json, or another run.", Location(paths[0]))
        return entries.results_in(content, paths[0])


def with_private_inputs(results: Results) -> Results:
    """A results.json names no sample, but the history of the machine that ran it does."""
    if results.run and is_id(results.run):
        with suppress(InputError):
            return dataclasses.replace(results, inputs=results_of(results.run).inputs)
    return results


def _starting_with(store: Store, start: str) -> list[Path]:
    return [path for path in runs.everywhere(store) if runs.id_of(path.name).startswith(start)]
