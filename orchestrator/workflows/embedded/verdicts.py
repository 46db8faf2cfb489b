"""From what vela, the reference model, MLIA or firmware's log says to a cell's result."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from orchestrator.analysis import operators
from orchestrator.errors import Failure
from orchestrator.formats import firmware_log, mlia, runner_log, vela
from orchestrator.results import Advice, CellResult, Cost, CostKind, Footprint, Operator
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record
from orchestrator.workflows import judging
from orchestrator.workflows.selection import Setup

_LIMITS = {
    "vela": "vela estimates the NPU's cycles alone. Nothing ran, so the outputs are unchecked.",
    "mlia": "MLIA estimates the NPU's cycles alone, with vela. Nothing ran, so the outputs are unchecked.",
    "tosa-reference": "The reference model proves the lowered graph's numbers, not vela's output, a runner or a speed.",
}
_TROUBLE: dict[firmware_log.Outcome, tuple[str, str]] = {
    "wrong NPU": ("the .pte is for another NPU than it ran on", "Set the export's `npu` to the board's."),
    "failed inference": ("the inference failed", ""),
    "fault": ("the firmware hit a fault", ""),
    "timed out": (
        "the firmware went over its time limit, after",
        "A simulator is slow: raise `timeout`, unless it hangs.",
    ),
    "never booted": ("the firmware never booted", "Check that it suits the board, and fits its memory."),
    "unfinished": ("the firmware ended without a finished inference, after", ""),
}
_PRINTED = ("float32", "int32", "int8")  # The types whose values every stock runner prints.
_PRINTED_DIGITS = 1e-6


def of_tool(
    so_far: CellResult, setup: Setup, model: Exported, record: Record, cached: bool, blobs: Blobs
) -> CellResult:
    kind = setup.settings.target.kind
    result = dataclasses.replace(so_far, status="passed", notes=(*so_far.notes, _LIMITS[kind]))
    if kind == "tosa-reference":
        return _checked(result, setup, model, products.numbered(record, "output-#.bin"), blobs)
    return _estimated(result, record, cached, blobs) if kind == "vela" else _advised(result, record, cached, blobs)


def of_firmware(
    so_far: CellResult, setup: Setup, model: Exported, reading: firmware_log.Reading, cached: bool, blobs: Blobs
) -> CellResult:
    from orchestrator.analysis import outputs

    if reading.outcome != "passed":
        what, remedy = _TROUBLE[reading.outcome]
        said = " ".join(filter(None, [reading.line, runner_log.status(reading.line)]))
        raise Failure(
            f"{what}: {said}" if said else f"{what}, and wrote nothing", f"{remedy} Its log is {so_far.log}.".strip()
        )
    if reading.delegations == 0 and model.program.npu:
        raise Failure("the firmware never called the NPU", f"Its log is {so_far.log}.")
    declared, ones = model.program.main.outputs, _on_ones(model)
    written = {
        i: blobs.add([outputs.encoded(each, declared[i])])
        for i, each in reading.outputs.items()
        if each and i < len(declared)
    }
    is_stock = not (setup.hardware and setup.hardware.app)
    expected = {i: each for i, each in ones.items() if i in written or (is_stock and declared[i].dtype in _PRINTED)}
    notes = [f"Output {index} is unchecked: the firmware did not print it." for index in ones if index not in expected]
    if expected:
        against = "quantized" if model.quantized else "eager"
        notes.append(
            f"Firmware feeds all ones, so this check, against the {against} model, is weaker than one on varied inputs."
        )
    result = dataclasses.replace(so_far, status="passed", notes=(*so_far.notes, *notes))
    result = _checked(
        result, setup, dataclasses.replace(model, references=expected, weak={}), written, blobs, _PRINTED_DIGITS
    )
    if result.status != "passed":
        return result
    if reading.cycles and model.program.npu:
        cost = _cycles(reading.cycles, setup.settings.target.cost_kind, cached)
        return dataclasses.replace(result, cost=cost, notes=(*result.notes, "The cycles are the NPU's alone."))
    return dataclasses.replace(
        result, notes=(*result.notes, "This firmware counts no NPU cycles, so there is no cost.")
    )


def require(advice: Sequence[Advice], statuses: Sequence[str]) -> None:
    for each in advice:
        if each.status not in statuses:
            why = " ".join(found.message for found in each.findings if found.severity in ("error", "warning"))[:500]
            raise Failure(f"MLIA's {each.topic} result is '{each.status}'. {why}".strip(), "See its log.")
    if not advice:
        raise Failure("MLIA's report holds no result", "See its log.")


def _on_ones(model: Exported) -> dict[int, Blob]:
    prefix = "compiler/ones/"
    found = {
        int(name.removeprefix(prefix).partition(".")[0]): blob
        for name, blob in model.files.items()
        if name.startswith(prefix)
    }
    shift = min(model.references, default=0) - min(found, default=0)
    return {index + shift: blob for index, blob in found.items()}


def _checked(
    so_far: CellResult, setup: Setup, model: Exported, written: Mapping[int, Blob], blobs: Blobs, slack: float = 0
) -> CellResult:
    from orchestrator.analysis import outputs

    declared = model.program.main.outputs
    shown = tuple(
        outputs.first_values(blobs.path(blob.sha256), declared[index]) for index, blob in sorted(written.items())
    )
    return judging.checked(dataclasses.replace(so_far, outputs=shown), setup, model, written, blobs, slack)


def _cycles(count: float, kind: CostKind, cached: bool) -> Cost:
    return Cost(unit="cycles", kind=kind, median=count, samples=(count,), process_medians=(), cached=cached)


def _estimated(so_far: CellResult, record: Record, cached: bool, blobs: Blobs) -> CellResult:
    tables = [products.numbered(record, f"vela_{name}-#.csv") for name in ("summary", "layers")]
    try:
        parts = [
            vela.read(*(blobs.path(each[index].sha256).read_text() for each in tables)) for index in sorted(tables[0])
        ]
    except (ValueError, KeyError) as error:
        raise Failure(f"vela's tables cannot be read: {error}", "Pin a vela from 4.4.1 to 5.2.0.") from error
    total = sum(each.cycles for each in parts)
    rows = [
        Operator(
            name=layer.name,
            category=operators.tosa_category(layer.name),
            cost=layer.cycles,
            delegated=True,
            sram=layer.sram,
        )
        for each in parts
        for layer in each.layers
    ]
    if rest := total - sum(each.cost for each in rows):
        rows.append(Operator(name=operators.DELEGATE_OVERHEAD, category=operators.OVERHEAD, cost=rest, delegated=True))
    # Delegates run one after another, so they share their scratch memory.
    footprint = Footprint(
        kind="estimated",
        flash=sum(each.flash for each in parts),
        ram=max(each.sram for each in parts),
        dram=sum(each.dram for each in parts),
    )
    return dataclasses.replace(
        so_far, cost=_cycles(total, "estimated", cached) if total else None, operators=tuple(rows), footprint=footprint
    )


def _advised(so_far: CellResult, record: Record, cached: bool, blobs: Blobs) -> CellResult:
    reports = sorted(products.numbered(record, "mlia-#.json").items())
    advice = tuple(each for _, blob in reports for each in mlia.read(blobs.path(blob.sha256).read_bytes()))
    require(advice, ("ok", "partial"))
    totals = [
        metric.value or 0
        for each in advice
        for metric in each.metrics
        if each.kind == "estimated" and metric.name == "total_cycles" and metric.of is None
    ]
    return dataclasses.replace(
        so_far, advice=advice, cost=_cycles(sum(totals), "estimated", cached) if totals and all(totals) else None
    )
