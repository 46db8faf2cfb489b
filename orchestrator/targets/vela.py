"""vela's estimate of an Ethos-U export's cycles and memory."""

from __future__ import annotations

import dataclasses

from orchestrator.analysis import operators
from orchestrator.errors import Failure
from orchestrator.formats import vela
from orchestrator.graph.node import Inputs
from orchestrator.results import CellResult, Footprint, Operator
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.targets.target import Observations, Setup
from orchestrator.targets.tosa_tool import ToolCall, TosaTool, estimated_cycles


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
                vela.read(*(ran.blobs.path(table[index].sha256).read_text() for table in tables))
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
