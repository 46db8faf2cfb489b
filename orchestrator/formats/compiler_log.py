"""Tells a compiler's own crash from an error in the code that it was given."""

from __future__ import annotations

import re

# Each crash ends with its compiler's request for a report, which no error in the code does.
_REQUEST = re.compile(r"^(Please submit a full bug report|PLEASE submit a bug report)", re.MULTILINE)
_CAUSE = re.compile(r"^.*(: internal compiler error: |: error: .*frontend command failed).*", re.MULTILINE)

REMEDY = (
    "That is the toolchain's fault, and says nothing about the revision. Choose another under `pins`: "
    "`compiler` for Linux, such as gcc-15 or clang-19, `ndk` for Android, or `zephyr-sdk` for Zephyr. "
    "A lock that holds only GCC 12 gains GCC 14 from `orchestrator lock`."
)


def crash(log: str) -> str | None:
    """The line in which GCC or Clang says that it crashed."""
    cause = _CAUSE.search(log)
    return cause[0].strip()[:500] if cause and _REQUEST.search(log) else None
