"""An engine of our own, for a host where none runs: own folders, a unix socket, no network set-up.

Run as a program, this module is the keeper. It runs the engine until the last session ends, even if the process that
asked for it is killed.
"""

from __future__ import annotations

import errno
import os
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator import cancellation, digests, files
from orchestrator.engine.client import EngineAddress
from orchestrator.errors import InfrastructureError

ORIGIN = "started privately"
_START_SECONDS = 90

_CGROUP = Path("/sys/fs/cgroup")
_ATTEMPTS = 20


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
            [sys.executable, "-m", "orchestrator.engine.private", str(folder), engine],
            cwd=Path(__file__).parents[2],  # So that it finds this very package.
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C must leave it alive to remove our containers.
        )


def _allow_nested_cgroups() -> None:
    """A group that holds processes cannot give its children limits, so the container's move to a child of their own.

    The machine's own top group is exempt from that rule, has no `cgroup.type`, and is left alone.
    """
    if not os.access(_CGROUP / "cgroup.type", os.W_OK):
        return
    controllers = " ".join(f"+{name}" for name in (_CGROUP / "cgroup.controllers").read_text().split())
    for _ in range(_ATTEMPTS):
        _move_processes(_CGROUP / "init")
        try:
            (_CGROUP / "cgroup.subtree_control").write_text(controllers)
            return
        except OSError as error:
            if error.errno != errno.EBUSY:  # Which means that a process began meanwhile.
                raise


def _move_processes(child: Path) -> None:
    for process in (_CGROUP / "cgroup.procs").read_text().split():
        child.mkdir(exist_ok=True)
        with suppress(ProcessLookupError):
            (child / "cgroup.procs").write_text(process)


def cgroup_memory_limit() -> int | None:
    """That of the container that we are in. An engine in there reports the whole machine's memory."""
    with suppress(OSError, ValueError):
        return int((_CGROUP / "memory.max").read_text())
    return None


def _dockerd(program: str, folder: Path, runtime: Path, url: str) -> list[str]:
    config = runtime / "daemon.json"
    config.write_text("{}")  # In place of the host's.
    namespace = "orchestrator-" + digests.of_bytes(bytes(folder))[:12]
    return [
        # In a mount namespace of its own, it can leave no mount behind.
        *("unshare", "--mount", "--propagation", "slave"),
        program,
        f"--host={url}",
        f"--config-file={config}",
        f"--data-root={folder / 'docker'}",
        f"--exec-root={runtime / 'exec'}",
        f"--pidfile={runtime / 'pid'}",
        f"--containerd-namespace={namespace}",
        f"--containerd-plugins-namespace={namespace}-plugins",
        *("--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"),
    ]


def _podman(program: str, folder: Path, runtime: Path, url: str) -> list[str]:
    # Podman's default limits can exceed what it is allowed itself, and then no container starts.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    process_limits = (resource.getrlimit(resource.RLIMIT_NPROC)[1], int(Path("/proc/sys/kernel/pid_max").read_text()))
    most_processes = min(limit for limit in process_limits if limit != resource.RLIM_INFINITY)
    limits = [f'"nofile={most_files}:{most_files}"', f'"nproc={most_processes}:{most_processes}"']
    config = runtime / "containers.conf"
    config.write_text(
        f"[containers]\ndefault_ulimits = [{', '.join(limits)}]\n"
        '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        + ('runtime = "runc"\n' if shutil.which("runc") else "")
    )
    # Podman records its run folders with its images, so they must be the same at each start.
    state = Path("/tmp") / f"orchestrator-{os.getuid()}-{digests.of_bytes(bytes(folder))[:12]}"
    state.mkdir(mode=0o700, exist_ok=True)
    if state.lstat().st_uid != os.getuid():
        sys.exit(f"{state} belongs to another user")
    os.environ["CONTAINERS_CONF"] = str(config)
    os.environ.setdefault("XDG_RUNTIME_DIR", str(state))
    return [
        program,
        f"--root={folder / 'podman'}",
        f"--runroot={state / 'run'}",
        f"--tmpdir={state / 'tmp'}",
        "--storage-driver=overlay",
        *("system", "service", "--time=0", url),
    ]


def _stop(engine: subprocess.Popen[bytes]) -> None:
    engine.terminate()
    try:
        engine.wait(30)
    except subprocess.TimeoutExpired:
        engine.kill()
        engine.wait()


def keep(folder: Path, program: str) -> None:
    # Socket paths are limited to about 100 characters, so neither our home nor TMPDIR will do.
    with (
        files.exclusively(folder / "keeper.lock"),
        tempfile.TemporaryDirectory(prefix="orchestrator-", dir="/tmp", ignore_cleanup_errors=True) as runtime,
    ):
        url = f"unix://{runtime}/engine.sock"
        command = _dockerd if Path(program).name == "dockerd" else _podman
        _allow_nested_cgroups()
        engine = subprocess.Popen(command(program, folder, Path(runtime), url))
        try:
            files.write_text(folder / "address", url)
            while engine.poll() is None:
                with sessions_locked(folder):
                    if not live_sessions(folder):
                        _stop(engine)
                time.sleep(0.1)
        finally:
            _stop(engine)
            (folder / "address").unlink(missing_ok=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    keep(Path(sys.argv[1]), sys.argv[2])
