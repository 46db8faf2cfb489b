"""Wall time on an Android phone."""

from __future__ import annotations

from orchestrator.devices.address import DeviceAddress, PhoneAddress
from orchestrator.manifest.presets import Platform
from orchestrator.targets.processes import DeviceTarget
from orchestrator.targets.target import Setup


class Adb(DeviceTarget):
    kind = "adb"
    chosen_by = "serial"

    def fits(self, platform: Platform, host_machine: str) -> bool:
        """A Linux runner brings its own C library, so Android runs it too."""
        return platform.system in ("android", "linux")

    def device(self, setup: Setup) -> DeviceAddress:
        return PhoneAddress(self.kind, setup.experiment.target.serial or "")
