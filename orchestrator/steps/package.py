"""A wheel, an AAR or xcframeworks, by the revision's own scripts."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.graph.step import Job
from orchestrator.pins.wants import Want
from orchestrator.sources.parts import Parts
from orchestrator.steps.catalogue import Catalogue
from orchestrator.steps.toolchains import Toolchain

KINDS = ("wheel", "aar", "xcframework")


@dataclass(frozen=True, eq=False)
class PackageBuild:
    kind: str
    parts: Parts
    toolchain: Toolchain

    @property
    def wants(self) -> list[Want]:
        return self.toolchain.wants(self.parts)

    def job(self, catalogue: Catalogue, label: str) -> Job:
        return self.toolchain.job(
            catalogue, "package", label, self.parts, ("build_package.py",), {"package": self.kind}
        )
