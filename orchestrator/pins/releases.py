"""What `images/` records about ExecuTorch: its releases, its repository, and Arm's platforms."""

from __future__ import annotations

import functools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version
from pydantic import RootModel

from orchestrator import places
from orchestrator.errors import InfrastructureError, InputError, Location
from orchestrator.manifest.document import read_yaml
from orchestrator.manifest.schema import Section
from orchestrator.pins.requirements import Download


class _Known(Section):
    torch: str
    sdk: bool
    tools: dict[str, str]
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Release:
    revision: str
    own_torch: str | None  # None for a release newer than our table.
    sdk: bool = True

    @property
    def version(self) -> str:
        return self.revision.removeprefix("v")

    def lacks(self, feature: str) -> bool:
        """As far as is known. Of a newer release, only its export can tell."""
        return self.revision in _known() and feature in _known()[self.revision].lacks

    def own(self, tool: str) -> str | None:
        """The version of one of Arm's tools that it was released with."""
        return _known()[self.revision].tools.get(tool) if self.revision in _known() else None


@functools.cache
def _known() -> dict[str, _Known]:
    return read_yaml(places.shipped("images") / "releases.yaml").validated(RootModel[dict[str, _Known]]).root


def published() -> list[str]:
    return list(_known())


def release(revision: str, torch_is_pinned: bool, has_source: bool, at: Location | None) -> Release | None:
    """None for a name to look up in git. Without a `source` of the user's, a mistyped release is caught here."""
    known = _known()
    if revision in known:
        return Release(revision, known[revision].torch, known[revision].sdk)
    if not re.fullmatch(r"v\d{1,4}\.\d{1,4}\.\d{1,4}", revision, re.ASCII):
        return None
    is_newer = Version(revision) > max(map(Version, known))
    if is_newer and torch_is_pinned:
        return Release(revision, None)
    if has_source:
        return None
    newer = " For a newer release's wheel, name its torch: `pins: {torch: VERSION}`." * is_newer
    remedy = f"Use one of {', '.join(known)}, or tags/{revision} to build that tag from source.{newer}"
    raise InputError(f"unknown release '{revision}'", remedy, at)


def commit_of(wheel: Path) -> str:
    """The commit that the wheel was built from, which is not always its tag's."""
    with zipfile.ZipFile(wheel) as archive:
        found = re.search(rb"git_version.*['\"]([0-9a-f]{40})['\"]", archive.read("executorch/version.py"))
    if not found:
        raise InfrastructureError("this executorch wheel records no commit", "Use an official release's wheel.")
    return found[1].decode()


class _Archive(Section):
    size: int
    sha256: str


class Upstream(Section):
    url: str
    flatc: str
    presets: list[str]
    submodules: list[str]
    submodules_by_option: dict[str, list[str]]
    written: list[str]
    ndk_url: str
    ndks: dict[str, _Archive]

    def ndk(self, version: str) -> Download:
        known = self.ndks.get(version)
        url = self.ndk_url.format(version=version)
        return Download("ndk", version, url, known.sha256 if known else None, known.size if known else 0)


@functools.cache
def upstream() -> Upstream:
    return read_yaml(places.shipped("images") / "upstream.yaml").validated(Upstream)


class Board(Section):
    npus: list[str]
    simulator: str
    flash: int
    ram: int


class FvpSpec(Section):
    corstone: int
    program: str
    cpu: str
    sram: int
    macs: str
    parameters: list[str]
    zephyr: list[str]


class Arm(Section):
    boards: dict[str, Board]
    fvps: dict[str, FvpSpec]
    zephyr_url: str
    zephyr_modules: list[str]
    zephyr_samples: list[str]
    zephyr_sdk_url: str
    ethos_u_parts: list[str]
    storage: dict[str, str]
    sha256: dict[str, str]

    def addresses(self, url: str) -> list[str]:
        """`url`, and then any other address of Arm's for the same file."""
        others = (other + url.removeprefix(site) for site, other in self.storage.items() if url.startswith(site))
        return [url, *others]

    def sha256_of(self, url: str) -> str | None:
        return next(
            (sha256 for file, sha256 in self.sha256.items() if url.partition("?")[0].endswith(f"/{file}")), None
        )


@functools.cache
def arm() -> Arm:
    return read_yaml(places.shipped("images") / "arm.yaml").validated(Arm)
