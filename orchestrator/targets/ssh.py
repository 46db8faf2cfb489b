"""Wall time on a Linux board or a Mac that is reached by ssh."""

from __future__ import annotations

from orchestrator.devices.address import DeviceAddress
from orchestrator.errors import InputError
from orchestrator.manifest.presets import Platform
from orchestrator.manifest.reader import Manifest
from orchestrator.targets.processes import DeviceTarget
from orchestrator.targets.target import Setup


class Ssh(DeviceTarget):
    kind = "ssh"
    chosen_by = "host"

    def fits(self, platform: Platform, host_machine: str) -> bool:
        return platform.system in ("linux", "darwin")

    def validate(self, manifest: Manifest, name: str) -> None:
        if not manifest.spec.experiments[name].target.host:
            at = manifest.at("experiments", name, "target")
            raise InputError("target 'ssh' names no machine", "Write {kind: ssh, host: user@board}.", at)

    def device(self, setup: Setup) -> DeviceAddress:
        return DeviceAddress(self.kind, setup.experiment.target.host or "")
