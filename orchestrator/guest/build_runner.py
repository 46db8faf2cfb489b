"""Builds a runner on a wheel's C++ SDK, as a root file system that needs nothing else."""

from __future__ import annotations

import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import protocol, rootfs
else:
    import protocol
    import rootfs


def _unpack(machine: str) -> Path:
    folder = Path("/tmp") / machine
    with zipfile.ZipFile(protocol.IN / f"sdk-{machine}.whl") as wheel:
        wanted = ("executorch/include/", "executorch/lib/", "executorch/version.py")
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(wanted)])
    return folder / "executorch"


def _compile(source: str, machine: str, sdk: Path, libraries: list[str], flags: list[str], to: Path) -> None:
    command = [
        f"{machine}-linux-gnu-g++",
        *("-std=c++17", "-O2", "-s", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED"),
        *("-isystem", f"{sdk}/include", "-isystem", f"{sdk}/include/executorch/runtime/core/portable_type/c10"),
        *flags,
        str(protocol.IN / "guest" / source),
        # Kernels and backends register themselves on loading, so nothing refers to their libraries.
        *(f"-L{sdk}/lib", "-Wl,--no-as-needed", *(f"-l{name}" for name in libraries)),
        *("-o", str(to)),
    ]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    print(done.stderr, end="", file=sys.stderr)
    if done.returncode:
        first = next((line for line in done.stderr.splitlines() if "error" in line), "see the log")
        raise protocol.Failure(f"the runner does not compile: {first}")


def _registered(sdk: Path, libraries: list[str]) -> dict[str, list[str]]:
    """A cross-built runner cannot run here, so ask this machine's build of the same libraries."""
    program = Path("/tmp/registry")
    _compile("registry.cpp", platform.machine(), sdk, libraries, [f"-Wl,-rpath,{sdk}/lib"], program)
    lines = [line.split(" ", 1) for line in subprocess.check_output([program], text=True).splitlines()]
    return {f"{kind}s": sorted({name for each, name in lines if each == kind}) for kind in ("backend", "operator")}


def build(request: dict[str, Any]) -> dict[str, Any]:
    machine, libraries = request["machine"], request["libraries"]
    sdks = {each: _unpack(each) for each in {machine, platform.machine()}}
    sdk = sdks[machine]
    for name in libraries:
        rootfs.add(sdk / "lib" / f"lib{name}.so", f"runner/lib/lib{name}.so")
    rootfs.add_linux(machine)

    flags = ["-Wl,-rpath,$ORIGIN/lib"]
    if hidden := request["hidden_hwcap2"]:
        flags += [f"-DHIDDEN_HWCAP2={hidden:#x}", "-Wl,--export-dynamic-symbol=*getauxval"]
    _compile("runner.cpp", machine, sdk, libraries, flags, rootfs.PROGRAM)

    commit = re.search(r"git_version.*['\"]([0-9a-f]{40})", (sdk / "version.py").read_text())
    size = rootfs.stripped_size(f"{machine}-linux-gnu-strip", Path("/tmp"))
    return {"commit": commit and commit[1], "stripped_size": size, **_registered(sdks[platform.machine()], libraries)}


if __name__ == "__main__":
    protocol.serve(build)
