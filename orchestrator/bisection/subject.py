"""The one cell that a bisect is about, at any revision. The manifest is read once, so an edit changes nothing."""

from __future__ import annotations

import dataclasses
import glob
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from orchestrator.analysis.metrics import Needs
from orchestrator.analysis.regressions import without_revision
from orchestrator.bisection.questions import Question
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.evaluate.presence import present
from orchestrator.manifest.presets import PYTHON
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.manifest.schema.fields import revision_name
from orchestrator.pins import releases
from orchestrator.pins.releases import Release
from orchestrator.places import PathLike
from orchestrator.plan import validation
from orchestrator.plan.selection import Selection, select
from orchestrator.steps import sdk
from orchestrator.targets.target import Setup

_SHOWN = 6
_NATIVE = {"amd64": "linux-x86_64", "arm64": "linux-arm64"}


@dataclass(frozen=True)
class Subject:
    """`note` tells of a preset that is used in place of the experiment's own."""

    selection: Selection
    setup: Setup
    note: str | None = None

    @property
    def name(self) -> str:
        return without_revision(self.setup.cell)

    @property
    def glob(self) -> str:
        return f"*/{glob.escape(self.name)}"

    def at(self, name: str, revision: Release | Ref | Checkout) -> Setup:
        cell = dataclasses.replace(self.setup.cell, revision=name)
        return dataclasses.replace(self.setup, cell=cell, revision=revision)

    def with_preset(self, preset: str, why: str) -> Subject:
        manifest = self.selection.manifest
        name = self.setup.cell.experiment
        experiment = self.setup.experiment.model_copy(update={"preset": preset, "cmake": {}})
        spec = manifest.spec.model_copy(update={"experiments": {**manifest.spec.experiments, name: experiment}})
        manifest = dataclasses.replace(manifest, spec=spec)
        resolved = validation.own_preset(manifest, name, self.selection.host, from_git=True)
        return Subject(
            dataclasses.replace(self.selection, manifest=manifest),
            dataclasses.replace(self.setup, experiment=experiment, preset=resolved),
            f"Preset {preset} is used in place of {self.setup.experiment.preset}, {why}.",
        )


def chosen(
    manifest: PathLike,
    ends: Sequence[str],
    only: Sequence[str],
    presets: Sequence[PathLike],
    needs: Needs,
    accept_eula: bool,
) -> Subject:
    selection = _select(manifest, ends, only, presets)
    kinds = {without_revision(cell): cell for cell in selection.cells}
    if len(kinds) > 1:
        names = ", ".join(list(kinds)[:_SHOWN]) + ", ..." * (len(kinds) > _SHOWN)
        raise InputError(
            f"a bisect follows one cell, and {len(kinds)} are selected: {names}",
            f"Choose one, as with --only '*/{glob.escape(next(iter(kinds)))}'.",
        )
    (cell,) = kinds.values()
    setups = {cell: selection.setups[cell]} if cell in selection.setups else {}
    selection = dataclasses.replace(selection, cells=[cell], setups=setups, pairs=[])
    if setups and needs == "runner" and not setups[cell].experiment.preset:
        raise InputError(
            f"experiment '{cell.experiment}' has no runner to measure", "Ask for --metric pte_size or cost."
        )
    if setups and needs == "run":
        if not setups[cell].target.has_cells:
            remedy = "Give it one, or ask for --metric pte_size, delegates or runner_size."
            raise InputError(f"experiment '{cell.experiment}' has no target, so it cannot be run", remedy)
        selection = present(selection, "run", accept_eula)
    if cell in selection.errors:
        raise selection.errors[cell]
    if cell in selection.skipped:
        message = f"{without_revision(cell)} cannot be tested here: {selection.skipped[cell]}"
        raise InfrastructureError(message, "Choose another cell.")
    return Subject(selection, selection.setups[cell])


def check_one_revision(
    manifest: PathLike, revisions: Sequence[str], only: Sequence[str], presets: Sequence[PathLike]
) -> None:
    names = list(dict.fromkeys(cell.revision for cell in select(manifest, only, revisions, presets).cells))
    if len(names) > 1:
        message = f"--project keeps ExecuTorch fixed, and {len(names)} revisions are selected: {', '.join(names)}"
        raise InputError(message, f"Choose one, as with --revision {names[0]}.")


def _select(manifest: PathLike, ends: Sequence[str], only: Sequence[str], presets: Sequence[PathLike]) -> Selection:
    """A glob or an experiment may name the manifest's own revisions, and preset `python` takes only releases."""
    try:
        return select(manifest, only, ends, presets)
    except InputError:
        with suppress(InputError):
            return select(manifest, only, (), presets)
        raise


def published(subject: Subject, typed: str) -> Release:
    if release := releases.release(revision_name(typed), subject.setup.pins.torch is not None, False, None):
        return release
    remedy = f"Use one of {', '.join(releases.published())}, or leave out --releases."
    raise InputError(f"--releases searches published wheels, and '{typed}' is no release", remedy)


def for_commits(subject: Subject, question: Question) -> Subject:
    if question.needs != "export" and (preset := subject.setup.preset) and preset.is_wheels:
        return subject.with_preset(_NATIVE[subject.selection.host], "which only a release's wheel has")
    return subject


def for_releases(subject: Subject, question: Question, good: str, bad: str) -> Subject:
    """Nothing of ExecuTorch is compiled."""
    setup = subject.setup
    low, high = sorted(Version(published(subject, end).revision) for end in (good, bad))
    if question.needs == "export" or not setup.experiment.preset:
        return subject
    is_wheels = bool(setup.preset and setup.preset.is_wheels)
    if not is_wheels and (not setup.preset or sdk.obstacle(setup.preset) or setup.replacements):
        raise InputError(
            f"--releases compiles nothing, and preset '{setup.experiment.preset}' is built from source",
            f"Leave out --releases, or use preset '{PYTHON}'.",
        )
    between = [published(subject, name) for name in releases.published() if low <= Version(name) <= high]
    lacking = ", ".join(release.revision for release in between if not release.sdk)
    if question.needs == "runner" and (is_wheels or lacking):
        raise InputError("--releases compiles nothing, and these wheels hold no runner to measure", "Leave it out.")
    if is_wheels or not lacking:
        return subject
    if not setup.target.takes_wheel_runtime or setup.experiment.cmake:
        raise InputError(
            f"--releases compiles nothing, and experiment '{setup.cell.experiment}' needs a build of {lacking}",
            f"Leave out --releases, or use preset '{PYTHON}' with target 'container'.",
        )
    return subject.with_preset(PYTHON, f"since there is no C++ SDK in {lacking}")
