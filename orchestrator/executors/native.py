"""Builds that no container can do: on a Mac, here or reached by ssh, and Android's AAR on this host."""

from __future__ import annotations

import os
import re
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath

from orchestrator import cancellation, digests
from orchestrator.devices import locks, probes
from orchestrator.devices.address import DeviceAddress
from orchestrator.devices.link import Dropped, Link, ask
from orchestrator.engine.seal import Exit, Seal
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.graph.step import Builder, Job
from orchestrator.pins.requirements import Interpreter

_SHELL_SECONDS = 1800
_MACOS = "14.0"  # The oldest that the locked wheels may need.
# The images' version first. A shell started by ssh lacks Homebrew's folders.
_PYTHON = """
for name in python3.11 python3.12 python3.13 python3.10 python3; do
  PATH=$PATH:/opt/homebrew/bin:/usr/local/bin "$name" -c 'import sys; assert sys.version_info >= (3, 10)
print("%d.%d" % sys.version_info[:2], getattr(sys, "_base_executable", sys.executable))' && break
done"""
_MAC = {
    "macos": "sw_vers -productVersion",
    "xcode": "xcodebuild -version || echo Command Line Tools",
    "sdk": "xcrun --show-sdk-version && xcrun --show-sdk-build-version",
    "clang": "xcrun clang --version | head -n 1",
}
_ANDROID = {
    "ndk": 'sed -n "s/^Pkg.Revision *= *//p" "$ANDROID_NDK/source.properties"',
    "android-sdk": 'cd "${ANDROID_HOME:?}" && echo platforms/* build-tools/*',
    "java": '"${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | grep " version "',
    "c++": "c++ --version | head -n 1",
}


def builder(mac: str | None) -> Builder:
    """Asks a machine for its tools. `mac` is an ssh destination, empty for this Mac, or None for Android here."""
    if mac is None:
        remedy = "An AAR is built on this host. Set ANDROID_HOME and ANDROID_NDK, and install JDK 17."
        return _builder("", _ANDROID, None, remedy)
    return _builder(mac, _MAC, "darwin", "Install Xcode or its Command Line Tools: `xcode-select --install`.")


def _builder(destination: str, tools: Mapping[str, str], needs_system: str | None, remedy: str) -> Builder:
    with closing(DeviceAddress("mac", destination).link()) as link:
        device = probes.identify(link, "mac")
        answers = ask(link, {**tools, "python": _PYTHON, "glibc": "getconf GNU_LIBC_VERSION"})
    if needs_system not in (None, device.system):
        raise InputError(f"{device.name} runs {device.system}, and is no Mac", "Name a Mac.")
    if missing := [name for name in tools if not answers[name]]:
        raise InfrastructureError(f"{device.name} has no {' and no '.join(missing)}", remedy)
    if not answers["python"]:
        raise InfrastructureError(f"{device.name} has no Python 3.10 or later", "Install Python 3.11 there.")
    version, _, python = answers["python"].partition(" ")
    if device.system == "darwin":
        baseline = _MACOS
    else:
        glibc = re.search(r"\d+\.\d+", answers["glibc"])
        baseline = glibc[0] if glibc else "2.28"
    versions = {name: " ".join(answers[name].split()) for name in tools} | {
        "python": version,
        "machine": device.machine,
    }
    return Builder(destination, python, Interpreter(version, device.system, device.machine, baseline), versions)


def start(job: Job, seal: Seal) -> Exit:
    """As `containers.run` does, but for the seal. One build or timing has the machine at a time."""
    assert job.builder
    with (
        closing(DeviceAddress("mac", job.builder.destination).link()) as link,
        locks.held(probes.fingerprint(link), link.name),
    ):
        # Not in the workspace: CMake splits paths at spaces, which home folders have.
        folder = f"/tmp/orchestrator-{_shell(link, 'id -u').strip()}-{job.step.key[:12]}"
        _shell(link, 'rm -rf "$1" && mkdir -m 700 "$1"', folder)
        try:
            _send(link, job, seal, folder)
            program, *arguments = job.step.command
            command = [job.builder.python, f"{folder}/in/guest/{program}", link.workspace(), folder, *arguments]
            done = link.run(command, timeout=seal.timeout, folder=folder)
            if not done.timed_out and _shell(link, 'if [ -f "$1/out.tar" ]; then echo made; fi', folder):
                link.pull(f"{folder}/out.tar", archive := seal.outputs.with_name("out.tar"))
                _unpack(archive, seal.outputs)
        finally:
            with suppress(Dropped, cancellation.Cancelled):  # The next build of this key clears it, if we cannot.
                _shell(link, 'rm -rf "$1"', folder)
    return Exit(done.status, done.output, done.timed_out, out_of_memory=False, memory=0)


def _send(link: Link, job: Job, seal: Seal, folder: str) -> None:
    """Wheels go by hash, so each is sent once."""
    wheels = {name: sha256 for name, sha256 in job.step.inputs.items() if name.startswith("wheels/")}
    archive = seal.outputs.with_name("in.tar.gz")

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid = 0
        member.gid = 0
        member.uname = ""
        member.gname = ""
        return None if member.name.removeprefix("in/") in wheels else member

    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for inside, path in seal.inputs.items():
            tar.add(path, inside.lstrip("/"), filter=plain)
    link.push(archive, f"{folder}/in.tar.gz", digests.of_file(archive))
    _shell(link, 'cd "$1" && tar -xzf in.tar.gz && rm in.tar.gz', folder)
    for name, sha256 in wheels.items():
        link.push(seal.inputs["/in"] / name, kept := f"{link.workspace()}/blobs/{sha256}", sha256)
        _shell(link, 'ln -s "$1" "$2"', kept, f"{folder}/in/{name}")


def _unpack(archive: Path, folder: Path) -> None:
    """Only plain files, and only inside `folder`."""
    with tarfile.open(archive) as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            if (
                member.isfile()
                and not name.is_absolute()
                and ".." not in name.parts
                and (content := tar.extractfile(member))
            ):
                os.makedirs((folder / name).parent, exist_ok=True)  # noqa: PTH103
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)


def _shell(link: Link, script: str, *arguments: str) -> str:
    done = link.run(["sh", "-c", script, "sh", *arguments], timeout=_SHELL_SECONDS)
    if done.status or done.timed_out:
        raise InfrastructureError(
            f"{link.name} could not prepare the build: {done.text.strip()[-300:]}", "Check its /tmp and free space."
        )
    return done.text
