"""Which devices are there. It is asked first, from this host, so that an absent one costs no download or build."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from orchestrator import places
from orchestrator.devices import adb_server, identity
from orchestrator.devices.adb import AdbLink
from orchestrator.devices.link import Absent, Link
from orchestrator.devices.shell import LocalLink
from orchestrator.devices.ssh import SshLink
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.imaging.contents import MACHINES
from orchestrator.manifest.cells import Cell
from orchestrator.pins import eula
from orchestrator.plan import boards
from orchestrator.plan.selection import Selection, Setup
from orchestrator.plan.validation import NO_MAC, mac_of
from orchestrator.results import Device
from orchestrator.sources.history import blaming
from orchestrator.targets import NONE

if TYPE_CHECKING:
    from orchestrator.engine.connection import Engine

Purpose = Literal["run", "build", "plan"]


@dataclass(frozen=True)
class Place:
    """`name` is a serial or an ssh destination. Empty, it is the only phone, or this host."""

    kind: str
    name: str

    def link(self, adb_client: Callable[[], tuple[Engine, str]] | None = None) -> Link:
        if self.kind == "adb":
            return AdbLink(self.name or None, adb_client)
        return SshLink(self.name) if self.name else LocalLink(places.home() / "orchestrator-native")


THIS_MAC = Place("mac", "")


def place_of(setup: Setup) -> Place | None:
    """None for a target in a container, and for a Mac where there is none."""
    target = setup.experiment.target
    if target.kind == "mac":
        return None if (name := mac_of(setup.experiment)) is None else Place("mac", name)
    return Place(target.kind, target.serial or target.host or "") if target.kind in ("adb", "ssh") else None


def present(
    selection: Selection, purpose: Purpose, accept_eula: bool = False, reach: Callable[[Place], Link] = Place.link
) -> Selection:
    """Without the optional cells whose device is missing or unfit. To `run`, the others' devices must be there too.

    A `plan` uses no network, and takes an optional device elsewhere for absent.
    """
    answers: dict[Place, Device | InfrastructureError] = {}
    skipped: dict[Cell, str] = {}
    errors: dict[Cell, InfrastructureError] = {}

    def note(cell: Cell, error: InfrastructureError) -> None:
        if selection.setups[cell].experiment.optional:
            skipped[cell] = error.message
        else:
            errors[cell] = error

    for cell, setup in selection.setups.items():
        experiment, target = setup.experiment, setup.settings.target
        if target is NONE and purpose != "build":
            skipped[cell] = "it has no target, so only `build` builds it"
        if not (experiment.optional or purpose == "run"):
            continue
        with blaming(selection.manifest.at("experiments", cell.experiment, "target")):
            if target.kind == "fvp" and not eula.is_accepted(accept_eula):
                if not experiment.optional:
                    raise InputError(eula.REFUSAL, eula.REMEDY)
                skipped[cell] = eula.REFUSAL
            if target is NONE or not target.chosen_by:
                continue
            if target.kind == "command":
                try:
                    boards.flashed(selection.manifest, experiment).check()
                except Absent as error:
                    note(cell, error)
                continue
            if (place := place_of(setup)) is None:
                if not experiment.optional:
                    raise InputError("target 'mac' needs a Mac, and this host is none", NO_MAC)
                skipped[cell] = "this host is no Mac, and none is named"
                continue
            try:
                if place not in answers:
                    answers[place] = _ask(place, reach, use_network=purpose != "plan")
                _check(answers[place], setup, MACHINES[selection.host])
            except InfrastructureError as error:
                answers.setdefault(place, error)
                note(cell, error)
    return selection.without(skipped, errors)


def _ask(place: Place, reach: Callable[[Place], Link], use_network: bool) -> Device:
    if not use_network and (not adb_server.configured().is_local if place.kind == "adb" else place.name):
        raise Absent("its device is elsewhere, and was not asked", "Run `orchestrator devices`.")
    from orchestrator.devices.bench import retrying

    with closing(reach(place)) as link:
        return retrying(lambda: identity.identify(link, place.kind))


def _check(answer: Device | InfrastructureError, setup: Setup, host: str) -> None:
    if isinstance(answer, InfrastructureError):
        raise answer
    if setup.preset:
        platform = setup.preset.platform(host)
        identity.require_fit(answer, platform.system, platform.machine)
