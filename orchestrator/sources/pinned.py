"""What a commit pins, read from its own files. Each pin's places are tried in order, as they have moved."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from orchestrator.pins.requirements import Download
from orchestrator.sources.git import Tree

if TYPE_CHECKING:
    from packaging.requirements import Requirement

XNNPACK = "backends/xnnpack/third-party/XNNPACK"
_SCRIPTS = "backends/arm/scripts"
_VERSION = r"(\d[\w.+]*)"

Reader = Callable[[Tree], str | None]


def code(tree: Tree, path: str) -> str:
    """A file without its comments, which often quote an old pin."""
    text = tree.text(path) or ""
    return text if path.endswith(".md") else re.sub(r"(^|\s)#.*", "", text, flags=re.MULTILINE)


def _found(path: str, pattern: str) -> Reader:
    def read(tree: Tree) -> str | None:
        found = re.search(pattern, code(tree, path), re.MULTILINE)
        return found[1] if found else None

    return read


def _constant(path: str, name: str) -> Reader:
    return _found(path, rf"^{name}\s*(?::\s*\w+\s*)?=\s*[\"']([^\"']+)")


def _project(tree: Tree, table: str, key: str) -> Any:
    import tomllib

    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
        return tomllib.loads(tree.text("pyproject.toml") or "")[table][key]
    return None


def requirements(tree: Tree, table: str, key: str) -> list[Requirement]:
    """A list of pyproject.toml. One that names an address is left out, since no lock could hold it."""
    from packaging.requirements import InvalidRequirement, Requirement

    found = []
    for line in _project(tree, table, key) or ():
        with suppress(InvalidRequirement, TypeError):
            found.append(Requirement(line))
    return [requirement for requirement in found if not requirement.url]


def _required(table: str, key: str, name: str) -> Reader:
    def read(tree: Tree) -> str | None:
        for requirement in requirements(tree, table, key):
            if requirement.name == name and requirement.specifier:
                return ",".join(sorted(map(str, requirement.specifier), reverse=True)).removeprefix("==")
        return None

    return read


def _nightly_torch(tree: Tree) -> str | None:
    """Only without a literal in the installer: torch_pin.py has named a torch that its release did not install."""
    installer = code(tree, "install_requirements.py")
    inline = re.search(r"torch==(\d[\d.]*)\.\{NIGHTLY_VERSION", installer)
    version = inline[1] if inline else _constant("torch_pin.py", "TORCH_VERSION")(tree)
    nightly = _constant("install_requirements.py", "NIGHTLY_VERSION")(tree) or _constant(
        "torch_pin.py", "NIGHTLY_VERSION"
    )(tree)
    is_joined = re.search(r"torch==\S*\{NIGHTLY_VERSION", installer)
    return f"{version}.{nightly}" if version and nightly and is_joined else version


_READERS: dict[str, list[Reader]] = {
    "python": [lambda tree: _project(tree, "project", "requires-python")],
    "cmake": [_required("build-system", "requires", "cmake")],
    "torch": [_found("install_requirements.py", rf"[\"']torch=={_VERSION}[\"']"), _nightly_torch],
    "torchao": [
        _constant("install_requirements.py", "TORCHAO_NIGHTLY_VERSION"),
        _required("project", "dependencies", "torchao"),
    ],
    "ndk": [_found(".ci/docker/build.sh", r"ANDROID_NDK_VERSION=[\"']?(r\d+[a-z]?)\b")],
    "vela": [_found("backends/arm/requirements-arm-ethos-u.txt", rf"^ethos-u-vela\s*==\s*{_VERSION}")],
    "tosa-tools": [
        _found("backends/arm/requirements-arm-tosa.txt", rf"^tosa-tools\s*==\s*{_VERSION}"),
        _found("backends/arm/requirements-arm-tosa.txt", r"tosa\S*@(v\d[\w.]*)"),
        _found("examples/arm/setup.sh", r"tosa-tools(?s:.*?)git (?:-C \S+ )?checkout\s+(?:-\S+\s+)*[\"']?(v\d[\w.]*)"),
    ],
    "model-converter": [
        _found("backends/arm/requirements-arm-vgf.txt", rf"^ai.ml.sdk.model.converter\s*==\s*{_VERSION}")
    ],
    "zephyr": [_found("zephyr/README.md", r"--manifest-rev[ =]+([\w./-]+)")],
    "zephyr-sdk": [_found(f"{_SCRIPTS}/toolchain_utils.sh", rf"sdk-ng/releases/download/v{_VERSION}/")],
    "gnu-arm": [_found(f"{_SCRIPTS}/toolchain_utils.sh", rf"arm-gnu-toolchain-{_VERSION}-\S+-arm-none-eabi")],
    "corstone-300": [_found(f"{_SCRIPTS}/fvp_utils.sh", r"FVP_Corstone_SSE-300_([\d.]+_\d+)_")],
    "corstone-320": [_found(f"{_SCRIPTS}/fvp_utils.sh", r"FVP_Corstone_SSE-320_([\d.]+_\d+)_")],
    "ethos-u": [_found(f"{_SCRIPTS}/corstone_utils.cmake", r"set\(\s*ethos_u_base_(?:tag|rev)\s+\"?(\w[\w.]*)")],
    "cmsis-nn": [_found("backends/cortex_m/CMakeLists.txt", r"set\(\s*CMSIS_NN_VERSION\s+\"?(\w[\w.]*)")],
    "xnnpack": [lambda tree: tree.links.get(XNNPACK)],
}
NAMES = tuple(_READERS)

cmsis_nn_url = _found("backends/cortex_m/CMakeLists.txt", r"GIT_REPOSITORY\s+\"?([^\s\"]*(?i:cmsis-nn)[^\s\")]*)")


def pin(tree: Tree, name: str) -> str | None:
    """One version as it is, and a range with its operators."""
    return next((str(value) for reader in _READERS[name] if (value := reader(tree))), None)


def kleidiai(xnnpack: Tree) -> Download | None:
    """What XNNPACK's CMake would download. Its version is a number or a commit, as its address has it."""
    text = code(xnnpack, "cmake/DownloadKleidiAI.cmake")
    url = re.search(r"\bURL\s+\"?([^\s\")]+)", text)
    sha256 = re.search(r"SHA256=([0-9a-fA-F]{64})", text)
    if not url:
        return None
    version = re.search(r"[0-9a-f]{40}|\d+\.\d+\.\d+", url[1].rpartition("/")[2])
    return Download("kleidiai", version[0] if version else "unnamed", url[1], sha256[1].lower() if sha256 else None)


def fbjni(tree: Tree, version: str | None) -> Download | None:
    path = "extension/android/CMakeLists.txt"
    version = version or _found(path, rf"set\(\s*FBJNI_VERSION\s+\"?{_VERSION}")(tree)
    url = _found(path, r"set\(\s*FBJNI_AAR_URL\s+\"?([^\s\")]+)")(tree)
    return Download("fbjni", version, url.replace("${FBJNI_VERSION}", version), None) if url and version else None


def options(tree: Tree, path: str, seen: tuple[str, ...] = ()) -> dict[str, str]:
    """What one of the tree's preset .cmake files may turn on. Its conditions are not followed: ON anywhere counts."""
    found: dict[str, str] = {}
    text = code(tree, path) if path not in seen else ""
    for included in re.findall(r"include\(\s*\"?\$\{(\w+)\}/([^\s\")]+)", text):
        inner = f"{path.rpartition('/')[0]}/{included[1]}" if included[0] == "CMAKE_CURRENT_LIST_DIR" else included[1]
        found |= options(tree, inner, (*seen, path))
    for name, value in re.findall(r"\bset(?:_overridable_option)?\(\s*(\w+)\s+\"?([^\s\")]+)", text):
        found[name] = "ON" if found.get(name) == "ON" else value
    return found
