"""For a preset that `build` builds and nothing runs, such as one for iOS. Its `host` is the Mac to build on."""

from __future__ import annotations

from orchestrator.manifest.presets import Platform
from orchestrator.targets.target import Target


class BuildOnly(Target):
    kind = "none"
    chosen_by = "host"
    has_cells = False
    names_builder = True

    def fits(self, platform: Platform, host_machine: str) -> bool:
        return True
