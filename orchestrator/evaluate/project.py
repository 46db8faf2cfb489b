"""A selection, with the store, the lock and the means to fill both."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator import digests, places, progress, urls
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import OrchestratorError, from_os_error
from orchestrator.formats.pte import Program
from orchestrator.graph import cache
from orchestrator.graph.step import Job
from orchestrator.manifest import backends
from orchestrator.manifest.cells import Cell
from orchestrator.manifest.models import GivenModel
from orchestrator.pins import lockfile, locking, releases, requirements
from orchestrator.pins.catalogue import requirements_of
from orchestrator.pins.lockfile import Lock, NotLocked
from orchestrator.pins.releases import Release
from orchestrator.pins.requirements import Requirement
from orchestrator.plan.routes import Routes
from orchestrator.plan.selection import Selection, Setup
from orchestrator.resolver import Resolver
from orchestrator.sources.history import NotFetched
from orchestrator.steps import export, metric, run, runner, weights
from orchestrator.steps.exporters import Exporter
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.steps.sdk import SdkBuild
from orchestrator.steps.source import SourceBuild
from orchestrator.steps.tools import Tool
from orchestrator.store.address import CacheAddress
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store, open_store
from orchestrator.targets import EXPORT

if TYPE_CHECKING:
    from orchestrator.executors.dask.cluster import Cluster


class Workspace(Resolver):
    """`lock_path` stands in for the manifest's own lock. With a `cluster`, steps are executed there."""

    cluster: Cluster | None = None

    def __init__(
        self,
        selection: Selection,
        store: Store,
        engine: OnDemand,
        locked: bool,
        offline: bool,
        lock_path: Path | None = None,
    ) -> None:
        self.selection, own = selection, lockfile.path_for(selection.manifest.path)
        super().__init__(
            selection.host, lock_path or own, store, engine, locked, offline, [own, selection.manifest.path]
        )

    def _use(self, lock: Lock) -> None:
        """What was resolved in another `source` does not hold in this one. A release's commit is its wheel's."""
        typed = self.selection.manifest.spec.source
        source = digests.of_json(urls.without_secrets(typed))[:16] if typed else None
        if lock.source != source:
            lock.commits = {name: commit for name, commit in lock.commits.items() if lock.is_release(name)}
        lock.source = source
        super()._use(lock)
        self.routes = Routes(self.selection, self.history, self._wheel_commit, self.default_compiler)

    def leave_out_unready(self, needs: Callable[[Sequence[Setup]], list[Requirement]]) -> None:
        """Skips each optional experiment on a device whose tools cannot be had, such as a Mac without Xcode."""
        for name, experiment in self.selection.manifest.spec.experiments.items():
            own = [each for each in self.selection.distinct if each.cell.experiment == name]
            if experiment.optional and own and own[0].settings.target.chosen_by:
                try:
                    self.fill_lock(functools.partial(needs, own))
                except OrchestratorError as error:
                    progress.notice(f"The optional experiment {name} is skipped: {error.message}. {error.remedy}")
                    cells = [cell for cell in self.selection.setups if cell.experiment == name]
                    self.selection = self.selection.without(dict.fromkeys(cells, error.message))
                    self._use(lockfile.read(self.lock_path))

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
        job = export.job(setup.model, setup.export, self.exporter(setup), self.catalogue, label, setup.extras)
        return weights.given_to(job, setup.model.assets.weights, self.catalogue)

    def exporter(self, setup: Setup) -> Exporter:
        for_backends = backends.packages(setup.export.backends) if setup.export else []
        plain = self.routes.exporter(setup)
        return (plain.for_qnn() if setup.export and setup.export.qnn_sdk else plain).with_packages(
            [*setup.model.assets.packages, *for_backends]
        )

    def model_wants(self, setup: Setup) -> list[Requirement]:
        """All that its export needs, and its tokenizer."""
        tools = self.exporter(setup).requirements if setup.export else []
        return [*tools, *weights.requirements_of(setup.model.assets.weights, self.input_files)]

    def runner_job(
        self, setup: Setup, model: export.Exported | None = None, programs: Sequence[Program] | None = None
    ) -> Job:
        """Firmware needs its `model`, and a selective build the `programs` of its `peers`, by default the store's."""
        build, label = self.routes.build(setup), f"{setup.cell.revision}/{setup.experiment.preset}"
        assert not isinstance(build, Tool)
        if setup.experiment.selective and isinstance(build, SdkBuild | SourceBuild):
            programs = self._stored_programs(setup) if programs is None else programs
            build = dataclasses.replace(build, needs=runner.Needs.of(programs))
        if not isinstance(build, FirmwareBuild):
            return build.job(self.catalogue, label)
        assert model
        return build.job(model, self.catalogue, f"{label}/{setup.cell.model}/{setup.cell.export}")

    def peers(self, setup: Setup) -> list[Setup]:
        """One for each .pte that its runner is to run."""
        runner_of = operator.attrgetter("cell.revision", "cell.experiment")
        sharing = (each for each in (setup, *self.selection.setups.values()) if runner_of(each) == runner_of(setup))
        return list({(each.cell.model, each.cell.export): each for each in sharing}.values())

    def _stored_programs(self, setup: Setup) -> list[Program] | None:
        """None while any is yet to be exported."""
        programs = []
        for peer in self.peers(setup):
            if isinstance(peer.model, GivenModel):
                programs.append(export.given(peer.model, self.input_files).program)
            elif (job := self.export_job(peer)) and (record := cache.find(self.store, job)):
                programs.append(export.exported(record, self.store.blobs).program)
            else:
                return None
        return programs

    def answer_job(self, setup: Setup, model: export.Exported, built: runner.BuiltRunner | None = None) -> Job | None:
        """The run of a cell with no plain runner: a tool's, or that of its firmware on a simulator. None on a board."""
        build, timeout = self.routes.build(setup), setup.settings.timeout
        if setup.settings.target is EXPORT:
            return None
        if isinstance(build, Tool):
            return build.job(model, self.store.blobs, timeout, self.catalogue, setup.cell.id)
        assert isinstance(build, FirmwareBuild) and built
        return build.simulation(built, timeout, self.catalogue, setup.cell.id) if build.simulator else None

    def run_job(
        self,
        setup: Setup,
        model: export.Exported,
        built: runner.BuiltRunner,
        runs: Sequence[int] = (),
        check: bool = True,
    ) -> Job:
        """By default, all of the cell's processes."""
        runs = runs or setup.settings.spread(setup.settings.target.processes(setup.cell.threads))
        return run.job(model, built, setup.settings, runs, check, self.catalogue, setup.cell.id)

    def metric_job(self, setup: Setup, model: export.Exported, written: Sequence[Mapping[int, Blob]]) -> Job | None:
        """`written` holds the outputs of each case. None for a model with no metric."""
        if not (setup.extras.metric and (exporting := self.export_job(setup))):
            return None
        blobs, label = self.store.blobs, setup.cell.id
        job = metric.job(setup.extras.metric, exporting, model, written, blobs, self.input_files, label)
        return weights.given_to(job, setup.model.assets.weights, self.catalogue)

    def runner_wants(self, setups: Sequence[Setup] = ()) -> list[Requirement]:
        needed: list[Requirement] = []
        for setup in setups or self.selection.distinct:
            needed += self.routes.build(setup).requirements if setup.experiment.preset else []
            needed += self.model_wants(setup) if setup.hardware or setup.experiment.selective else []
        return list(dict.fromkeys(needed))

    def requirements(self, setups: Sequence[Setup] = ()) -> list[Requirement]:
        """All that running the cells needs, or only these."""
        needed = self.runner_wants(setups)
        for setup in setups or self.selection.distinct:
            needed += self.model_wants(setup)
            needed += filter(None, [self.answering_image(setup)])
            if image := setup.settings.target.image or self.adb_image(setup):
                needed += requirements_of(image, self.selection.host)
        return list(dict.fromkeys(needed))

    def answering_image(self, setup: Setup) -> Requirement | None:
        """A simulator's, or MLIA's."""
        build = self.routes.build(setup)
        return build.simulator if isinstance(build, FirmwareBuild) else build.image if isinstance(build, Tool) else None

    @staticmethod
    def adb_image(setup: Setup) -> str | None:
        """Elsewhere an engine lives in a virtual machine, from which the user's adb server is out of reach."""
        return "adb" if setup.settings.target.kind == "adb" and sys.platform == "linux" else None

    def check_lock(self) -> None:
        """Refuses a stale lock, as far as that shows without fetching anything."""
        try:
            for setup in self.selection.distinct:
                self.routes.commit(setup)
            self._refuse(self._stale(self.requirements()))
        except NotFetched:
            pass
        except NotLocked as missing:
            self._refuse([str(missing)])

    def _wheel_commit(self, release: Release) -> str:
        requirement = requirements.sdk(release.version, self.selection.host)
        locking.fill(
            self.lock, [requirement], self._registries, [requirement.name] if self.history.reach == "update" else ()
        )
        self._registries.fetch(wheels := self.lock.sections[requirement.name].packages, release.revision)
        return releases.commit_of(self.store.blobs.path(wheels[0].sha256))


@contextmanager
def open_workspace(
    selection: Selection, locked: bool = False, offline: bool = False, cache: CacheAddress | None = None
) -> Iterator[Workspace]:
    try:
        with open_store(places.home(), cache=cache) as store, OnDemand(places.home()) as engine:
            yield Workspace(selection, store, engine, locked, offline)
    except OSError as error:
        raise from_os_error(error) from error
