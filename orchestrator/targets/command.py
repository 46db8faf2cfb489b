"""Firmware on a real board, which the user's own command flashes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.devices.flasher import Flasher
from orchestrator.errors import InputError
from orchestrator.graph.node import DeviceNode, Inputs, Node
from orchestrator.manifest.reader import Manifest
from orchestrator.steps.export import Exported
from orchestrator.steps.run import Run
from orchestrator.steps.runner import RunnerNode
from orchestrator.targets.firmware import Boot, FirmwareTarget, read_boot
from orchestrator.targets.target import Setup


class Command(FirmwareTarget):
    kind = "command"
    chosen_by = "serial"
    keys = ("run", "baud")
    holds_one_program = True

    def validate(self, manifest: Manifest, name: str) -> None:
        experiment = manifest.spec.experiments[name]
        if not experiment.target.run:
            remedy = 'Write {kind: command, run: "pyocd flash {elf}", serial: /dev/ttyACM0}.'
            raise InputError("target 'command' names no command", remedy, manifest.at("experiments", name, "target"))
        if not experiment.board and _is_zephyr(manifest, experiment.preset):
            at = manifest.at("experiments", name)
            raise InputError("target 'command' does not say which board it flashes", "Add `board`.", at)

    def check_available(self, setup: Setup, accept_eula: bool) -> None:
        _flasher(setup).check()

    def run_node(self, setup: Setup, model: Node[Exported], runner: RunnerNode | None) -> Node[Run]:
        assert runner
        return _FlashNode(setup.cell.id, _flasher(setup), model, runner, setup.settings.timeout)


@dataclass(frozen=True, eq=False)
class _FlashNode(DeviceNode[Boot]):
    label: str
    flasher: Flasher
    model: Node[Exported]
    firmware: RunnerNode
    timeout: float

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return self.model, self.firmware

    def run(self, inputs: Inputs, output_folder: Path) -> Boot:
        log, timed_out = self.flasher.run(
            output_folder / self.firmware.path, inputs[self.firmware].banner, self.timeout
        )
        boot = read_boot(log, timed_out, inputs[self.model], inputs.blobs)
        return dataclasses.replace(boot, notes=("It ran on a real board, so the run was not sealed.",))


def _flasher(setup: Setup) -> Flasher:
    target = setup.experiment.target
    return Flasher(target.run or (), setup.manifest_folder, target.serial, target.baud or 115200)


def _is_zephyr(manifest: Manifest, preset: str) -> bool:
    return preset in manifest.presets and manifest.presets.resolve(preset, {}, manifest.at()).firmware == "zephyr"
