"""Builds a tree's runner with CMake, or all of it with its install tree, and reads back what was compiled."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from orchestrator.guest import protocol
from orchestrator.guest.build import compiling, rootfs

BUILD = compiling.WORK / "cmake"
INSTALL = compiling.WORK / "install"
_SELECTABLE = ("aten::", "dim_order_ops::", "et_copy::")  # The namespaces of the portable kernels.
_NO_RUNNER = ("the build makes no executor_runner", "Set EXECUTORCH_BUILD_EXECUTOR_RUNNER=ON, or `target: none`.")


def _is_on(value: str) -> bool:
    return value.upper() in ("ON", "1", "YES", "TRUE", "Y")


def _own_variables(request: dict[str, Any]) -> dict[str, str]:
    """For own_runner.cmake, if the runner is to be any but the stock one."""
    if not (own := request.get("own")):
        return {}
    folder = protocol.IN / "own"
    program = protocol.GUEST / "runner.cpp" if request["ours"] else ""
    variables = {
        "CMAKE_PROJECT_executorch_INCLUDE": str(protocol.GUEST / "own_runner.cmake"),
        "OWN_PROGRAM": str(folder / own["program"] if own["program"] else program),
        "OWN_SOURCES": ";".join(str(folder / name) for name in own["sources"]),
        "OWN_FOLDERS": ";".join(str(folder / name) for name in own["folders"]),
    }
    if (needs := request["needs"]) and needs["known"]:
        left_out = ["optimized_native_cpu_ops_lib", "portable_ops_lib"]
        left_out += [] if needs["backends"] else ["executorch_backends"]
        if not any(name.startswith("quantized_decomposed::") for name in needs["operators"]):
            left_out.append("quantized_ops_lib")
        variables["OWN_LEFT_OUT"] = ";".join(left_out)
        if operators := [name for name in needs["operators"] if name.startswith(_SELECTABLE)]:
            variables["EXECUTORCH_SELECT_OPS_LIST"] = ",".join(operators)
    return variables


def _configure(request: dict[str, Any], settings: dict[str, str]) -> list[str]:
    """Returns the preset's variables that CMake did not use."""
    variables = {"PYTHON_EXECUTABLE": sys.executable, **request["defaults"], **_own_variables(request)}
    variables["CMAKE_RULE_MESSAGES"] = "OFF"  # make would start CMake once a file, only to print its name.
    if "builder" not in request:
        # Under GCC, ExecuTorch appends -s to its own flags, so no variable of ours can take it out.
        launcher = f"{sys.executable};{protocol.GUEST}/build/link.py"
        variables |= {"CMAKE_C_LINKER_LAUNCHER": launcher, "CMAKE_CXX_LINKER_LAUNCHER": launcher}
    if kleidiai := compiling.kleidiai():
        variables["KLEIDIAI_SOURCE_DIR"] = str(kleidiai)
    if (fbjni := protocol.IN / "downloads/fbjni").exists():  # CMake downloads it only if it is not there.
        (folder := BUILD / "extension/android/third-party/fbjni").mkdir(parents=True)
        shutil.copyfile(fbjni, folder / "fbjni.aar")
    variables |= request["variables"] | {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON", "CMAKE_INSTALL_PREFIX": str(INSTALL)}
    command = [
        *("cmake", "-S", str(compiling.SOURCE), "-B", str(BUILD)),
        *([f"-G{request['generator']}"] if request["generator"] else []),
        *(f"-D{name}={compiling.placed(value)}" for name, value in sorted(variables.items())),
    ]
    unused = compiling.unused([compiling.run("configuring", command, settings)], request["overrides"])
    return [name for name in unused if name in request["variables"]]


def _cache() -> dict[str, str]:
    return dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(errors="replace"), re.MULTILINE))


def _defines(name: str) -> set[str]:
    """The values that XNNPACK's files are compiled with. On one command line the last counts."""
    found = set()
    for path in (BUILD / "compile_commands.json", *BUILD.glob("*.xcodeproj/project.pbxproj")):
        for line in path.read_text(errors="replace").splitlines() if path.exists() else ():
            found.update(re.findall(rf"(?:-D|\W){name}=(\d+)", line)[-1:])
    return found


def _check_sme(request: dict[str, Any], cache: dict[str, str], compiler: str) -> None:
    """XNNPACK turns these off for a processor or a compiler that it finds unfit, and says nothing."""
    if not _is_on(cache.get("EXECUTORCH_BUILD_XNNPACK", "")):
        return
    for feature in ("SME2", "SME"):
        name = f"XNNPACK_ENABLE_ARM_{feature}"
        compiled = _defines(f"XNN_ENABLE_ARM_{feature}")
        # On Arm the default counts as a request. Elsewhere only the preset's own word does.
        asked = (cache if request["machine"] == "aarch64" else request["variables"]).get(name)
        if asked is not None and _is_on(asked) and compiled != {"1"}:
            raise protocol.Failure(
                f"the build silently lost {feature}: {name} is ON, but {compiler} for {request['machine']} "
                f"would compile XNNPACK with XNN_ENABLE_ARM_{feature}={'/'.join(sorted(compiled)) or 'unset'}",
                "It needs arm64, and Clang 18 (NDK r27) or GCC 10. Or turn it OFF in the preset.",
            )
        if asked is not None and not _is_on(asked) and "1" in compiled:
            raise protocol.Failure(f"{name} is OFF, but XNNPACK would be compiled with {feature}")


def _compiler(*settings: str) -> str:
    """What CMake found out about the C++ compiler: the values of CMAKE_CXX_COMPILER with these endings."""
    text = "".join(path.read_text(errors="replace") for path in BUILD.glob("CMakeFiles/*/CMakeCXXCompiler.cmake"))
    return " ".join(re.findall(rf'set\(CMAKE_CXX_COMPILER(?:{"|".join(settings)}) "([^"]*)"', text))


def _libraries(program: Path, system: str) -> list[str]:
    """The file names of the shared libraries that it asks for."""
    if system == "darwin":
        return re.findall(r"@rpath/(\S+)", subprocess.check_output(["otool", "-L", program], text=True))
    return re.findall(r"\(NEEDED\).*\[(.*)\]", subprocess.check_output(["readelf", "-d", program], text=True))


def _program(name: str, configuration: str) -> Path | None:
    return next((path for path in (BUILD / name, BUILD / configuration / name) if path.is_file()), None)


def _gather(program: Path, system: str, machine: str) -> None:
    rootfs.add(program, "runner/executor_runner")
    own = {path.name: path for pattern in ("*.so*", "*.dylib") for path in sorted(BUILD.rglob(pattern))}
    if system == "android":
        own |= {
            path.name: path
            for path in Path("/opt/ndk").glob(f"toolchains/*/*/*/sysroot/usr/lib/{machine}-*/libc++_shared.so")
        }
    pending = _libraries(program, system)
    seen = set()
    while pending:
        if (name := pending.pop()) in own and name not in seen:
            rootfs.add(own[name], f"runner/lib/{name}")
            pending += _libraries(own[name], system)
        seen.add(name)
    if system == "linux":
        rootfs.add_linux(machine, seen - own.keys(), _compiler(""))


def _add_qualcomms(cache: dict[str, str]) -> None:
    """The backend loads these by name as it starts, so the runner does not list them."""
    if _is_on(cache.get("EXECUTORCH_BUILD_QNN", "")) and (sdk := cache.get("QNN_SDK_ROOT")):
        patterns = (
            "aarch64-android/libQnnHtp*.so",
            "aarch64-android/libQnnSystem.so",
            "hexagon-*/unsigned/libQnnHtp*Skel.so",
        )
        for path in (library for pattern in patterns for library in Path(sdk, "lib").glob(pattern)):
            rootfs.add(path, f"runner/lib/{path.name}")


def _targets(request: dict[str, Any], cache: dict[str, str]) -> list[str]:
    """A runner links only part of what a tree can build: the portable kernels, for one, are there twice."""
    if not _is_on(cache.get("EXECUTORCH_BUILD_EXECUTOR_RUNNER", "")):
        raise protocol.Failure(*_NO_RUNNER)
    selected = ["selected_runner"] if "OWN_LEFT_OUT" in _own_variables(request) else []
    return ["--target", "executor_runner", *selected]


def _compile(arguments: list[str], settings: dict[str, str]) -> None:
    try:
        compiling.run("compiling", ["cmake", "--build", str(BUILD), *arguments, "-j", compiling.jobs()], settings)
    finally:
        compiling.report_ccache()


def _install(configuration: list[str], settings: dict[str, str]) -> None:
    compiling.run("installing", ["cmake", "--install", str(BUILD), *configuration], settings)
    if INSTALL.is_dir():
        shutil.copytree(INSTALL, protocol.OUT / "install", ignore_dangling_symlinks=True)


def build(request: dict[str, Any]) -> dict[str, Any]:
    is_watched = compiling.SALT in os.environ and compiling.SALT not in request["environment"]
    settings = compiling.environment(request["environment"], direct=is_watched)
    unused = _configure(request, settings)
    cache = _cache()
    compiler = _compiler("_ID", "_VERSION")
    _check_sme(request, cache, compiler)
    configuration = ["--config", cache.get("CMAKE_BUILD_TYPE") or "Release"]
    if request.get("installs") or not request["runs"]:
        _compile(configuration, settings)
        _install(configuration, settings)
    else:
        _compile([*configuration, *_targets(request, cache)], settings)

    strip = cache.get("CMAKE_STRIP") or "strip"
    full_size = None
    if program := _program("executor_runner", configuration[1]):
        _gather(program, request["system"], request["machine"])
        if selected := _program("selected_runner", configuration[1]):
            full_size = rootfs.stripped_size(strip, compiling.WORK)
            shutil.rmtree(rootfs.ROOT)
            _gather(selected, request["system"], request["machine"])
        _add_qualcomms(cache)
    elif request["runs"]:
        raise protocol.Failure(*_NO_RUNNER)
    cmake = ".".join(cache.get(f"CMAKE_CACHE_{part}_VERSION", "") for part in ("MAJOR", "MINOR", "PATCH"))
    toolchain = {**request.get("builder", {}), "compiler": compiler, "cmake": cmake}
    if request["system"] == "android":
        toolchain["ndk"] = "".join(
            re.findall(r"Pkg\.Revision *= *(\S+)", Path("/opt/ndk/source.properties").read_text())
        )
    size = rootfs.stripped_size(strip, compiling.WORK) if program else None
    return {
        "traces": _is_on(cache.get("EXECUTORCH_ENABLE_EVENT_TRACER", ""))
        and request.get("own", {}).get("traces", True),
        "logs_kernels": "5" in _defines("XNN_LOG_LEVEL"),
        "stripped_size": size,
        "saved_size": full_size - size if full_size and size else None,
        "toolchain": toolchain,
        "notes": [f"CMake did not use the preset's {', '.join(unused)}."] if unused else [],
    }


if __name__ == "__main__":
    protocol.serve(build)
