"""From a manifest to the cells to work on, with the checks that span layers. It touches nothing."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.imaging.contents import Architecture, host_architecture
from orchestrator.manifest import cells, extras, own_code, reader, revisions
from orchestrator.manifest.cells import Cell, Pair
from orchestrator.manifest.extras import Extras
from orchestrator.manifest.models import Model, TreeModel
from orchestrator.manifest.npus import Npu
from orchestrator.manifest.own_code import OwnCode
from orchestrator.manifest.presets import Preset
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.manifest.schema import ExperimentSpec, ExportSpec, Pins
from orchestrator.pins import releases
from orchestrator.pins.releases import Release
from orchestrator.pins.upstream import upstream
from orchestrator.plan import boards, validation
from orchestrator.sources.parts import Replacement
from orchestrator.steps import run
from orchestrator.steps.firmware import Hardware
from orchestrator.targets.target import Target
from orchestrator.workflows import features, prompts

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that a cell's names stand for. `export` is None for a given .pte, and `preset` for the revision's own.

    Only firmware has `hardware`.
    """

    cell: Cell
    revision: Release | Ref | Checkout
    pins: Pins
    replacements: Mapping[str, Replacement]
    model: Model
    export: ExportSpec | None
    experiment: ExperimentSpec
    preset: Preset | None
    settings: run.Settings
    hardware: Hardware | None = None
    extras: Extras = field(default_factory=Extras)
    own_code: OwnCode = field(default_factory=OwnCode)

    @property
    def budgets(self) -> dict[str, int]:
        """The export's and the experiment's. Where both have one, the smaller."""
        both = [each.budgets.model_dump(exclude_none=True) for each in (self.export, self.experiment) if each]
        return {key: min(each[key] for each in both if key in each) for own in both for key in own}

    @property
    def pinned(self) -> dict[str, str]:
        """The pins that change its export. A release's own torch is none, even if it is written out."""
        own = self.revision.own_torch if isinstance(self.revision, Release) else None
        chosen = {"torch": self.pins.torch if self.pins.torch != own else None, "torchao": self.pins.torchao}
        for name, version in self.tools.items():
            chosen[name] = (
                None if isinstance(self.revision, Release) and version == self.revision.own(name) else version
            )
        return {name: version for name, version in chosen.items() if version and self.export}

    @property
    def tools(self) -> dict[str, str | None]:
        """Those of Arm's that its export needs, each with the user's pin."""
        if not (self.export and self.export.is_arms):
            return {}
        converter = {"model-converter": self.pins.model_converter} if self.export.backend == "vgf" else {}
        return {"vela": self.pins.vela, "tosa-tools": self.pins.tosa_tools, **converter}

    @property
    def npu(self) -> Npu | None:
        return self.export.ethos_u if self.export else self.hardware.npu if self.hardware else None

    @property
    def has_plain_runner(self) -> bool:
        """One that is the same for every model."""
        return not self.hardware and self.settings.target.needs == "runner"


@dataclass(frozen=True)
class Selection:
    """Each of `cells` is in `setups`, or in `skipped` or `errors`, which say why not."""

    manifest: Manifest
    host: Architecture
    source: str
    cells: list[Cell]
    setups: dict[Cell, Setup]
    skipped: dict[Cell, str]
    pairs: list[Pair]
    errors: dict[Cell, OrchestratorError] = field(default_factory=dict)

    @functools.cached_property
    def distinct(self) -> list[Setup]:
        """One of each kind that needs other tools."""
        kinds = {
            (
                *(each.cell.revision, each.cell.experiment, each.cell.export, isinstance(each.model, TreeModel)),
                each.hardware and each.cell.model,
                each.model.assets,
            ): each
            for each in self.setups.values()
        }
        return list(kinds.values())

    def without(self, skipped: Mapping[Cell, str], errors: Mapping[Cell, OrchestratorError] = {}) -> Selection:
        setups = {cell: setup for cell, setup in self.setups.items() if cell not in skipped and cell not in errors}
        return dataclasses.replace(
            self,
            setups=setups,
            skipped={**self.skipped, **skipped},
            errors={**self.errors, **errors},
            pairs=[pair for pair in self.pairs if pair.baseline in setups and pair.candidate in setups],
        )


def select(
    path: PathLike,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    presets: Sequence[PathLike] = (),
    host: Architecture | None = None,
) -> Selection:
    """Any fault in the manifest is raised here, whichever cells are selected."""
    preset_files = [Path(presets)] if isinstance(presets, str | os.PathLike) else [*map(Path, presets)]
    manifest, host = reader.load(Path(path), _several(revisions), preset_files), host or host_architecture()
    everything = cells.expand(manifest)
    first: dict[tuple[str, str], Setup | str] = {}
    setups, skipped = {}, {}
    extras_of = functools.cache(functools.partial(extras.of, manifest))

    @functools.cache
    def hardware(experiment: str, export: str, model: Model, target: Target, preset: Preset | None) -> Hardware | None:
        boards.check_export(manifest, experiment, export, target, preset)
        return (
            boards.hardware(manifest, experiment, export, model, target, preset) if preset and preset.firmware else None
        )

    for cell in everything:
        if (kind := (cell.revision, cell.experiment)) not in first:
            first[kind] = _setup(manifest, cell, host)
        if isinstance(like := first[kind], str):
            skipped[cell] = like
        else:
            setups[cell] = dataclasses.replace(
                like,
                cell=cell,
                model=manifest.models[cell.model],
                export=manifest.spec.exports.get(cell.export),
                extras=extras_of(cell.model, cell.export),
                settings=prompts.settings(dataclasses.replace(like.settings, threads=cell.threads), like.experiment),
                hardware=hardware(
                    cell.experiment, cell.export, manifest.models[cell.model], like.settings.target, like.preset
                ),
            )
    for setup in setups.values():
        features.check(manifest, setup, host)
        if setup.export and any(re.match(r"--?inputs\b", each) for each in setup.settings.arguments):
            at = manifest.at("experiments", setup.cell.experiment, "args")
            raise InputError("--inputs is only for a given .pte", "Name a function in the model's `inputs`.", at)
        prompts.check(manifest, setup)
    pairs = [pair for pair in cells.pair(manifest, everything) if {pair.baseline, pair.candidate} <= setups.keys()]
    for pair in pairs:
        _check_sides(pair, setups)
    chosen = cells.select(everything, _several(only))
    setups = {cell: setups[cell] for cell in chosen if cell in setups}
    return Selection(
        manifest=manifest,
        host=host,
        source=_source(manifest),
        cells=chosen,
        setups=setups,
        skipped={cell: skipped[cell] for cell in chosen if cell in skipped},
        pairs=[pair for pair in pairs if {pair.baseline, pair.candidate} <= setups.keys()],
    )


def _several(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _source(manifest: Manifest) -> str:
    typed = manifest.spec.source
    return revisions.address(typed, manifest.path.parent, manifest.at("source")) if typed else upstream().url


def _setup(manifest: Manifest, cell: Cell, host: Architecture) -> Setup | str:
    """Or why the cell is skipped."""
    experiment, at = manifest.spec.experiments[cell.experiment], manifest.revision_at(cell.revision)
    pins = manifest.spec.pins.model_copy(update=experiment.pins.model_dump(exclude_none=True))
    release = releases.release(cell.revision, pins.torch is not None, manifest.spec.source is not None, at)
    # A path on the command line is relative to where it was typed.
    revision = release or revisions.parse(cell.revision, manifest.path.parent if at else Path(), at)
    try:
        target = validation.target_of(manifest, cell.experiment)
        preset = validation.own_preset(manifest, cell.experiment, host, from_git=release is None)
    except validation.Elsewhere as elsewhere:
        if experiment.optional:
            return elsewhere.cause
        raise
    boards.check_keys(manifest, cell.experiment, target, preset)
    if preset and preset.is_wheels and not release:
        message = f"preset '{preset.name}' is a release wheel's own runtime, and '{cell.revision}' is no release"
        remedy = "Use a preset such as linux-x86_64, or keep the experiment to releases with its `revisions`."
        raise InputError(message, remedy, manifest.at("experiments", cell.experiment, "preset"))
    replacements = {}
    for name in ("xnnpack", "kleidiai"):
        if typed := getattr(pins, name):
            section = ("experiments", cell.experiment) if getattr(experiment.pins, name) else ()
            replacements[name] = (
                typed,
                revisions.parse(typed, manifest.path.parent, manifest.at(*section, "pins", name)),
            )
    traces_kernels = experiment.mode == "xnntrace"
    return Setup(
        cell=cell,
        revision=revision,
        pins=pins,
        replacements=replacements,
        model=manifest.models[cell.model],
        export=None,
        own_code=own_code.of(manifest, cell.experiment),
        experiment=experiment,
        preset=preset,
        settings=run.Settings(
            target=target,
            threads=cell.threads,
            # Kernels are chosen once, when the model is loaded.
            runs=1 if traces_kernels else experiment.runs or target.runs,
            warmup=0 if traces_kernels else target.warmup if experiment.warmup is None else experiment.warmup,
            timeout=experiment.timeout,
            affinity=int(experiment.affinity, 16) if experiment.affinity else None,
            arguments=tuple(experiment.args),
        ),
    )


def _check_sides(pair: Pair, setups: dict[Cell, Setup]) -> None:
    sides = [setups[cell] for cell in (pair.baseline, pair.candidate)]
    before, after = (
        "kernel names" if each.experiment.mode == "xnntrace" else each.settings.target.unit for each in sides
    )
    if before == after and len(kinds := [*dict.fromkeys(each.settings.target.cost_kind for each in sides)]) > 1:
        before, after = (f"{kind} {before}" for kind in kinds)
    if before != after:
        raise InputError(
            f"'{pair.baseline.experiment}' is in {before} and '{pair.candidate.experiment}' in {after}: no ratio",
            "Compare experiments on the same kind of target, and in the same mode.",
            pair.at,
        )
