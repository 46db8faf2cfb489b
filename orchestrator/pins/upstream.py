"""The table `images/upstream.yaml`."""

from __future__ import annotations

import functools

from orchestrator import places
from orchestrator.manifest.document import read_yaml
from orchestrator.manifest.schema import Section
from orchestrator.pins.wants import Download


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
        known, url = self.ndks.get(version), self.ndk_url.format(version=version)
        return Download("ndk", version, url, known.sha256 if known else None, known.size if known else 0)


@functools.cache
def upstream() -> Upstream:
    return read_yaml(places.shipped("images") / "upstream.yaml").validated(Upstream)
