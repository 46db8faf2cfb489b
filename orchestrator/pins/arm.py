"""The table `images/arm.yaml`."""

from __future__ import annotations

import functools

from orchestrator import places
from orchestrator.manifest.document import read_yaml
from orchestrator.manifest.schema import Section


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
        return next((each for file, each in self.sha256.items() if url.partition("?")[0].endswith(f"/{file}")), None)


@functools.cache
def arm() -> Arm:
    return read_yaml(places.shipped("images") / "arm.yaml").validated(Arm)
