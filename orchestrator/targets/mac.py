"""Wall time on a Mac: this host, or one that is reached by ssh."""

from __future__ import annotations

from orchestrator.devices import address
from orchestrator.devices.address import DeviceAddress
from orchestrator.manifest.presets import Platform
from orchestrator.targets.processes import DeviceTarget
from orchestrator.targets.target import Setup, Unavailable


class Mac(DeviceTarget):
    kind = "mac"
    chosen_by = "host"
    has_affinity = False
    runs_macos = True
    names_builder = True

    def fits(self, platform: Platform, host_machine: str) -> bool:
        return platform.system == "darwin"

    def check_available(self, setup: Setup, accept_eula: bool) -> None:
        if not self.device(setup):
            message = "target 'mac' needs a Mac, and this host is none"
            raise Unavailable(message, address.NO_MAC, reason="this host is no Mac, and none is named")

    def device(self, setup: Setup) -> DeviceAddress | None:
        return address.mac(setup.experiment.target.host)
