"""Builds a wheel, an AAR or xcframeworks with the revision's own scripts, which write all over their tree."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from pathlib import Path
from typing import Any

from orchestrator.guest import protocol
from orchestrator.guest.build import compiling

PACKAGE = protocol.OUT / "package"


def _wheel(tree: Path, settings: dict[str, str]) -> None:
    # Left on, these two would download Qualcomm's SDK and CMSIS-NN.
    options = ["-DEXECUTORCH_BUILD_QNN=OFF", "-DEXECUTORCH_BUILD_CMSIS_NN_PYBINDS=OFF"]
    options += [f"-DKLEIDIAI_SOURCE_DIR={folder}" for folder in filter(None, [compiling.kleidiai()])]
    if platform.machine() == "aarch64":
        # A wheel is built by the compiler of the image's own Python, which crashes as it vectorizes KleidiAI.
        options.append("-DCMAKE_C_FLAGS=-fno-tree-loop-vectorize")
    command = [sys.executable, "-m", "pip", "wheel", "-v", "--no-build-isolation", "--no-deps", "--no-index", "."]
    compiling.run(
        "building the wheel", [*command, f"--wheel-dir={PACKAGE}"], settings | {"CMAKE_ARGS": " ".join(options)}, tree
    )


def _aar(tree: Path, settings: dict[str, str]) -> None:
    settings |= {"BUILD_AAR_DIR": str(PACKAGE), "ANDROID_SDK": os.environ["ANDROID_HOME"]}
    compiling.run("building the AAR", ["bash", "scripts/build_android_library.sh"], settings, tree)


def _xcframework(tree: Path, settings: dict[str, str]) -> None:
    compiling.run("preparing the tree", ["git", "init", "--quiet"], settings, tree)  # The script asks git for the root.
    compiling.run("building the frameworks", ["bash", "scripts/build_apple_frameworks.sh", "--Release"], settings, tree)
    for bundle in sorted(tree.glob("cmake-out/*.xcframework")):
        shutil.copytree(bundle, PACKAGE / bundle.name)


def build(request: dict[str, Any]) -> dict[str, Any]:
    tree = compiling.SOURCE
    if "builder" not in request:  # Here the tree is read-only.
        tree = Path(shutil.copytree(tree, compiling.WORK / "executorch", symlinks=True))
    PACKAGE.mkdir()
    settings = compiling.environment({"PYTHON_EXECUTABLE": sys.executable})
    {"wheel": _wheel, "aar": _aar, "xcframework": _xcframework}[request["package"]](tree, settings)
    if not any(PACKAGE.iterdir()):
        raise protocol.Failure(f"the revision's script made no {request['package']}")
    return {"toolchain": request.get("builder", {})}


if __name__ == "__main__":
    protocol.serve(build)
