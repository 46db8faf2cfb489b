"""What a revision names for Arm's platforms: its vendors' archives, and the Ethos-U platform's repositories."""

from __future__ import annotations

import json
import re
from fnmatch import fnmatchcase

from orchestrator.errors import InputError
from orchestrator.manifest.npus import Npu
from orchestrator.pins.releases import arm
from orchestrator.pins.requirements import Download
from orchestrator.sources import pinned
from orchestrator.sources.git import Tree, beside
from orchestrator.sources.history import History

PLATFORM = "/src/ethos-u"
_SCRIPTS = "backends/arm/scripts"


def _archives(tree: Tree, script: str, prefix: str) -> dict[str, str | None]:
    """Each address that the script assigns, with the MD5 that follows it."""
    pieces = re.split(rf"\b{prefix}_url=\"([^\"$\s]+)\"", pinned.code(tree, f"{_SCRIPTS}/{script}"))
    sums = (re.search(rf"\b{prefix}_md5_checksum=\"([0-9a-f]{{32}})\"", piece) for piece in pieces[2::2])
    return {url: found[1] if found else None for url, found in zip(pieces[1::2], sums, strict=True)}


def _download(name: str, version: str, url: str, md5: str | None) -> Download:
    return Download(name, version, url, arm().sha256_of(url), md5=md5)


def fvp(tree: Tree, corstone: int, machine: str) -> Download:
    """Arm calls 64-bit Arm Linux `armv8l`."""
    for url, md5 in _archives(tree, "fvp_utils.sh", f"corstone{corstone}").items():
        if ("armv8l" in url) == (machine == "aarch64"):
            return _download("fvp", f"{corstone}-{pinned.pin(tree, f'corstone-{corstone}')}", url, md5)
    raise InputError(f"the revision names no Corstone-{corstone} FVP for {machine}", "Use another revision or host.")


def gnu_arm(tree: Tree, machine: str) -> Download:
    for url, md5 in _archives(tree, "toolchain_utils.sh", "toolchain").items():
        if f"-{machine}-arm-none-eabi." in url:
            return _download("gnu-arm", pinned.pin(tree, "gnu-arm") or "unnamed", url, md5)
    raise InputError(f"the revision names no GNU Arm toolchain for {machine}", "Use another revision or host.")


def zephyr_sdk(tree: Tree, pin: str | None, machine: str) -> list[Download]:
    """The minimal bundle, and the compiler that it lacks."""
    if not (version := pin or pinned.pin(tree, "zephyr-sdk")):
        raise InputError("the revision names no Zephyr SDK", "Name one: `pins: {zephyr-sdk: 0.17.4}`.")
    files = {
        "zephyr-sdk": f"zephyr-sdk-{version}_linux-{machine}_minimal.tar.xz",
        "zephyr-toolchain": f"toolchain{'_gnu' * (version[:2] != '0.')}_linux-{machine}_arm-zephyr-eabi.tar.xz",
    }
    urls = {name: arm().zephyr_sdk_url.format(version=version, file=file) for name, file in files.items()}
    sums = _archives(tree, "toolchain_utils.sh", "toolchain")
    return [_download(name, version, url, sums.get(url)) for name, url in urls.items()]


def driver_is_fetched(tree: Tree) -> bool:
    """Older revisions have the NPU's driver as a submodule. Newer ones take it from the platform, under Zephyr too."""
    has_submodule = any(path.startswith("backends/arm/third-party/") and "driver" in path for path in tree.links)
    return not has_submodule and tree.text("backends/arm/cmake/ArmEthosUSDK.cmake") is not None


def missing_timings(tree: Tree, npu: Npu) -> list[str]:
    """The memory timings that the bare-metal runner lacks for this NPU, as compile definitions.

    Without them the FVP's memories answer at once. Raises InputError if the runner cannot be built for the NPU.
    """
    if not (configs := _system_configs(tree)):
        return []
    usable = [name for name, body in configs.items() if "add_subdirectory" not in body]  # Those add a folder twice.
    if not (config := next((name for name in usable if npu.system_config.startswith(name)), None)):
        others = [name for name in usable if name.startswith(f"Ethos_{npu.family.upper()}")] or usable
        raise InputError(
            f"the revision's bare-metal runner cannot be built for {npu.system_config}",
            f"Set the export's `system_config` to {' or '.join(others)}, or use target vela.",
        )
    pieces = re.split(r"if\(\s*MEMORY_MODE MATCHES \"([^\"]+)\"", configs[config])
    bodies = zip(pieces[1::2], pieces[2::2], strict=True)
    modes = {pattern: values for pattern, body in bodies if (values := re.findall(r"ETHOSU_TA_\w+=\d+", body))}

    def timings(mode: str) -> list[str]:
        return next((values for pattern, values in modes.items() if re.search(pattern, mode)), [])

    if not modes or timings(npu.memory_mode):
        return []
    if npu.memory_mode == "Shared_Sram" and timings("Dedicated_Sram"):  # Both modes use the same SRAM and DRAM.
        return timings("Dedicated_Sram")
    raise InputError(
        f"the revision's bare-metal runner has no memory timings for {npu.memory_mode} on {npu.system_config}",
        "Use another `memory_mode`, or target vela.",
    )


def _system_configs(tree: Tree) -> dict[str, str]:
    """The CMake code that sets the memory timings of each of vela's system configs that the runner knows."""
    code = pinned.code(tree, f"{_SCRIPTS}/corstone_utils.cmake")
    function = code.partition("function(configure_timing_adapters")[2].partition("endfunction")[0]
    pieces = re.split(r"if\(\s*(SYSTEM_CONFIG[^)]*)\)", function)
    branches = zip(pieces[1::2], pieces[2::2], strict=True)
    return {name: body for condition, body in branches for name in re.findall(r"Ethos_U\d\d_\w+", condition)}


def fills_every_input(tree: Tree) -> bool:
    """Whether the bare-metal runner writes ones into inputs of every type. Older ones know only a few."""
    return "ET_FORALL_SCALAR_TYPES" in (tree.text("examples/arm/executor_runner/arm_executor_runner.cpp") or "")


def platform(history: History, tree: Tree) -> dict[str, str]:
    """The commits that CMake would fetch while it configures, by their paths."""
    text = pinned.code(tree, f"{_SCRIPTS}/corstone_utils.cmake")

    def setting(name: str) -> str | None:
        found = re.search(rf"set\(\s*{name}\s+\"?(\w[\w.]*)", text)
        return found[1] if found else None

    url = re.search(r"GIT_REPOSITORY\s+\"?([^\s\")]+)", text)
    tag = pinned.pin(tree, "ethos-u")
    if not (url and tag):
        raise InputError("the revision does not name the Ethos-U platform", "Use v1.0.1 or later.")
    index = f"{setting('ethos_u_manifest_version') or tag}.json"
    try:
        listed = json.loads(history.pinned("ethos-u", url[1], tag).text(index) or "")["externals"]
        parts = {
            external["path"]: (beside(url[1], external["fetchurl"], external["path"]), external["revision"])
            for external in listed
        }
    except (ValueError, KeyError, TypeError):
        raise InputError(f"the Ethos-U platform at {tag} has no usable {index}", "Use another revision.") from None
    return {
        f"{PLATFORM}/{path}": history.pinned(path, address, setting(f"{re.escape(path)}_base_rev") or revision).commit
        for path, (address, revision) in parts.items()
        if ".." not in path and any(fnmatchcase(path, pattern) for pattern in arm().ethos_u_parts)
    }
