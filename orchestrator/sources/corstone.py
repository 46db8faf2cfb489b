"""What a revision names for Arm's platforms: its vendors' archives, and the Ethos-U platform's repositories."""

from __future__ import annotations

import json
import re
from fnmatch import fnmatchcase

from orchestrator.errors import InputError
from orchestrator.pins.arm import arm
from orchestrator.pins.wants import Download
from orchestrator.sources import pinned
from orchestrator.sources.history import History
from orchestrator.sources.trees import Tree, beside

PLATFORM = "/src/ethos-u"
_SCRIPTS = "backends/arm/scripts"


def _archives(tree: Tree, script: str, prefix: str) -> dict[str, str | None]:
    """Each address that the script assigns, with the MD5 that follows it."""
    pieces = re.split(rf"\b{prefix}_url=\"([^\"$\s]+)\"", pinned.code(tree, f"{_SCRIPTS}/{script}"))
    sums = (re.search(rf"\b{prefix}_md5_checksum=\"([0-9a-f]{{32}})\"", each) for each in pieces[2::2])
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


def require_system_config(tree: Tree, name: str) -> None:
    """The bare-metal runner has bus timings for only some of vela's."""
    known = dict.fromkeys(re.findall(r"Ethos_U\d\d_\w+", pinned.code(tree, f"{_SCRIPTS}/corstone_utils.cmake")))
    if known and not name.startswith(tuple(known)):
        raise InputError(
            f"the revision's bare-metal runner cannot be built for {name}", f"Use one of: {', '.join(known)}."
        )


def platform(history: History, tree: Tree) -> dict[str, str]:
    """The commits that CMake would fetch while it configures, by their paths."""
    text = pinned.code(tree, f"{_SCRIPTS}/corstone_utils.cmake")

    def setting(name: str) -> str | None:
        found = re.search(rf"set\(\s*{name}\s+\"?(\w[\w.]*)", text)
        return found[1] if found else None

    url, tag = re.search(r"GIT_REPOSITORY\s+\"?([^\s\")]+)", text), pinned.pin(tree, "ethos-u")
    if not (url and tag):
        raise InputError("the revision does not name the Ethos-U platform", "Use v1.0.1 or later.")
    index = f"{setting('ethos_u_manifest_version') or tag}.json"
    try:
        listed = json.loads(history.pinned("ethos-u", url[1], tag).text(index) or "")["externals"]
        parts = {each["path"]: (beside(url[1], each["fetchurl"], each["path"]), each["revision"]) for each in listed}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"the Ethos-U platform at {tag} has no usable {index}", "Use another revision.") from None
    return {
        f"{PLATFORM}/{path}": history.pinned(path, address, setting(f"{re.escape(path)}_base_rev") or revision).commit
        for path, (address, revision) in parts.items()
        if ".." not in path and any(fnmatchcase(path, each) for each in arm().ethos_u_parts)
    }
