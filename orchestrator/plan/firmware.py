"""A cell's firmware: the board and NPU that it is for, and the workspace and toolchain that build it."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import InputError, Location
from orchestrator.formats.identify import read_pte
from orchestrator.imaging.contents import MACHINES
from orchestrator.manifest import npus
from orchestrator.manifest.models import GivenModel, Model
from orchestrator.manifest.npus import Npu
from orchestrator.manifest.presets import Preset
from orchestrator.manifest.reader import Manifest
from orchestrator.pins import requirements
from orchestrator.pins.releases import Release, arm, upstream
from orchestrator.pins.requirements import Python
from orchestrator.sources import corstone, parts, pinned
from orchestrator.sources.git import Tree
from orchestrator.sources.history import History
from orchestrator.steps.firmware import FirmwareBuild, Hardware
from orchestrator.targets.target import Setup, Target

_FROM_THE_EXPORT = ("ETHOSU_TARGET_NPU_CONFIG", "SYSTEM_CONFIG", "MEMORY_MODE")
_WITH_HELIUM = ("cortex-m55", "cortex-m85")
NARROW = "Narrow the experiment with `exports` or `models`."

_NEEDS_A_NEWER_PYTHON = (4, 4)  # This Zephyr and later ones need 3.12.


def hardware(manifest: Manifest, name: str, export: str, model: Model, target: Target, preset: Preset) -> Hardware:
    experiment = manifest.spec.experiments[name]

    def at(*keys: str | int) -> Location:
        return manifest.at("experiments", name, *keys)

    npu, whose = _npu_of(manifest, export, model, at())
    picked = {
        key
        for key, value in experiment.kconfig.items()
        if re.fullmatch(r"CONFIG_ETHOS_U\d\d_\d+", key) and value == "y"
    }
    if npu and (other := experiment.npu or next(iter(picked - {npu.symbol}), None)) not in (None, npu.name):
        raise InputError(
            f"{whose} was made for {npu.name}, and experiment '{name}' is for {other}",
            NARROW,
            at("npu" if experiment.npu else "kconfig"),
        )
    for variable in set(_FROM_THE_EXPORT) & preset.variables.keys():
        raise InputError(
            f"{variable} follows the export's NPU",
            "Set `npu`, `system_config` or `memory_mode` there.",
            at("cmake", variable),
        )
    spec = manifest.spec.exports.get(export)
    if (spec and spec.weights == "external") or (isinstance(model, GivenModel) and model.weights):
        message = f"{whose} has its weights in a .ptd, and the firmware of experiment '{name}' holds only a .pte"
        raise InputError(message, NARROW, at())
    cpu = spec.cpu if spec else None
    if cpu not in (None, *_WITH_HELIUM) and (preset.firmware != "zephyr" or experiment.board in (None, *arm().boards)):
        message = f"{whose} plans its kernels' memory for {cpu}, and the board has a {' or '.join(_WITH_HELIUM)}"
        raise InputError(message, f"Change its `cpu`, or name your own `board`. {NARROW}", at())
    if preset.firmware != "zephyr":  # It sets up an NPU whether the model uses one or not.
        return Hardware(npu=npu or npus.configured(experiment.npu or "ethos-u55-128"))

    if npu and "Dedicated" in npu.memory_mode and not experiment.app:
        message = f"{whose} is for {npu.memory_mode}, and the stock Zephyr sample sets no such memory aside"
        raise InputError(message, "Use another `memory_mode`, preset arm-baremetal, or your own `app`.", at())
    boards = arm().boards
    simulated = [listed for listed, known in boards.items() if known.simulator == target.kind]
    usable = [listed for listed in simulated or boards if not npu or npu.family in boards[listed].npus]
    board = experiment.board or (usable or simulated)[0]
    if (known := boards.get(board)) and npu and npu.family not in known.npus:
        has = " or ".join(f"an Ethos-{family.upper()}" for family in known.npus) or "no NPU"
        raise InputError(
            f"{whose} was made for {npu.name}, and board {board} has {has}",
            f"Use another board or target. {NARROW}",
            at("board"),
        )
    if simulated and board not in simulated:
        raise InputError(
            f"target '{target.kind}' cannot simulate board {board}",
            f"Use {' or '.join(simulated)}, or target command.",
            at("board"),
        )
    if experiment.west:
        path_of(manifest, experiment.west, at("west"))
    overlays = [
        path_of(manifest, typed, at("overlays", index)) for index, typed in enumerate(experiment.overlays or ())
    ]
    return Hardware(
        npu=npu,
        board=board,
        known=known,
        app=_app(path_of(manifest, f"{experiment.app}/CMakeLists.txt", at("app")).parent, manifest.path)
        if experiment.app
        else {},
        overlays={
            f"overlays/{i}.{'conf' if path.suffix.lower() == '.conf' else 'overlay'}": path
            for i, path in enumerate(overlays)
        },
        kconfig=experiment.kconfig,
    )


def path_of(manifest: Manifest, typed: str, at: Location | None = None) -> Path:
    if not os.path.isfile(path := manifest.path.resolve().parent / places.expanded(typed)):  # noqa: PTH113
        raise InputError(f"no such file: {path}", "Write a path relative to the manifest.", at)
    return path


def _npu_of(manifest: Manifest, export: str, model: Model, at: Location) -> tuple[Npu | None, str]:
    if not isinstance(model, GivenModel):
        return manifest.spec.exports[export].ethos_u, f"export '{export}'"
    if not (flags := read_pte(model.path).npu):
        return None, model.path.name
    if (name := flags.get("accelerator-config", "").lower()) not in npus.NAMES:
        raise InputError(f"{model.path.name} was made for the unknown NPU '{name}'", "Export it again.", at)
    usual = npus.configured(name)
    return Npu(
        name, flags.get("system-config", usual.system_config), flags.get("memory-mode", usual.memory_mode)
    ), model.path.name


def _app(folder: Path, manifest: Path) -> dict[str, Path]:
    """Through links too. Without hidden folders, earlier builds, and our own outputs, manifest and locks."""
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        inner = (Path(parent, child) for child in sorted(folders) if not child.startswith((".", "__pycache__")))
        folders[:] = [
            child.name
            for child in inner
            if not (
                files.is_ours(child)
                or (child / "CMakeCache.txt").exists()
                or child.resolve() in map(Path.resolve, child.parents)
            )
        ]
        for path in (Path(parent, name) for name in sorted(names) if not name.endswith(".lock")):
            if path.is_file() and not path.samefile(manifest):
                found[f"app/{path.relative_to(folder).as_posix()}"] = path
    return found


def build(
    setup: Setup, manifest: Manifest, history: History, tree: Tree, python: Callable[[], Python]
) -> FirmwareBuild:
    preset, experiment, host, machine = setup.preset, setup.experiment, setup.host, MACHINES[setup.host]
    assert preset and setup.hardware
    platform, workspace, sample, release = preset.platform(machine), None, "", None
    timings: list[str] = []
    if preset.firmware == "zephyr":
        from orchestrator.sources import zephyr

        sample = zephyr.sample(tree, setup.cell.revision)
        own = path_of(manifest, experiment.west) if experiment.west else None
        workspace = zephyr.workspace(history, tree, own, setup.pins.zephyr, experiment.modules or ())
        archives = corstone.zephyr_sdk(tree, setup.pins.zephyr_sdk, machine)
        release = "trixie" if workspace.version >= _NEEDS_A_NEWER_PYTHON else None
        toolchain = {"zephyr": workspace.sources[workspace.base][:12], "zephyr-sdk": archives[0].version}
        # Zephyr's module turns this on by itself.
        as_built = dataclasses.replace(preset, variables={**preset.variables, "EXECUTORCH_BUILD_ARM_BAREMETAL": "ON"})
        needed = parts.needed(history, tree, as_built, platform, experiment.submodules or (), {})
        # v1.1.0 does not look in the workspace for it, and would clone it.
        needed.variables.setdefault("CMSIS_NN_LOCAL_PATH", f"{zephyr.TOP}/{zephyr.CMSIS_NN}")
        if setup.hardware.npu:  # Zephyr turns the driver's log off, and only that tells of a wrong NPU.
            needed.variables["ETHOSU_LOG_ENABLE"] = "ON"
        if corstone.driver_is_fetched(tree):
            needed.sources |= corstone.platform(history, tree)
            needed.variables |= {"ETHOS_SDK_PATH": corstone.PLATFORM, "FETCH_ETHOS_U_CONTENT": "OFF"}
        if (npu := setup.hardware.npu) and workspace.npus and npu.symbol not in workspace.npus:
            raise InputError(
                f"this Zephyr has no driver setting for {npu.name}", "Use another size, or preset arm-baremetal."
            )
    else:
        assert setup.hardware.npu
        timings = corstone.missing_timings(tree, setup.hardware.npu)
        archives = [corstone.gnu_arm(tree, machine)]
        toolchain = {"gnu-arm": archives[0].version, "ethos-u": pinned.pin(tree, "ethos-u") or ""}
        needed = parts.needed(history, tree, preset, platform, experiment.submodules or (), {})
        needed.sources |= corstone.platform(history, tree)
    below = python().added_to(requirements.image("source", host, release))
    return FirmwareBuild(
        preset=preset,
        platform=platform,
        hardware=setup.hardware,
        parts=needed,
        image=requirements.layer(platform.system, below, archives),
        wheel=requirements.sdk(
            setup.revision.version if isinstance(setup.revision, Release) else upstream().flatc, host, release
        ),
        tree=tree,
        toolchain=toolchain,
        workspace=workspace,
        sample=sample,
        timings=tuple(timings),
        fills_every_input=not workspace and corstone.fills_every_input(tree),
    )
