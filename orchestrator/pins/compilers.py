"""The compilers of a Linux runner from source. All but Debian's own are conda-forge's, which has every version."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from orchestrator.imaging.contents import Architecture
from orchestrator.pins import requirements
from orchestrator.pins.lockfile import Lock
from orchestrator.pins.requirements import Requirement

DEFAULT = "gcc-14"  # ExecuTorch's CI tests it. Debian's crashes on KleidiAI.
DEBIANS = "gcc-12"  # It is in every `source` image, and builds the tools that run during a build.
_GLIBC = "2.28"  # The oldest that a runner starts on, as for ExecuTorch's wheels.
_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def default(lock: Lock, is_fixed: bool) -> str:
    """A lock that cannot change, and has a `source` image but no other compiler, gets the one that it does hold."""
    images = {name.split("/")[1] for name in lock.sections if "/" in name}
    if is_fixed and "source" in images and "compiler" not in images:
        return DEBIANS
    return DEFAULT


@dataclass(frozen=True)
class Compiler:
    """`name` is as in `pins`, and `machine` is what it compiles for."""

    name: str
    machine: str
    folder = "/opt/compiler"

    @property
    def is_in_every_image(self) -> bool:
        return self.name == DEBIANS

    @property
    def is_clang(self) -> bool:
        return self.name.startswith("clang-")

    @property
    def triple(self) -> str:
        return f"{self.machine}-conda-linux-gnu"

    @property
    def sysroot(self) -> str:
        return f"{self.folder}/{self.triple}/sysroot"

    @property
    def c(self) -> str:
        return self._program("clang" if self.is_clang else "gcc")

    @property
    def cxx(self) -> str:
        return self._program("clang++" if self.is_clang else "g++")

    @property
    def variables(self) -> dict[str, str]:
        """For CMake. Not CC and CXX: flatc and flatcc are built too, with the default compiler, to run here."""
        programs = {"CMAKE_C_COMPILER": self.c, "CMAKE_CXX_COMPILER": self.cxx}
        if self.is_in_every_image:
            return programs
        return programs | {"CMAKE_SYSROOT": self.sysroot}

    @property
    def linker_flags(self) -> str:
        """A board's own C++ library is older than this compiler's."""
        return "" if self.is_in_every_image else "-static-libstdc++ -static-libgcc"

    def requirement(self, host: Architecture) -> Requirement:
        platform = _CONDA_PLATFORMS[self.machine]
        gcc = DEFAULT if self.is_clang else self.name  # Clang uses its C++ library and its linker.
        packages = [f"gxx_impl_{platform} {gcc.removeprefix('gcc-')}.*", f"sysroot_{platform} {_GLIBC}.*"]
        if self.is_clang:
            packages.append(self.name)
        plain = requirements.image("compiler", host)
        return dataclasses.replace(plain, name=f"{plain.name}/{self.name}/{self.machine}", conda=tuple(packages))

    def _program(self, name: str) -> str:
        if self.is_in_every_image:
            return f"{self.machine}-linux-gnu-{name}"
        return f"{self.folder}/bin/{self.triple}-{name}"
