"""vela's estimate of an Ethos-U export's cycles and memory."""

from __future__ import annotations

import csv
import dataclasses
from dataclasses import dataclass

from orchestrator.analysis import operators
from orchestrator.errors import Failure
from orchestrator.graph.node import Inputs
from orchestrator.results import CellResult, Footprint, Operator
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.targets.target import Observations, Setup
from orchestrator.targets.tosa_tool import ToolCall, TosaTool, estimated_cycles


@dataclass(frozen=True)
class Layer:
    """`name` is the TOSA operator's. `sram` is the bytes in use while it runs."""

    name: str
    cycles: int
    sram: int


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Sizes are in bytes."""

    cycles: int
    sram: int
    flash: int
    dram: int
    layers: tuple[Layer, ...]


def read_estimate(summary: str, layers: str) -> Estimate:
    """Raises ValueError or KeyError for tables of another form."""
    try:
        return _estimate(summary, layers)
    except (csv.Error, TypeError, OverflowError) as error:
        raise ValueError(error) from error


def _estimate(summary: str, layers: str) -> Estimate:
    (totals,) = csv.DictReader(summary.splitlines())

    def used(*areas: str) -> int:
        return round(sum(float(totals[f"{area}_memory_used"]) for area in areas) * 1024)

    return Estimate(
        cycles=round(float(totals["cycles_total"])),
        sram=used("sram"),
        flash=used("on_chip_flash", "off_chip_flash"),
        dram=used("dram"),
        layers=tuple(map(_layer, csv.DictReader(layers.splitlines()))),
    )


def _layer(row: dict[str, str]) -> Layer:
    sram = row.get("Staging Usage") or row["SRAM Usage"]
    return Layer(
        row.get("Original Operator") or row["NNG Operator"], round(float(row["Op Cycles"])), round(float(sram))
    )


class Vela(TosaTool):
    kind = "vela"
    estimates_footprint = True
    limit = "vela estimates the NPU's cycles alone. Nothing ran, so the outputs are unchecked."

    def call(self, setup: Setup, model: Exported, graphs: int, inputs: Inputs) -> ToolCall:
        request = {"delegates": graphs, "flags": model.lowering["flags"]}
        return ToolCall(guest="run/vela.py", request=request, inputs={"model.pte": model.pte.sha256})

    def measure(self, result: CellResult, ran: Observations) -> CellResult:
        tables = [products.numbered(ran.runs[0].files, f"vela_{name}-#.csv") for name in ("summary", "layers")]
        try:
            parts = [
                read_estimate(*(ran.blobs.path(table[index].sha256).read_text() for table in tables))
                for index in sorted(tables[0])
            ]
        except (ValueError, KeyError) as error:
            raise Failure(f"vela's tables cannot be read: {error}", "Pin a vela from 4.4.1 to 5.2.0.") from error
        total = sum(part.cycles for part in parts)
        rows = [
            Operator(
                name=layer.name,
                category=operators.tosa_category(layer.name),
                cost=layer.cycles,
                delegated=True,
                sram=layer.sram,
            )
            for part in parts
            for layer in part.layers
        ]
        if rest := total - sum(part.cost for part in rows):
            rows.append(
                Operator(name=operators.DELEGATE_OVERHEAD, category=operators.OVERHEAD, cost=rest, delegated=True)
            )
        # Delegates run one after another, so they share their scratch memory.
        footprint = Footprint(
            kind="estimated",
            flash=sum(part.flash for part in parts),
            ram=max(part.sram for part in parts),
            dram=sum(part.dram for part in parts),
        )
        return dataclasses.replace(
            result, cost=estimated_cycles(total, ran) if total else None, operators=tuple(rows), footprint=footprint
        )
