"""The guest's half of the exchange with the host."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NoReturn

ROOT = Path(os.environ.get("STEP_ROOT", "/"))  # Outside a container, a private folder.
IN = ROOT / "in"
OUT = ROOT / "out"
GUEST = Path(__file__).parent  # Files that are not Python lie directly in it, whatever their folder on the host.

Kind = Literal["error", "killed", "not found", "simulator ended"]  # Values of the host's FailureKind.


class Failure(Exception):
    """What is under test is at fault. The host decides by `kind`, which by default follows from `__cause__`."""

    def __init__(self, message: str, remedy: str = "", kind: Kind | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.remedy = remedy


def serve(step: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Runs `step` on the request. `result.json` gets what it returns, or why it failed."""
    OUT.mkdir(exist_ok=True)
    try:
        result = step(json.loads((IN / "request.json").read_text()))
    except Failure as failure:
        if failure.__cause__:
            traceback.print_exception(failure.__cause__)
        kind = failure.kind or _kind_of_error(failure.__cause__)
        result = {"failure": str(failure), "remedy": failure.remedy, "kind": kind}
    report(result)


def report(result: dict[str, Any]) -> NoReturn:
    (OUT / "result.json").write_text(json.dumps(result, indent=1, sort_keys=True))
    sys.exit(1 if "failure" in result else 0)


def describe_exit(status: int) -> str:
    """`status` is a `returncode` of subprocess."""
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def kind_of_exit(status: int, output: str = "") -> Kind:
    """GCC's driver outlives a compiler that is killed, and says so only in its `output`."""
    return "killed" if status == -signal.SIGKILL or "Killed signal terminated" in output else "error"


def _kind_of_error(error: BaseException | None) -> Kind:
    if isinstance(error, FileNotFoundError | ModuleNotFoundError):
        return "not found"
    if isinstance(error, subprocess.CalledProcessError):
        return kind_of_exit(error.returncode)
    return _kind_of_error(error.__cause__) if error else "error"
