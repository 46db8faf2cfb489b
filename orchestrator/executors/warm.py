"""Keeps a container for the next step of its kind.

An export then need not import torch again, an SDK's runner compile our program again, or an emulated run wait for the
engine.

A container takes one step at a time, so its limits are that step's. It has folders of its own at /in and /out, and each
step's files are moved in and out of them.
"""

from __future__ import annotations

import dataclasses
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.engine.on_demand import OnDemand
from orchestrator.engine.seal import Exit, Seal
from orchestrator.graph.step import Job, Step, guest_command, is_backend_guest
from orchestrator.store.local import Store

if TYPE_CHECKING:
    from orchestrator.engine.connection import Engine

# The inputs that are read before the fork.
_LOADED = ("guest/", "flatc.whl", "sdk-")
# XNNPACK's partitioner calls this, and the first call resolves every loaded module's path.
# Made before the fork, it serves every export. It changes no output, so it is in no key.
_INDEX_OF_MODULES = "inspect:stack"
_OF_THE_RANKING = ("guest/export/ranking.py", "guest/export/score.py")  # It imports them after the fork.
_EMULATE = guest_command("run/emulate.py")
_BUILD_ON_THE_SDK = guest_command("build/sdk.py")


class _Worker(ExitStack):
    def __init__(self, kind: object, group: str, store: Store) -> None:
        super().__init__()
        self.kind = kind
        self.group = group
        self._folder = self.enter_context(store.scratch())
        self._inputs = self._folder / "in"
        self._outputs = self._folder / "out"
        self._inputs.mkdir()
        self._outputs.mkdir()

    def start(self, engine: Engine, job: Job, seal: Seal) -> None:
        """It takes over the step's sources, which are the same for every later one."""
        from orchestrator.engine.containers import WarmContainer

        _move_all(seal.inputs["/in"], self._inputs)
        mounts = {**seal.inputs, "/in": self._inputs}
        for top in {path.split("/")[1] for path in job.step.sources}:
            mounts[f"/{top}"] = seal.inputs[f"/{top}"].rename(self._folder / top)
        environment = dict(seal.environment)
        if environment.get("PRELOAD"):
            environment["PRELOAD"] += f" {_INDEX_OF_MODULES}"
        own = dataclasses.replace(seal, inputs=mounts, outputs=self._outputs, environment=environment)
        self.container = self.enter_context(WarmContainer(engine, own))

    def take(self, seal: Seal) -> Exit:
        _move_all(seal.inputs["/in"], self._inputs)
        ended = self.container.step(seal.timeout)
        self._outputs.chmod(0o755)
        _move_all(self._outputs, seal.outputs)
        _move_all(self._inputs, seal.inputs["/in"])
        return ended


class WarmPool:
    """Its containers end when the engine is let go.

    It keeps `most_idle` each for exports, runners and runs, so that no other displaces one that has loaded torch.
    """

    def __init__(self, store: Store, engine: OnDemand) -> None:
        self._store = store
        self._engine = engine
        self._idle: list[_Worker] = []
        self._lock = threading.Lock()
        self._building: dict[str, threading.Lock] = {}
        self._is_in_use = False

    @property
    def idle_count(self) -> int:
        """Of the containers for exports."""
        return sum(worker.group == "export" for worker in self._idle)

    def can_keep(self, job: Job) -> bool:
        if not _takes_turns(job.step) or job.step.writable or job.compiles:
            return False
        # A virtual machine may go on seeing a shared file as it was for the step before.
        return self._engine().kernel == os.uname().release

    def run(self, job: Job, seal: Seal, most_idle: int) -> Exit:
        from orchestrator.engine import containers

        if not self.can_keep(job):
            return containers.run(self._engine(), seal)
        kind = _kind(job, seal)
        if job.step.command != _BUILD_ON_THE_SDK:
            return self._run(kind, job, seal, most_idle)
        # Nearly all of a build is what it shares, so waiting for one that has started is quicker than starting another.
        with self._building.setdefault(repr(kind), threading.Lock()):
            return self._run(kind, job, seal, most_idle)

    def load(self, job: Job, seal: Seal, most_idle: int) -> None:
        """Starts one more container for jobs like this one, which it `can_keep`. None of the user's code runs."""
        only_load = dataclasses.replace(seal, environment={**seal.environment, "ONLY_LOAD": "1"})
        self._start(_kind(job, seal), job, only_load, most_idle)

    def _run(self, kind: object, job: Job, seal: Seal, most_idle: int) -> Exit:
        if worker := self._claim(kind):
            with ExitStack() as leaving:
                if leaving.enter_context(worker).container.is_running():
                    return self._take(worker, seal, leaving, most_idle)
        return self._start(kind, job, seal, most_idle)

    def _start(self, kind: object, job: Job, seal: Seal, most_idle: int) -> Exit:
        with self._lock:
            if not self._is_in_use:
                self._engine.callback(self._keep, None, 0)
            self._is_in_use = True
        with ExitStack() as leaving:
            worker = leaving.enter_context(_Worker(kind, "export" if job.step.forks else job.step.kind, self._store))
            worker.start(self._engine(), job, seal)
            return self._take(worker, seal, leaving, most_idle)

    def _take(self, worker: _Worker, seal: Seal, leaving: ExitStack, most_idle: int) -> Exit:
        """`leaving` ends the worker, unless it is kept."""
        ended = worker.take(seal)
        if worker.container.is_ready:
            leaving.pop_all()
            self._keep(worker, most_idle)
        return ended

    def _claim(self, kind: object) -> _Worker | None:
        with self._lock:
            if worker := next((idle for idle in self._idle if idle.kind == kind), None):
                self._idle.remove(worker)
            return worker

    def _keep(self, worker: _Worker | None, most_idle: int) -> None:
        with self._lock:
            newest_first = [worker, *self._idle] if worker else self._idle
            self._idle = []
            surplus: list[_Worker] = []
            for idle in newest_first:
                has_room = sum(kept.group == idle.group for kept in self._idle) < most_idle
                (self._idle if has_room else surplus).append(idle)
        if surplus:
            with ThreadPoolExecutor(len(surplus)) as pool:
                list(pool.map(_Worker.close, surplus))


def _takes_turns(step: Step) -> bool:
    """A build with the user's code shares nothing, since their headers can change how ours compiles."""
    if step.command == _BUILD_ON_THE_SDK:
        return not any(name.startswith("own/") for name in step.inputs)
    return step.forks or step.command == _EMULATE


def _kind(job: Job, seal: Seal) -> object:
    """Equal for steps that one container can take. A mount stays with its file, even one that an editor replaced."""
    step = job.step
    staged = {"/in", *(f"/{path.split('/')[1]}" for path in step.sources)}
    mounts = {at: (path, _identity(path)) for at, path in seal.inputs.items() if at not in staged}
    loaded = {
        name: sha256
        for name, sha256 in step.inputs.items()
        if name.startswith(_LOADED) and not is_backend_guest(name) and name not in _OF_THE_RANKING
    }
    return seal.image, seal.command, seal.environment, seal.memory, step.sources, mounts, loaded


def _identity(path: Path) -> object:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def _move_all(source: Path, destination: Path) -> None:
    for path in list(source.iterdir()):
        path.rename(destination / path.name)
