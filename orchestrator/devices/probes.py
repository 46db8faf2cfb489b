"""What a device says of itself: its identity, whether a runner fits it, its temperature and its clock."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from orchestrator import cancellation, digests, progress
from orchestrator.devices.link import Link, Unusable, ask
from orchestrator.results import Conditions, Device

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

# A device counts as cool up to the higher of these: a temperature, and a rise over its first reading.
_COOL_CELSIUS = 45.0
_RISE_CELSIUS = 5.0

_SYSFS = {
    "zones": "grep -H . /sys/class/thermal/thermal_zone*/temp",
    "kinds": "grep -H . /sys/class/thermal/thermal_zone*/type",
    "clocks": "grep -H . /sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq",
    "limits": "grep -H . /sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_max_freq",  # Throttling lowers these.
}
_QUESTIONS = {
    "linux": _SYSFS,
    "android": _SYSFS | {"service": "dumpsys thermalservice", "battery": "dumpsys battery"},
    "darwin": {"pressure": "notifyutil -g com.apple.system.thermalpressurelevel"},
}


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


def read_conditions(link: Link, system: str, affinity: int | None = None) -> Conditions:
    return parse_conditions(ask(link, _QUESTIONS[system]), affinity)


def parse_conditions(answers: Mapping[str, str], affinity: int | None = None) -> Conditions:
    """The hottest processor, or failing that any sensor, and the fastest of the cores in `affinity`."""
    status = re.search(r"(?:Thermal Status:|thermalpressurelevel) (\d+)", _joined(answers, "service", "pressure"))

    def fastest(name: str) -> float | None:
        found = re.findall(r"/cpu(\d+)/.*:(\d+)$", answers.get(name, ""), re.MULTILINE)
        return max(
            (int(kilohertz) / 1000 for cpu, kilohertz in found if affinity is None or affinity >> int(cpu) & 1),
            default=None,
        )

    return Conditions(
        celsius=_celsius(answers),
        thermal_status=int(status[1]) if status else None,
        megahertz=fastest("clocks"),
        megahertz_limit=fastest("limits"),
    )


def _joined(answers: Mapping[str, str], *names: str) -> str:
    return "\n".join(answers.get(name, "") for name in names)


def _celsius(answers: Mapping[str, str]) -> float | None:
    # The entries before this heading are cached, and those after the next one are thresholds.
    current = answers.get("service", "").partition("Current temperatures from HAL:")[2].partition("\nCurrent ")[0]
    service = re.findall(r"mValue=(-?\d+(?:\.\d+)?), mType=(-?\d+)", current)
    kinds = dict(re.findall(r"zone(\d+)/type:(.*)", answers.get("kinds", "")))
    zones = [
        (int(value) / 1000, kinds.get(zone, ""))
        for zone, value in re.findall(r"zone(\d+)/temp:(-?\d+)", answers.get("zones", ""))
    ]
    for readings in (
        [float(value) for value, kind in service if kind == "0"],
        [value for value, kind in zones if re.search("cpu|soc_|soc-|pkg", kind, re.IGNORECASE)],
        [float(value) for value, kind in service if kind in ("2", "3")],  # The battery and the skin.
        [int(tenths) / 10 for tenths in re.findall(r"^ *temperature: (\d+)", answers.get("battery", ""), re.MULTILINE)],
        [value for value, _ in zones],
    ):
        # Sensors that are switched off report such values as -273 and 0.
        if plausible := [value for value in readings if 1 < value < 150]:
            return max(plausible)
    return None


class Cooling:
    """Waits for one device to be about as cool as it was at first."""

    def __init__(self, name: str, poll_seconds: float = 2) -> None:
        self._name = name
        self._poll_seconds = poll_seconds
        self._ceiling: float | None = None
        self._status = 0

    def wait(self, reading: Callable[[], Conditions], limit: float) -> Conditions:
        """The last reading, which is still a hot one if `limit` seconds were not enough."""
        now = reading()
        if self._ceiling is None and now.celsius is not None:
            self._ceiling = max(_COOL_CELSIUS, now.celsius + _RISE_CELSIUS)
        if self._is_cool(now) or limit <= 0:
            return now
        deadline = time.monotonic() + limit
        with progress.activity(f"wait for {self._name} to cool") as activity:
            while not self._is_cool(now) and (left := deadline - time.monotonic()) > 0:
                cancellation.sleep(min(self._poll_seconds, left))
                now = reading()
        if not self._is_cool(now):
            progress.notice(f"{self._name} did not cool in {limit:g} s, so it is measured warm.")
            # Otherwise a device in a warm room would cost the whole limit before every process.
            self._status = max(self._status, now.thermal_status or 0)
            if self._ceiling is not None and now.celsius is not None:
                self._ceiling = max(self._ceiling, now.celsius + 1)
        return dataclasses.replace(now, waited_seconds=round(activity.seconds, 2))

    def _is_cool(self, now: Conditions) -> bool:
        hot = now.celsius is not None and self._ceiling is not None and now.celsius > self._ceiling
        return not hot and (now.thermal_status or 0) <= self._status
