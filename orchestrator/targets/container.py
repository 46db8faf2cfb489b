"""Wall time, in a container on this host."""

from __future__ import annotations

from orchestrator.manifest.presets import Platform
from orchestrator.targets.processes import ContainerTarget


class Container(ContainerTarget):
    kind = "container"
    image = "base"
    guest = "run/launch.py"
    takes_wheel_runtime = True

    def fits(self, platform: Platform, host_machine: str) -> bool:
        return platform == Platform("linux", host_machine)
