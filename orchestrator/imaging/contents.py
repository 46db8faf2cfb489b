"""What goes into each image: the files of `images/`."""

from __future__ import annotations

import functools
import platform
from typing import Literal

from pydantic import Field

from orchestrator import places
from orchestrator.errors import InfrastructureError
from orchestrator.manifest.document import read_yaml
from orchestrator.manifest.schema import Section

Architecture = Literal["amd64", "arm64"]

# Engines and Debian say the first; compilers, wheels and CMake say the second.
MACHINES: dict[Architecture, str] = {"amd64": "x86_64", "arm64": "aarch64"}


class DebianSource(Section):
    """One file of a source package. `file` is its path on a mirror."""

    name: str
    version: str
    file: str
    sha256: str
    size: int


class Contents(Section):
    release: str
    """The Debian release of the image and of its base."""
    on: str | None = None
    """The image that it adds to, if not the base."""
    completes: bool = False
    """Whether it installs that image's Debian packages again, for the files that were left out there."""
    architecture: Architecture | None = None
    """Set when the image cannot follow the host."""
    otherwise: str | None = None
    """The image that a host of another architecture uses in its place. Without one, that host emulates this one."""
    sources: list[DebianSource] = Field(default=[])
    """They go into the context's folder `sources`."""
    debs: list[str] = Field(default=[])
    """Debian packages, each optionally followed by the architectures that need it: `name [amd64]`."""
    wheels: list[str] = Field(default=[])
    python: str | None = None
    """The version of a Python from `conda`, which the wheels are then for."""
    shared: list[str] = Field(default=[])
    """Globs of the wheels that go into the `torch` image below this one, which revisions share."""
    shared_cuda: list[str] = Field(default=[])
    """The same, for when torch is not the CPU build."""
    conda: list[str] = Field(default=[])
    without: list[str] = Field(default=[])
    """Wheels and conda packages that the above declare but no step uses."""
    imports: list[str] = Field(default=[])
    """Modules whose import the build proves."""
    stages: list[str] = Field(default=[])
    """Other images that the Dockerfile builds in."""
    guests: list[str] = Field(default=[])
    """Files of `guest/` to put in the build context."""

    def debs_for(self, architecture: str) -> list[str]:
        entries = (entry.partition(" ") for entry in self.debs)
        return [name for name, _, only in entries if not only or architecture in only.strip("[]").split()]


@functools.cache
def contents(image: str) -> Contents:
    return read_yaml(places.shipped("images") / f"{image}.yaml").validated(Contents)


def architecture_of(machine: str) -> Architecture | None:
    names = (architecture for architecture, other in MACHINES.items() if machine.lower() in (architecture, other))
    return next(names, None)


def host_architecture() -> Architecture:
    if found := architecture_of(platform.machine()):
        return found
    raise InfrastructureError(f"this host is {platform.machine()}", "Use an x86-64 or arm64 host.")
