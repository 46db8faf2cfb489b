"""Runs the host's git, with the user's credentials, proxies and `insteadOf` mirrors."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from orchestrator import cancellation
from orchestrator.errors import InfrastructureError
from orchestrator.urls import without_secrets

# A hook or `git bisect run` sets these, and they would point our commands at the user's repository.
_REPOSITORY = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES)|SHALLOW_FILE)"
)
_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}
_SETTINGS = (
    *("core.fsmonitor=false", "core.splitIndex=false", "core.untrackedCache=false", "core.hooksPath=/dev/null"),
    *("core.sparseCheckout=false", "gc.auto=0", "maintenance.auto=false"),
)


class GitFailed(InfrastructureError):
    def __init__(self, command: str, stderr: str) -> None:
        lines = [line for line in stderr.splitlines() if line.strip()]
        first = next((line for line in lines if line.startswith(("fatal:", "error:"))), "".join(lines[-1:]))
        self.said = without_secrets(re.sub(r"^(fatal|error): ", "", first).strip())
        super().__init__(
            f"git {command} failed: {self.said}", "Check the disk. The store's `git` folder may be deleted."
        )


def run(folder: Path, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> bytes:
    """The standard output of a git command. Callers put `--` before anything that a user typed."""
    inherited = {name: value for name, value in os.environ.items() if not _REPOSITORY.fullmatch(name)}
    command = ["git", "-C", str(folder), *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env={**inherited, **_QUIET, **environment}
        )
    except FileNotFoundError:
        raise InfrastructureError("git is not installed", "Install it: work from source needs it.") from None
    with process, cancellation.stopped_by(process.terminate):
        output, said = process.communicate(given)
    if process.returncode:
        raise GitFailed(arguments[0], said.decode(errors="replace"))
    return output


def text(folder: Path, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> str:
    return os.fsdecode(run(folder, *arguments, given=given, environment=environment)).rstrip("\n")


def is_local(url: str) -> bool:
    """By git's own rule, a colon before the first slash makes an address remote."""
    return url.startswith("file://") or ":" not in url.partition("/")[0]
