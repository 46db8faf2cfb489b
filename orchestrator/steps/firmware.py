"""Firmware: a runner with one .pte linked in, for Zephyr or for bare metal."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator import digests
from orchestrator.errors import Failure
from orchestrator.formats.pte import Program
from orchestrator.graph.node import Inputs
from orchestrator.graph.step import Job, Step, guest_command
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.npus import Npu
from orchestrator.manifest.presets import FIRMWARE, Platform, Preset, switch
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.releases import Board, FvpSpec, arm, upstream
from orchestrator.pins.requirements import Requirement
from orchestrator.results import Route
from orchestrator.sources.git import Tree
from orchestrator.sources.parts import TREE, Parts
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import RunnerNode

if TYPE_CHECKING:
    from orchestrator.sources.zephyr import ZephyrWorkspace

# Beside its tensors' data, a loaded method holds a record for each value, and its instructions and delegates.
_PER_VALUE = 192
_SPARE = 4096
_CMSIS_NN_SCRATCH = 32 << 10  # Older revisions take it at run time. This serves 3x3 kernels over 900 channels.
_PER_SORTED_ELEMENT = 16  # `topk`, alone of the portable kernels for inference, takes scratch memory.
_WIDTHS = {"bool": 1, "uint8": 1, "int8": 1, "int16": 2, "float16": 2, "bfloat16": 2, "int32": 4, "float32": 4}

ELF = "root/runner/firmware.elf"
_TIMEOUT = 6 * 3600
_ROOM_FOR_A_TRACE = 60 << 20  # What the bare-metal runner has unless it is told.
_KERNELS_BESIDE_THE_MODELS = 128  # The primitive, Cortex-M and quantized ones, which Zephyr's sample links whole.
# What sets the method's pool and the temporary one.
_POOLS = {
    "zephyr": ("CONFIG_EXECUTORCH_METHOD_ALLOCATOR_POOL_SIZE", "CONFIG_EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE"),
    "baremetal": ("ET_ARM_BAREMETAL_METHOD_ALLOCATOR_POOL_SIZE", "ET_ARM_BAREMETAL_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE"),
}
_DEDICATED_SRAM = "ET_ARM_BAREMETAL_FAST_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE"


@dataclass(frozen=True)
class PoolSizes:
    """In bytes. `temporary` is what one kernel or one call into the NPU may use."""

    method: int
    temporary: int


def pools_needed(program: Program) -> PoolSizes:
    main = program.main
    inputs = sum(math.prod(value.shape) * _WIDTHS.get(value.dtype or "", 8) for value in main.inputs)
    method = main.planned_bytes + inputs + main.values * _PER_VALUE
    scratch = [program.npu_scratch, main.longest_topk * _PER_SORTED_ELEMENT]
    if any(re.match(r"cortex_m::.*(conv|linear|pool|matmul)", operator) for operator in main.operators):
        scratch.append(_CMSIS_NN_SCRATCH)
    return PoolSizes(_whole(method), _whole(max(scratch)))


def _whole(size: int) -> int:
    return math.ceil(size / 1024) * 1024 + _SPARE


@dataclass(frozen=True)
class Pool:
    """`setting` is the Kconfig symbol or CMake variable that gives it its `size`, in bytes."""

    setting: str
    size: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Hardware:
    """What a cell's firmware is for. `npu` is None for the CPU alone, and `known` for a board that our table lacks.

    `app` and `overlays` are the user's files, by their paths under /in.
    """

    npu: Npu | None
    board: str | None = None
    known: Board | None = None
    app: Mapping[str, Path] = field(default_factory=dict)
    overlays: Mapping[str, Path] = field(default_factory=dict)
    kconfig: Mapping[str, str] = field(default_factory=dict)

    @property
    def fvp(self) -> FvpSpec:
        if self.npu:
            return arm().fvps[self.npu.family]
        return arm().fvps[self.known.npus[0] if self.known else "u55"]


@dataclass(frozen=True, kw_only=True, eq=False)
class FirmwareBuild:
    """The build uses `wheel`'s reader of .pte files. `workspace` and `sample` are Zephyr's.

    `timings` are the memory timings that the bare-metal runner lacks. Firmware that is not known to fill every input
    with ones may leave some at zero.
    """

    preset: Preset
    platform: Platform
    hardware: Hardware
    parts: Parts
    image: Requirement
    wheel: Requirement
    tree: Tree
    toolchain: Mapping[str, str]
    workspace: ZephyrWorkspace | None = None
    sample: str = ""
    timings: tuple[str, ...] = ()
    fills_every_input: bool = False
    route: Route = "source"
    features_off: tuple[str, ...] = ()

    @property
    def settings(self) -> Mapping[str, object]:
        hardware = self.hardware
        own = {
            "board": hardware.board,
            "app": list(hardware.app.values()),
            "overlays": list(hardware.overlays.values()),
        }
        return {**self.preset.variables, **hardware.kconfig, **own, **self.toolchain}

    @property
    def requirements(self) -> list[Requirement]:
        return [self.image, self.wheel]

    def job(self, model: Exported, catalogue: Catalogue, label: str) -> Job:
        """Raises Failure for a model that cannot fit, or that the firmware would not run."""
        from orchestrator.sources import zephyr

        self._check_method(model)
        self._check_memory(model)
        hardware = self.hardware
        tree = f"{zephyr.TOP}/{zephyr.MODULE}" if self.workspace else TREE
        sources = {path.replace(TREE, tree, 1): commit for path, commit in self.parts.sources.items()}
        variables = {
            name: value.replace(TREE, tree) for name, value in self.preset.variables.items() if name != FIRMWARE
        }
        request: dict[str, Any] = {
            "tree": tree,
            **self._memory(model),
            "npu": self._npu(),
            "variables": self.parts.variables | variables,
            "overrides": sorted(self.preset.overrides),
            "environment": dict(self.preset.environment),
        }
        written = [f"{tree}/{path}" for path in upstream().written if f"{tree}/{path}".rpartition("/")[0] in sources]
        if self.workspace:
            sources |= self.workspace.sources
            written += [f"{zephyr.TOP}/.west", f"{zephyr.TOP}/manifest"]
            request |= {
                "board": hardware.board,
                "app": "/in/app" if hardware.app else f"{tree}/{self.sample}",
                "overlays": [f"/in/{name}" for name in hardware.overlays],
                "kconfig": dict(hardware.kconfig),
                "manifest": self.workspace.manifest,
                "base": self.workspace.base,
                "kernels": _KERNELS_BESIDE_THE_MODELS + len(model.program.operators),
            }
        else:
            request["timings"] = list(self.timings)
        files = {**self.preset.files, **hardware.app, **hardware.overlays}
        image = catalogue.recipe(self.image).tag
        inputs = {
            **catalogue.input_files.guests("build/firmware.py"),
            **{name: catalogue.input_files.file(path) for name, path in files.items()},
            "executorch.whl": catalogue.packages(self.wheel)[0].sha256,
            "model.pte": model.pte.sha256,
        }
        if self.workspace:
            request["banner"] = f"Booting Zephyr firmware {digests.of_json([image, request, inputs, sources])[:12]}"
        step = Step(
            kind="runner",
            image=image,
            command=guest_command("build/firmware.py"),
            request=request,
            inputs=inputs,
            sources=sources,
            writable=("/build", *written),
        )
        return Job(step=step, label=label, commit=self.parts.sources[TREE], timeout=_TIMEOUT, compiles=True)

    def _npu(self) -> dict[str, str]:
        npu = self.hardware.npu
        known = self.hardware.known
        if not self.workspace:
            assert npu
            names = ("ETHOSU_TARGET_NPU_CONFIG", "SYSTEM_CONFIG", "MEMORY_MODE")
            return {"TARGET_CPU": self.hardware.fvp.cpu, **dict(zip(names, dataclasses.astuple(npu), strict=True))}
        if npu:
            return {"CONFIG_ETHOS_U": "y", npu.symbol: "y"}
        return {"CONFIG_ETHOS_U": "n"} if known and not known.npus else {}

    def pools(self, model: Exported) -> tuple[Pool, Pool]:
        """The method's and the temporary one: as the experiment sets them, or else as the model needs them."""
        method, temporary = _POOLS[self.platform.system]
        needed = pools_needed(model.program)
        return self._pool(method, needed.method), self._pool(temporary, needed.temporary)

    def _pool(self, setting: str, needed: int) -> Pool:
        with suppress(KeyError, ValueError):
            return Pool(setting, int({**self.preset.variables, **self.hardware.kconfig}[setting], 0))
        return Pool(setting, needed)

    def _memory(self, model: Exported) -> dict[str, dict[str, int]]:
        """`pools` are the settings. `needs` has the bare-metal runner's pools by their symbols, for its footprint."""
        method, temporary = self.pools(model)
        settings = {method.setting: method.size, temporary.setting: temporary.size}
        if self.workspace:
            return {"pools": settings, "needs": {}}
        needs = {"method_allocation_pool": method.size, "temp_allocation_pool": temporary.size}
        if switch(self.preset.variables.get("EXECUTORCH_ENABLE_EVENT_TRACER", "")):  # That pool holds the trace, too.
            settings[method.setting] += _ROOM_FOR_A_TRACE
        if self.hardware.npu and (size := self.hardware.npu.dedicated_sram):
            settings[_DEDICATED_SRAM] = needs["dedicated_sram"] = size
        return {"pools": settings, "needs": needs}

    def _check_method(self, model: Exported) -> None:
        first = model.program.methods[0].name
        main = model.program.main.name
        if first != main and not self.hardware.app:
            raise Failure(
                f"ExecuTorch's firmware runs the first method of a .pte, which here is '{first}' and not '{main}'",
                "Leave that method out of `methods`, or give your own `app`.",
            )

    def _check_memory(self, model: Exported) -> None:
        hardware = self.hardware
        size = model.pte.size
        method, temporary = (pool.size for pool in self.pools(model))
        remedy = "Use a smaller model or another board. `overlays` can give the firmware more of a board's memory."
        if not self.workspace:
            if hardware.npu and not hardware.npu.dedicated_sram and temporary > hardware.fvp.sram:
                has = f"the Corstone-{hardware.fvp.corstone} has {hardware.fvp.sram:,}"
                message = f"it needs {temporary:,} bytes of SRAM, and {has}"
                raise Failure(f"the model is too large: {message}", "Use a smaller one, or a Dedicated_Sram mode.")
        elif (board := hardware.known) and not (hardware.app or hardware.overlays):  # They may move the memory.
            start = f"the model is too large for {hardware.board}"
            if size > board.flash:
                raise Failure(f"{start}: its .pte has {size:,} bytes, and the board {board.flash:,} of flash", remedy)
            if (total := size + method + temporary) > board.ram:  # The sample copies the .pte to RAM.
                parts = f"{size:,} for the .pte, {method:,} for the method and {temporary:,} of scratch"
                raise Failure(
                    f"{start}: it needs {total:,} bytes of RAM ({parts}), and the board has {board.ram:,}", remedy
                )


@dataclass(frozen=True, kw_only=True, eq=False)
class FirmwareNode(RunnerNode):
    """Its one export is linked in."""

    build: FirmwareBuild

    def images(self, catalogue: Catalogue) -> Sequence[Recipe]:
        return [catalogue.recipe(self.build.image)]

    def job(self, inputs: Inputs) -> Job:
        return self.build.job(inputs[self.exports[0]], inputs.catalogue, self.label)
