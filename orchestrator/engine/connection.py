"""A live connection to an engine, made only when something needs it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker

from orchestrator import digests, places, progress
from orchestrator.engine import client, private, seal
from orchestrator.engine.client import ENGINE_ERRORS, EngineAddress, engine_errors

HOME_LABEL = "orchestrator.home"
SESSION_LABEL = "orchestrator.session"


@dataclass(frozen=True)
class Engine:
    address: EngineAddress
    name: str
    version: str
    architecture: str
    rootless: bool
    memory: int
    cores: int
    enforces_memory: bool
    labels: dict[str, str]
    _local: threading.local
    kernel: str = ""

    @property
    def api(self) -> docker.APIClient:
        """This thread's client."""
        if not hasattr(self._local, "api"):
            self._local.api = self.address.client(timeout=300)
        api: docker.APIClient = self._local.api
        return api


@contextmanager
def connect(home: Path) -> Iterator[Engine]:
    """The user's engine if one answers, else a private one that lasts while any process needs it."""
    folder = home / "engine"
    places.claim(folder, sign="sessions.lock")
    with ExitStack() as stack:
        address = _users_engine()
        if address is None:
            stack.callback(private.await_stop, folder)
        session = stack.enter_context(private.session(folder))
        if address is None:
            with progress.activity("start a private engine"):
                address = private.ensure_running(folder)
        with engine_errors("describe itself"):
            labels = {HOME_LABEL: digests.of_bytes(bytes(home))[:16], SESSION_LABEL: session}
            engine = _describe(address, labels)
            _remove_orphans(engine, folder)
        if engine.memory < seal.SMALL:
            progress.notice(f"The engine has only {seal.memory_in_words(engine.memory)}. {seal.MEMORY_REMEDY}")
        yield engine


def _users_engine() -> EngineAddress | None:
    for address in client.candidates():
        if address.answers():
            return address
        if address.origin == "DOCKER_HOST":
            progress.notice("DOCKER_HOST is set, but no engine answers there. Looking for another.")
    return None


def _describe(address: EngineAddress, labels: dict[str, str]) -> Engine:
    with address.client(timeout=60) as api:
        version = api.version()
        info = api.info()
    podman = any("Podman" in component["Name"] for component in version.get("Components") or ())
    rootless = bool(info.get("Rootless")) or any("rootless" in option for option in info.get("SecurityOptions") or ())
    memory = info["MemTotal"]
    if address.origin == private.ORIGIN:
        memory = min(memory, private.cgroup_memory_limit() or memory)
    return Engine(
        address=address,
        name="Podman" if podman else "Docker",
        version=version["Version"],
        architecture=version["Arch"],
        rootless=rootless,
        memory=memory,
        cores=info["NCPU"],
        enforces_memory=bool(info.get("MemoryLimit")) and not (rootless and info.get("CgroupVersion") == "1"),
        labels=labels,
        _local=threading.local(),
        kernel=info.get("KernelVersion", ""),
    )


def _remove_orphans(engine: Engine, folder: Path) -> None:
    """A killed process's containers stop by themselves, but nobody is left to remove them."""
    ours = engine.api.containers(all=True, filters={"label": f"{HOME_LABEL}={engine.labels[HOME_LABEL]}"})
    with private.sessions_locked(folder):
        live_sessions = private.live_sessions(folder)
    for container in ours:
        if container["Labels"].get(SESSION_LABEL) not in live_sessions:
            with suppress(*ENGINE_ERRORS):
                engine.api.remove_container(container["Id"], force=True)
