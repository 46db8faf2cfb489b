"""One unit of cached work."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.engine.seal import ENVIRONMENT
from orchestrator.errors import Failure
from orchestrator.graph.tree import Tree
from orchestrator.pins.wants import Interpreter
from orchestrator.store.blobs import Blob
from orchestrator.store.records import key_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """Plain JSON with no host path, so any executor can run it. All of it is in the key.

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

    @functools.cached_property
    def declared(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"environment": ENVIRONMENT | dict(self.environment)}

    @functools.cached_property
    def key(self) -> str:
        """The first-level key. A step with a tree has a second one, which adds what it read."""
        return key_of(self.declared)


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
    tree: Tree | None = None
    reusable: bool = True
    compiles: bool = False
    builder: Builder | None = None


class StepFailure(Failure):
    def __init__(self, message: str, remedy: str, log: Blob) -> None:
        super().__init__(message, remedy)
        self.log = log
