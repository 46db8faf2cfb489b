"""From a manifest to the cells to work on, with the checks that span layers. It touches nothing."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.imaging.contents import Architecture, host_architecture
from orchestrator.manifest import cells, extras, own_code, reader, revisions
from orchestrator.manifest.cells import Cell, Pair
from orchestrator.manifest.models import Model
from orchestrator.manifest.presets import Preset
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import ExperimentSpec
from orchestrator.pins import releases
from orchestrator.pins.releases import upstream
from orchestrator.places import PathLike
from orchestrator.plan import firmware, validation
from orchestrator.steps import run
from orchestrator.steps.firmware import Hardware
from orchestrator.targets.target import Setup, Target, Unavailable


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
        validation.check_export(manifest, experiment, export, target, preset)
        return (
            firmware.hardware(manifest, experiment, export, model, target, preset)
            if preset and preset.firmware
            else None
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
                settings=dataclasses.replace(like.settings, threads=cell.threads),
                hardware=hardware(cell.experiment, cell.export, manifest.models[cell.model], like.target, like.preset),
            )
    for setup in setups.values():
        validation.check_cell(manifest, setup)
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
    except Unavailable as unavailable:
        if experiment.optional:
            return unavailable.reason
        raise
    validation.check_keys(manifest, cell.experiment, target, preset)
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
    return Setup(
        cell=cell,
        host=host,
        manifest_folder=manifest.path.resolve().parent,
        revision=revision,
        pins=pins,
        replacements=replacements,
        model=manifest.models[cell.model],
        export=None,
        own_code=own_code.of(manifest, cell.experiment),
        experiment=experiment,
        preset=preset,
        target=target,
        settings=_settings(experiment, target, cell.threads),
    )


def _settings(experiment: ExperimentSpec, target: Target, threads: int) -> run.Settings:
    runs = target.runs
    warmup = target.warmup
    arguments = list(experiment.args)
    if experiment.prompt:  # Each run is a whole generation.
        runs = min(runs, 5)
        warmup = min(warmup, 1)
        arguments.append(f"--max_new_tokens={experiment.new_tokens}")
    runs = experiment.runs or runs
    if experiment.warmup is not None:
        warmup = experiment.warmup
    if experiment.mode == "xnntrace":  # Kernels are chosen once, when the model is loaded.
        runs = 1
        warmup = 0
    return run.Settings(
        threads=threads,
        runs=runs,
        warmup=warmup,
        timeout=experiment.timeout,
        affinity=int(experiment.affinity, 16) if experiment.affinity else None,
        arguments=tuple(arguments),
    )


def _check_sides(pair: Pair, setups: dict[Cell, Setup]) -> None:
    sides = [setups[cell] for cell in (pair.baseline, pair.candidate)]
    before, after = ("kernel names" if side.experiment.mode == "xnntrace" else side.target.unit for side in sides)
    if before == after and len(kinds := [*dict.fromkeys(side.target.cost_kind for side in sides)]) > 1:
        before, after = (f"{kind} {before}" for kind in kinds)
    if before != after:
        raise InputError(
            f"'{pair.baseline.experiment}' is in {before} and '{pair.candidate.experiment}' in {after}: no ratio",
            "Compare experiments on the same kind of target, and in the same mode.",
            pair.at,
        )
