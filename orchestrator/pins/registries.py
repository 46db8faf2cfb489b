"""One interface to all registries: it resolves a requirement, or fetches locked packages into the store."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Protocol

from orchestrator import progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InfrastructureError
from orchestrator.imaging.recipes import Package, Registry
from orchestrator.manifest import hub_tasks
from orchestrator.manifest.assets import Hub
from orchestrator.pins import vendors
from orchestrator.pins.requirements import Requirement
from orchestrator.store.blobs import WrongContent
from orchestrator.store.local import Store

if TYPE_CHECKING:
    from orchestrator.pins.transport import Transport

_AT_ONCE = 8


class Client(Protocol):
    @property
    def transport(self) -> Transport: ...

    def resolve(self, requirement: Requirement) -> list[Package]: ...

    def urls(self, package: Package) -> Iterator[str]: ...


class Gone(InfrastructureError):
    """Every mirror answered that it no longer has a locked file."""

    def __init__(self, package: Package) -> None:
        archive = " For Debian's, ORCHESTRATOR_DEBIAN_ARCHIVE can name an archive." * (package.registry == "debian")
        super().__init__(
            f"no mirror has the locked file {package.filename}",
            f"Run without --locked, or `orchestrator lock --update`, to take today's packages.{archive}",
        )
        self.package = package


class Registries:
    """Clients are slow to import and to set up, so each is made when it is first needed.

    Resolving a generated archive may need `from_git`, which is as for `Vendors`.
    """

    def __init__(
        self,
        store: Store,
        engine: OnDemand,
        offline: bool,
        from_git: Callable[[vendors.Origin], tuple[str, bytes]] | None = None,
    ) -> None:
        self._from_git = from_git
        self._store = store
        self._engine = engine
        self._offline = offline
        self._clients: dict[Registry, Client] = {}
        self._lock = threading.Lock()

    def resolve(self, requirement: Requirement) -> list[Package]:
        self._need_network(f"the lock's section {requirement.name} must be resolved")
        asked: dict[Registry, object] = {
            "debian": requirement.debs,
            "python": requirement.wheels or requirement.tools or requirement.lone_wheel,
            "conda": requirement.conda,
            "vendor": requirement.downloads,
            "hub": requirement.hub,
        }
        with progress.activity(f"resolve {requirement.name}"):
            return [
                package for name, any_ in asked.items() if any_ for package in self._client(name).resolve(requirement)
            ]

    def choice(self, hub: Hub, packages: Sequence[Package]) -> hub_tasks.Choice:
        """For a whole model, from its resolved files. Only its settings are downloaded."""
        wanted = [package for package in packages if package.file in hub_tasks.SETTINGS]
        self.fetch(wanted, hub.repository)
        settings = {package.file: self._store.blobs.path(package.sha256).read_bytes() for package in wanted}
        return hub_tasks.choose(hub, [package.file for package in packages], settings)

    def fetch(self, packages: Sequence[Package], purpose: str) -> None:
        """Afterwards each package is in the store, with the hash that the lock gives it, and offered to the cache."""
        blobs = self._store.blobs
        remote = self._store.remote
        missing = [package for package in packages if not blobs.intact(package.sha256)]
        if missing and remote:
            with progress.activity(f"ask the cache for {len(missing)} file{'s' * (len(missing) > 1)} for {purpose}"):
                remote.pull({package.sha256: None for package in missing})
        try:
            self._download([package for package in missing if not blobs.intact(package.sha256)], purpose)
        finally:
            for package in packages:
                if remote and package.may_be_passed_on and blobs.intact(package.sha256):
                    remote.offer_blob(package.sha256)

    def _download(self, missing: list[Package], purpose: str) -> None:
        if not missing:
            return
        self._need_network(f"{missing[0].filename} is not in the store")
        missing.sort(key=lambda package: -package.size)
        label = f"download {len(missing)} file{'s' * (len(missing) > 1)} for {purpose}"
        with progress.activity(label, sum(package.size for package in missing)) as activity:
            pool = ThreadPoolExecutor(_AT_ONCE)
            try:
                futures = [
                    pool.submit(contextvars.copy_context().run, self._fetch, package, activity) for package in missing
                ]
                for future in futures:
                    future.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _fetch(self, package: Package, activity: progress.Activity) -> None:
        from orchestrator.pins.transport import FetchError, Missing

        def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                activity.done_bytes += len(chunk)
                yield chunk

        def store(chunks: Iterator[bytes]) -> None:
            blobs.add(vendors.as_locked(package, counted(chunks)), package.sha256)

        client = self._client(package.registry)
        blobs = self._store.blobs
        origin = vendors.origin_of(package.file)
        complaints = []
        has_changed = False
        with self._store.working_on(package.sha256):
            if blobs.intact(package.sha256):
                return
            try:
                for url in client.urls(package):
                    try:
                        client.transport.consume(url, store)
                        return
                    except Missing:
                        continue
                    except FetchError as error:
                        complaints.append(str(error))
                    except WrongContent as error:
                        complaints.append(f"a copy was refused, since {error} as locked")
                        has_changed = True
            except FetchError as error:
                complaints.append(str(error))
        if has_changed and origin and origin.is_commit:  # Resolving again checks it against that commit.
            raise Gone(package)
        if has_changed and origin:
            raise InfrastructureError(
                f"{package.filename} is no longer what the lock holds: its server packed it anew, or its tag moved",
                f"`orchestrator lock --update` checks it against the commit that {origin.ref} names today.",
            )
        if not complaints and package.registry != "vendor":  # Resolving again would give the same address.
            raise Gone(package)
        raise InfrastructureError(
            f"could not download {package.filename}: {'; '.join(complaints) or 'it is not there'}",
            "Check the network, and the mirrors that `orchestrator doctor` lists.",
        )

    def _need_network(self, why: str) -> None:
        if self._offline:
            raise InfrastructureError(f"{why}, and --offline forbids the network", "Run once without --offline.")

    def _client(self, registry: Registry) -> Client:
        with self._lock:
            if registry not in self._clients:
                self._clients[registry] = self._new_client(registry)
            return self._clients[registry]

    def _new_client(self, registry: Registry) -> Client:
        if registry == "debian":
            from orchestrator.pins.debian import Debian

            return Debian(self._engine)
        if registry == "python":
            from orchestrator.pins.wheels import Wheels

            return Wheels(self._store)
        if registry == "vendor":
            from orchestrator.pins.vendors import Vendors

            return Vendors(self._store, self._from_git)
        if registry == "hub":
            from orchestrator.pins.hub import HubClient

            return HubClient(self._store)
        from orchestrator.pins.conda import Conda

        return Conda(self._store)
