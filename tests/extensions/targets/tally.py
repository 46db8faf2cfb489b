"""An example of a target: it runs nothing, and estimates cycles from where each operator of the .pte would run."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.graph.node import HostNode, Inputs, Node
from orchestrator.results import CellResult, Cost
from orchestrator.steps.export import Exported
from orchestrator.steps.run import Run
from orchestrator.steps.runner import RunnerNode
from orchestrator.targets.target import Observations, Reference, Setup, Target


class Tally(Target):
    kind = "tally"
    needs = "nothing"
    unit = "cycles"
    cost_kind = "estimated"

    def run_node(self, setup: Setup, model: Node[Exported], runner: RunnerNode | None) -> Node[Run]:
        return _TallyNode(model)

    def references(self, ran: Observations) -> Sequence[Reference]:
        return []  # There are no outputs to check.

    def measure(self, result: CellResult, ran: Observations) -> CellResult:
        counts = json.loads(ran.runs[0].log)
        cycles = counts["delegated"] + 100 * counts["fell back"]
        cost = Cost(unit="cycles", kind="estimated", median=cycles, samples=(cycles,), process_medians=(), cached=False)
        return dataclasses.replace(result, cost=cost).with_notes("An operator that fell back counts 100 cycles.")


@dataclass(frozen=True, eq=False)
class _TallyNode(HostNode[Run]):
    model: Node[Exported]

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return [self.model]

    def compute(self, inputs: Inputs) -> Run:
        counts = {"delegated": 0, "fell back": 0}
        for share in inputs[self.model].delegation:
            counts["delegated" if share.backend else "fell back"] += sum(share.operators.values())
        return Run(log=json.dumps(counts).encode())
