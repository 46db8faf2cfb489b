"""What the targets share that need no runner: Arm's tools, on the TOSA graphs that an export kept."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import Failure
from orchestrator.graph.node import FinishedStep, Inputs, Node, StepNode
from orchestrator.graph.step import Job, Step, guest_command
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.results import Cost, CostKind
from orchestrator.steps import products
from orchestrator.steps.export import Exported, ExportNode
from orchestrator.steps.run import Run
from orchestrator.steps.runner import RunnerNode
from orchestrator.targets.target import Observations, Reference, Setup, Target


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """`guest` is the program's file. `inputs` are hashes, by their paths under /in, beside the graphs."""

    guest: str
    request: Mapping[str, Any]
    inputs: Mapping[str, str]


class TosaTool(Target):
    """`limit` tells the reader what its answer does not show."""

    needs = "nothing"
    unit = "cycles"
    cost_kind: CostKind = "estimated"
    backends: tuple[str, ...] = ("ethos-u",)
    limit: str

    def image(self, setup: Setup, export: ExportNode) -> Requirement | None:
        """None for the export's own."""
        return None

    @abstractmethod
    def call(self, setup: Setup, model: Exported, graphs: int, inputs: Inputs) -> ToolCall:
        """The graphs are /in/0.tosa and so on."""

    def run_node(self, setup: Setup, model: Node[Exported], runner: RunnerNode | None) -> Node[Run]:
        assert isinstance(model, ExportNode)
        return _ToolNode(self, setup, model, self.image(setup, model))

    def references(self, ran: Observations) -> Sequence[Reference]:
        return []


@dataclass(frozen=True, eq=False)
class _ToolNode(StepNode[Run]):
    tool: TosaTool
    setup: Setup
    export: ExportNode
    image: Requirement | None

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return [self.export]

    @property
    def requirements(self) -> Sequence[Requirement]:
        return [self.image] if self.image else []

    def images(self, catalogue: Catalogue) -> Sequence[Recipe]:
        return [catalogue.recipe(self.image)] if self.image else self.export.images(catalogue)

    def job(self, inputs: Inputs) -> Job:
        model = inputs[self.export]
        graphs = {
            name.removeprefix("compiler/"): blob.sha256 for name, blob in model.files.items() if name.endswith(".tosa")
        }
        if not graphs:
            reasons = "; ".join(f"{left['name']}: {left['reason']}" for left in model.lowering.get("on_cpu", [])[:3])
            raise Failure(
                f"nothing was delegated, so target '{self.tool.kind}' has nothing to run. {reasons}",
                "Use other operators or shapes.",
            )
        call = self.tool.call(self.setup, model, len(graphs), inputs)
        step = Step(
            kind="run",
            image=self.images(inputs.catalogue)[0].tag,
            command=guest_command(call.guest),
            request=call.request,
            inputs={**graphs, **call.inputs, **inputs.catalogue.input_files.guests(call.guest)},
        )
        commit = self.export.exporter.commit
        return Job(step=step, label=self.setup.cell.id, commit=commit, timeout=self.setup.settings.timeout)

    def read(self, step: FinishedStep, inputs: Inputs) -> Run:
        made = step.record.outputs
        cases = step.job.step.request.get("cases", 0)
        names = [f"further-{number - 1}" if number else "output" for number in range(cases)]
        return Run(
            log=inputs.blobs.path(made["log"].sha256).read_bytes(),
            cached=step.cached,
            outputs=[products.numbered(made, f"{name}-#.bin") for name in names],
            files={name: blob for name, blob in made.items() if name not in ("log", "result.json")},
            notes=(self.tool.limit,),
        )


def estimated_cycles(count: float, ran: Observations) -> Cost:
    cached = ran.runs[0].cached
    return Cost(unit="cycles", kind="estimated", median=count, samples=(count,), process_medians=(), cached=cached)
