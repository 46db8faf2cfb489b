"""From what vela, the reference model or MLIA says to a cell's result."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from orchestrator.analysis import operators
from orchestrator.errors import Failure
from orchestrator.evaluate import output_check
from orchestrator.formats import mlia, vela
from orchestrator.plan.selection import Setup
from orchestrator.results import Advice, CellResult, Cost, Footprint, Operator
from orchestrator.steps import products, tools
from orchestrator.steps.export import Exported
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record

_LIMITS = {
    "vela": "vela estimates the NPU's cycles alone. Nothing ran, so the outputs are unchecked.",
    "mlia": "MLIA estimates the NPU's cycles alone, with vela. Nothing ran, so the outputs are unchecked.",
    "tosa-reference": "The reference model proves the lowered graph's numbers, not vela's output, a runner or a speed.",
}


def of_tool(
    so_far: CellResult, setup: Setup, model: Exported, record: Record, cached: bool, blobs: Blobs
) -> CellResult:
    kind = setup.settings.target.kind
    result = dataclasses.replace(so_far, status="passed", notes=(*so_far.notes, _LIMITS[kind]))
    if kind == "tosa-reference":
        written, *further = tools.written(record)
        return checked(result, setup, model, written, blobs, further=further)
    return _estimated(result, record, cached, blobs) if kind == "vela" else _advised(result, record, cached, blobs)


def require(advice: Sequence[Advice], statuses: Sequence[str]) -> None:
    for each in advice:
        if each.status not in statuses:
            why = " ".join(found.message for found in each.findings if found.severity in ("error", "warning"))[:500]
            raise Failure(f"MLIA's {each.topic} result is '{each.status}'. {why}".strip(), "See its log.")
    if not advice:
        raise Failure("MLIA's report holds no result", "See its log.")


def checked(
    so_far: CellResult,
    setup: Setup,
    model: Exported,
    written: Mapping[int, Blob],
    blobs: Blobs,
    slack: float = 0,
    further: Sequence[Mapping[int, Blob]] = (),
) -> CellResult:
    from orchestrator.analysis import outputs

    declared = model.program.main.outputs
    shown = tuple(
        outputs.first_values(blobs.path(blob.sha256), declared[index]) for index, blob in sorted(written.items())
    )
    return output_check.checked(
        dataclasses.replace(so_far, outputs=shown), setup, model, written, blobs, slack, further
    )


def _cycles(count: float, cached: bool) -> Cost:
    return Cost(unit="cycles", kind="estimated", median=count, samples=(count,), process_medians=(), cached=cached)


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
        so_far, cost=_cycles(total, cached) if total else None, operators=tuple(rows), footprint=footprint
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
        so_far, advice=advice, cost=_cycles(sum(totals), cached) if totals and all(totals) else None
    )
