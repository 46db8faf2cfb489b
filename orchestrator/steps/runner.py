"""The runner step, by any route: what a build must offer, what it makes, and that as an image."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from orchestrator.errors import Failure
from orchestrator.formats.pte import Program
from orchestrator.graph.node import FinishedStep, Inputs, Node, NotCached, StepNode
from orchestrator.graph.step import Job
from orchestrator.imaging import recipes
from orchestrator.imaging.contents import architecture_of
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.own_code import OwnCode
from orchestrator.manifest.presets import Platform, switch
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.results import Footprint, Route
from orchestrator.steps import products
from orchestrator.steps.export import PteNode
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record

PROGRAM = "root/runner/executor_runner"
PROGRAM_GUESTS = ("build/runner.cpp", "build/generation.h")  # Our own program, for where the stock one will not do.
SME = "XNNPACK_ENABLE_ARM_SME"
SME2 = "XNNPACK_ENABLE_ARM_SME2"


class Traits(Protocol):
    """What is known of a runner before it is built."""

    @property
    def route(self) -> Route: ...

    @property
    def platform(self) -> Platform: ...

    @property
    def features_off(self) -> tuple[str, ...]:
        """Those of SME and SME2 that it turns off."""

    @property
    def settings(self) -> Mapping[str, object]:
        """All else in which it can differ from the other side of a comparison."""

    @property
    def requirements(self) -> list[Requirement]: ...


class Build(Traits, Protocol):
    """One way to one runner, which is the same for every model."""

    def job(self, catalogue: Catalogue, label: str, needs: Needs | None) -> Job:
        """With `needs`, the runner is selective."""


@dataclass(frozen=True)
class Needs:
    """What a selective build must keep. Until its programs are exported that is not `known`, and it keeps all."""

    known: bool
    backends: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()

    @classmethod
    def of(cls, programs: Sequence[Program] | None) -> Needs:
        backends = {name for program in programs or () for name in program.backends}
        operators = {name for program in programs or () for name in program.operators}
        return cls(programs is not None, tuple(sorted(backends)), tuple(sorted(operators)))

    @property
    def request(self) -> dict[str, object]:
        return {"known": self.known, "backends": [*self.backends], "operators": [*self.operators]}


def own_inputs(own: OwnCode, catalogue: Catalogue) -> dict[str, str]:
    return {f"own/{name}": catalogue.input_files.file(path) for name, path in own.files.items()}


@dataclass(frozen=True, kw_only=True)
class BuiltRunner:
    """`files` lie under `root/`: the runner and every library that it loads, for Linux as a whole root file system.

    `registered` is None where only the runner's own bytes can tell. `image` is the one that it needs to run in, if any.
    Firmware with a `banner` prints it when it boots, and no other firmware does.
    """

    commit: str
    files: Mapping[str, Blob]
    installed: Mapping[str, Blob]
    registered: frozenset[str] | None
    traces: bool
    logs_kernels: bool
    stripped_size: int | None
    toolchain: Mapping[str, str]
    notes: tuple[str, ...]
    image: str | None
    footprint: Footprint | None = None
    banner: str | None = None
    saved_size: int | None = None

    def lacks(self, names: Iterable[str], blobs: Blobs) -> list[str]:
        """Backends and operators register under their names, so a name that is nowhere in a runner is not in it."""
        missing = set(names) - (self.registered or set())
        for path, blob in self.files.items() if self.registered is None else ():
            if missing and blob.size and path.startswith("root/runner/"):
                with (
                    blobs.path(blob.sha256).open("rb") as file,
                    mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
                ):
                    missing = {name for name in missing if data.find(name.encode() + b"\0") < 0}
        return sorted(missing)


def features_off(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Both are on unless set."""
    return tuple(name for name in (SME, SME2) if not switch(variables.get(name, "ON")))


def has_sme2(build: Traits) -> bool:
    return build.platform.machine == "aarch64" and SME2 not in build.features_off


def built(record: Record, blobs: Blobs, commit: str) -> BuiltRunner:
    result = products.result(record, blobs)
    return BuiltRunner(
        commit=commit,
        files={name: blob for name, blob in record.outputs.items() if name.startswith("root/")},
        installed={name: blob for name, blob in record.outputs.items() if name.startswith("install/")},
        registered=frozenset([*result["backends"], *result["operators"]]) if "operators" in result else None,
        traces=result.get("traces", True),
        logs_kernels=result.get("logs_kernels", False),
        stripped_size=result.get("stripped_size"),
        toolchain=result.get("toolchain", {}),
        notes=tuple(result.get("notes", ())),
        image=record.declared["image"] if result.get("needs_image") else None,
        footprint=Footprint(kind="linked", **result["footprint"]) if "footprint" in result else None,
        banner=result.get("banner"),
        saved_size=result.get("saved_size"),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class RunnerNode(StepNode[BuiltRunner]):
    """`path` is the program's, in the output folder. `exports` are those that the build is made for."""

    build: Traits
    preset: str
    label: str
    path: Path
    exports: Sequence[PteNode] = ()

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return self.exports

    @property
    def requirements(self) -> Sequence[Requirement]:
        return self.build.requirements

    def read(self, step: FinishedStep, inputs: Inputs) -> BuiltRunner:
        return built(step.record, inputs.blobs, step.job.commit)


@dataclass(frozen=True, kw_only=True, eq=False)
class PlainRunnerNode(RunnerNode):
    """A runner that takes any .pte as a file. With `exports` it is selective, and links only what those need."""

    build: Build

    def job(self, inputs: Inputs) -> Job:
        needs = Needs.of(self._programs(inputs)) if self.exports else None
        return self.build.job(inputs.catalogue, self.label, needs)

    def _programs(self, inputs: Inputs) -> list[Program] | None:
        """None while any is yet to be exported. An export that fails is its own cells' fault, and no other's."""
        programs = []
        try:
            for export in self.exports:
                with suppress(Failure):
                    programs.append(inputs[export].program)
        except NotCached:
            return None
        return programs or [inputs[self.exports[0]].program]


def image(runner: BuiltRunner, preset: str, platform: Platform) -> Recipe | None:
    """The finished runner, copied into an image. None for one that no container can hold."""
    architecture = architecture_of(platform.machine)
    if runner.image or not runner.files or not architecture or platform.system not in ("linux", "android"):
        return None
    return Recipe(
        name=f"runner-{preset}",
        architecture=architecture,
        dockerfile=recipes.render("runner", commit=runner.commit, preset=preset, toolchain=None),
        packages=(),
        files={name: blob.sha256 for name, blob in runner.files.items()},
        parents=(),
        commit=runner.commit,
    )


def self_building_image(job: Job, preset: str, catalogue: Catalogue) -> Recipe:
    """The same image for a plain `docker build`, which has no step before it to do the compiling."""
    toolchain = catalogue.by_tag(job.step.image)
    inputs = {**job.step.inputs, "request.json": catalogue.input_files.json(job.step.request)}
    dockerfile = recipes.render("runner", commit=job.commit, preset=preset, toolchain=toolchain, step=job.step)
    return Recipe(
        name=f"runner-{preset}",
        architecture=toolchain.architecture,
        dockerfile=dockerfile,
        packages=(),
        files={f"in/{name}": sha256 for name, sha256 in inputs.items()},
        parents=(toolchain,),
        commit=job.commit,
    )
