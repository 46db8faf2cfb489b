"""A runner on a release's prebuilt libraries, for a preset that they can honour in full."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.graph.step import Job, Step, guest_command
from orchestrator.imaging.contents import MACHINES, Architecture, architecture_of
from orchestrator.manifest.own_code import OwnCode
from orchestrator.manifest.presets import Platform, Preset, switch
from orchestrator.pins import requirements
from orchestrator.pins.catalogue import Catalogue, image_requirements
from orchestrator.pins.requirements import Requirement
from orchestrator.results import Route
from orchestrator.steps.runner import PROGRAM_GUESTS, SME, SME2, Needs, features_off, own_inputs

_ALWAYS = ("executorch", "executorch_etdump", "executorch_threadpool", "executorch_kernels_optimized")
# Switches that leave a library out. As in CMake, they are off unless set.
_LIBRARIES = {
    "EXECUTORCH_BUILD_XNNPACK": "executorch_backend_xnnpack",
    "EXECUTORCH_BUILD_KERNELS_QUANTIZED": "executorch_kernels_quantized",
}
# Switches that hide CPU features from XNNPACK, with their bits in AT_HWCAP2.
_FEATURES = {SME: 1 << 23, SME2: 1 << 37 | 1 << 38}
# How the libraries were built. A preset can only agree.
_BUILT_WITH: dict[str, str | bool] = {
    "CMAKE_BUILD_TYPE": "release",
    "CMAKE_SYSTEM_NAME": "linux",
    "EXECUTORCH_BUILD_DEVTOOLS": True,
    "EXECUTORCH_BUILD_EXECUTOR_RUNNER": True,
    "EXECUTORCH_BUILD_KERNELS_OPTIMIZED": True,
    "EXECUTORCH_ENABLE_EVENT_TRACER": True,
    "EXECUTORCH_ENABLE_LOGGING": True,
    "EXECUTORCH_XNNPACK_ENABLE_KLEIDI": True,
}
_TIMEOUT = 1800


def obstacle(preset: Preset) -> str | None:
    """The first setting that needs a build from source. None is ever ignored."""
    for name, value in preset.variables.items():
        if name in _LIBRARIES or name in _FEATURES:
            honoured = switch(value) is not None
        elif name == "CMAKE_SYSTEM_PROCESSOR":
            honoured = architecture_of(value) is not None
        else:
            honoured = name in _BUILT_WITH and _BUILT_WITH[name] in (value.lower(), switch(value))
        if not honoured:
            return name
    if preset.on_mac:
        return "a Mac"
    return "the preset's environment" if preset.environment else None


@dataclass(frozen=True)
class SdkBuild:
    version: str
    commit: str
    host: Architecture
    preset: Preset
    own: OwnCode = field(default_factory=OwnCode)
    route: Route = "sdk"

    @property
    def platform(self) -> Platform:
        return self.preset.platform(MACHINES[self.host])

    @property
    def features_off(self) -> tuple[str, ...]:
        return features_off(self.preset.variables)

    @property
    def settings(self) -> Mapping[str, bool]:
        return {name: bool(switch(self.preset.variables.get(name, ""))) for name in _LIBRARIES}

    @property
    def requirements(self) -> list[Requirement]:
        return [*image_requirements("toolchain", self.host), *self._sdks]

    @property
    def _sdks(self) -> list[Requirement]:
        """The host's own, too: it is the one that can be asked what it registers."""
        architectures = dict.fromkeys((self.host, architecture_of(self.platform.machine) or self.host))
        return [requirements.sdk(self.version, architecture) for architecture in architectures]

    def job(self, catalogue: Catalogue, label: str, needs: Needs | None) -> Job:
        inputs = catalogue.input_files.guests(
            "build/sdk.py", "build/registry.cpp", "build/hide_features.cpp", *PROGRAM_GUESTS
        )
        inputs |= own_inputs(self.own, catalogue)
        for requirement in self._sdks:
            inputs[f"sdk-{MACHINES[requirement.architecture]}.whl"] = catalogue.packages(requirement)[0].sha256
        step = Step(
            kind="runner",
            image=catalogue.image("toolchain").tag,
            command=guest_command("build/sdk.py"),
            request={
                "machine": self.platform.machine,
                "libraries": [*_ALWAYS, *(library for name, library in _LIBRARIES.items() if self.settings[name])],
                "own": self.own.request,
                "needs": needs.request if needs else None,
                "hidden_hwcap2": sum(
                    _FEATURES[name] for name in self.features_off if self.platform.machine == "aarch64"
                ),
            },
            inputs=inputs,
        )
        return Job(step=step, label=label, commit=self.commit, timeout=_TIMEOUT)
