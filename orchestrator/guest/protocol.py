"""The guest's half of the exchange with the host."""

from __future__ import annotations

import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(os.environ.get("STEP_ROOT", "/"))  # Outside a container, a private folder.
IN = ROOT / "in"
OUT = ROOT / "out"


class Failure(Exception):
    """What is under test is at fault, and the message says how. `kind` is a value of the host's FailureKind."""

    def __init__(self, message: str, remedy: str = "", kind: str = "error") -> None:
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
        result = {"failure": str(failure), "remedy": failure.remedy, "kind": failure.kind}
    report(result)


def report(result: dict[str, Any]) -> NoReturn:
    (OUT / "result.json").write_text(json.dumps(result, indent=1, sort_keys=True))
    sys.exit(1 if "failure" in result else 0)


def describe_exit(status: int) -> str:
    """`status` is a `returncode` of subprocess."""
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
