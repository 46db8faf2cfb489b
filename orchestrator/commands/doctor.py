"""`doctor`: what this host has. It reads settings and tries the engine, and uses no network."""

from __future__ import annotations

import platform
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orchestrator import places
from orchestrator.engine import seal
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import OrchestratorError, from_os_error
from orchestrator.executors import limits
from orchestrator.imaging.contents import host_architecture
from orchestrator.pins import conda, debian, wheels
from orchestrator.report.text import counted
from orchestrator.sources import git
from orchestrator.store.local import open_store
from orchestrator.urls import without_secrets

if TYPE_CHECKING:
    from orchestrator.engine.connection import Engine

Status = Literal["ok", "warning", "missing"]

_ROOM = 8 * 10**9  # What the images of one revision need while they are being built.


@dataclass(frozen=True)
class HostCheck:
    name: str
    status: Status
    detail: str
    remedy: str | None = None


def doctor() -> list[HostCheck]:
    with OnDemand(places.home()) as connect:
        return _checks(connect)


def _checks(connect: OnDemand) -> list[HostCheck]:
    probes: dict[str, Callable[[], HostCheck | None]] = {
        "host": _host,
        "store": _store,
        "engine": lambda: _engine(connect()),
        "size": lambda: _if_connected(connect, _size),
        "emulation": lambda: _if_connected(connect, _emulation),
        "git": _git,
        "debian": _debian,
        "wheels": _wheels,
        "conda": lambda: HostCheck("conda", "ok", without_secrets(conda.channel())),
    }
    checks = []
    for name, probe in probes.items():
        try:
            if check := probe():
                checks.append(check)
        except (OrchestratorError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            checks.append(HostCheck(name, "missing", error.message, error.remedy))
    return checks


def _host() -> HostCheck:
    detail = f"{platform.system()} on {host_architecture()}, Python {platform.python_version()}"
    kernel = platform.release().lower()
    if "microsoft" not in kernel:
        return HostCheck("host", "ok", detail)
    if "wsl2" not in kernel and "microsoft-standard" not in kernel:
        remedy = "It cannot run containers. In PowerShell: wsl --set-version DISTRIBUTION 2"
        return HostCheck("host", "missing", f"{detail}, under WSL 1", remedy)
    if slow := [path for path in (places.home(), Path.cwd()) if re.match(r"/mnt/[a-z](/|$)", str(path))]:
        remedy = "Such a drive is slow, and may lose links and modes. Work under your Linux home folder."
        return HostCheck("host", "warning", f"{detail}, under WSL 2, with {slow[0]} on a Windows drive", remedy)
    return HostCheck("host", "ok", f"{detail}, under WSL 2")


def _git() -> HostCheck:
    if not shutil.which("git"):
        return HostCheck(
            "git", "warning", "not installed", "Install it to work from source. Releases' wheels need none."
        )
    return HostCheck("git", "ok", git.text(Path(), "--version"))


def _store() -> HostCheck:
    with open_store(places.home()) as store:
        free = shutil.disk_usage(store.folder).free
    detail = f"{places.home()}, with {free / 1e9:.0f} GB free"
    if free < _ROOM:
        return HostCheck(
            "store",
            "warning",
            detail,
            "A first run needs about 8 GB. Run `orchestrator store gc`, or move ORCHESTRATOR_HOME.",
        )
    return HostCheck("store", "ok", detail)


def _if_connected(connect: OnDemand, probe: Callable[[Engine], HostCheck]) -> HostCheck | None:
    """The engine's own check says why there is none."""
    try:
        engine = connect()
    except (OrchestratorError, OSError):
        return None
    return probe(engine)


def _size(engine: Engine) -> HostCheck:
    jobs = counted(limits.jobs_on(engine), "job")
    detail = (
        f"the engine has {counted(engine.cores, 'CPU')} and {seal.memory_in_words(engine.memory)}, for {jobs} at a time"
    )
    if engine.memory < seal.SMALL:
        return HostCheck("size", "warning", detail, seal.MEMORY_REMEDY)
    return HostCheck("size", "ok", detail)


def _emulation(engine: Engine) -> HostCheck:
    from orchestrator.engine import emulation

    if engine.architecture != host_architecture():
        detail = f"this Python is for {host_architecture()} and the engine is {engine.architecture}, so all is emulated"
        status: Status = "warning" if emulation.can_run(engine, host_architecture()) else "missing"
        return HostCheck("emulation", status, detail, "Use a Python and an engine for one architecture.")
    if engine.architecture == "amd64":
        return HostCheck("emulation", "ok", "none is needed")
    if emulation.can_run(engine, "amd64"):
        return HostCheck("emulation", "ok", "the engine runs amd64 programs, such as the Android NDK")
    detail = "the engine runs no amd64 programs. Only builds with the Android NDK need that"
    return HostCheck("emulation", "warning", detail, emulation.REMEDY)


def _engine(engine: Engine) -> HostCheck:
    detail = f"{'rootless ' * engine.rootless}{engine.name} {engine.version} ({engine.address.origin})"
    if not engine.enforces_memory:
        return HostCheck(
            "engine",
            "warning",
            f"{detail} does not enforce memory limits",
            "Boot with cgroup v2, or use an engine that runs as root.",
        )
    return HostCheck("engine", "ok", detail)


def _debian() -> HostCheck:
    if mirrors := debian.configured_mirrors():
        return HostCheck("debian", "ok", without_secrets(" ".join(mirrors)))
    remedy = "Where that image cannot be pulled, set ORCHESTRATOR_DEBIAN_MIRROR."
    return HostCheck(
        "debian", "warning", "no mirror is configured, so the official Debian image's will be used", remedy
    )


def _wheels() -> HostCheck:
    settings = wheels.pip_settings()
    sources = [*settings.find_links, *settings.indexes, *filter(None, [settings.torch_index])]
    if not sources:
        return HostCheck("wheels", "missing", "pip's settings name no index and no folder", "See `pip config debug`.")
    return HostCheck("wheels", "ok", without_secrets(" ".join(sources)))
