"""An engine of our own, for a host where none runs: own folders, a unix socket, no network set-up."""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from orchestrator import cancellation, files
from orchestrator.engine.discovery import EngineAddress
from orchestrator.errors import InfrastructureError

ORIGIN = "started privately"
_START_SECONDS = 90


def sessions_locked(folder: Path) -> AbstractContextManager[None]:
    """While this is held, no session begins."""
    return files.exclusively(folder / "sessions.lock")


@contextmanager
def session(folder: Path) -> Iterator[str]:
    name = secrets.token_hex(8)
    with ExitStack() as stack:
        with sessions_locked(folder):
            stack.enter_context(files.exclusively(folder / "sessions" / name))
        yield name


def live_sessions(folder: Path) -> set[str]:
    """Forgets the sessions that ended. Call it inside `sessions_locked`."""
    names = set()
    for path in (folder / "sessions").glob("[0-9a-f]" * 16):
        if files.is_held(path):
            names.add(path.name)
        else:
            path.unlink(missing_ok=True)
    return names


def program() -> str | None:
    """dockerd as root, else Podman. A `docker` client alone is no engine."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    names = ["dockerd", "podman"] if os.geteuid() == 0 else ["podman"]
    found = (shutil.which(name, path=search) for name in names if sys.platform == "linux")
    return next(filter(None, found), None)


def install_hint() -> str:
    if sys.platform != "linux":
        return "Install and start Docker Desktop, Colima or Podman."
    if os.geteuid() == 0:
        return "Install one, on Debian or Ubuntu with `apt-get install docker.io`."
    return "Join the group of a running Docker, or on Debian or Ubuntu `sudo apt-get install podman uidmap`."


def ensure_running(folder: Path) -> EngineAddress:
    """Starts the engine, or joins the one that another process started. Needs a living session."""
    if not (engine := program()):
        raise InfrastructureError("no container engine answers, and none is installed to start", install_hint())
    with files.exclusively(folder / "start.lock"):
        deadline = time.monotonic() + _START_SECONDS
        keeper = None
        while time.monotonic() < deadline:
            if address := _answering(folder):
                return address
            if keeper is None and not files.is_held(folder / "keeper.lock"):
                keeper = _spawn_keeper(folder, engine)
            if keeper and keeper.poll() is not None:
                break
            cancellation.sleep(0.1)
    log = folder / "engine.log"
    last = log.read_text(errors="replace").strip().splitlines()[-1:] or ["it gave no reason"]
    raise InfrastructureError(f"the private engine did not start: {last[0]}", f"Its log is {log}.")


def await_stop(folder: Path) -> None:
    """If nobody needs the engine any more, returns once it is gone."""
    while files.is_held(folder / "keeper.lock"):
        with sessions_locked(folder):
            if live_sessions(folder):
                return
        time.sleep(0.05)


def _answering(folder: Path) -> EngineAddress | None:
    try:
        address = EngineAddress((folder / "address").read_text(), ORIGIN)
    except FileNotFoundError:
        return None
    return address if address.answers() else None


def _spawn_keeper(folder: Path, engine: str) -> subprocess.Popen[bytes]:
    with (folder / "engine.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "orchestrator.engine.keeper", str(folder), engine],
            cwd=Path(__file__).parents[2],  # So that it finds this very package.
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C must leave it alive to remove our containers.
        )
