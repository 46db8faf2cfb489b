"""What a device says of itself, and whether a runner fits it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator import digests
from orchestrator.devices.link import Link, Unusable, ask
from orchestrator.results import Device

_MACHINES = {"arm64": "aarch64", "arm64-v8a": "aarch64", "amd64": "x86_64"}
_SYSTEMS = {"android": "Android", "linux": "Linux", "darwin": "macOS"}

# A Mac keeps sysctl in a folder that a remote shell's PATH may lack.
_SYSCTL = "PATH=$PATH:/usr/sbin sysctl -n"
_BASICS = {
    "kernel": "uname -s",
    "machine": "uname -m",
    "abi": "getprop ro.product.cpu.abi",
    "features": "grep '^Features' /proc/cpuinfo",
    "sme2": f"{_SYSCTL} hw.optional.arm.FEAT_SME2",
    "translated": f"{_SYSCTL} sysctl.proc_translated",
}
_COUNT_CPUS = "ls /sys/devices/system/cpu | grep -c '^cpu[0-9]'"
_DETAILS = {
    "android": {
        "model": "getprop ro.product.model",
        "chip": "getprop ro.soc.model",
        "build": "getprop ro.build.fingerprint",
        "api_level": "getprop ro.build.version.sdk",
        "kernel": "uname -r",
        "cpus": _COUNT_CPUS,
    },
    "linux": {
        "model": "tr -d '\\000' </proc/device-tree/model || cat /sys/class/dmi/id/product_name",
        "chip": "sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -n 1",
        "build": "sed -n 's/^PRETTY_NAME=//p' /etc/os-release | tr -d '\"'",
        "kernel": "uname -r",
        "cpus": _COUNT_CPUS,
    },
    "darwin": {
        "model": f"{_SYSCTL} hw.model",
        "chip": f"{_SYSCTL} machdep.cpu.brand_string",
        "version": "sw_vers -productVersion",
        "build": "sw_vers -buildVersion",
        "kernel": "uname -r",
        "cpus": f"{_SYSCTL} hw.ncpu",
    },
}
# The first that answers tells this machine from others, whatever name or cable it is reached by.
_MARKS = {
    "serial": "getprop ro.serialno",
    "boot": "cat /proc/sys/kernel/random/boot_id",
    "session": f"{_SYSCTL} kern.bootsessionuuid",
}

_ELF_MACHINES = {0x03: "x86", 0x28: "32-bit Arm", 0x3E: "x86_64", 0xB7: "aarch64"}
_MACH_O_MACHINES = {0x01000007: "x86_64", 0x0100000C: "aarch64"}


def identify(link: Link, kind: str) -> Device:
    system, machine, sme2 = classify(ask(link, _BASICS))
    if system not in _DETAILS:
        raise Unusable(
            "unknown system", f"{link.name} runs {system or 'no system that we know'}", "Use Android, Linux or macOS."
        )
    identity = {name: answer for name, answer in ask(link, _DETAILS[system]).items() if answer}
    return Device(kind=kind, name=link.name, system=system, machine=machine, sme2=sme2, identity=identity)


def classify(answers: Mapping[str, str]) -> tuple[str, str, bool]:
    """The system, the machine, and whether it has SME2."""
    system = "android" if answers["abi"] else answers["kernel"].lower()
    # A 64-bit kernel may carry a 32-bit Android, and under Rosetta `uname` names the machine that is emulated.
    machine = "arm64" if answers["translated"] == "1" else answers["abi"] or answers["machine"]
    sme2 = answers["sme2"] == "1" or "sme2" in answers["features"].split()
    return system, _MACHINES.get(machine, machine), sme2


def fingerprint(link: Link) -> str:
    answers = ask(link, {"host": "uname -n", **_MARKS})
    return digests.of_json([answers["host"], next((answers[name] for name in _MARKS if answers[name]), link.name)])


def require_fit(device: Device, system: str, machine: str) -> None:
    """Refuses a runner for another system or machine. A Linux runner brings its own libc, so Android runs it too."""
    if machine != device.machine or (system != device.system and (system, device.system) != ("linux", "android")):
        wanted = f"{_SYSTEMS[device.system]} on {device.machine}"
        raise Unusable(
            "wrong architecture",
            f"the runner is built for {_SYSTEMS.get(system, system)} on {machine}, but {device.name} is {wanted}",
            f"Use a preset for {wanted}, or another device.",
        )


def built_for(program: Path) -> tuple[str, str] | None:
    """A program's system and machine, if its header names just one."""
    with program.open("rb") as file:
        head = file.read(4096)
    if head.startswith(b"\x7fELF"):
        system = "android" if re.search(rb"/system/bin/linker(64)?\0", head) else "linux"
        return system, _ELF_MACHINES.get(int.from_bytes(head[18:20], "little"), "another machine")
    if head.startswith(b"\xcf\xfa\xed\xfe"):
        return "darwin", _MACH_O_MACHINES.get(int.from_bytes(head[4:8], "little"), "another machine")
    return None
