"""What a run of a manifest depended on, and a wait until any of it is different.

That is the files which the manifest names, and whatever the steps read, listed or failed to find. They are polled:
notifications are lost on network and shared folders, and a model's folder may hold a data set too large to follow.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from orchestrator import files, progress
from orchestrator.errors import InputError, OrchestratorError
from orchestrator.evaluate.output_folders import NAMES
from orchestrator.graph.model_folder import CHANGING, UNREACHABLE, ModelFolder, without_status
from orchestrator.graph.step import Job
from orchestrator.manifest.assets import WeightsFolder
from orchestrator.manifest.models import GivenModel, SourceModel
from orchestrator.manifest.revisions import Checkout
from orchestrator.pins import lockfile
from orchestrator.pins.lockfile import Lock
from orchestrator.plan.selection import Selection
from orchestrator.sources.history import History
from orchestrator.store import records
from orchestrator.store.local import Store
from orchestrator.targets.target import Setup

_POLL_SECONDS = 0.1  # Files must also rest this long, since an editor saves in several steps.
# Some changes, such as a new sample in a glob, move no known file. The search takes at most a twentieth of a core.
_LEAST_REST_SECONDS = 1.0
_REST_FACTOR = 20

T = TypeVar("T")
_Reads = tuple[ModelFolder, Mapping[str, str]]


@dataclass(frozen=True)
class _Named:
    """The state of the manifest, and of the files and checkouts that it names. `refusal` says why it is of no use."""

    stamps: dict[Path, object] = field(default_factory=dict)
    commits: dict[Path, str] = field(default_factory=dict)
    refusal: str | None = None


class Edits:
    """Call `begin` before a run, `note` for each of its steps, `finish` after it, and then `wait`."""

    def __init__(self, manifest: Path, select: Callable[[], Selection], store: Store) -> None:
        self._manifest = manifest.absolute()
        self._lock = lockfile.path_for(self._manifest)
        self._select = select
        self._store = store
        self._named = _Named()
        self._reads: dict[tuple[str, str], _Reads] = {}
        self._earlier: dict[tuple[str, str], _Reads] = {}

    def begin(self) -> None:
        """An edit from now on counts, even one that is made while the run lasts."""
        self._named = self._look()
        self._earlier = {step: (tree, tree.now(reads)) for step, (tree, reads) in self._reads.items()}
        self._reads = {}

    def note(self, job: Job, reads: Mapping[str, str] | None) -> None:
        """If its `reads` are not known, as after a time limit, those of the run before are watched."""
        step = (job.step.kind, job.label)
        if job.tree and reads is not None:
            self._reads[step] = job.tree, {name: state for name, state in reads.items() if not name.startswith("/")}
        elif step in self._earlier:
            self._reads[step] = self._earlier[step]

    def finish(self, output_folder: Path | None, lock: Lock | None) -> None:
        """What the run itself changed is taken as it is now, or each run would start the next.

        `lock` is the one that the run ended with, if it came so far.
        """
        if lock and (stamp := _stamp(self._lock)) != self._named.stamps[self._lock]:
            with suppress(InputError):
                if not lock.differs_from(lockfile.read(self._lock)):
                    self._named.stamps[self._lock] = stamp
        if output_folder and not files.is_ours(output_folder):  # A checkout cannot tell it from the user's files.
            around = self._named.commits.keys() & {output_folder, *output_folder.parents}
            self._named.commits.update({path: self._look().commits.get(path, "") for path in around})
        for step, (tree, reads) in self._reads.items():
            own = {
                name: now
                for name, now in tree.now(reads).items()
                if _is_no_edit(reads[name], now) or _is_output(tree.root / name, output_folder)
            }
            self._reads[step] = tree, {**reads, **own}

    def wait(self) -> list[Path]:
        """Returns what has changed since `begin`, once something has."""
        paths = {tree.root / name for tree, reads in self._reads.values() for name in reads}.union(self._named.stamps)
        while True:
            stamps = _at_rest(paths)
            started = time.monotonic()
            if changed := self._changed():
                return changed
            now = time.monotonic()
            deadline = now + max(_LEAST_REST_SECONDS, _REST_FACTOR * (now - started))
            while time.monotonic() < deadline and _stamps(paths) == stamps:
                time.sleep(_POLL_SECONDS)

    def _changed(self) -> list[Path]:
        before = self._named
        now = self._look()
        changed = _differing(before.stamps, now.stamps) | _differing(before.commits, now.commits)
        if before.refusal:  # What it names for the first time is no news.
            changed &= before.stamps.keys()
        still_named = before.stamps.keys() & now.stamps.keys()
        for tree, reads in self._reads.values():  # Of these the content decides, and not the time.
            changed -= still_named.intersection(tree.root / name for name in records.files_in(reads))
        for tree, reads in self._reads.values():
            changed |= {tree.root / name for name in _differing(reads, tree.now(reads))}
        if not changed and now.refusal != before.refusal:
            return [self._manifest]
        return sorted(changed)

    def _look(self) -> _Named:
        stamps = _stamps([self._manifest, self._lock])  # Before they are read, so that no edit falls in between.
        try:
            with progress.reported_to(progress.Listener()):
                selection = self._select()
                history = History(self._store, offline=True, left_out=[self._manifest, self._lock])
                commits = {path: history.snapshot(path, plain_too=True).commit for path in _checkouts(selection)}
        except (OrchestratorError, OSError) as error:
            refusal = f"{error} {getattr(error, 'remedy', '')}"
            return _Named(_stamps(self._named.stamps) | stamps, self._named.commits, refusal)
        paths = {path for setup in selection.setups.values() for path in _files(setup)}
        return _Named(_stamps(paths | selection.manifest.presets.user_files) | stamps, commits)


def _differing(before: Mapping[T, object], after: Mapping[T, object]) -> set[T]:
    return {key for key in (*before, *after) if before.get(key) != after.get(key)}


def _files(setup: Setup) -> Iterator[Path]:
    model = setup.model
    if isinstance(model, SourceModel):
        functions = filter(None, (model.source, model.inputs))
        yield from (model.root / name for name in (*(function.file for function in functions), *setup.extras.files))
    if isinstance(model, GivenModel):
        yield from filter(None, (model.path, model.weights))
    if isinstance(weights := model.assets.weights, WeightsFolder):
        yield from (weights.path / name for name in weights.files)
    if model.assets.tokenizer:
        yield model.assets.tokenizer
    yield from setup.own_code.files.values()
    if setup.preset:
        yield from setup.preset.files.values()
    if setup.hardware:
        yield from (*setup.hardware.app.values(), *setup.hardware.overlays.values())


def _checkouts(selection: Selection) -> set[Path]:
    revisions = (
        revision
        for setup in selection.setups.values()
        for revision in (setup.revision, *(meant for _, meant in setup.replacements.values()))
    )
    return {revision.path for revision in revisions if isinstance(revision, Checkout)}


def _is_no_edit(before: str, now: str) -> bool:
    """A folder's times move with each file that the run writes there. Two other states match no later look at all."""
    if before == UNREACHABLE or before.endswith(CHANGING):
        return True
    return before.startswith(("folder", "listing")) and without_status(before) == without_status(now)


def _is_output(path: Path, folder: Path | None) -> bool:
    if not folder or folder not in path.parents:
        return False
    return any(fnmatchcase(path.relative_to(folder).parts[0], name.rstrip("/")) for name in NAMES["matrix"])


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamps(paths: Iterable[Path]) -> dict[Path, object]:
    return {path: _stamp(path) for path in paths}


def _at_rest(paths: set[Path]) -> dict[Path, object]:
    """Their stamps, once they have stopped moving. A folder that a log is written to may never rest."""
    stamps = _stamps(paths)
    deadline = time.monotonic() + _LEAST_REST_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        before, stamps = stamps, _stamps(paths)
        if stamps == before:
            break
    return stamps
