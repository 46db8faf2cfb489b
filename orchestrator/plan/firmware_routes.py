"""The way from a revision's tree to its firmware: the workspace or the platform, and the toolchain."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from orchestrator.errors import InputError
from orchestrator.imaging.contents import MACHINES
from orchestrator.pins import requirements
from orchestrator.pins.releases import Release, upstream
from orchestrator.pins.requirements import Python
from orchestrator.plan import boards
from orchestrator.plan.selection import Selection
from orchestrator.sources import corstone, parts, pinned, zephyr
from orchestrator.sources.git import Tree
from orchestrator.sources.history import History
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.targets.target import Setup

_NEEDS_A_NEWER_PYTHON = (4, 4)  # This Zephyr and later ones need 3.12.


def build(
    setup: Setup, selection: Selection, history: History, tree: Tree, python: Callable[[], Python]
) -> FirmwareBuild:
    preset, experiment, host, machine = setup.preset, setup.experiment, selection.host, MACHINES[selection.host]
    assert preset and setup.hardware
    platform, workspace, sample, release = preset.platform(machine), None, "", None
    timings: list[str] = []
    if preset.firmware == "zephyr":
        sample = zephyr.sample(tree, setup.cell.revision)
        own = boards.path_of(selection.manifest, experiment.west) if experiment.west else None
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
