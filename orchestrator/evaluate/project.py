"""Where a command starts: a selection with its lock and its plan, on this machine. Nothing below commands sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import progress
from orchestrator.errors import OrchestratorError
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.executors import Executor, limits, native
from orchestrator.executors.local import LocalExecutor, Machine, open_machine
from orchestrator.graph.node import Lookup, Node, requirements_of
from orchestrator.graph.scheduler import SPARE_THREADS, Scheduler, StepExecutor, drive, summarise
from orchestrator.graph.slots import Slots
from orchestrator.manifest.cells import Cell
from orchestrator.pins import lockfile
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.lockfile import Lock, NotLocked
from orchestrator.pins.requirements import Requirement
from orchestrator.places import PathLike
from orchestrator.plan.graph import Plan
from orchestrator.plan.routes import Routes
from orchestrator.plan.selection import Selection
from orchestrator.resolver import Resolver
from orchestrator.results import StepResult
from orchestrator.store import address
from orchestrator.store.address import CacheAddress
from orchestrator.store.local import Store
from orchestrator.targets.target import Setup

T = TypeVar("T")

# The nodes that a command is after. It is asked again whenever the lock has changed.
Roots = Callable[[Plan], Iterable[Node[Any]]]
MakeExecutor = Callable[[Machine, Catalogue, Slots, list[StepResult]], Executor]
MakeScheduler = Callable[[Store, StepExecutor, Slots, list[StepResult]], Scheduler]


def every_node(plan: Plan) -> Iterable[Node[Any]]:
    return plan.nodes


class Project:
    """`lock_path` is used in place of the manifest's own lock. `journal` lists each step as it is met."""

    def __init__(
        self,
        selection: Selection,
        machine: Machine,
        locked: bool,
        offline: bool,
        lock_path: Path | None = None,
        plans_online: bool = False,
    ) -> None:
        manifest = selection.manifest
        own_lock = lockfile.path_for(manifest.path)
        self.selection = selection
        self.machine = machine
        self.store = machine.store
        self.journal: list[StepResult] = []
        self.resolver = Resolver(
            selection.host,
            lock_path or own_lock,
            machine.store,
            machine.engine,
            locked,
            offline,
            left_out=[own_lock, manifest.path],
            source=manifest.spec.source,
            plans_online=plans_online,
        )
        self._planned: tuple[Lock, Plan] | None = None

    @property
    def plan(self) -> Plan:
        """For the lock as it is now."""
        if not self._planned or self._planned[0] is not self.resolver.lock:
            self._planned = (self.resolver.lock, self.new_plan(self.selection, Path()))
        return self._planned[1]

    def new_plan(self, selection: Selection, folder: Path) -> Plan:
        """For the lock as it is now. Its files go to `folder`, which is relative to the output folder."""
        return Plan(selection, Routes(selection, self.resolver, native.builder), self.resolver.input_files, folder)

    @property
    def steps(self) -> tuple[StepResult, ...]:
        return summarise(self.journal)

    def requirements(self, roots: Roots = every_node) -> list[Requirement]:
        return requirements_of(roots(self.plan))

    def lookup(self) -> Lookup:
        return Lookup(self.store, self.resolver.catalogue)

    def commit_if_known(self, cell: Cell) -> str | None:
        if setup := self.selection.setups.get(cell):
            with suppress(NotLocked):
                return self.plan.routes.commit(setup)
        return self.resolver.lock.commits.get(cell.revision)

    def skip_unready(self, nodes_of: Callable[[Plan, Setup], Iterable[Node[Any]]] | None = None) -> None:
        """Skips each optional experiment on a device whose tools are not available, such as a Mac without Xcode."""
        optional: dict[str, list[Setup]] = {}
        for cell, setup in self.selection.setups.items():
            if setup.experiment.optional and setup.target.chosen_by:
                optional.setdefault(cell.experiment, []).append(setup)

        def needs(setups: list[Setup]) -> list[Requirement]:
            plan = self.plan
            groups = (nodes_of(plan, setup) if nodes_of else plan.cell(setup).nodes for setup in setups)
            return requirements_of(node for nodes in groups for node in nodes)

        for name, setups in optional.items():
            try:
                self.resolver.fill_lock(functools.partial(needs, setups))
            except OrchestratorError as error:
                progress.notice(f"The optional experiment {name} is skipped: {error.message}. {error.remedy}")
                self.selection = self.selection.without({setup.cell: error.message for setup in setups})
                self.resolver.reload()

    def with_lock(self, work: Callable[[], T], roots: Roots = every_node) -> T:
        """Fills the lock for `roots`, and does `work`. If a locked file has left its mirror, both are repeated."""
        return self.resolver.renewing(functools.partial(self.requirements, roots), work)

    def evaluate(
        self,
        work: Callable[[Evaluator], Coroutine[Any, Any, T]],
        folder: Path,
        jobs: int,
        roots: Roots = every_node,
        make_executor: MakeExecutor | None = None,
        make_scheduler: MakeScheduler = Scheduler,
    ) -> T:
        """As `with_lock`, for work that executes up to `jobs` steps at a time. By default they run on this machine."""

        async def main() -> T:
            catalogue = self.resolver.catalogue
            slots = Slots(jobs) if make_executor else Slots(jobs, limits.shared_memory())
            executor = (make_executor or LocalExecutor)(self.machine, catalogue, slots, self.journal)
            scheduler = make_scheduler(self.store, executor, slots, self.journal)
            return await work(Evaluator(self.store, catalogue, executor, scheduler, folder, self.resolver.can_renew))

        return self.with_lock(lambda: drive(main, jobs + SPARE_THREADS), roots)


@contextmanager
def open_project(
    selection: Selection, locked: bool = False, offline: bool = False, cache: CacheAddress | None = None
) -> Iterator[Project]:
    with open_machine(cache) as machine:
        yield Project(selection, machine, locked, offline)


@contextmanager
def open_to_plan(selection: Selection, locked: bool, offline: bool, cache: PathLike | None) -> Iterator[Project]:
    """To see what a run with these options would do. It only reads the shared cache, and asks no mirror."""
    with open_machine(address.parse(cache, True, offline)) as machine:
        project = Project(selection, machine, locked, offline=True, plans_online=not offline)
        if locked:
            project.resolver.check(project.requirements)
        yield project
