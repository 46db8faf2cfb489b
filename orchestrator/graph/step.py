"""One unit of cached work."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.engine.seal import ENVIRONMENT
from orchestrator.errors import Failure
from orchestrator.graph.model_folder import ModelFolder
from orchestrator.pins.requirements import Interpreter
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import key_of

MODEL = "/model"
# By the kind of step: the program that sees what it reads, and the files that this needs.
WATCHERS = {
    "export": ("trace/watch_forks.py",),
    "metric": ("trace/watch_forks.py",),
    "ranking": ("trace/watch_forks.py",),
    "reference": ("trace/watch_forks.py",),
    "runner": ("trace/watch_build.py", "trace/lookups.c"),
}


def guest_module(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def guest_command(file: str) -> tuple[str, ...]:
    """Runs a program of guest/, such as `run/launch.py`. It must be among the step's guests."""
    return ("python3", "/in/guest", guest_module(file))


def is_backend_guest(input_name: str) -> bool:
    """Whether this input is one backend's own module. Only lowering imports it, after the fork."""
    return input_name.startswith("guest/backends/") and input_name != "guest/backends/__init__.py"


def watched(kind: str, mounts: Iterable[str], command: Sequence[str]) -> tuple[str, ...]:
    """The command for a step that is keyed by what it reads in `mounts`. Its WATCHERS must be among its guests."""
    roots = sorted({f"/{path.split('/')[1]}" for path in mounts})
    return (*guest_command(WATCHERS[kind][0]), kind, *roots, "--", *command)


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """Plain JSON with no host path, so any executor can run it.

    `inputs` maps paths under /in to hashes, and `request` becomes /in/request.json. An image's tag holds
    the key of its recipe. `sources` maps paths to the git commits whose files lie there, read-only, and
    `writable` lists folders that start empty and are thrown away.
    """

    kind: str
    image: str
    command: tuple[str, ...]
    request: Mapping[str, Any]
    inputs: Mapping[str, str]
    environment: Mapping[str, str] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    writable: tuple[str, ...] = ()

    @property
    def is_watched(self) -> bool:
        return self.kind in WATCHERS and guest_module(WATCHERS[self.kind][0]) in self.command

    @property
    def forks(self) -> bool:
        """Whether its container can take other steps after it."""
        return self.kind in ("export", "ranking", "reference") and self.is_watched

    @functools.cached_property
    def declared(self) -> dict[str, Any]:
        """What its records are filed under. If it is watched, the files that it read replace its commits."""
        sources = dict.fromkeys(self.sources, "as read") if self.is_watched else dict(self.sources)
        return dataclasses.asdict(self) | {"environment": ENVIRONMENT | dict(self.environment), "sources": sources}

    @functools.cached_property
    def key(self) -> str:
        """It names this very step, commits and all. A record's key has what was read in their place."""
        return key_of(self.declared | {"sources": dict(self.sources)})


@dataclass(frozen=True, eq=False)
class Builder:
    """A Mac reached by ssh, or this host if `destination` is empty. `identity` holds its tools' versions."""

    destination: str
    python: str
    interpreter: Interpreter
    identity: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Job:
    """A step, with all that cannot change its outputs. One that is not `reusable` is run every time.

    One that `compiles` gets the shared ccache. A step with no image runs natively, on `builder`.
    """

    step: Step
    label: str
    commit: str
    timeout: float
    tree: ModelFolder | None = None
    reusable: bool = True
    compiles: bool = False
    builder: Builder | None = None


class FailureKind(enum.StrEnum):
    """Why a step failed. Code decides by this, and never by a message. Guests report the values as text."""

    ERROR = "error"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out of memory"  # As the engine says.
    KILLED = "killed"  # By a SIGKILL of unknown origin.
    NOT_FOUND = "not found"  # The user's code asked for a file or a module that the step lacks.
    SIMULATOR_ENDED = "simulator ended"


class StepFailure(Failure):
    """`step` is the kind of step. `reads` is what it had read, or None if a limit ended it or nothing is known."""

    def __init__(
        self,
        message: str,
        remedy: str,
        step: str,
        log: Blob,
        kind: FailureKind = FailureKind.ERROR,
        reads: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message, remedy)
        self.step = step
        self.log = log
        self.kind = kind
        self.reads = reads

    def with_log_at(self, path: Path, blobs: Blobs) -> Failure:
        """Copies the log there, and returns the failure that says so."""
        blobs.copy(self.log.sha256, path)
        return Failure(self.message, f"{self.remedy} Its log is {path}.".strip())
