"""How hot a device is and how fast its clock runs, and the wait for it to cool."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Callable, Mapping

from orchestrator import cancellation, progress
from orchestrator.devices.link import Link, ask
from orchestrator.results import Conditions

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


def read(link: Link, system: str, affinity: int | None = None) -> Conditions:
    return parse(ask(link, _QUESTIONS[system]), affinity)


def parse(answers: Mapping[str, str], affinity: int | None = None) -> Conditions:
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
