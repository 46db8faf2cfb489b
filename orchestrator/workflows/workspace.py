"""A selection, with the store, the lock and the means to fill both."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from orchestrator import digests, places, progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InputError, Location, from_os_error
from orchestrator.graph.scheduler import drive
from orchestrator.graph.step import Job
from orchestrator.manifest.models import SourceModel
from orchestrator.pins import lockfile, locking, releases, wants
from orchestrator.pins.registries import Gone, Registries
from orchestrator.pins.wants import Want
from orchestrator.steps import export, run, runner
from orchestrator.steps.catalogue import Catalogue
from orchestrator.steps.supplies import Supplies
from orchestrator.store.local import Store, open_store
from orchestrator.workflows.selection import Selection, Setup

T = TypeVar("T")


class Workspace:
    def __init__(self, selection: Selection, store: Store, engine: OnDemand, locked: bool, offline: bool) -> None:
        self.selection, self.store, self.engine = selection, store, engine
        self.lock_path = lockfile.path_for(selection.manifest.path)
        self.lock = lockfile.read(self.lock_path)
        self._locked = locked
        self._renewed: set[str] = set()
        self._registries = Registries(store, engine, offline)
        self.supplies = Supplies(store.blobs, self._registries)
        self.catalogue = Catalogue(self.lock, selection.host, self.supplies)

    def export_job(self, setup: Setup) -> Job | None:
        """None for a given .pte."""
        if not isinstance(setup.model, SourceModel) or setup.export is None:
            return None
        cell, image = setup.cell, self.catalogue.image("export", setup.release.version, setup.torch)
        label = f"{cell.revision}/{cell.model}/{cell.export}"
        return export.job(setup.model, setup.export, image, self.supplies, label, self.catalogue.commit(cell.revision))

    def runner_job(self, setup: Setup) -> Job:
        label = f"{setup.cell.revision}/{setup.experiment.preset}"
        return runner.job(setup.release.version, setup.build, self.catalogue, label)

    def run_job(self, setup: Setup, model: export.Exported, built: runner.Built) -> Job:
        return run.job(model, built, setup.settings, self.catalogue, setup.cell.id)

    def fill_lock(self, needed: Sequence[Want], again: Sequence[str] = ()) -> None:
        """Afterwards the lock answers all of `needed`, and has resolved the sections `again` afresh."""
        revisions = {setup.release.revision: setup.release.version for setup in self.selection.setups.values()}
        stale = [
            *(want.name for want in locking.with_bases(needed) if locking.packages(self.lock, want) is None),
            *(revision for revision in revisions if revision not in self.lock.commits),
            *again,
        ]
        if not stale:
            return
        if self._locked:
            state = f"is stale: it has no current {', '.join(stale)}" if self.lock_path.exists() else "is missing"
            raise InputError(
                f"the lock {state}", "Run `orchestrator lock`, and commit the result.", Location(self.lock_path)
            )
        drive(lambda: asyncio.to_thread(self._resolve, needed, again, revisions, stale), threads=1)

    def _resolve(
        self, needed: Sequence[Want], again: Sequence[str], revisions: dict[str, str], stale: list[str]
    ) -> None:
        with self.store.working_on(digests.of_bytes(bytes(self.lock_path.resolve()))):
            before = lockfile.read(self.lock_path)  # Another process may have added to it.
            lock = copy.deepcopy(before)
            locking.fill(lock, needed, self._registries, again)
            for revision, version in revisions.items():
                sdk = wants.sdk(version, self.selection.host)
                if revision not in lock.commits or sdk.name in stale:
                    self._registries.fetch(wheels := lock.sections[sdk.name].packages, revision)
                    lock.commits[revision] = releases.commit_of(self.store.blobs.path(wheels[0].sha256))
            if lock != before:
                lockfile.write(self.lock_path, lock)
        self.lock, self.catalogue = lock, Catalogue(lock, self.selection.host, self.supplies)

    def can_renew(self, gone: Gone) -> bool:
        return not self._locked and not self._renewed.issuperset(self._sections_with(gone))

    def renewing(self, needed: Sequence[Want], work: Callable[[], T]) -> T:
        """Fills the lock and does `work`. If a locked file has left its mirror, resolves again and repeats it."""
        again: list[str] = []
        while True:
            try:
                self.fill_lock(needed, again)
                return work()
            except Gone as gone:
                if not self.can_renew(gone):
                    raise
                progress.notice(f"No mirror has {gone.package.filename} any more, so the lock is resolved again.")
                again = self._sections_with(gone)
                self._renewed.update(again)

    def _sections_with(self, gone: Gone) -> list[str]:
        return [name for name, section in self.lock.sections.items() if gone.package in section.packages]


@contextmanager
def open_workspace(selection: Selection, locked: bool = False, offline: bool = False) -> Iterator[Workspace]:
    try:
        with open_store(places.home()) as store, OnDemand(places.home()) as engine:
            yield Workspace(selection, store, engine, locked, offline)
    except OSError as error:
        raise from_os_error(error) from error
