"""Builds firmware with the .pte linked in: a Zephyr application by west, or the revision's bare-metal runner."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from orchestrator.guest import protocol
from orchestrator.guest.build import compiling

BUILD = compiling.WORK / "firmware"
MODEL = protocol.IN / "model.pte"
FIRMWARE = protocol.OUT / "root/runner"
_KCONFIG_ABORTED = "Aborting due to Kconfig warnings"
# Plain or mangled, and not the constant `..._size` beside it.
_POOL = re.compile(r"(method_allocation_pool|temp_allocation_pool|dedicated_sram)E?$")
_RESERVED = (".heap", ".stack")  # The Corstones' linker scripts do not flag these as allocated.


@dataclass(frozen=True)
class _Memory:
    """In bytes. `pools` holds the size of each of ExecuTorch's memory pools, which `ram` includes."""

    flash: int
    ram: int
    pools: Mapping[str, int]


def _linked_memory(path: Path) -> _Memory:
    """What is copied to RAM at start-up takes both flash and RAM.

    A section's flags do not tell. ExecuTorch's model is flagged writable though it lies in flash, and the bare-metal
    runner's memory pools lie in a section that is loaded.
    """
    with path.open("rb") as file:
        elf = ELFFile(file)
        table = elf.get_section_by_name(".symtab")
        symbols = {symbol.name: symbol for symbol in table.iter_symbols()} if table else {}
        pools = {found[1]: symbol for name, symbol in symbols.items() if (found := _POOL.search(name))}
        zephyrs_ram = _span(symbols, "_image_ram_start", "_image_ram_end")
        flash = ram = 0
        for index, section in enumerate(elf.iter_sections()):
            size = section["sh_size"]
            if section.name in _RESERVED:
                ram += size
            elif not section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                continue
            elif section["sh_type"] == "SHT_NOBITS":
                ram += size
            else:
                pooled = sum(pool["st_size"] for pool in pools.values() if pool["st_shndx"] == index)
                is_in_ram = section["sh_addr"] in zephyrs_ram or _load_address(elf, section) != section["sh_addr"]
                flash += size - pooled
                ram += size if is_in_ram else pooled
        return _Memory(flash, ram, {name: pool["st_size"] for name, pool in pools.items()})


def _span(symbols: Mapping[str, Any], start: str, end: str) -> range:
    if start in symbols and end in symbols:
        return range(symbols[start]["st_value"], symbols[end]["st_value"])
    return range(0)


def _load_address(elf: Any, section: Any) -> int:
    """By its place in the file, since one segment may hold sections that run from different memories."""
    for segment in elf.iter_segments("PT_LOAD"):
        offset = section["sh_offset"] - segment["p_offset"]
        if 0 <= offset < segment["p_filesz"]:
            return int(segment["p_paddr"] + offset)
    return int(section["sh_addr"])


def _environment(tree: Path, request: dict[str, Any]) -> dict[str, str]:
    """The build asks a program named `python` for the model's operators, which takes a wheel's compiled reader."""
    package = compiling.WORK / "site/executorch"
    programs = compiling.WORK / "bin"
    shutil.copytree(tree / "codegen", package / "codegen", copy_function=shutil.copyfile)
    with zipfile.ZipFile(protocol.IN / "executorch.whl") as wheel:
        prefixes = ("executorch/codegen/tools/selective_build.", "executorch/lib/libexecutorch.so")
        wheel.extractall(package.parent, [name for name in wheel.namelist() if name.startswith(prefixes)])
    programs.mkdir()
    (programs / "python").symlink_to(sys.executable)
    path = f"{programs}:/opt/gnu-arm/bin:{os.environ['PATH']}"
    return compiling.environment({"PYTHONPATH": str(package.parent), "PATH": path, **request["environment"]})


def _defined(variables: dict[str, Any]) -> list[str]:
    return [f"-D{name}={compiling.placed(str(value))}" for name, value in sorted(variables.items())]


def _sizes_its_registry(app: Path, tree: Path) -> bool:
    """Whether ExecuTorch makes room for the model's kernels alone. Its sample links every Cortex-M kernel too."""
    can_size = (tree / "codegen/tools/gen_max_kernel_num.py").is_file()
    return can_size and b"EXECUTORCH_SELECT_OPS_MODEL" in (app / "CMakeLists.txt").read_bytes()


def _kconfig_warnings(output: str) -> str:
    """Those that name a file's line stop a build, where there are any. The others may be harmless."""
    found = re.findall(r"^\S.*:\d+: warning: .*", output, re.MULTILINE)
    found = found or re.findall(r"^warning: .*(?:\n.+)*", output, re.MULTILINE)
    warnings = " ".join("; ".join(found).replace(": warning:", ":").split())
    return re.sub(rf"{compiling.WORK}/own\.conf:\d+", "in `kconfig`", warnings)[:500]


def _zephyr(request: dict[str, Any], tree: Path, settings: dict[str, str]) -> list[str]:
    top = Path("/src")
    app = Path(request["app"])
    (top / "manifest/west.yml").write_text(json.dumps(request["manifest"], indent=1))
    (top / ".west/config").write_text(
        f"[manifest]\npath = manifest\n[zephyr]\nbase = {request['base'].removeprefix('/src/')}\n"
    )
    # Setting a symbol that nothing defines stops a build, and an application of the user's may have no pools.
    defined = "".join(
        path.read_text(errors="replace") for folder in (app, tree / "zephyr") for path in folder.glob("Kconfig*")
    )
    pools = {name: size for name, size in request["pools"].items() if name.removeprefix("CONFIG_") in defined}
    banner = {"CONFIG_BOOT_BANNER": "y", "CONFIG_BOOT_BANNER_STRING": f'"{request["banner"]}"'}
    for name, symbols in (("derived", pools | request["npu"] | banner), ("own", request["kconfig"])):
        (compiling.WORK / f"{name}.conf").write_text("".join(f"{key}={value}\n" for key, value in symbols.items()))
    fragments = [path for path in request["overlays"] if path.endswith(".conf")]
    overlays = [path for path in request["overlays"] if path not in fragments]
    variables = {
        "ET_PTE_FILE_PATH": MODEL,
        "EXTRA_CONF_FILE": ";".join([f"{compiling.WORK}/derived.conf", *fragments, f"{compiling.WORK}/own.conf"]),
        **({"EXTRA_DTC_OVERLAY_FILE": ";".join(overlays)} if overlays else {}),
        "USE_CCACHE": "0",  # It is the compilers' launcher already.
    }
    if _sizes_its_registry(app, tree):
        variables["MAX_KERNEL_NUM"] = request["kernels"]
    settings |= {
        "ZEPHYR_BASE": request["base"],
        "ZEPHYR_SDK_INSTALL_DIR": "/opt/zephyr-sdk",
        "ZEPHYR_TOOLCHAIN_VARIANT": "zephyr",
        "XDG_CACHE_HOME": "/tmp",  # Unless this exists, Zephyr keeps its cache in its own tree.
    }
    west = [sys.executable, "-m", "west", "build", f"--board={request['board']}", f"--build-dir={BUILD}", str(app)]
    try:
        output = compiling.run("building", [*west, "--", *_defined(variables | request["variables"])], settings, top)
    except compiling.CommandFailure as failure:
        if _KCONFIG_ABORTED not in failure.output:
            raise
        raise protocol.Failure(
            f"Zephyr refused the configuration: {_kconfig_warnings(failure.output)}",
            "Check that symbol under `kconfig`, in `overlays`, or in the application's prj.conf.",
        ) from None
    for suffix in ("elf", "hex", "bin"):
        if (made := BUILD / f"zephyr/zephyr.{suffix}").is_file():
            shutil.copyfile(made, FIRMWARE / f"firmware.{suffix}")
    shutil.copyfile(top / "manifest/west.yml", FIRMWARE / "west.yml")
    return [output]


def _bare_metal(request: dict[str, Any], tree: Path, settings: dict[str, str]) -> list[str]:
    platform = Path(shutil.copytree("/src/ethos-u", compiling.WORK / "ethos-u", symlinks=True))
    for patch in sorted(tree.glob("examples/arm/ethos-u-setup/core_*/*.patch")):
        compiling.run(
            "patching the platform",
            ["patch", "-p1", "--batch", "-i", str(patch)],
            settings,
            platform / patch.parent.name,
        )
    variables = {"PYTHON_EXECUTABLE": sys.executable, **request["pools"], **request["npu"], **request["variables"]}
    if timings := request["timings"]:
        script = compiling.WORK / "timings.cmake"
        script.write_text(f"add_compile_definitions({' '.join(timings)})\n")
        variables["CMAKE_PROJECT_TOP_LEVEL_INCLUDES"] = script
    outputs = []

    def build(source: Path, folder: Path, target: str, more: dict[str, Any]) -> None:
        configure = ["cmake", "-S", str(source), "-B", str(folder), *_defined(more | variables)]
        outputs.append(compiling.run("configuring", configure, settings))
        compiling.run(
            "compiling", ["cmake", "--build", str(folder), "--target", target, "-j", compiling.jobs()], settings
        )

    runner = tree / "examples/arm/executor_runner"
    own = {"ET_PTE_FILE_PATH": MODEL, "ETHOS_SDK_PATH": platform, "FETCH_ETHOS_U_CONTENT": "OFF"}
    if (runner / "standalone").is_dir():
        build(runner / "standalone", BUILD, "arm_executor_runner", own | {"EXECUTORCH_ROOT": tree})
    else:  # The libraries are a build of their own.
        build(tree, libraries := compiling.WORK / "libraries", "install", own | {"CMAKE_INSTALL_PREFIX": libraries})
        build(runner, BUILD, "arm_executor_runner", own | {"ET_DIR_PATH": tree, "ET_BUILD_DIR_PATH": libraries})
    for made in [path for path in sorted(BUILD.rglob("arm_executor_runner")) if path.is_file()][:1]:
        shutil.copyfile(made, FIRMWARE / "firmware.elf")
    return outputs


def _footprint(elf: Path, needs: dict[str, int]) -> dict[str, int]:
    """`needs` has the bytes that each pool is to have. Older runners ignore that, and the excess is not counted."""
    linked = _linked_memory(elf)
    cache = linked.pools.get("dedicated_sram")
    if cache is not None and cache < needs.get("dedicated_sram", 0):
        raise protocol.Failure(
            f"the .pte was made for {needs['dedicated_sram']:,} bytes of dedicated SRAM, and this runner has {cache:,}",
            "Use a smaller `memory_mode`, or a later revision.",
        )
    excess = sum(max(linked.pools.get(name, 0) - size, 0) for name, size in needs.items())
    return {"flash": linked.flash, "ram": linked.ram - excess}


def build(request: dict[str, Any]) -> dict[str, Any]:
    tree = Path(request["tree"])
    FIRMWARE.mkdir(parents=True)
    settings = _environment(tree, request)
    outputs = _zephyr(request, tree, settings) if "board" in request else _bare_metal(request, tree, settings)
    compiling.unused(outputs, request["overrides"])
    if not (elf := FIRMWARE / "firmware.elf").is_file():
        raise protocol.Failure("the build made no ELF file")
    return {"footprint": _footprint(elf, request["needs"]), "traces": False, "banner": request.get("banner")}


if __name__ == "__main__":
    protocol.serve(build)
