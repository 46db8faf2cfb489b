"""Which targets are there. It is asked first, from this host, so that an absent one costs no download or build."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Literal

from orchestrator.devices import probes
from orchestrator.devices.address import DeviceAddress
from orchestrator.devices.bench import retrying
from orchestrator.devices.link import Absent, Link
from orchestrator.errors import InfrastructureError
from orchestrator.imaging.contents import MACHINES
from orchestrator.manifest.cells import Cell
from orchestrator.plan.selection import Selection
from orchestrator.results import Device
from orchestrator.sources.history import blaming
from orchestrator.targets.target import Setup, Unavailable

Purpose = Literal["run", "build", "plan"]
Connect = Callable[[DeviceAddress], Link]


def present(
    selection: Selection, purpose: Purpose, accept_eula: bool = False, connect: Connect | None = None
) -> Selection:
    """Without the optional cells whose target is missing or unfit. To `run`, the others' targets must be there too.

    A `plan` uses no network, and takes an optional device elsewhere for absent.
    """
    devices = _Devices(connect or (lambda device: device.link()), use_network=purpose != "plan")
    skipped: dict[Cell, str] = {}
    errors: dict[Cell, InfrastructureError] = {}
    for cell, setup in selection.setups.items():
        is_optional = setup.experiment.optional
        if not setup.target.has_cells and purpose != "build":
            skipped[cell] = "it has no target, so only `build` builds it"
        if not (is_optional or purpose == "run"):
            continue
        with blaming(selection.manifest.at("experiments", cell.experiment, "target")):
            try:
                setup.target.check_available(setup, accept_eula)
                devices.check(setup)
            except Unavailable as unavailable:
                if not is_optional:
                    raise
                skipped[cell] = unavailable.reason
            except InfrastructureError as error:
                if is_optional:
                    skipped[cell] = error.message
                else:
                    errors[cell] = error
    return selection.without(skipped, errors)


class _Devices:
    """Asks each device once."""

    def __init__(self, connect: Connect, use_network: bool) -> None:
        self._connect = connect
        self._use_network = use_network
        self._answers: dict[DeviceAddress, Device | InfrastructureError] = {}

    def check(self, setup: Setup) -> None:
        """Raises InfrastructureError unless the cell's device, if it has one, answers and suits its runner."""
        if not (device := setup.target.device(setup)):
            return
        if device not in self._answers:
            try:
                self._answers[device] = self._ask(device)
            except InfrastructureError as error:
                self._answers[device] = error
        if isinstance(answer := self._answers[device], InfrastructureError):
            raise answer
        if setup.preset:
            platform = setup.preset.platform(MACHINES[setup.host])
            probes.require_fit(answer, platform.system, platform.machine)

    def _ask(self, device: DeviceAddress) -> Device:
        if device.needs_network and not self._use_network:
            raise Absent("its device is elsewhere, and was not asked", "Run `orchestrator devices`.")
        with closing(self._connect(device)) as link:
            return retrying(lambda: probes.identify(link, device.kind))
