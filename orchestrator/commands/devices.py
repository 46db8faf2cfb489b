"""`devices`: lists the devices within reach, with no engine."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from orchestrator import places
from orchestrator.devices import adb, probes
from orchestrator.devices.adb import AdbLink
from orchestrator.devices.link import Absent, Link, Unusable
from orchestrator.devices.shell import LocalLink, SshLink
from orchestrator.errors import InfrastructureError


@dataclass(frozen=True, kw_only=True)
class ListedDevice:
    """A device whose `state` is `ready` has said what it is. Any other has a `reason` and a `remedy` instead."""

    kind: str
    name: str
    state: str
    system: str | None = None
    machine: str | None = None
    sme2: bool | None = None
    identity: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    remedy: str | None = None


@dataclass(frozen=True)
class DeviceList:
    """`notes` say why adb listed nothing."""

    devices: tuple[ListedDevice, ...]
    notes: tuple[str, ...]


def list_devices(ssh: Sequence[str] = ()) -> DeviceList:
    notes = []
    try:
        if not (phones := adb.configured().devices()):
            adb.choose(phones, None)
    except InfrastructureError as error:
        phones = []
        notes.append(f"{error.message}. {error.remedy}")
    found = [_examine("adb", phone.serial, partial(AdbLink, phone.serial)) for phone in phones]
    if platform.system() == "Darwin":
        found.append(_examine("mac", "this host", lambda: LocalLink(places.home())))
    found += [_examine("ssh", name, partial(SshLink, name)) for name in dict.fromkeys(ssh)]
    return DeviceList(tuple(found), tuple(notes))


def _examine(kind: str, name: str, connect: Callable[[], Link]) -> ListedDevice:
    try:
        with closing(connect()) as link:
            device = probes.identify(link, kind)
    except InfrastructureError as error:
        state = error.state if isinstance(error, Unusable) else "absent" if isinstance(error, Absent) else "error"
        return ListedDevice(kind=kind, name=name, state=state, reason=error.message, remedy=error.remedy)
    return ListedDevice(
        kind=device.kind,
        name=device.name,
        state="ready",
        system=device.system,
        machine=device.machine,
        sme2=device.sme2,
        identity=device.identity,
    )
