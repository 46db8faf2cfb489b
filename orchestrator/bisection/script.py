"""The user's command under `--run`: on this host, in their shell's syntax, with the cell's files in its environment."""

from __future__ import annotations

import dataclasses
import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from orchestrator import cancellation, digests, files, ownership, progress
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.results import CellResult

LOG = "command.log"
SKIP = 125
_NOT_STARTED = (126, 127)
# git would stop at these. But to die of one is the commonest way for a runner to be bad.
_CRASHES = {128 + each for each in (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)}


def identity(command: str) -> object:
    """The command, with the content of each file that it names."""
    words: list[str] = []
    with suppress(ValueError):
        words = shlex.split(command)
    named = [word for word in words if os.path.isfile(word) and os.access(word, os.R_OK)]  # noqa: PTH113
    return [command, str(Path.cwd()), [digests.of_file(Path(word)) for word in named]]


def status(command: str, cell: CellResult, etrecord: Path) -> int:
    """0, SKIP, or a status that means bad. One that is no verdict is raised."""
    assert cell.directory and cell.pte
    folder = Path(cell.directory)
    files.write_text(folder / "cell.json", json.dumps(dataclasses.asdict(cell), indent=1) + "\n")
    given = {
        "PTE": cell.pte.path,
        "ETRECORD": str(etrecord) if etrecord.exists() else "",
        "RUNNER": cell.runner.path if cell.runner else "",
        "DIRECTORY": cell.directory,
        "RESULT": str(folder / "cell.json"),
    }
    ownership.take(folder / LOG)
    environment = os.environ | {f"ORCHESTRATOR_{name}": value for name, value in given.items()}
    with (
        progress.activity("run your command"),
        (folder / LOG).open("wb") as log,
        subprocess.Popen(
            command, shell=True, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
        ) as process,
    ):

        def stop() -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

        with cancellation.stopped_by(stop):
            ended = process.wait()
    ended = 128 - ended if ended < 0 else ended
    if ended in _NOT_STARTED:
        message = f"the command could not be started at {cell.revision} (status {ended})"
        raise InputError(message, f"Check its path and its permissions. Its log is {folder / LOG}.")
    if ended >= 128 and ended not in _CRASHES:
        message = f"the command stopped the bisect at {cell.revision}, with status {ended}"
        raise InfrastructureError(message, f"Its log is {folder / LOG}. Run the same bisect again to go on.")
    return ended
