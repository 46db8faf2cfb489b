"""Builds firmware with the .pte linked in: a Zephyr application by west, or the revision's bare-metal runner."""

from __future__ import annotations

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

if TYPE_CHECKING:
    from orchestrator.guest import compiling, protocol
else:
    import compiling
    import protocol

BUILD = compiling.WORK / "firmware"
MODEL = protocol.IN / "model.pte"
FIRMWARE = protocol.OUT / "root/runner"


def _environment(tree: Path, request: dict[str, Any]) -> dict[str, str]:
    """The build asks a program named `python` for the model's operators, which takes a wheel's compiled reader."""
    package, programs = compiling.WORK / "site/executorch", compiling.WORK / "bin"
    shutil.copytree(tree / "codegen", package / "codegen", copy_function=shutil.copyfile)
    with zipfile.ZipFile(protocol.IN / "executorch.whl") as wheel:
        wanted = ("executorch/codegen/tools/selective_build.", "executorch/lib/libexecutorch.so")
        wheel.extractall(package.parent, [name for name in wheel.namelist() if name.startswith(wanted)])
    programs.mkdir()
    (programs / "python").symlink_to(sys.executable)
    path = f"{programs}:/opt/gnu-arm/bin:{os.environ['PATH']}"
    return compiling.environment({"PYTHONPATH": str(package.parent), "PATH": path, **request["environment"]})


def _defined(variables: dict[str, Any]) -> list[str]:
    return [f"-D{name}={compiling.placed(str(value))}" for name, value in sorted(variables.items())]


def _zephyr(request: dict[str, Any], tree: Path, settings: dict[str, str]) -> list[str]:
    top, app = Path("/src"), Path(request["app"])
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
    fragments = [each for each in request["overlays"] if each.endswith(".conf")]
    overlays = [each for each in request["overlays"] if each not in fragments]
    variables = {
        "ET_PTE_FILE_PATH": MODEL,
        "EXTRA_CONF_FILE": ";".join([f"{compiling.WORK}/derived.conf", *fragments, f"{compiling.WORK}/own.conf"]),
        **({"EXTRA_DTC_OVERLAY_FILE": ";".join(overlays)} if overlays else {}),
        "USE_CCACHE": "0",  # It is the compilers' launcher already.
    }
    settings |= {
        "ZEPHYR_BASE": request["base"],
        "ZEPHYR_SDK_INSTALL_DIR": "/opt/zephyr-sdk",
        "ZEPHYR_TOOLCHAIN_VARIANT": "zephyr",
        "XDG_CACHE_HOME": "/tmp",  # Unless this exists, Zephyr keeps its cache in its own tree.
    }
    west = [sys.executable, "-m", "west", "build", f"--board={request['board']}", f"--build-dir={BUILD}", str(app)]
    output = compiling.run("building", [*west, "--", *_defined(variables | request["variables"])], settings, top)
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


def _footprint(path: Path) -> dict[str, int]:
    """What is copied at start-up takes both. The bare-metal runner's pool lies in a loaded section, and is RAM."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        sections = [each for each in elf.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        loaded = [each for each in sections if each["sh_type"] != "SHT_NOBITS"]
        moved = [each for each in elf.iter_segments("PT_LOAD") if each["p_paddr"] != each["p_vaddr"]]
        in_ram = {
            each.name
            for each in sections
            if each["sh_flags"] & SH_FLAGS.SHF_WRITE or any(one.section_in_segment(each) for one in moved)
        }
        symbols = elf.get_section_by_name(".symtab")
        pools = [each for each in symbols.iter_symbols() if "method_allocation_pool" in each.name] if symbols else []
        pool = sum(
            each["st_size"]
            for each in pools
            if any(0 <= each["st_value"] - one["sh_addr"] < one["sh_size"] for one in loaded)
        )
        return {
            "flash": sum(each["sh_size"] for each in loaded) - pool,
            "ram": sum(each["sh_size"] for each in elf.iter_sections() if each.name in (*in_ram, ".heap", ".stack")),
        }


def build(request: dict[str, Any]) -> dict[str, Any]:
    tree = Path(request["tree"])
    FIRMWARE.mkdir(parents=True)
    outputs = (_zephyr if "board" in request else _bare_metal)(request, tree, _environment(tree, request))
    compiling.unused(outputs, request["overrides"])
    if not (elf := FIRMWARE / "firmware.elf").is_file():
        raise protocol.Failure("the build made no ELF file")
    return {"footprint": _footprint(elf), "traces": False, "banner": request.get("banner")}


if __name__ == "__main__":
    protocol.serve(build)
