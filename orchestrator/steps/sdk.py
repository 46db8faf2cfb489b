"""What a preset means for a runner on a release's prebuilt libraries. No variable is ever ignored."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.errors import InputError, Location
from orchestrator.imaging.contents import MACHINES, Architecture, architecture_of
from orchestrator.manifest.presets import Preset, switch

_ALWAYS = ("executorch", "executorch_etdump", "executorch_threadpool", "executorch_kernels_optimized")
# Switches that leave a library out. As in CMake, they are off unless set.
LIBRARIES = {
    "EXECUTORCH_BUILD_XNNPACK": "executorch_backend_xnnpack",
    "EXECUTORCH_BUILD_KERNELS_QUANTIZED": "executorch_kernels_quantized",
}
# Switches that hide CPU features from XNNPACK, with their bits in AT_HWCAP2. They are on unless set.
FEATURES = {"XNNPACK_ENABLE_ARM_SME": 1 << 23, "XNNPACK_ENABLE_ARM_SME2": 1 << 37 | 1 << 38}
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
_PROCESSOR = "CMAKE_SYSTEM_PROCESSOR"


@dataclass(frozen=True)
class SdkBuild:
    architecture: Architecture
    libraries: tuple[str, ...]
    features_off: tuple[str, ...]

    @property
    def machine(self) -> str:
        return MACHINES[self.architecture]

    @property
    def sme2(self) -> bool:
        return self.architecture == "arm64" and "XNNPACK_ENABLE_ARM_SME2" not in self.features_off

    @property
    def without_sme(self) -> bool:
        return set(self.features_off) == set(FEATURES)


def build_for(preset: Preset, host: Architecture, at: Location) -> SdkBuild:
    variables = preset.variables
    for name, value in variables.items():
        if name in LIBRARIES or name in FEATURES:
            honoured = switch(value) is not None
        elif name == _PROCESSOR:
            honoured = architecture_of(value) is not None
        else:
            honoured = name in _BUILT_WITH and _BUILT_WITH[name] in (value.lower(), switch(value))
        if not honoured:
            raise InputError(
                f"a release's prebuilt libraries cannot honour {name}={value}, set for preset '{preset.name}'",
                f"Remove it. What can be switched ON or OFF: {', '.join([*LIBRARIES, *FEATURES])}.",
                at,
            )
    architecture = architecture_of(variables.get(_PROCESSOR, host)) or host
    return SdkBuild(
        architecture=architecture,
        libraries=(*_ALWAYS, *(library for name, library in LIBRARIES.items() if switch(variables.get(name, "")))),
        features_off=tuple(
            name for name in FEATURES if architecture == "arm64" and not switch(variables.get(name, "ON"))
        ),
    )
