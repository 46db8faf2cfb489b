"""The tables `images/upstream.yaml` and `images/arm.yaml`."""

from __future__ import annotations

import functools

from orchestrator import places
from orchestrator.manifest.document import read_yaml
from orchestrator.manifest.schema import Section
from orchestrator.pins.requirements import Download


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


class Fvp(Section):
    corstone: int
    program: str
    cpu: str
    sram: int
    macs: str
    parameters: list[str]
    zephyr: list[str]


class Arm(Section):
    boards: dict[str, Board]
    fvps: dict[str, Fvp]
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
