"""What the targets that boot firmware share: from its serial log to outputs, a failure or a cost."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator import files
from orchestrator.errors import Failure, InputError
from orchestrator.formats import legend, logs
from orchestrator.formats.identify import read_etdump
from orchestrator.graph.node import FinishedStep, Inputs, Node, StepNode
from orchestrator.graph.step import FailureKind, Job, Step, StepFailure, guest_command
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.presets import Platform
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.results import CellResult, Cost, Unit
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.steps.firmware import ELF, FirmwareBuild, FirmwareNode
from orchestrator.steps.run import Run
from orchestrator.steps.runner import RunnerNode
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.targets.target import Observations, Reference, Setup, Target

_TROUBLE: dict[logs.Outcome, tuple[str, str]] = {
    "wrong NPU": ("the .pte is for another NPU than it ran on", "Set the export's `npu` to the board's."),
    "full registry": ("the firmware links more kernels than it has room for", "Raise MAX_KERNEL_NUM under `cmake`."),
    "failed inference": ("the inference failed", ""),
    "aborted": ("the firmware aborted", ""),
    "fault": ("the firmware hit a fault", ""),
    "timed out": (
        "the firmware went over its time limit, after",
        "A simulator is slow: raise `timeout`, unless it hangs.",
    ),
    "never booted": ("the firmware never booted", "Check that it suits the board, and fits its memory."),
    "unfinished": ("the firmware ended without a finished inference, after", ""),
}
# The types that every stock runner fills with ones, and whose values it prints.
_KNOWN_TYPES = ("float32", "int32", "int8")
_PRINTED_DIGITS = 1e-6
# What firmware may feed, by the folder in which an export has the model's outputs for it.
_ONES, _ONES_OR_ZEROS = "ones", "ones-or-zeros"
_FEEDS = {_ONES: "all ones", _ONES_OR_ZEROS: "ones to float32, int32 and int8 inputs and zeros to the others"}


@dataclass(frozen=True, kw_only=True)
class Boot(Run):
    """One run of firmware. `instructions` are those of its inference, where a simulator counted them."""

    serial: logs.FirmwareLog
    instructions: int | None = None


@dataclass(frozen=True, kw_only=True)
class Simulator:
    """The firmware's path is added to `command`. One that `counts` instructions is QEMU."""

    image: Requirement
    command: Sequence[str]
    environment: Mapping[str, str]
    counts: bool


class FirmwareTarget(Target):
    needs = "firmware"
    unit: Unit = "cycles"

    def fits(self, platform: Platform, host_machine: str) -> bool:
        return platform.is_firmware

    def references(self, ran: Observations) -> Sequence[Reference]:
        boot, build = _boot_of(ran)
        if boot.serial.outcome != "passed":
            reason, remedy = _trouble(boot.serial, ran.model, build)
            raise Failure(reason, f"{remedy} Its log is {ran.log}.".strip())
        if boot.serial.delegations == 0 and ran.model.program.npu:
            raise Failure("the firmware never called the NPU", f"Its log is {ran.log}.")
        return [_reference(ran.model, feed, boot, is_stock=not build.hardware.app) for feed in _feeds(ran.model, build)]

    def measure(self, result: CellResult, ran: Observations) -> CellResult:
        boot, build = _boot_of(ran)
        count: float | None
        if self.unit == "instructions":
            if not (count := boot.instructions):
                return result.with_notes("The firmware has no `Method::execute` that ran, so there is no cost.")
        elif (count := boot.serial.cycles) and ran.model.program.npu:
            result = result.with_notes("The cycles are the NPU's alone.")
            if build.timings:
                result = result.with_notes(
                    "The runner has no memory timings for this mode, so it got those of Dedicated_Sram."
                )
        else:
            return result.with_notes("This firmware counts no NPU cycles, so there is no cost.")
        cost = Cost(
            unit=self.unit, kind=self.cost_kind, median=count, samples=(count,), process_medians=(), cached=boot.cached
        )
        return dataclasses.replace(result, cost=cost)

    def save_traces(self, result: CellResult, ran: Observations) -> CellResult:
        boot, _ = _boot_of(ran)
        if not boot.serial.etdump:
            return result
        path = ran.log.with_name(legend.TRACE)
        path.write_bytes(boot.serial.etdump)
        try:
            trace = read_etdump(path)
        except InputError:
            path.unlink()
            return result.with_notes("The ETDump in its log is damaged, and was left out.")
        about = legend.Legend(
            unit="cycles", kind=self.cost_kind, ticks_per_unit=1, cell=result.id, no_cost=legend.why_no_cost(result)
        )
        files.write_text(path.with_name(legend.FILE), legend.text(about, trace))
        if self.cost_kind == "emulated":
            return result.with_notes("Its ETDump is in the CPU's cycles, which a simulator does not model.")
        return result


class SimulatorTarget(FirmwareTarget):
    cost_kind = "emulated"

    @abstractmethod
    def simulator(self, setup: Setup, build: FirmwareBuild) -> Simulator: ...

    def run_node(self, setup: Setup, model: Node[Exported], runner: RunnerNode | None) -> Node[Run]:
        assert isinstance(runner, FirmwareNode)
        return _SimulationNode(self.simulator(setup, runner.build), model, runner, setup)


@dataclass(frozen=True, eq=False)
class _SimulationNode(StepNode[Boot]):
    simulator: Simulator
    model: Node[Exported]
    firmware: FirmwareNode
    setup: Setup

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return self.model, self.firmware

    @property
    def requirements(self) -> Sequence[Requirement]:
        return [self.simulator.image]

    def images(self, catalogue: Catalogue) -> Sequence[Recipe]:
        return [catalogue.recipe(self.simulator.image)]

    def job(self, inputs: Inputs) -> Job:
        built = inputs[self.firmware]
        step = Step(
            kind="run",
            image=inputs.catalogue.recipe(self.simulator.image).tag,
            command=guest_command("run/simulate.py"),
            request={
                "command": [*self.simulator.command, "/in/firmware.elf"],
                "environment": dict(self.simulator.environment),
                "last_words": logs.LAST_WORDS,
                "counts": self.simulator.counts,
            },
            inputs={
                **inputs.catalogue.input_files.guests("run/simulate.py"),
                "firmware.elf": built.files[ELF].sha256,
            },
        )
        return Job(step=step, label=self.setup.cell.id, commit=built.commit, timeout=self.setup.settings.timeout)

    def read(self, step: FinishedStep, inputs: Inputs) -> Boot:
        log = inputs.blobs.path(step.record.outputs["serial.log"].sha256).read_bytes()
        instructions = products.result(step.record, inputs.blobs)["instructions"]
        boot = read_boot(log, False, inputs[self.model], inputs.blobs)
        return dataclasses.replace(boot, instructions=instructions, cached=step.cached)

    def recover(self, failure: StepFailure, inputs: Inputs) -> Boot:
        if failure.kind not in (FailureKind.TIMEOUT, FailureKind.SIMULATOR_ENDED):
            raise failure
        log = inputs.blobs.path(failure.log.sha256).read_bytes().partition(b"\n")[2]  # After the command.
        return read_boot(log, failure.kind == FailureKind.TIMEOUT, inputs[self.model], inputs.blobs)


def read_boot(log: bytes, timed_out: bool, model: Exported, blobs: Blobs) -> Boot:
    from orchestrator.analysis import outputs

    serial = logs.read_firmware_log(log, timed_out)
    if serial.outcome != "passed":
        return Boot(log=log, serial=serial)
    declared = model.program.main.outputs
    printed = {
        index: blobs.add([outputs.encoded(values, declared[index])])
        for index, values in serial.outputs.items()
        if values and index < len(declared)
    }
    return Boot(log=log, serial=serial, outputs=[printed])


def _boot_of(ran: Observations) -> tuple[Boot, FirmwareBuild]:
    assert isinstance(ran.runs[0], Boot) and isinstance(ran.runner, FirmwareNode)
    return ran.runs[0], ran.runner.build


def _trouble(reading: logs.FirmwareLog, model: Exported, build: FirmwareBuild) -> tuple[str, str]:
    """The reason and the remedy."""
    if reading.outcome == "small pool" and (shortage := reading.shortage):
        method, temporary = build.pools(model)
        pool = method if shortage.pool == "method" else temporary
        least = max(pool.size - shortage.available, 0) + shortage.requested
        return (
            f"the firmware's {shortage.pool} pool is too small: "
            f"{shortage.requested:,} bytes were asked of it, and {shortage.available:,} were left",
            f"Set {pool.setting} to at least {least} under `{'kconfig' if build.workspace else 'cmake'}`.",
        )
    what, remedy = _TROUBLE[reading.outcome]
    said = " ".join(filter(None, [reading.line, logs.status(reading.line)]))
    return f"{what}: {said}" if said else f"{what}, and wrote nothing", remedy


def _feeds(model: Exported, build: FirmwareBuild) -> list[str]:
    """What the firmware may have fed, the likeliest first."""
    types = {value.dtype for value in model.program.main.inputs if value.kind == "tensor"}
    if build.fills_every_input or types.issubset(_KNOWN_TYPES):
        return [_ONES]
    return [_ONES_OR_ZEROS, _ONES]


def _reference(model: Exported, feed: str, boot: Boot, is_stock: bool) -> Reference:
    declared = model.program.main.outputs
    references = _references(model, feed)
    gaps = []
    if not _has_the_examples_sizes(model):
        references = {}
        gaps.append("Firmware runs dynamic inputs at their largest sizes, for which there is no reference.")
    for index in list(references):
        if index not in boot.outputs[0] and not (is_stock and declared[index].dtype in _KNOWN_TYPES):
            del references[index]
            gaps.append(f"Output {index} is unchecked: the firmware did not print it.")
    if references:
        against = "quantized" if model.quantized else "eager"
        gaps.append(
            f"Firmware feeds {_FEEDS[feed]}, so this check, against the {against} model, "
            "is weaker than one on varied inputs."
        )
    on_feed = dataclasses.replace(model, references=references, weak={})
    return Reference(on_feed, gaps, _PRINTED_DIGITS, shows_values=True)


def _has_the_examples_sizes(model: Exported) -> bool:
    if not (model.cases and (shapes := model.cases[0].shapes)):
        return True
    return [tuple(shape) for shape in shapes] == [value.shape for value in model.program.main.inputs]


def _references(model: Exported, feed: str) -> dict[int, Blob]:
    prefix = f"compiler/{feed}/"
    found = {
        int(name.removeprefix(prefix).partition(".")[0]): blob
        for name, blob in model.files.items()
        if name.startswith(prefix)
    }
    shift = min(model.references, default=0) - min(found, default=0)
    return {index + shift: blob for index, blob in found.items()}
