"""The board and the NPU that a cell's firmware is for. It needs no revision at hand."""

from __future__ import annotations

import os
import re
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import InputError, Location
from orchestrator.formats.identify import read_pte
from orchestrator.manifest import npus
from orchestrator.manifest.models import GivenModel, Model
from orchestrator.manifest.npus import Npu
from orchestrator.manifest.presets import Preset
from orchestrator.manifest.reader import Manifest
from orchestrator.pins.releases import arm
from orchestrator.steps.firmware import Hardware
from orchestrator.targets.target import Target

_FROM_THE_EXPORT = ("ETHOSU_TARGET_NPU_CONFIG", "SYSTEM_CONFIG", "MEMORY_MODE")
_WITH_HELIUM = ("cortex-m55", "cortex-m85")
NARROW = "Narrow the experiment with `exports` or `models`."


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
    simulated = [each for each, known in boards.items() if known.simulator == target.kind]
    usable = [each for each in simulated or boards if not npu or npu.family in boards[each].npus]
    board = experiment.board or (usable or simulated)[0]
    if (known := boards.get(board)) and npu and npu.family not in known.npus:
        has = " or ".join(f"an Ethos-{each.upper()}" for each in known.npus) or "no NPU"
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
    overlays = [path_of(manifest, each, at("overlays", index)) for index, each in enumerate(experiment.overlays or ())]
    return Hardware(
        npu=npu,
        board=board,
        known=known,
        app=_app(path_of(manifest, f"{experiment.app}/CMakeLists.txt", at("app")).parent, manifest.path)
        if experiment.app
        else {},
        overlays={
            f"overlays/{i}.{'conf' if each.suffix.lower() == '.conf' else 'overlay'}": each
            for i, each in enumerate(overlays)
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
        inner = (Path(parent, each) for each in sorted(folders) if not each.startswith((".", "__pycache__")))
        folders[:] = [
            each.name
            for each in inner
            if not (
                files.is_ours(each)
                or (each / "CMakeCache.txt").exists()
                or each.resolve() in map(Path.resolve, each.parents)
            )
        ]
        for path in (Path(parent, each) for each in sorted(names) if not each.endswith(".lock")):
            if path.is_file() and not path.samefile(manifest):
                found[f"app/{path.relative_to(folder).as_posix()}"] = path
    return found
