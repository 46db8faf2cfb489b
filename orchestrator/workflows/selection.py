"""From a manifest to the cells to work on, with the checks that span layers. It touches nothing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, suggest
from orchestrator.imaging.contents import MACHINES, Architecture, host_architecture
from orchestrator.manifest import cells, reader
from orchestrator.manifest.cells import Cell, Pair
from orchestrator.manifest.models import Model
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.schema import ExperimentSpec, ExportSpec
from orchestrator.pins import releases
from orchestrator.pins.releases import Release
from orchestrator.pins.wants import Want
from orchestrator.steps import run, runner, sdk
from orchestrator.steps.catalogue import wants_of
from orchestrator.steps.sdk import SdkBuild
from orchestrator.targets import OUT_OF_REACH, TARGETS
from orchestrator.targets.target import Target

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that a cell's names stand for. `export` is None for a given .pte."""

    cell: Cell
    release: Release
    torch: str
    model: Model
    export: ExportSpec | None
    experiment: ExperimentSpec
    build: SdkBuild
    settings: run.Settings

    def wants(self, host: Architecture) -> list[Want]:
        version = self.release.version
        return [
            *runner.needs(version, self.build, host),
            *(wants_of("export", host, version, self.torch) if self.export else []),
            *wants_of(self.settings.target.image, host),
        ]

    @property
    def pinned_torch(self) -> str | None:
        return self.torch if self.export and self.torch != self.release.own_torch else None

    def facets(self, other: Setup) -> dict[str, object]:
        """The things in which it can differ from the other side. A release's own torch is part of the release."""
        return {
            "revision": self.cell.revision,
            "torch": self.torch if self.pinned_torch or other.pinned_torch else None,
            "backend": self.export and self.export.backend,
            "precision": self.export and self.export.precision,
            "target": self.settings.target.kind,
            "machine": self.build.machine,
            "SME2": self.build.features_off,
            **{name: library in self.build.libraries for name, library in sdk.LIBRARIES.items()},
            "threads": self.cell.threads,
            "warmup": self.settings.warmup,
        }


@dataclass(frozen=True)
class Selection:
    """Each of `cells` is in either `setups` or `skipped`, which says why."""

    manifest: Manifest
    host: Architecture
    cells: list[Cell]
    setups: dict[Cell, Setup]
    skipped: dict[Cell, str]
    pairs: list[Pair]

    def wants(self) -> list[Want]:
        distinct = {(s.release, s.torch, s.export is None, s.build, s.settings.target): s for s in self.setups.values()}
        return list(dict.fromkeys(want for setup in distinct.values() for want in setup.wants(self.host)))


def select(path: PathLike, only: Sequence[str] = (), revisions: Sequence[str] = ()) -> Selection:
    """Any fault in the manifest is raised here, whichever cells are selected."""
    manifest, host = reader.load(Path(path), _several(revisions)), host_architecture()
    experiments = {name: _experiment(manifest, name, host) for name in manifest.spec.experiments}
    everything = cells.expand(manifest)
    setups, skipped = {}, {}
    for cell in everything:
        if isinstance(usable := experiments[cell.experiment], str):
            skipped[cell] = usable
        else:
            setups[cell] = _setup(manifest, cell, *usable)
    pairs = [pair for pair in cells.pair(manifest, everything) if {pair.baseline, pair.candidate} <= setups.keys()]
    for pair in pairs:
        _check_units(pair, setups)
    chosen = cells.select(everything, _several(only))
    setups = {cell: setups[cell] for cell in chosen if cell in setups}
    return Selection(
        manifest=manifest,
        host=host,
        cells=chosen,
        setups=setups,
        skipped={cell: skipped[cell] for cell in chosen if cell in skipped},
        pairs=[pair for pair in pairs if {pair.baseline, pair.candidate} <= setups.keys()],
    )


def _several(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _experiment(manifest: Manifest, name: str, host: Architecture) -> tuple[SdkBuild, Target] | str:
    """What the experiment builds and where it runs, or why it is skipped."""
    experiment = manifest.spec.experiments[name]
    kind, at = experiment.target.kind, manifest.at("experiments", name, "target")
    if kind in OUT_OF_REACH:
        absent = f"this version cannot reach target '{kind}'"
        if experiment.optional:
            return absent
        raise InputError(absent, f"Use {' or '.join(TARGETS)}, or mark the experiment `optional: true`.", at)
    if kind not in TARGETS:
        raise InputError(f"unknown target '{kind}'", suggest(kind, TARGETS), at)
    if experiment.target.serial is not None:
        raise InputError(f"target '{kind}' is no device, and takes no `serial`", "Remove it.", at)

    preset_at = manifest.at("experiments", name, "preset")
    preset = manifest.presets.resolve(experiment.preset, experiment.cmake, preset_at)
    build = sdk.build_for(preset, host, manifest.at("experiments", name, "cmake") if experiment.cmake else preset_at)
    target = TARGETS[kind]
    if (runs := target.machine(MACHINES[host])) == build.machine:
        return build, target
    mismatch = f"preset '{preset.name}' builds for {build.machine}, but target '{kind}' runs {runs} here"
    if experiment.optional and target.machine(build.machine) == build.machine:  # It would on another host.
        return mismatch
    others = [each.kind for each in TARGETS.values() if each.machine(MACHINES[host]) == build.machine]
    remedy = f"Use a preset for {runs}" + (f", or target {' or '.join(others)}." if others else ".")
    raise InputError(mismatch, remedy, at)


def _setup(manifest: Manifest, cell: Cell, build: SdkBuild, target: Target) -> Setup:
    experiment = manifest.spec.experiments[cell.experiment]
    pinned = None
    if experiment.pins.torch is not None:
        pinned = releases.torch_version(
            experiment.pins.torch, manifest.at("experiments", cell.experiment, "pins", "torch")
        )
    elif manifest.spec.pins.torch is not None:
        pinned = releases.torch_version(manifest.spec.pins.torch, manifest.at("pins", "torch"))
    release = releases.release(cell.revision, pinned is not None, manifest.revision_at(cell.revision))
    return Setup(
        cell=cell,
        release=release,
        torch=pinned or release.own_torch or "",
        model=manifest.models[cell.model],
        export=manifest.spec.exports.get(cell.export),
        experiment=experiment,
        build=build,
        settings=run.Settings(
            target=target,
            threads=cell.threads,
            runs=experiment.runs or target.runs,
            warmup=target.warmup if experiment.warmup is None else experiment.warmup,
            timeout=experiment.timeout,
        ),
    )


def _check_units(pair: Pair, setups: dict[Cell, Setup]) -> None:
    before, after = (setups[cell].settings.target.unit for cell in (pair.baseline, pair.candidate))
    if before != after:
        raise InputError(
            f"'{pair.baseline.experiment}' is in {before} and '{pair.candidate.experiment}' in {after}: no ratio",
            "Compare experiments on the same kind of target.",
            pair.at,
        )
