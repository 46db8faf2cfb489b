"""Keeps a lock current: adds what it lacks, and resolves again what has left its mirror."""

from __future__ import annotations

import asyncio
import copy
import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from orchestrator import digests, progress, urls
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InputError, Location
from orchestrator.graph.scheduler import drive
from orchestrator.imaging.bundled import BundledImages
from orchestrator.imaging.contents import Architecture
from orchestrator.manifest.assets import Hub
from orchestrator.manifest.hub_tasks import Choice
from orchestrator.pins import compilers, lockfile, releases, requirements
from orchestrator.pins.catalogue import Catalogue, InputFiles
from orchestrator.pins.lockfile import Lock, NotLocked
from orchestrator.pins.registries import Gone, Registries
from orchestrator.pins.releases import Release
from orchestrator.pins.requirements import Requirement
from orchestrator.sources import refs
from orchestrator.sources.history import History, NotFetched
from orchestrator.store.local import Store

T = TypeVar("T")
# Working it out may itself need the lock, and then raises NotLocked.
Needs = Callable[[], list[Requirement]]


class Resolver:
    """`lock` and `catalogue` are replaced whenever the lock is read again.

    `left_out` are the files that do not count as changes to a checkout. `source` is the manifest's.
    `plans_online` is for a command that stays offline itself, and says what a run with the network would do.
    """

    def __init__(
        self,
        host: Architecture,
        lock_path: Path,
        store: Store,
        engine: OnDemand,
        locked: bool,
        offline: bool,
        left_out: Collection[Path] = (),
        source: str | None = None,
        plans_online: bool = False,
    ) -> None:
        self.lock_path = lock_path
        self.history = History(store, offline, left_out)
        self._host = host
        self._store = store
        self._locked = locked
        self._offline = offline
        self._source = digests.of_json(urls.without_secrets(source))[:16] if source else None
        self._bundled = BundledImages(store, engine) if offline and not plans_online else None
        self._renewed: set[str] = set()
        self._registries = Registries(store, engine, offline, functools.partial(refs.archive_of, self.history.mirror))
        self.input_files = InputFiles(store.blobs, self._registries)
        self.reload()

    def reload(self) -> None:
        self._use(lockfile.read(self.lock_path, self._store.memos))

    def _use(self, lock: Lock) -> None:
        # What was resolved in another source does not hold in this one. A release's commit is its wheel's.
        if lock.source != self._source:
            lock.commits = {name: commit for name, commit in lock.commits.items() if lock.is_release(name)}
        lock.source = self._source
        self.lock = lock
        self.history.commits = lock.commits
        self.default_compiler = compilers.default(lock, is_fixed=self._locked or self._offline)
        self.catalogue = Catalogue(lock, self._host, self.input_files, self._bundled)

    def wheel_commit(self, release: Release) -> str:
        """The commit that the release's own wheel records."""
        sdk = requirements.sdk(release.version, self._host)
        lockfile.fill(self.lock, [sdk], self._registries, [sdk.name] if self.history.reach == "update" else ())
        wheels = self.lock.sections[sdk.name].packages
        self._registries.fetch(wheels, release.revision)
        return releases.commit_of(self._store.blobs.path(wheels[0].sha256))

    def hub_choice(self, hub: Hub) -> Choice:
        """What a whole model of the hub runs as. Unless the lock is being filled, it may raise NotLocked."""
        requirement = requirements.hub(hub)
        if self.history.reach in ("resolve", "update"):
            lockfile.fill(self.lock, [requirement], self._registries)
        self.catalogue.packages(requirement)
        choice = self.lock.sections[requirement.name].choice
        assert choice
        return choice

    def check(self, needs: Needs) -> None:
        """Refuses a stale lock, as far as that shows without fetching anything."""
        try:
            self._refuse(self._stale(needs()))
        except NotFetched:
            pass
        except NotLocked as missing:
            self._refuse([str(missing)])

    def fill_lock(self, needs: Needs, again: Sequence[str] = (), update: bool = False, packages: bool = True) -> None:
        """Afterwards the lock answers all `needs`. It resolves afresh the sections `again`, or with `update` all.

        An `update` without `packages` moves only the revisions.
        """
        with suppress(NotLocked):
            if not (again or update or self._stale(needs())):
                return
        drive(lambda: asyncio.to_thread(self._resolve, needs, again, update, packages), threads=1)

    def _resolve(self, needs: Needs, again: Sequence[str], update: bool, packages: bool) -> None:
        with self._store.working_on(digests.of_bytes(bytes(self.lock_path.resolve()))):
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
            again = [requirement.name for requirement in lockfile.with_bases(needed)] if update and packages else again
            if self._locked:
                self._refuse([*self._stale(needed), *again])
            lockfile.fill(self.lock, needed, self._registries, again)
            if self.lock.differs_from(before):
                lockfile.write(self.lock_path, self.lock)

    def _stale(self, needed: Sequence[Requirement]) -> list[str]:
        return [
            requirement.name
            for requirement in lockfile.with_bases(needed)
            if lockfile.packages(self.lock, requirement) is None
        ]

    def _refuse(self, stale: Sequence[str]) -> None:
        if stale:
            state = f"is stale: it has no current {', '.join(stale)}" if self.lock_path.exists() else "is missing"
            raise InputError(
                f"the lock {state}", "Run `orchestrator lock`, and commit the result.", Location(self.lock_path)
            )

    def share_downloads(self, needed: Sequence[Requirement]) -> None:
        """Afterwards a cache that can be written has them, whether or not anything was built from them."""
        if not (remote := self._store.remote) or remote.address.read_only:
            return
        locked = {
            package for requirement in lockfile.with_bases(needed) for package in self.catalogue.packages(requirement)
        }
        by_hash = {package.sha256: package for package in locked if package.may_be_passed_on}

        def fetch() -> None:
            self._registries.fetch([by_hash[sha256] for sha256 in remote.lacking(list(by_hash))], "the cache")

        drive(lambda: asyncio.to_thread(fetch), threads=1)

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
