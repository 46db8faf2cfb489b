"""Zephyr firmware on QEMU's Cortex-M55, which counts its instructions."""

from __future__ import annotations

from orchestrator.manifest.presets import Platform
from orchestrator.pins import requirements
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.targets.firmware import Simulator, SimulatorTarget
from orchestrator.targets.target import Setup

_COMMAND = (
    *("qemu-system-arm", "-M", "mps3-an547", "-display", "none", "-monitor", "none", "-nic", "none"),
    *("-serial", "stdio", "-no-reboot", "-kernel"),
)


class QemuCortexM(SimulatorTarget):
    kind = "qemu-cortex-m"
    unit = "instructions"

    def fits(self, platform: Platform, host_machine: str) -> bool:
        """It has no NPU, which the bare-metal runner sets up before all else."""
        return platform.system == "zephyr"

    def simulator(self, setup: Setup, build: FirmwareBuild) -> Simulator:
        return Simulator(
            image=requirements.image("cortex-m", setup.host), command=_COMMAND, environment={}, counts=True
        )
