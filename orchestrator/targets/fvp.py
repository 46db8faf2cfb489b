"""Firmware on Arm's Corstone simulator, which counts the NPU's cycles."""

from __future__ import annotations

from orchestrator.imaging.contents import MACHINES
from orchestrator.pins import eula, requirements
from orchestrator.sources import corstone
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.targets.firmware import Simulator, SimulatorTarget
from orchestrator.targets.target import Setup, Unavailable


class Fvp(SimulatorTarget):
    kind = "fvp"

    def check_available(self, setup: Setup, accept_eula: bool) -> None:
        if not eula.is_accepted(accept_eula):
            raise Unavailable(eula.REFUSAL, eula.REMEDY)

    def simulator(self, setup: Setup, build: FirmwareBuild) -> Simulator:
        fvp = build.hardware.fvp
        npu = build.hardware.npu
        parameters = [f"{fvp.macs}={npu.macs if npu else 128}", *fvp.parameters]
        if build.workspace:
            parameters += fvp.zephyr
        archive = corstone.fvp(build.tree, fvp.corstone, MACHINES[setup.host])
        return Simulator(
            image=requirements.layer(eula.IMAGE, requirements.image("base", setup.host), [archive]),
            command=[f"/opt/fvp/programs/{fvp.program}", *(word for one in parameters for word in ("-C", one)), "-a"],
            environment={"LD_LIBRARY_PATH": "/opt/fvp/python/lib"},
            counts=False,
        )
