"""The graph of a selection. Every command reads its nodes, and none works out a cell's steps itself."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator import digests
from orchestrator.graph.node import Node
from orchestrator.manifest.cells import Cell
from orchestrator.manifest.models import GivenModel
from orchestrator.manifest.reader import Manifest
from orchestrator.pins.catalogue import InputFiles
from orchestrator.plan import hub_models, layout, notes
from orchestrator.plan.routes import Routes, require_pinned_compiler
from orchestrator.plan.selection import Selection
from orchestrator.sources.history import blaming
from orchestrator.steps import weights
from orchestrator.steps.export import Exported, ExportNode, GivenPteNode, PteNode
from orchestrator.steps.firmware import FirmwareBuild, FirmwareNode
from orchestrator.steps.metric import MetricNode
from orchestrator.steps.run import Run
from orchestrator.steps.runner import PlainRunnerNode, RunnerNode
from orchestrator.steps.source import LibrariesNode, SourceBuild
from orchestrator.steps.toolchains import PackageNode
from orchestrator.targets.target import Setup

if TYPE_CHECKING:
    from orchestrator.steps.prompt import PromptNode


@dataclass(frozen=True, kw_only=True, eq=False)
class CellPlan:
    """One cell's nodes. Cells that share an export or a runner have the same node. `folder` is in the output folder."""

    setup: Setup
    commit: str
    uncommitted: tuple[str, ...]
    notes: tuple[str, ...]
    folder: Path
    export: PteNode
    runner: RunnerNode | None
    prompt: PromptNode | None
    run: Node[Run] | None
    metric: MetricNode | None

    @property
    def model(self) -> Node[Exported]:
        """The export, as the run sees it."""
        return self.prompt or self.export

    @property
    def nodes(self) -> list[Node[Any]]:
        return [node for node in (self.export, self.runner, self.run, self.metric) if node]


@dataclass(frozen=True)
class Outline:
    """Which nodes a cell shares with which others, as far as the manifest alone tells: equal names are one node.

    Shards are cut by this, since the nodes themselves depend on the lock and the host, and all machines must agree.
    A runner that `is_selective` is made for all its cells. One that `may_be_prebuilt` takes seconds on a release.
    """

    export: Hashable
    runner: Hashable | None
    is_selective: bool
    may_be_prebuilt: bool


def outlines(manifest: Manifest, cells: Iterable[Cell]) -> dict[Cell, Outline]:
    @functools.cache
    def runner_of(name: str) -> tuple[str, bool, bool]:
        """The hash of its settings, whether it is firmware, and whether a release's wheel may hold it."""
        experiment = manifest.spec.experiments[name]
        settings = layout.runner_settings(experiment)
        is_firmware = experiment.preset in manifest.presets and bool(
            manifest.presets.resolve(experiment.preset, {}, manifest.at()).firmware
        )
        is_plain = not (experiment.cmake or experiment.pins.compiler or manifest.spec.pins.compiler)
        may_be_prebuilt = is_plain and experiment.preset.startswith(("linux-", "python"))
        return digests.of_json([settings, (experiment.selective or is_firmware) and name]), is_firmware, may_be_prebuilt

    found = {}
    for cell in cells:
        experiment = manifest.spec.experiments[cell.experiment]
        settings, is_firmware, may_be_prebuilt = runner_of(cell.experiment)
        export = (cell.revision, cell.model, cell.export, experiment.pins.torch, experiment.pins.torchao)
        runner = (cell.revision, settings, is_firmware and export) if experiment.preset else None
        found[cell] = Outline(export, runner, experiment.selective, may_be_prebuilt)
    return found


class Plan:
    """Each node is made once, when it is first asked for. One whose revision the lock lacks raises NotLocked.

    A bisect and `debug` add cells that the manifest does not have, by asking for them.
    """

    def __init__(self, selection: Selection, routes: Routes, input_files: InputFiles, folder: Path) -> None:
        self.routes = routes
        self._selection = selection
        self._input_files = input_files
        self._folder = folder
        self._revisions: dict[str, Path] = {}
        self._exports: dict[Path, PteNode] = {}
        self._runners: dict[Path, RunnerNode] = {}
        self._packages: dict[Path, PackageNode] = {}
        self._cells: dict[Cell, CellPlan] = {}

    @property
    def cells(self) -> list[CellPlan]:
        return [self.cell(setup) for setup in self._selection.setups.values()]

    @property
    def nodes(self) -> list[Node[Any]]:
        return [node for cell in self.cells for node in cell.nodes]

    def cell(self, setup: Setup) -> CellPlan:
        if setup.cell not in self._cells:
            self._cells[setup.cell] = self._cell(setup, self.export(setup), self.runner(setup))
        return self._cells[setup.cell]

    def crossed(self, setup: Setup, exported_by: Setup) -> CellPlan:
        """A deliberate mismatch: the other's export on this one's runner. Its name says so."""
        name = f"{setup.cell.export}@{self.routes.commit(exported_by)[:12]}"
        renamed = dataclasses.replace(setup, cell=dataclasses.replace(setup.cell, export=name))
        return self._cell(renamed, self.export(exported_by), self.runner(setup))

    def export(self, setup: Setup) -> PteNode:
        path = self.revision_folder(setup) / layout.pte(setup)
        if path not in self._exports:
            self._exports[path] = self._export(setup, path)
        return self._exports[path]

    def runner(self, setup: Setup) -> RunnerNode | None:
        """None for a target that needs none."""
        if not setup.experiment.preset:
            with blaming(self._selection.manifest.at("experiments", setup.cell.experiment, "preset")):
                require_pinned_compiler(setup, None)
            return None
        path = self.revision_folder(setup) / layout.runner(setup, self.routes.build(setup))
        if path not in self._runners:
            self._runners[path] = self._runner(setup, path)
        return self._runners[path]

    def libraries(self, runner: RunnerNode) -> LibrariesNode | None:
        """For `build`. None where the runner's own step has made them all, or they are prebuilt."""
        return LibrariesNode(runner) if isinstance(runner.build, SourceBuild) and runner.build.runs else None

    def package(self, setup: Setup, kind: str) -> PackageNode:
        path = self.revision_folder(setup) / "packages" / kind
        if path not in self._packages:
            parts, toolchain = self.routes.package(setup, kind)
            label = f"{setup.cell.revision}/{kind}"
            self._packages[path] = PackageNode(kind=kind, parts=parts, toolchain=toolchain, label=label, path=path)
        return self._packages[path]

    def revision_folder(self, setup: Setup) -> Path:
        name = setup.cell.revision
        if name not in self._revisions:
            is_dirty = bool(self._uncommitted(setup))
            self._revisions[name] = self._folder / layout.revision(name, self.routes.commit(setup), is_dirty)
        return self._revisions[name]

    def _cell(self, setup: Setup, export: PteNode, runner: RunnerNode | None) -> CellPlan:
        setup = hub_models.completed(setup, self.routes.hub_choice)
        prompt = _prompt(setup, export)
        run = setup.target.run_node(setup, prompt or export, runner)
        metric = None
        if setup.extras.metric and isinstance(export, ExportNode) and run and setup.target.runs_cases and not prompt:
            metric = MetricNode(metric=setup.extras.metric, export=export, run=run, label=setup.cell.id)
        has_source = bool(self._selection.manifest.spec.source)
        return CellPlan(
            setup=setup,
            commit=self.routes.commit(setup),
            uncommitted=self._uncommitted(setup),
            notes=tuple(notes.of(setup, runner.build if runner else None, self.routes, has_source)),
            folder=self.revision_folder(setup) / layout.run(setup),
            export=export,
            runner=runner,
            prompt=prompt,
            run=run,
            metric=metric,
        )

    def _export(self, setup: Setup, path: Path) -> PteNode:
        setup = hub_models.completed(setup, self.routes.hub_choice)
        model = setup.model
        label = f"{setup.cell.revision}/{setup.cell.model}/{setup.cell.export}"
        locked = weights.requirements_of(model.assets.weights, self._input_files)
        if isinstance(model, GivenModel):
            from orchestrator.steps.shipped import ShippedPteNode

            kind = ShippedPteNode if model.shipment else GivenPteNode
            return kind(model=model, weights=locked, label=label, path=path)
        assert setup.export
        packages = [package for backend in setup.export.known_backends for package in backend.packages]
        exporter = self.routes.exporter(setup).with_packages([*model.assets.packages, *packages])
        return ExportNode(
            model=model,
            spec=setup.export,
            extras=setup.extras,
            exporter=exporter,
            weights=locked,
            label=label,
            path=path,
        )

    def _runner(self, setup: Setup, path: Path) -> RunnerNode:
        build = self.routes.build(setup)
        preset = setup.experiment.preset
        label = f"{setup.cell.revision}/{preset}"
        if isinstance(build, FirmwareBuild):
            label += f"/{setup.cell.model}/{setup.cell.export}"
            return FirmwareNode(build=build, preset=preset, label=label, path=path, exports=[self.export(setup)])
        exports = []
        if setup.experiment.selective:
            peers = self._by_experiment[setup.cell.revision, setup.cell.experiment]
            exports = list(dict.fromkeys(map(self.export, [setup, *peers])))
        return PlainRunnerNode(build=build, preset=preset, label=label, path=path, exports=exports)

    @functools.cached_property
    def _by_experiment(self) -> dict[tuple[str, str], list[Setup]]:
        groups = defaultdict(list)
        for cell, setup in self._selection.setups.items():
            groups[cell.revision, cell.experiment].append(setup)
        return groups

    def _uncommitted(self, setup: Setup) -> tuple[str, ...]:
        snapshot = self.routes.snapshot(setup)
        return snapshot.uncommitted if snapshot else ()


def _prompt(setup: Setup, export: PteNode) -> PromptNode | None:
    if not (text := setup.experiment.prompt):
        return None
    count = setup.experiment.new_tokens
    from orchestrator.steps.prompt import EagerAnswerNode, PromptNode, TokensNode

    tokens = TokensNode(text=text, assets=setup.model.assets, label=setup.cell.model)
    eager = EagerAnswerNode(tokens=tokens, count=count, export=export) if isinstance(export, ExportNode) else None
    return PromptNode(export=export, tokens=tokens, count=count, eager=eager)
