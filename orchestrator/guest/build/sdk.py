"""Builds a runner on a wheel's C++ SDK, as a root file system that needs nothing else.

Our own programs are compiled before the first step, so presets that take turns in one container only link them.
"""

from __future__ import annotations

import functools
import itertools
import json
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.guest import protocol, turns
from orchestrator.guest.build import rootfs

OWN = protocol.IN / "own"


def _unpack(machine: str) -> Path:
    folder = Path("/tmp") / machine
    with zipfile.ZipFile(protocol.IN / f"sdk-{machine}.whl") as wheel:
        prefixes = ("executorch/include/", "executorch/lib/", "executorch/version.py")
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(prefixes)])
    return folder / "executorch"


class _Compiler:
    def __init__(self, machine: str, sdk: Path, folders: Sequence[str]) -> None:
        self._machine = machine
        self.sdk = sdk
        self._flags = [
            *("-O2", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED", "-DET_USE_THREADPOOL"),
            *("-isystem", f"{sdk}/include", "-isystem", f"{sdk}/include/executorch/runtime/core/portable_type/c10"),
            *(f"-I{OWN / folder}" for folder in folders),
        ]
        self._numbers = itertools.count()

    @functools.cached_property
    def runner(self) -> Path:
        return self.compile(protocol.GUEST / "runner.cpp")

    @functools.cached_property
    def registry(self) -> Path:
        return self.compile(protocol.GUEST / "registry.cpp")

    def compile(self, source: Path, *flags: str) -> Path:
        made = self.sdk.parent / f"{next(self._numbers)}.o"
        language = ["-x", "c"] if source.suffix == ".c" else ["-std=c++17"]
        self._call("compile", *language, *self._flags, *flags, "-c", str(source), "-o", str(made))
        return made

    def link(self, objects: list[Path], libraries: list[str], flags: list[str], to: Path) -> None:
        # Kernels and backends register themselves on loading, so nothing refers to their libraries.
        search = [f"-L{self.sdk}/lib", "-Wl,--no-as-needed", *(f"-l{name}" for name in libraries)]
        self._call("link", "-s", *flags, *map(str, objects), *search, "-o", str(to))

    def _call(self, verb: str, *arguments: str) -> None:
        command = [f"{self._machine}-linux-gnu-g++", *arguments]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
        print(done.stderr, end="", file=sys.stderr)
        if done.returncode:
            faults = (
                line for line in done.stderr.splitlines() if re.search("error|undefined reference|multiple def", line)
            )
            cause = next(faults, "see the log").replace(f"{OWN}/", "")
            kind = protocol.kind_of_exit(done.returncode, done.stderr)
            raise protocol.Failure(f"the runner does not {verb}: {cause}", kind=kind)


@functools.cache
def _compiler(machine: str, *folders: str) -> _Compiler:
    """`folders` hold the user's headers."""
    return _Compiler(machine, _unpack(machine), folders)


class _Registry:
    """A cross-built runner cannot run here, so this asks the host's build of the same libraries what they register."""

    def __init__(self, compiler: _Compiler) -> None:
        self._compiler = compiler

    def of(self, libraries: list[str], objects: Sequence[Path] = ()) -> dict[str, list[str]]:
        program = Path("/tmp/registry")
        compiler = self._compiler
        compiler.link([compiler.registry, *objects], libraries, [f"-Wl,-rpath,{compiler.sdk}/lib"], program)
        done = subprocess.run([program], capture_output=True, text=True, errors="replace")
        print(done.stderr, end="", file=sys.stderr)
        if twice := re.search(r"Re-registering ([^\s,]+)", done.stderr) if done.returncode else None:
            raise protocol.Failure(
                f"the operator {twice[1].rstrip('.')} is registered twice, so the runner would abort as it starts",
                "Give your kernel a name that ExecuTorch's own libraries do not have.",
            )
        if done.returncode:
            message = f"the runner {protocol.describe_exit(done.returncode)} as it started"
            raise protocol.Failure(message, kind=protocol.kind_of_exit(done.returncode))
        lines = [line.partition(" ") for line in done.stdout.splitlines()]
        return {
            f"{kind}s": sorted({name for found, _, name in lines if found == kind}) for kind in ("backend", "operator")
        }


def _selected(libraries: list[str], needs: dict[str, Any], registry: _Registry, own: list[Path]) -> list[str]:
    """The wheel has no kernel's source, so only whole libraries can go."""
    core = [name for name in libraries if "_kernels_" not in name and "_backend_" not in name]

    def supplies(names: list[str], objects: Sequence[Path] = ()) -> set[str]:
        return {*itertools.chain(*registry.of([*core, *names], objects).values())}

    needed = {*needs["backends"], *needs["operators"]} - supplies([], own)
    return [name for name in libraries if name in core or needed & supplies([name])]


def _add(sdk: Path, libraries: list[str]) -> None:
    shutil.rmtree(rootfs.ROOT / "runner/lib", ignore_errors=True)
    for name in libraries:
        rootfs.add(sdk / "lib" / f"lib{name}.so", f"runner/lib/lib{name}.so")


def build(request: dict[str, Any]) -> dict[str, Any]:
    machine, libraries, own, needs = (request[key] for key in ("machine", "libraries", "own", "needs"))
    compiler = _compiler(machine, *own["folders"])
    registry = _Registry(_compiler(platform.machine(), *own["folders"]))
    is_native = machine == platform.machine()
    added = [compiler.compile(OWN / source) for source in own["sources"]]
    objects = [compiler.compile(OWN / own["program"]) if own["program"] else compiler.runner, *added]
    flags = ["-Wl,-rpath,$ORIGIN/lib"]
    if hidden := request["hidden_hwcap2"]:
        objects.append(compiler.compile(protocol.GUEST / "hide_features.cpp", f"-DHIDDEN_HWCAP2={hidden:#x}"))
        flags.append("-Wl,--export-dynamic-symbol=*getauxval")
    rootfs.add_linux(machine)

    def size_with(names: list[str]) -> int | None:
        _add(compiler.sdk, names)
        compiler.link(objects, names, flags, rootfs.PROGRAM)
        return rootfs.stripped_size(f"{machine}-linux-gnu-strip", Path("/tmp"))

    commit = re.search(r"git_version.*['\"]([0-9a-f]{40})", (compiler.sdk / "version.py").read_text())
    result: dict[str, Any] = {"commit": commit and commit[1], "traces": own["traces"]}
    result["stripped_size"] = full_size = size_with(libraries)
    if needs and needs["known"]:
        libraries = _selected(libraries, needs, registry, added if is_native else [])
        result["stripped_size"] = size = size_with(libraries)
        result["saved_size"] = full_size - size if full_size and size else None
    registered = registry.of(libraries, added if is_native else [])
    # Code that cannot be asked may register more. Then the host looks for each name in the runner's bytes.
    return result if own["program"] or (added and not is_native) else result | registered


def _compile_ours() -> tuple[Path, Path]:
    machine = json.loads((protocol.IN / "request.json").read_text())["machine"]
    return _compiler(machine).runner, _compiler(platform.machine()).registry


if __name__ == "__main__":
    if not OWN.exists():
        with suppress(protocol.Failure):  # The step meets it again, and reports it.
            _compile_ours()
    turns.serve(lambda: protocol.serve(build))
