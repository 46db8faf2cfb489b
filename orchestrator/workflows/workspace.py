"""A selection, with the store, the lock and the means to fill both."""

from __future__ import annotations

import asyncio
import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from orchestrator import digests, places, progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InputError, Location, from_os_error
from orchestrator.graph.scheduler import drive
from orchestrator.graph.step import Job
from orchestrator.manifest.cells import Cell
from orchestrator.manifest.models import GivenModel
from orchestrator.pins import lockfile, locking, releases, wants
from orchestrator.pins.lockfile import Lock, NotLocked
from orchestrator.pins.registries import Gone, Registries
from orchestrator.pins.releases import Release
from orchestrator.pins.wants import Want
from orchestrator.sources.history import History, NotFetched
from orchestrator.steps import export, run, runner
from orchestrator.steps.catalogue import Catalogue, wants_of
from orchestrator.steps.supplies import Supplies
from orchestrator.store.local import Store, open_store
from orchestrator.workflows.routing import Routes
from orchestrator.workflows.selection import Selection, Setup

T = TypeVar("T")
# Working it out may itself need the lock, and then raises NotLocked.
Needs = Callable[[], list[Want]]


class Workspace:
    """`lock_path` stands in for the manifest's own lock."""

    def __init__(
        self,
        selection: Selection,
        store: Store,
        engine: OnDemand,
        locked: bool,
        offline: bool,
        lock_path: Path | None = None,
    ) -> None:
        self.selection, self.store, self.engine = selection, store, engine
        self.lock_path = lock_path or lockfile.path_for(selection.manifest.path)
        self._locked = locked
        self._renewed: set[str] = set()
        self._registries = Registries(store, engine, offline)
        self.supplies = Supplies(store.blobs, self._registries)
        self.history = History(
            store, offline, left_out=[lockfile.path_for(selection.manifest.path), selection.manifest.path]
        )
        self._use(lockfile.read(self.lock_path))

    def _use(self, lock: Lock) -> None:
        self.lock, self.history.commits = lock, lock.commits
        self.catalogue = Catalogue(lock, self.selection.host, self.supplies)
        self.routes = Routes(self.selection, self.history, self._wheel_commit)

    def commit_if_known(self, cell: Cell) -> str | None:
        if setup := self.selection.setups.get(cell):
            with suppress(NotLocked):
                return self.routes.commit(setup)
        return self.lock.commits.get(cell.revision)

    def export_job(self, setup: Setup) -> Job | None:
        """None for a given .pte."""
        if isinstance(setup.model, GivenModel) or setup.export is None:
            return None
        label = f"{setup.cell.revision}/{setup.cell.model}/{setup.cell.export}"
        return export.job(setup.model, setup.export, self.routes.exporter(setup), self.catalogue, label)

    def runner_job(self, setup: Setup) -> Job:
        return self.routes.build(setup).job(self.catalogue, f"{setup.cell.revision}/{setup.experiment.preset}")

    def run_job(
        self, setup: Setup, model: export.Exported, built: runner.Built, runs: Sequence[int] = (), check: bool = True
    ) -> Job:
        """By default, all of the cell's processes."""
        runs = runs or setup.settings.spread(setup.settings.target.processes(setup.cell.threads))
        return run.job(model, built, setup.settings, runs, check, self.catalogue, setup.cell.id)

    def runner_wants(self) -> list[Want]:
        return list(dict.fromkeys(want for setup in self.selection.distinct for want in self.routes.build(setup).wants))

    def wants(self) -> list[Want]:
        """All that running the cells needs."""
        needed = self.runner_wants()
        for setup in self.selection.distinct:
            needed += self.routes.exporter(setup).wants if setup.export else []
            if image := setup.settings.target.image or self.adb_image(setup):
                needed += wants_of(image, self.selection.host)
        return list(dict.fromkeys(needed))

    @staticmethod
    def adb_image(setup: Setup) -> str | None:
        """Elsewhere an engine lives in a virtual machine, from which the user's adb server is out of reach."""
        return "adb" if setup.settings.target.kind == "adb" and sys.platform == "linux" else None

    def check_lock(self) -> None:
        """Refuses a stale lock, as far as that shows without fetching anything."""
        try:
            for setup in self.selection.distinct:
                self.routes.commit(setup)
            self._refuse(self._stale(self.wants()))
        except NotFetched:
            pass
        except NotLocked as missing:
            self._refuse([str(missing)])

    def fill_lock(self, needs: Needs, again: Sequence[str] = (), update: bool = False) -> None:
        """Afterwards the lock answers all `needs`. It resolves afresh the sections `again`, or with `update` all."""
        with suppress(NotLocked):
            if not (again or update or self._stale(needs())):
                return
        drive(lambda: asyncio.to_thread(self._resolve, needs, again, update), threads=1)

    def _resolve(self, needs: Needs, again: Sequence[str], update: bool) -> None:
        with self.store.working_on(digests.of_bytes(bytes(self.lock_path.resolve()))):
            before = lockfile.read(self.lock_path)  # Another process may have added to it.
            self._use(copy.deepcopy(before))
            self.history.reach = "fetch" if self._locked else "update" if update else "resolve"
            try:
                needed = needs()
            except NotLocked as missing:
                self._refuse([str(missing)])
                raise
            finally:
                self.history.reach = "nothing"
            again = [want.name for want in locking.with_bases(needed)] if update else again
            if self._locked:
                self._refuse([*self._stale(needed), *again])
            locking.fill(self.lock, needed, self._registries, again)
            if self.lock != before:
                lockfile.write(self.lock_path, self.lock)

    def _stale(self, needed: Sequence[Want]) -> list[str]:
        return [want.name for want in locking.with_bases(needed) if locking.packages(self.lock, want) is None]

    def _refuse(self, stale: Sequence[str]) -> None:
        if stale:
            state = f"is stale: it has no current {', '.join(stale)}" if self.lock_path.exists() else "is missing"
            raise InputError(
                f"the lock {state}", "Run `orchestrator lock`, and commit the result.", Location(self.lock_path)
            )

    def _wheel_commit(self, release: Release) -> str:
        want = wants.sdk(release.version, self.selection.host)
        locking.fill(self.lock, [want], self._registries, [want.name] if self.history.reach == "update" else ())
        self._registries.fetch(wheels := self.lock.sections[want.name].packages, release.revision)
        return releases.commit_of(self.store.blobs.path(wheels[0].sha256))

    def can_renew(self, gone: Gone) -> bool:
        return not self._locked and not self._renewed.issuperset(self._sections_with(gone))

    def renewing(self, needs: Needs, work: Callable[[], T]) -> T:
        """Fills the lock and does `work`. If a locked file has left its mirror, resolves again and repeats it."""
        again: list[str] = []
        while True:
            try:
                self.fill_lock(needs, again)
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
