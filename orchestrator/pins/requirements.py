"""What one section of the lock is asked to hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator import digests
from orchestrator.imaging.contents import MACHINES, Architecture, contents
from orchestrator.imaging.recipes import Package
from orchestrator.manifest.assets import Hub

SEGMENT = r"[\w][\w.+~%:!-]*"  # No `..`, and nothing that a shell or a URL would act on.
PATH = rf"({SEGMENT}/)*{SEGMENT}"

# What a wheel or a conda package may assume of each Debian release: its Python and its glibc.
PLATFORMS = {"bookworm": ("3.11", "2.36"), "trixie": ("3.13", "2.40")}  # Trixie has 2.41, which uv lacks.


@dataclass(frozen=True)
class Download:
    """A vendor's archive. Without `sha256`, the lock takes that of the first download, which `md5` must match."""

    name: str
    version: str
    url: str
    sha256: str | None
    size: int = 0
    md5: str | None = None


@dataclass(frozen=True)
class Interpreter:
    """The Python that wheels must suit. `baseline` is the version of glibc, or of macOS."""

    version: str
    system: str
    machine: str
    baseline: str


@dataclass(frozen=True)
class Requirement:
    """`debs` go on top of those of `base`. `lone_wheel` is taken without its dependencies.

    `torch`, `torchao` and `tools` hold whatever other wheels declare. Those named in `nearest` may be replaced by the
    nearest version that is available. `native` is the Python of a machine on which no image is used, and `python` the
    version of one that replaces Debian's. `proves` are modules to import beside the image's own.

    One that `extends` its base keeps that one's wheels, which it is told of as `held` when it is resolved.
    `files` are the names and hashes of the user's own, which need no resolving.
    """

    name: str
    architecture: Architecture
    release: str
    image: str | None = None
    base: Requirement | None = None
    debs: tuple[str, ...] = ()
    debian_sources: tuple[Package, ...] = ()
    wheels: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    torch: str | None = None
    torchao: str | None = None
    nearest: tuple[str, ...] = ()
    lone_wheel: str | None = None
    downloads: tuple[Download, ...] = ()
    native: Interpreter | None = None
    tools: tuple[tuple[str, str], ...] = ()
    python: str | None = None
    proves: tuple[str, ...] = ()
    extends: bool = False
    held: tuple[tuple[str, str], ...] = ()
    hub: Hub | None = None
    files: tuple[tuple[str, str], ...] = ()

    @property
    def pins(self) -> dict[str, str]:
        return {
            name: version
            for name, version in (("torch", self.torch), ("torchao", self.torchao), *self.tools)
            if version
        }

    @property
    def interpreter(self) -> Interpreter:
        if self.native:
            return self.native
        python, glibc = PLATFORMS[self.release]
        return Interpreter(self.python or python, "linux", MACHINES[self.architecture], glibc)

    def lines(self) -> list[str]:
        """The request as the lock shows it. A section with other lines is stale."""
        parts = {
            "release": [self.release] if self.release else [],
            "python": [self.python] if self.python else [],
            "deb": self.debs,
            "source": [f"{source.name} {source.version} {source.sha256}" for source in self.debian_sources],
            "wheel": [*self.wheels, *(f"{name}=={version}" for name, version in self.pins.items())],
            "or nearest": self.nearest,
            "lone wheel": [self.lone_wheel] if self.lone_wheel else [],
            "conda": self.conda,
            "without": self.without,
            "download": [
                f"{download.name} {download.version} {download.sha256 or download.md5 or 'unchecked'}"
                for download in self.downloads
            ],
            "hub": [f"{self.hub.repository}@{self.hub.revision}", *self.hub.files] if self.hub else [],
            "task": [self.hub.task + " with its code" * self.hub.with_code] if self.hub and self.hub.task else [],
            "file": [f"{name} {sha256}" for name, sha256 in self.files],
        }
        return [f"{kind} {item}" for kind, items in parts.items() for item in items]


@dataclass(frozen=True)
class Python:
    """The Python packages that a revision adds to an image."""

    torch: str | None = None
    torchao: str | None = None
    nearest: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    tools: tuple[tuple[str, str], ...] = ()

    def added_to(self, requirement: Requirement, variant: str = "") -> Requirement:
        pins = "".join(f"/{name}-{version}" for name in ("torch", "torchao") if (version := getattr(self, name)))
        pins += "".join(f"/{name}-{version}" for name, version in self.tools)
        # Requests that differ must not share a section, or each would make it stale for the other.
        rest = f"/{digests.of_json([self.wheels, self.nearest])[:8]}" if self.wheels or self.nearest else ""
        return dataclasses.replace(
            requirement,
            name=f"{requirement.name}{variant}{pins}{rest}",
            wheels=(*requirement.wheels, *self.wheels),
            torch=self.torch,
            torchao=self.torchao,
            nearest=self.nearest,
            tools=(*requirement.tools, *self.tools),
        )


def base(release: str, architecture: Architecture) -> Requirement:
    debs = tuple(contents("base").debs_for(architecture))
    return Requirement(f"{architecture}/base/{release}", architecture, release, "base", debs=debs)


def image(name: str, host: Architecture, release: str | None = None) -> Requirement:
    """On `release`, if that is not the image's own."""
    declared = contents(name)
    if declared.otherwise and declared.architecture != host:
        return image(declared.otherwise, host, release)
    architecture = declared.architecture or host
    release = release or declared.release
    if name == "base":
        return base(release, architecture)
    return Requirement(
        name=f"{architecture}/{name}" + f"/{release}" * (release != declared.release),
        architecture=architecture,
        release=release,
        image=name,
        base=image(declared.on, architecture, release) if declared.on else base(release, architecture),
        debs=tuple(declared.debs_for(architecture)),
        debian_sources=tuple(Package("debian", **dict(source)) for source in declared.sources),
        wheels=tuple(declared.wheels),
        conda=tuple(declared.conda),
        without=tuple(declared.without),
        python=declared.python,
    )


def layer(name: str, below: Requirement, archives: Sequence[Download] = ()) -> Requirement:
    """An image on one that a revision has a say in, with vendors' archives."""
    which = "".join(f"/{digests.of_json(dataclasses.astuple(archive))[:8]}" for archive in archives)
    plain = image(name, below.architecture, below.release)
    return dataclasses.replace(plain, name=f"{below.name}/{name}{which}", base=below, downloads=tuple(archives))


def packages(below: Requirement, specifiers: Sequence[str]) -> Requirement:
    """A model's own, on an export image."""
    plain = layer("packages", below)
    wheels = sorted(set(specifiers))
    name = f"{plain.name}/{digests.of_json(wheels)[:8]}"
    return dataclasses.replace(plain, name=name, wheels=(*plain.wheels, *wheels), extends=True)


def hub(weights: Hub) -> Requirement:
    which = f"/{digests.of_json(weights.files)[:8]}" if weights.files else ""
    which += f"/{weights.task}" * bool(weights.task) + "+code" * weights.with_code
    return Requirement(f"any/hub/{weights.repository}@{weights.revision}{which}", "amd64", "", hub=weights)


def folder(name: str, files: Mapping[str, str]) -> Requirement:
    which = digests.of_json(sorted(files))[:8]
    return Requirement(f"any/folder/{name}/{which}", "amd64", "", files=tuple(sorted(files.items())))


def with_stages(requirement: Requirement) -> list[Requirement]:
    """All that must be locked for an image, the images that it is built in included."""
    stages: Sequence[str] = contents(requirement.image).stages if requirement.image else ()
    return [
        *(needed for stage in stages for needed in with_stages(image(stage, requirement.architecture))),
        requirement,
    ]


def release_export(version: str, host: Architecture, python: Python) -> Requirement:
    plain = image("export", host)
    return python.added_to(dataclasses.replace(plain, wheels=(*plain.wheels, f"executorch=={version}")), f"/v{version}")


def sdk(version: str, architecture: Architecture, release: str | None = None) -> Requirement:
    usual = contents("toolchain").release
    name = f"{architecture}/sdk/v{version}" + f"/{release}" * (release not in (None, usual))
    return Requirement(name, architecture, release or usual, lone_wheel=f"executorch=={version}")


def download(archive: Download) -> Requirement:
    """It is the same file for any host."""
    name = f"any/{archive.name}/{archive.version}/{digests.of_json([archive.url, archive.sha256])[:8]}"
    return Requirement(name, "amd64", "", downloads=(archive,))


def native(interpreter: Interpreter, python: Python) -> Requirement:
    name = f"{interpreter.system}-{interpreter.machine}/native/python-{interpreter.version}"
    return python.added_to(Requirement(name, "amd64", "", wheels=tuple(contents("source").wheels), native=interpreter))
