"""The end of a cell's log, which is where a failure shows."""

from __future__ import annotations

import os
import re
from pathlib import Path

from orchestrator.report.text import printable
from orchestrator.results import CellResult

_BYTES = 16_000
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


def tail(cell: CellResult, lines: int) -> str:
    """Empty if there is no log to read: a report is still due without one."""
    if not cell.log:
        return ""
    try:
        with Path(cell.log).open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _BYTES))
            found = _COLOUR.sub("", file.read().decode(errors="replace")).splitlines()
    except OSError:
        return ""
    cut = ["[...]"] if start or len(found) > lines else []
    return printable("\n".join([*cut, *found[-lines:]]).expandtabs())
