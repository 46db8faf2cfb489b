"""From what firmware printed, and what its simulator counted, to a cell's result."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.errors import Failure
from orchestrator.formats import firmware_log, step_logs
from orchestrator.plan.selection import Setup
from orchestrator.results import CellResult, Cost
from orchestrator.steps.export import Exported
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.workflows.embedded import verdicts

_TROUBLE: dict[firmware_log.Outcome, tuple[str, str]] = {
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
class Boot:
    """One run of firmware. `instructions` are those of its inference, where a simulator counted them."""

    log: bytes
    timed_out: bool = False
    instructions: int | None = None
    cached: bool = False

    @functools.cached_property
    def reading(self) -> firmware_log.FirmwareLog:
        return firmware_log.read(self.log, self.timed_out)


def of_boot(
    so_far: CellResult, setup: Setup, model: Exported, build: FirmwareBuild, boot: Boot, blobs: Blobs
) -> CellResult:
    """Raises Failure unless the firmware finished an inference."""
    from orchestrator.analysis import outputs

    if boot.reading.outcome != "passed":
        reason, remedy = _trouble(boot.reading, model, build)
        raise Failure(reason, f"{remedy} Its log is {so_far.log}.".strip())
    if boot.reading.delegations == 0 and model.program.npu:
        raise Failure("the firmware never called the NPU", f"Its log is {so_far.log}.")
    declared = model.program.main.outputs
    printed = {
        index: blobs.add([outputs.encoded(values, declared[index])])
        for index, values in boot.reading.outputs.items()
        if values and index < len(declared)
    }
    passed = dataclasses.replace(so_far, status="passed")
    results = [_checked(passed, setup, model, feed, printed, blobs) for feed in _feeds(model, build)]
    result = next((result for result in results if result.status == "passed"), results[0])
    if result.status != "passed":
        return result
    return _with_cost(result, setup, model, build, boot)


def _trouble(reading: firmware_log.FirmwareLog, model: Exported, build: FirmwareBuild) -> tuple[str, str]:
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
    said = " ".join(filter(None, [reading.line, step_logs.status(reading.line)]))
    return f"{what}: {said}" if said else f"{what}, and wrote nothing", remedy


def _feeds(model: Exported, build: FirmwareBuild) -> list[str]:
    """What the firmware may have fed, the likeliest first."""
    types = {value.dtype for value in model.program.main.inputs if value.kind == "tensor"}
    if build.fills_every_input or types.issubset(_KNOWN_TYPES):
        return [_ONES]
    return [_ONES_OR_ZEROS, _ONES]


def _checked(
    so_far: CellResult, setup: Setup, model: Exported, feed: str, printed: Mapping[int, Blob], blobs: Blobs
) -> CellResult:
    declared = model.program.main.outputs
    is_stock = not (setup.hardware and setup.hardware.app)
    references, gaps = _references(model, feed), []
    if not _has_the_examples_sizes(model):
        references = {}
        gaps.append("Firmware runs dynamic inputs at their largest sizes, for which there is no reference.")
    for index in list(references):
        if index not in printed and not (is_stock and declared[index].dtype in _KNOWN_TYPES):
            del references[index]
            gaps.append(f"Output {index} is unchecked: the firmware did not print it.")
    if references:
        against = "quantized" if model.quantized else "eager"
        gaps.append(
            f"Firmware feeds {_FEEDS[feed]}, so this check, against the {against} model, "
            "is weaker than one on varied inputs."
        )
    on_feed = dataclasses.replace(model, references=references, weak={})
    result = verdicts.checked(so_far, setup, on_feed, printed, blobs, _PRINTED_DIGITS)
    return dataclasses.replace(
        result,
        check="weak" if references else "none",
        weaknesses=(*gaps, *result.weaknesses),
        notes=(*result.notes, *gaps),
    )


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


def _with_cost(so_far: CellResult, setup: Setup, model: Exported, build: FirmwareBuild, boot: Boot) -> CellResult:
    target = setup.settings.target
    count: float | None
    if target.unit == "instructions":
        count = boot.instructions
        notes = [] if count else ["The firmware has no `Method::execute` that ran, so there is no cost."]
    elif boot.reading.cycles and model.program.npu:
        count = boot.reading.cycles
        notes = ["The cycles are the NPU's alone."]
        if build.timings:
            notes.append("The runner has no memory timings for this mode, so it got those of Dedicated_Sram.")
    else:
        count = None
        notes = ["This firmware counts no NPU cycles, so there is no cost."]
    result = dataclasses.replace(so_far, notes=(*so_far.notes, *notes))
    if not count:
        return result
    cost = Cost(
        unit=target.unit, kind=target.cost_kind, median=count, samples=(count,), process_medians=(), cached=boot.cached
    )
    return dataclasses.replace(result, cost=cost)
