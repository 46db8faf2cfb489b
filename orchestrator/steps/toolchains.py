"""Where a tree is compiled: in an image, or natively where no image will do, as on a Mac."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.graph.node import FinishedStep, Inputs, StepNode
from orchestrator.graph.step import WATCHERS, Builder, Job, Step, guest_command, guest_module, watched
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import requirements
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.compilers import Compiler
from orchestrator.pins.releases import upstream
from orchestrator.pins.requirements import Requirement
from orchestrator.sources.parts import TREE, Parts

_TIMEOUT = 6 * 3600

PACKAGE_KINDS = ("wheel", "aar", "xcframework")


@dataclass(frozen=True, eq=False)
class Toolchain:
    """`requirement` is an image, or with a `builder` the wheels of that machine's Python environment.

    A build for Linux has a `compiler`, unless its preset brings its own.
    """

    requirement: Requirement
    ndk: Requirement | None = None
    builder: Builder | None = None
    compiler: Compiler | None = None

    def requirements(self, parts: Parts) -> list[Requirement]:
        needed = [
            *requirements.with_stages(self.requirement),
            *filter(None, [self.ndk]),
            *map(requirements.download, parts.downloads),
        ]
        if self.compiler and not self.compiler.is_in_every_image:
            needed.append(self.compiler.requirement(self.requirement.architecture))
        return needed

    def _image(self, catalogue: Catalogue) -> Recipe:
        if self.ndk:
            return catalogue.with_ndk(self.requirement, self.ndk)
        if self.compiler and not self.compiler.is_in_every_image:
            return catalogue.with_compiler(self.requirement, self.compiler)
        return catalogue.recipe(self.requirement)

    def job(
        self,
        catalogue: Catalogue,
        kind: str,
        label: str,
        parts: Parts,
        guests: Sequence[str],
        request: Mapping[str, Any],
        inputs: Mapping[str, str] = {},
    ) -> Job:
        """The first of `guests` is the program."""
        inputs = {**inputs, **catalogue.input_files.guests(*guests)}
        for download in parts.downloads:
            inputs[f"downloads/{download.name}"] = catalogue.packages(requirements.download(download))[0].sha256
        command: tuple[str, ...]
        if self.builder:
            wheels = [package for package in catalogue.packages(self.requirement) if package.name != "uv"]
            inputs |= {f"wheels/{wheel.filename}": wheel.sha256 for wheel in wheels}
            inputs |= catalogue.input_files.guests("build/native.py")
            request = {**request, "builder": dict(self.builder.identity)}
            image = ""
            command = ("build/native.py", guest_module(guests[0]))
        else:
            image = self._image(catalogue).tag
            command = guest_command(guests[0])
            if kind in WATCHERS:  # Not a package, whose build starts by copying the whole tree.
                inputs |= catalogue.input_files.guests(*WATCHERS[kind])
                command = watched(kind, parts.sources, command)
        written = [
            f"{TREE}/{path}" for path in upstream().written if f"{TREE}/{path}".rpartition("/")[0] in parts.sources
        ]
        step = Step(
            kind=kind,
            image=image,
            command=command,
            request=request,
            inputs=inputs,
            sources=parts.sources,
            writable=("/build", *written),
        )
        return Job(
            step=step, label=label, commit=parts.sources[TREE], timeout=_TIMEOUT, compiles=True, builder=self.builder
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class PackageNode(StepNode[FinishedStep]):
    """A wheel, an AAR or xcframeworks, by the revision's own scripts. `path` is its folder in the output folder."""

    kind: str
    parts: Parts
    toolchain: Toolchain
    label: str
    path: Path

    @property
    def requirements(self) -> Sequence[Requirement]:
        return self.toolchain.requirements(self.parts)

    def job(self, inputs: Inputs) -> Job:
        request = {"package": self.kind}
        return self.toolchain.job(inputs.catalogue, "package", self.label, self.parts, ("build/package.py",), request)

    def read(self, step: FinishedStep, inputs: Inputs) -> FinishedStep:
        return step
