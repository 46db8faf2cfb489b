"""Names the machines that timings are taken on, so that one's are never compared with another's."""

from __future__ import annotations

import functools
import os
import platform
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator import places
from orchestrator.devices import adb
from orchestrator.devices.link import Link
from orchestrator.devices.shell import LocalLink, SshLink

NO_MAC = "Run this on a Mac, or name one to reach by ssh: `host` in the target, or ORCHESTRATOR_MAC."


@dataclass(frozen=True)
class DeviceAddress:
    """`name` is an ssh destination, or empty for this host. `kind` is what results call the device."""

    kind: str
    name: str

    @property
    def is_this_host(self) -> bool:
        return not self.name

    @property
    def needs_network(self) -> bool:
        return bool(self.name)

    def link(self) -> Link:
        if self.name:
            return SshLink(self.name)
        return LocalLink(places.home() / "orchestrator-native")


class PhoneAddress(DeviceAddress):
    """`name` is a serial, or empty for the only phone."""

    @property
    def is_this_host(self) -> bool:
        return False

    @property
    def needs_network(self) -> bool:
        return not adb.configured().is_local

    def link(self) -> Link:
        return adb.AdbLink(self.name or None)


def mac(named: str | None) -> DeviceAddress | None:
    """The one that is `named`, or in ORCHESTRATOR_MAC, or this host. None if that is no Mac."""
    named = named or os.environ.get("ORCHESTRATOR_MAC", "").strip()
    if not named and sys.platform != "darwin":
        return None
    return DeviceAddress("mac", "" if named == "local" else named)


def this_host() -> str:
    """ORCHESTRATOR_HOST_NAME is for a machine whose jobs each get a new host name. The processor still counts."""
    name = os.environ.get("ORCHESTRATOR_HOST_NAME", "").strip() or platform.node()
    cpus = os.cpu_count() or 1
    return f"{name} ({_processor()}, {cpus:,} CPU{'s' * (cpus > 1)})"


@functools.cache
def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^(?:model name|CPU part)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return f"{platform.machine()}, {' '.join(found[1].split())}"
    return platform.machine()
