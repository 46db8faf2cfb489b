"""The stock `executor_runner`, from a commit's tree, with whatever the experiment adds to it or leaves out."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.graph.node import FinishedStep, Inputs, Node, StepNode
from orchestrator.graph.step import Job
from orchestrator.manifest.macros import NDK
from orchestrator.manifest.own_code import OwnCode
from orchestrator.manifest.presets import Platform, Preset, switch
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.compilers import DEBIANS, Compiler
from orchestrator.pins.requirements import Requirement
from orchestrator.results import Route
from orchestrator.sources.parts import Parts
from orchestrator.steps.runner import (
    PROGRAM_GUESTS,
    SME,
    SME2,
    BuiltRunner,
    Needs,
    RunnerNode,
    features_off,
    own_inputs,
)
from orchestrator.steps.toolchains import Toolchain

# A preset file turns the runner off, and the runner needs the others.
_FOR_THE_RUNNER = (
    "EXECUTOR_RUNNER",
    "EXTENSION_DATA_LOADER",
    "EXTENSION_EVALUE_UTIL",
    "EXTENSION_FLAT_TENSOR",
    "EXTENSION_RUNNER_UTIL",
)
_FOR_THE_MODULE_API = ("EXTENSION_MODULE", "EXTENSION_NAMED_DATA_MAP", "EXTENSION_TENSOR")


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceBuild:
    """`options` are the preset's variables over those of its preset file. Without `runs`, libraries are enough.

    The stock program takes no prompt, and inputs of one size only. A runner that `needs_ours` has our own instead.
    """

    preset: Preset
    platform: Platform
    options: Mapping[str, str]
    parts: Parts
    toolchain: Toolchain
    runs: bool
    own: OwnCode = field(default_factory=OwnCode)
    needs_ours: bool = False
    route: Route = "source"

    @property
    def features_off(self) -> tuple[str, ...]:
        return features_off(self.options)

    @property
    def settings(self) -> Mapping[str, object]:
        variables = {name: value for name, value in self.preset.variables.items() if name not in (SME, SME2)}
        plain = {name: value if switch(value) is None else switch(value) for name, value in variables.items()}
        return {
            **plain,
            **{f"${name}": value for name, value in self.preset.environment.items()},
            **self.parts.replaced,
            "compiler": self.toolchain.compiler and self.toolchain.compiler.name,
        }

    @property
    def requirements(self) -> list[Requirement]:
        return self.toolchain.requirements(self.parts)

    def job(self, catalogue: Catalogue, label: str, needs: Needs | None) -> Job:
        request: dict[str, object] = {
            "system": self.platform.system,
            "machine": self.platform.machine,
            "generator": self.preset.generator,
            "defaults": self._defaults(is_selective=bool(needs)) | self.parts.variables,
            "variables": self._variables(),
            "overrides": sorted(self.preset.overrides),
            "environment": dict(self.preset.environment),
            "runs": self.runs,
        }
        files = {name: catalogue.input_files.file(path) for name, path in self.preset.files.items()}
        guests = ["build/source.py", "build/link.py"]
        if self.own.files or self.needs_ours or needs:
            is_ours = self.needs_ours and not self.own.program
            guests += ["build/own_runner.cmake", *(PROGRAM_GUESTS if is_ours else ())]
            files |= own_inputs(self.own, catalogue)
            request |= {"own": self.own.request, "ours": is_ours, "needs": needs.request if needs else None}
        return self.toolchain.job(catalogue, "runner", label, self.parts, guests, request, files)

    def _variables(self) -> dict[str, str]:
        """The preset's, with the compiler's flags added. Where that variable is set, CMake ignores LDFLAGS."""
        variables = dict(self.preset.variables)
        compiler = self.toolchain.compiler
        if compiler and compiler.linker_flags:
            own = variables.get("CMAKE_EXE_LINKER_FLAGS", self.preset.environment.get("LDFLAGS", ""))
            variables["CMAKE_EXE_LINKER_FLAGS"] = f"{compiler.linker_flags} {own}".strip()
        return variables

    def _defaults(self, is_selective: bool) -> dict[str, str]:
        has_own_main = self.own.program or self.needs_ours
        options = [*_FOR_THE_RUNNER, *(_FOR_THE_MODULE_API if has_own_main else ())]
        preset_has_it = switch(self.preset.variables.get("EXECUTORCH_BUILD_EXECUTOR_RUNNER", "OFF"))
        has_runner = self.runs or self.own.files or is_selective or preset_has_it
        defaults = {f"EXECUTORCH_BUILD_{name}": "ON" for name in options if has_runner}
        defaults["CMAKE_BUILD_TYPE"] = "Release"  # ExecuTorch's own default is Debug, which is no use for a timing.
        if self.platform.system == "android":
            return defaults | {
                "CMAKE_TOOLCHAIN_FILE": f"{NDK}/build/cmake/android.toolchain.cmake",
                "ANDROID_ABI": "arm64-v8a",
            }
        if self.platform.system == "linux" and "CMAKE_TOOLCHAIN_FILE" not in self.preset.variables:
            # CMake takes the processor only along with the system, and leaves it empty with the system alone.
            defaults |= {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": self.platform.machine}
            # A preset that names a compiler for one language gets Debian's for the other.
            defaults |= (self.toolchain.compiler or Compiler(DEBIANS, self.platform.machine)).variables
        return defaults


@dataclass(frozen=True, eq=False)
class LibrariesNode(StepNode[BuiltRunner]):
    """The runner's build with every library, and CMake's install tree. Its own compiles only what it links."""

    runner: RunnerNode

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return [self.runner]

    def job(self, inputs: Inputs) -> Job:
        job = self.runner.job(inputs)
        step = dataclasses.replace(job.step, request={**job.step.request, "installs": True})
        return dataclasses.replace(job, step=step, label=f"{job.label} libraries")

    def read(self, step: FinishedStep, inputs: Inputs) -> BuiltRunner:
        return self.runner.read(step, inputs)
