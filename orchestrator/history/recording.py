"""Adds a run to the history. Whatever goes wrong here is a notice, and the run keeps its results."""

from __future__ import annotations

import contextvars
import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from orchestrator import places, progress
from orchestrator.errors import OrchestratorError, from_os_error
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.history import entries, identity, inputs
from orchestrator.history.identity import Identity
from orchestrator.manifest.models import SourceModel
from orchestrator.plan.graph import CellPlan
from orchestrator.plan.selection import Selection
from orchestrator.results import Results
from orchestrator.results.inputs import RunInputs
from orchestrator.sources import repository
from orchestrator.sources.git import GitFailed
from orchestrator.sources.repository import Repository
from orchestrator.store import runs
from orchestrator.store.address import CacheAddress
from orchestrator.store.local import Store, open_store
from orchestrator.store.runs import ProjectRuns

_NOT_REMEMBERED = "This run is not in the history"


class Recorder:
    """For one run. It asks git at once, beside the run's own work, and before the run can change the lock."""

    def __init__(self, selection: Selection) -> None:
        self._manifest = selection.manifest
        self._started_ns = time.time_ns()
        self._inputs: RunInputs | None = None
        self._used: set[Path] = set()
        self._project: Identity | None = None
        pool = ThreadPoolExecutor(1)
        self._identity = pool.submit(contextvars.copy_context().run, _identify, selection)
        pool.shutdown(wait=False)

    def observe(self, plans: Iterable[CellPlan], evaluator: Evaluator) -> None:
        """Call it once the cells are finished."""
        with _noticed("The inputs of this run are not recorded"):
            collector = inputs.Collector(self._manifest, evaluator)
            self._inputs = collector.collect(plans)
            self._used = collector.paths

    def described(self, results: Results) -> Results:
        """With the user's commit, and the inputs that others may see."""
        results = dataclasses.replace(results, inputs=self._inputs and inputs.without_private(self._inputs))
        with _noticed(_NOT_REMEMBERED):
            project = self._identity.result()
            results = dataclasses.replace(
                results,
                project_commit=project.commit,
                project_dirty=self._is_dirty(project),
                project_branch=project.branch,
                shard=results.shard and dataclasses.replace(results.shard, project=project.key),
            )
            self._project = project
        return results

    def remembered(self, results: Results, store: Store) -> Results:
        """Adds results that are `described`, and gives them their `run`. A shard waits for `merge`."""
        if results.shard or not (project := self._project):
            return results
        with suppress(OSError):  # Then the run cannot be written either, and that is told.
            runs.note_key(store, project.manifest, project.key)
        return _remembered(results, self._inputs, ProjectRuns(store, project.key))

    def _is_dirty(self, project: Identity) -> bool:
        """A file that git ignores, such as a data set, is no change. Nor is a new one that the run did not use."""
        if not (project.repository and project.status and project.commit):
            return False
        top = project.repository.top
        used = [project.manifest, *(path for path in self._used if path.is_relative_to(top))]
        if project.status.is_modified or any(repository.is_under(path, project.status.untracked) for path in used):
            return True
        tracked = [path for path in used if not repository.is_under(path, project.status.ignored)]
        if any(map(self._was_edited_meanwhile, tracked)):
            return True
        submodules = {repository.top_of(folder) for folder in {path.parent for path in tracked}} - {top}
        with suppress(GitFailed):
            return any(Repository(inner).status([inner]).is_modified for inner in submodules if inner)
        return True

    def _was_edited_meanwhile(self, path: Path) -> bool:
        with suppress(OSError):
            return self._started_ns <= path.stat().st_ctime_ns <= time.time_ns()
        return True


def merged(results: Results, shards: Sequence[Results], cache: CacheAddress | None, remember: bool) -> Results:
    """The results of `merge`, with what its shards knew of the project."""
    with _noticed(_NOT_REMEMBERED):
        known = [shard.inputs for shard in shards if shard.inputs]
        results = dataclasses.replace(results, inputs=inputs.joined(known) if known else None)
        origins = {(shard.shard and shard.shard.project, shard.project_commit) for shard in shards}
        if len(origins) > 1:
            progress.notice(f"{_NOT_REMEMBERED}: its shards ran on different commits or copies of the project.")
            return results
        ((key, commit),) = origins
        results = dataclasses.replace(
            results,
            project_commit=commit,
            project_dirty=any(shard.project_dirty for shard in shards),
            project_branch=shards[0].project_branch,
        )
        if key and remember:
            with open_store(places.home(), cache=cache) as store:
                results = _remembered(results, results.inputs, ProjectRuns(store, key))
    return results


def _remembered(results: Results, whole_inputs: RunInputs | None, history: ProjectRuns) -> Results:
    with _noticed(_NOT_REMEMBERED):
        now = datetime.now(UTC)
        name = runs.new_name(now)
        entry = entries.reduced(dataclasses.replace(results, run=runs.id_of(name), inputs=whole_inputs))
        shareable = entries.dumps(entries.shareable(entry), now) if history.is_shared else None
        history.add(name, entries.dumps(entry, now), shareable)
        results = dataclasses.replace(results, run=entry.run)
    with _noticed("This run is not in the shared cache's history yet"):
        history.send()
    return results


def _identify(selection: Selection) -> Identity:
    """Changes count in the manifest's folder, the models' roots, and the other files that the manifest names."""
    manifest = selection.manifest
    watched = {manifest.path.parent.resolve()}
    watched.update(model.root for model in manifest.models.values() if isinstance(model, SourceModel))
    watched.update((manifest.path.parent / name).resolve() for name in manifest.spec.presets)
    for setup in {setup.cell.experiment: setup for setup in selection.setups.values()}.values():
        watched.update(path.resolve().parent for path in inputs.runner_files(setup).values())
    for setup in {setup.cell.model: setup for setup in selection.setups.values()}.values():
        watched.update(path.parent for path in inputs.data_files(setup).values())
    return identity.identify(manifest.path, tuple(sorted(watched)))


@contextmanager
def _noticed(consequence: str) -> Iterator[None]:
    """A run may have taken hours, so not even a fault of our own may lose it."""
    try:
        yield
    except OSError as error:
        progress.notice(f"{consequence}: {from_os_error(error).message}.")
    except OrchestratorError as error:
        progress.notice(f"{consequence}: {error.message}.")
    except Exception as error:
        progress.notice(f"{consequence}, through a fault of orchestrator: {error!r}. Please report it.")
