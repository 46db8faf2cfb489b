"""What one section of the lock is asked to hold."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.imaging.contents import Architecture, contents

# What a wheel or a conda package may assume of each Debian release: its Python and its glibc.
PLATFORMS = {"bookworm": ("3.11", "2.36")}


@dataclass(frozen=True)
class Want:
    """`debs` go on top of those of `base`. `lone_wheel` is taken without its dependencies."""

    name: str
    architecture: Architecture
    release: str
    base: Want | None = None
    debs: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    torch: str | None = None
    lone_wheel: str | None = None

    def lines(self) -> list[str]:
        """The request as the lock shows it. A section with other lines is stale."""
        parts = {
            "release": [self.release],
            "deb": self.debs,
            "wheel": [*self.wheels, *([f"torch=={self.torch}"] if self.torch else [])],
            "lone wheel": [self.lone_wheel] if self.lone_wheel else [],
            "conda": self.conda,
            "without": self.without,
        }
        return [f"{kind} {item}" for kind, items in parts.items() for item in items]


def base(release: str, architecture: Architecture) -> Want:
    debs = tuple(contents("base").debs_for(architecture))
    return Want(f"{architecture}/base/{release}", architecture, release, debs=debs)


def image(name: str, host: Architecture, executorch: str | None = None, torch: str | None = None) -> Want:
    declared = contents(name)
    architecture = declared.architecture or host
    if name == "base":
        return base(declared.release, architecture)
    return Want(
        name=f"{architecture}/{name}" + (f"/v{executorch}/torch-{torch}" if executorch else ""),
        architecture=architecture,
        release=declared.release,
        base=base(declared.release, architecture),
        debs=tuple(declared.debs_for(architecture)),
        wheels=(*declared.wheels, *([f"executorch=={executorch}"] if executorch else [])),
        conda=tuple(declared.conda),
        without=tuple(declared.without),
        torch=torch,
    )


def sdk(version: str, architecture: Architecture) -> Want:
    name, release = f"{architecture}/sdk/v{version}", contents("toolchain").release
    return Want(name, architecture, release, lone_wheel=f"executorch=={version}")
