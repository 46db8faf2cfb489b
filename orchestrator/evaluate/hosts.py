"""Names this machine, so that its timings are never held against another's."""

from __future__ import annotations

import functools
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from orchestrator.evaluate.presence import place_of
from orchestrator.plan.selection import Setup
from orchestrator.report.text import counted


def is_this_host(setup: Setup) -> bool:
    """Whether the cell is measured on the machine that runs it, or on a board that has no name but that machine's."""
    place = place_of(setup)
    return setup.settings.target.cost_kind == "measured" and not (place and (place.name or place.kind == "adb"))


def this_host() -> str:
    """ORCHESTRATOR_HOST_NAME is for a machine whose jobs each get a new host name. The processor still counts."""
    name = os.environ.get("ORCHESTRATOR_HOST_NAME", "").strip() or platform.node()
    return f"{name} ({_processor()}, {counted(os.cpu_count() or 1, 'CPU')})"


@functools.cache
def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^(?:model name|CPU part)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return f"{platform.machine()}, {' '.join(found[1].split())}"
    return platform.machine()
