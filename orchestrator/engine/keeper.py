"""Runs a private engine until its last session ends, even if the process that asked for it is killed."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from orchestrator import digests, files
from orchestrator.engine import cgroups, private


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
        cgroups.allow_nesting()
        engine = subprocess.Popen(command(program, folder, Path(runtime), url))
        try:
            files.write_text(folder / "address", url)
            while engine.poll() is None:
                with private.sessions_locked(folder):
                    if not private.live_sessions(folder):
                        _stop(engine)
                time.sleep(0.1)
        finally:
            _stop(engine)
            (folder / "address").unlink(missing_ok=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    keep(Path(sys.argv[1]), sys.argv[2])
