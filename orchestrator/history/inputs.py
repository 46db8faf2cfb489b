"""What each cell of a run was made from: the user's files, the manifest's settings, and the lock's packages."""

from __future__ import annotations

import dataclasses
import functools
import json
import posixpath
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from orchestrator import __version__, digests, urls
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.graph.node import Node, requirements_of
from orchestrator.manifest.assets import WeightsFolder
from orchestrator.manifest.models import GivenModel, SourceModel
from orchestrator.manifest.reader import Manifest
from orchestrator.pins import lockfile
from orchestrator.pins.requirements import Requirement
from orchestrator.plan.graph import CellPlan
from orchestrator.results.inputs import InputGroup, InputKind, RunInputs
from orchestrator.sources.parts import TREE
from orchestrator.steps.export import ExportNode
from orchestrator.steps.metric import MetricNode
from orchestrator.store import privacy
from orchestrator.store.records import files_in
from orchestrator.targets.target import Setup

_HASH_LENGTH = 12
# They choose cells, and change none.
_SELECTORS = frozenset({"models", "exports", "revisions"})


def runner_files(setup: Setup) -> dict[str, Path]:
    """The user's files that are built into the runner, by a name that is the same in every clone."""
    of_firmware = {**setup.hardware.app, **setup.hardware.overlays} if setup.hardware else {}
    return {**setup.own_code.files, **(setup.preset.files if setup.preset else {}), **of_firmware}


def data_files(setup: Setup) -> dict[str, Path]:
    """The model's files that its steps are handed, and so do not read from its folder."""
    model = setup.model
    given = [model.path, model.weights] if isinstance(model, GivenModel) else []
    found = {path.name: path for path in (*given, model.assets.tokenizer) if path}
    if isinstance(folder := model.assets.weights, WeightsFolder):
        found |= {posixpath.join(folder.typed, name): folder.path / name for name in folder.files}
    return found


def settings(manifest: Manifest, setup: Setup) -> dict[str, str]:
    """All that the manifest says of one cell, by dotted key."""
    return {name: value for keys in _sections(setup) for name, value in _settings(manifest, keys).items()}


def without_private(inputs: RunInputs) -> RunInputs:
    return dataclasses.replace(inputs, groups=tuple(dataclasses.replace(group, private={}) for group in inputs.groups))


def joined(parts: Iterable[RunInputs]) -> RunInputs:
    """Of runs that have no cell in common. A group that several of them have is listed once."""
    groups: dict[str, tuple[int, InputGroup]] = {}
    cells: dict[str, tuple[int, ...]] = {}
    for part in parts:
        places = [groups.setdefault(repr(group), (len(groups), group))[0] for group in part.groups]
        cells |= {name: tuple(places[index] for index in own) for name, own in part.cells.items()}
    return RunInputs(groups=tuple(group for _, group in groups.values()), cells=cells)


class Collector:
    """It takes what the evaluation has in memory. `paths` gathers the user's files that were used."""

    def __init__(self, manifest: Manifest, evaluator: Evaluator) -> None:
        self.paths: set[Path] = set()
        self._manifest = manifest
        self._evaluator = evaluator
        self._catalogue = evaluator.inputs.catalogue
        self._groups: list[InputGroup] = []
        self._by_content: dict[str, int] = {}
        self._by_origin: dict[Hashable, tuple[int, ...]] = {}
        self._pins: dict[str, InputGroup] = {}
        self._metrics: dict[Node[Any], list[Node[Any]]] = {}
        for node in (*evaluator.finished, *evaluator.failed):
            if isinstance(node, MetricNode):
                self._metrics.setdefault(node.export, []).append(node)

    def collect(self, plans: Iterable[CellPlan]) -> RunInputs:
        cells = {plan.setup.cell.id: tuple(sorted(set(self._of_cell(plan)))) for plan in plans}
        return RunInputs(groups=tuple(self._groups), cells=cells)

    def _of_cell(self, plan: CellPlan) -> Iterator[int]:
        setup = plan.setup
        for keys in _sections(setup):
            yield from self._once(keys, functools.partial(self._of_section, keys))
        yield from self._once(plan.export, lambda: self._of_export(plan))
        if plan.runner:
            yield from self._once(plan.runner, lambda: self._of_runner(plan))
        # The images that a run needs depend on the tools that these three choose, and not on the model.
        tools = (setup.cell.revision, setup.cell.experiment, setup.cell.export)
        yield from self._once(("run", tools), lambda: self._of_lock(plan.run.requirements if plan.run else ()))

    def _once(self, origin: Hashable, make: Callable[[], Iterable[InputGroup]]) -> tuple[int, ...]:
        if origin not in self._by_origin:
            filled = (group for group in make() if group.values or group.private or group.partial)
            self._by_origin[origin] = tuple(map(self._index, filled))
        return self._by_origin[origin]

    def _index(self, group: InputGroup) -> int:
        index = self._by_content.setdefault(repr(group), len(self._groups))
        if index == len(self._groups):
            self._groups.append(group)
        return index

    def _of_section(self, keys: tuple[str, ...]) -> Iterator[InputGroup]:
        prefix = "".join(f"{key}." for key in keys)
        values = _settings(self._manifest, keys)
        yield _group("setting", values, lambda name: privacy.is_public_setting(keys[0], name.removeprefix(prefix)))

    def _of_export(self, plan: CellPlan) -> Iterator[InputGroup]:
        model = plan.setup.model
        yield InputGroup(kind="pin", values={"orchestrator": __version__})
        yield from self._of_lock(requirements_of([plan.export]))
        yield _group("file", self._hashed(data_files(plan.setup)), privacy.is_public_file)
        if not (isinstance(model, SourceModel) and isinstance(plan.export, ExportNode)):
            return
        read: dict[str, str] = {}
        for node in (plan.export, *self._metrics.get(plan.export, ())):
            if step := self._evaluator.finished.get(node):
                read |= step.record.files
            elif failure := self._evaluator.failed.get(node):
                read |= files_in(failure.reads or {})
        self.paths.update(model.root / name for name in read)
        hashes = {name: sha256[:_HASH_LENGTH] for name, sha256 in read.items()}
        group = _group("file", hashes, lambda name: privacy.is_public_file(name) or name == model.source.file)
        yield dataclasses.replace(group, partial=plan.export not in self._evaluator.finished)

    def _of_runner(self, plan: CellPlan) -> Iterator[InputGroup]:
        assert plan.runner
        yield from self._of_lock(plan.runner.requirements)
        yield InputGroup(kind="file", values=self._hashed(runner_files(plan.setup)))
        if preset := plan.setup.preset:
            variables = {f"preset variable {name}": value for name, value in preset.variables.items()}
            yield InputGroup(kind="setting", values={name: urls.without_secrets(v) for name, v in variables.items()})
        if step := self._evaluator.finished.get(plan.runner):
            sources = step.job.step.sources.items()
            parts = {path.removeprefix(f"{TREE}/"): commit for path, commit in sources if commit != step.job.commit}
            yield InputGroup(kind="pin", values={path: commit[:_HASH_LENGTH] for path, commit in parts.items()})

    def _of_lock(self, requirements: Iterable[Requirement]) -> Iterator[InputGroup]:
        for requirement in lockfile.with_bases(requirements):
            if requirement.name not in self._pins:
                self._pins[requirement.name] = self._pins_of(requirement)
            yield self._pins[requirement.name]

    def _pins_of(self, requirement: Requirement) -> InputGroup:
        """Debian's packages are hundreds, so only those that an image asks for are named."""
        versions = {}
        others = []
        for package in self._catalogue.packages(requirement):
            if package.registry == "debian" and package.name not in requirement.debs:
                others.append(package.sha256)
            else:
                versions[package.name] = package.version
        if others:
            versions[f"Debian's packages in {requirement.image}"] = digests.of_json(sorted(others))[:_HASH_LENGTH]
        return InputGroup(kind="pin", values=versions)

    def _hashed(self, paths: Mapping[str, Path]) -> dict[str, str]:
        self.paths.update(paths.values())
        return {name: self._catalogue.input_files.file(path)[:_HASH_LENGTH] for name, path in paths.items()}


def _group(kind: InputKind, values: Mapping[str, str], is_public: Callable[[str], bool]) -> InputGroup:
    public = {name: value for name, value in values.items() if is_public(name)}
    private = {name: value for name, value in values.items() if name not in public}
    withheld = digests.of_json(private)[:_HASH_LENGTH] if private else None
    return InputGroup(kind=kind, values=public, private=private, withheld=withheld)


def _sections(setup: Setup) -> list[tuple[str, ...]]:
    cell = setup.cell
    exports = [("exports", cell.export)] if setup.export else []
    return [("models", cell.model), *exports, ("experiments", cell.experiment), ("pins",)]


def _settings(manifest: Manifest, keys: tuple[str, ...]) -> dict[str, str]:
    """Those that differ from their defaults."""
    found = getattr(manifest.spec, keys[0])
    section: BaseModel = found[keys[1]] if keys[1:] else found
    written = section.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=set(_SELECTORS))
    return dict(_flattened(written, ".".join(keys)))


def _flattened(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{name}.{key}")
    else:
        items = value if isinstance(value, list) else [value]
        texts = (item if isinstance(item, str) else json.dumps(item) for item in items)
        yield name, urls.without_secrets(", ".join(texts))
