"""Arm's reference model, which runs an export's TOSA graphs and so checks its numbers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from orchestrator.graph.node import Inputs
from orchestrator.steps.export import Exported
from orchestrator.targets.target import Observations, Reference, Setup
from orchestrator.targets.tosa_tool import ToolCall, TosaTool


class TosaReference(TosaTool):
    kind = "tosa-reference"
    backends = ("ethos-u", "tosa", "vgf")
    cost_kind = "emulated"
    runs_cases = True
    limit = "The reference model proves the lowered graph's numbers, not vela's output, a runner or a speed."

    def call(self, setup: Setup, model: Exported, graphs: int, inputs: Inputs) -> ToolCall:
        main = dataclasses.asdict(model.program.main)
        cases = [case for case in model.cases if not case.follows_state]
        files = {"graph.pt": model.files["compiler/graph.pt"].sha256}
        for number, case in enumerate(cases):
            files |= {f"inputs/{number}/{index}.bin": blob.sha256 for index, blob in case.inputs.items()}
        request = {"inputs": main["inputs"], "outputs": main["outputs"], "cases": len(cases)}
        return ToolCall(guest="run/tosa_reference.py", request=request, inputs=files)

    def references(self, ran: Observations) -> Sequence[Reference]:
        return [Reference(ran.model, shows_values=True)]
