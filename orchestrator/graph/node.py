"""The nodes of a plan. `evaluate` executes them, and `Lookup` asks the store alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from orchestrator.errors import Failure, InfrastructureError
from orchestrator.graph import cache
from orchestrator.graph.step import Job, StepFailure
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.store.local import Store
from orchestrator.store.records import Record

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class NotCached(Exception):
    """Only executing a node would give its result."""


class Node(ABC, Generic[T_co]):
    """Something that a cell needs. Its result is of the type in brackets. Nodes are compared by identity."""

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return ()

    @property
    def requirements(self) -> Sequence[Requirement]:
        """What the lock must hold for it."""
        return ()

    def images(self, catalogue: Catalogue) -> Sequence[Recipe]:
        """Those that it runs in, as far as they are known before any dependency's result."""
        return ()


class Inputs:
    """The results of a node's dependencies, and the filled lock. Asking for a failed one raises its error."""

    def __init__(self, store: Store, catalogue: Catalogue, result_of: Callable[[Node[Any]], Any]) -> None:
        self.store = store
        self.blobs = store.blobs
        self.catalogue = catalogue
        self._result_of = result_of

    def __getitem__(self, node: Node[T]) -> T:
        result: T = self._result_of(node)
        return result


@dataclass(frozen=True)
class FinishedStep:
    job: Job
    record: Record
    cached: bool


class StepNode(Node[T_co]):
    """Runs sealed, and is cached."""

    @abstractmethod
    def job(self, inputs: Inputs) -> Job: ...

    @abstractmethod
    def read(self, step: FinishedStep, inputs: Inputs) -> T_co: ...

    def recover(self, failure: StepFailure, inputs: Inputs) -> T_co:
        """The result of a job that failed, if its log is one."""
        raise failure


class HostNode(Node[T_co]):
    """Is worked out in this process, each time."""

    @abstractmethod
    def compute(self, inputs: Inputs) -> T_co: ...


class DeviceNode(Node[T_co]):
    """Runs on real hardware, so it is neither sealed nor cached."""

    label: str

    @abstractmethod
    def run(self, inputs: Inputs, output_folder: Path) -> T_co: ...


def walk(roots: Iterable[Node[Any]]) -> list[Node[Any]]:
    """The roots and all that they depend on, each once, and each after its dependencies."""
    found: dict[Node[Any], None] = {}

    def visit(node: Node[Any]) -> None:
        if node not in found:
            for dependency in node.dependencies:
                visit(dependency)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


def requirements_of(roots: Iterable[Node[Any]]) -> list[Requirement]:
    return list(dict.fromkeys(requirement for node in walk(roots) for requirement in node.requirements))


@dataclass(frozen=True)
class KnownStep:
    """A step whose key is known, with its record if it is cached."""

    job: Job
    record: Record | None


class Lookup:
    """What the store has for a graph. It needs no engine and executes nothing."""

    def __init__(self, store: Store, catalogue: Catalogue) -> None:
        self._store = store
        self._inputs = Inputs(store, catalogue, self._result)
        self._steps: dict[Node[Any], KnownStep | None] = {}
        self._by_key: dict[object, KnownStep] = {}
        self._results: dict[Node[Any], Any] = {}

    def steps(self, roots: Iterable[Node[Any]]) -> list[KnownStep]:
        """Without those whose key needs the outputs of a step that is not cached."""
        known = (self.step(node) for node in walk(roots) if isinstance(node, StepNode))
        return [step for step in known if step]

    def is_cached(self, roots: Iterable[Node[Any]]) -> bool:
        """Whether they have steps, and evaluating them would execute none."""
        work = [node for node in walk(roots) if not isinstance(node, HostNode)]
        return bool(work) and all(isinstance(node, StepNode) and self._record(node) for node in work)

    def step(self, node: StepNode[Any]) -> KnownStep | None:
        if node not in self._steps:
            try:
                job = node.job(self._inputs)
            except (NotCached, Failure):  # `matrix` reports the failure.
                self._steps[node] = None
            else:
                if (key := (job.step.key, job.tree)) not in self._by_key:
                    self._by_key[key] = KnownStep(job, cache.find(self._store, job))
                self._steps[node] = self._by_key[key]
        return self._steps[node]

    def _record(self, node: StepNode[Any]) -> Record | None:
        step = self.step(node)
        return step.record if step else None

    def _result(self, node: Node[Any]) -> Any:
        if node not in self._results:
            self._results[node] = self._read(node)
        return self._results[node]

    def _read(self, node: Node[Any]) -> Any:
        if isinstance(node, HostNode):
            try:
                return node.compute(self._inputs)
            except InfrastructureError as error:  # It would have to download a file.
                raise NotCached from error
        if isinstance(node, StepNode) and (step := self.step(node)) and step.record:
            return node.read(FinishedStep(step.job, step.record, cached=True), self._inputs)
        raise NotCached
