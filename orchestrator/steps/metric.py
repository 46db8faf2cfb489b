"""The metric step: the user's own function, on what a runner made of the evaluation set."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import Failure
from orchestrator.graph.node import FinishedStep, Inputs, Node, StepNode
from orchestrator.graph.step import MODEL, WATCHERS, Job, Step, guest_command, watched
from orchestrator.manifest.models import Function
from orchestrator.pins.catalogue import InputFiles
from orchestrator.results.exports import Score
from orchestrator.steps import products, weights
from orchestrator.steps.export import Exported, ExportNode
from orchestrator.steps.run import Run
from orchestrator.store.blobs import Blob, Blobs


def _job(
    metric: Function,
    export: Job,
    model: Exported,
    written: Sequence[Mapping[int, Blob]],
    blobs: Blobs,
    input_files: InputFiles,
    label: str,
) -> Job:
    """It sees what its `export` saw. Without an evaluation set, the timed case is the one sample."""
    import numpy as np

    from orchestrator.analysis import outputs

    pairs = list(zip(model.cases, written, strict=False))
    inputs = input_files.guests("export/score.py", *WATCHERS["metric"])
    inputs |= {name: sha256 for name, sha256 in export.step.inputs.items() if f"/in/{name}" == metric.file}
    counts = []
    for number, (case, files) in enumerate([pair for pair in pairs if pair[0].is_scored] or pairs[:1]):
        for position, (index, reference) in enumerate(sorted(case.references.items())):
            shape = np.load(blobs.path(reference.sha256)).shape
            try:
                path = blobs.path(files[index].sha256) if index in files else None
                actual = outputs.decoded(case.method.outputs[index], path, shape)
            except outputs.Unreadable as fault:
                raise Failure(
                    f"the metric cannot be computed: output {index} {fault}", "See the runner's log."
                ) from None
            np.save(buffer := io.BytesIO(), actual)
            inputs[f"{number}/actual-{position}.npy"] = input_files.data(buffer.getvalue())
            inputs[f"{number}/eager-{position}.npy"] = reference.sha256
        inputs |= {f"{number}/label.pt": case.label.sha256} if case.label else {}
        counts.append(len(case.references))
    step = Step(
        kind="metric",
        image=export.step.image,
        command=watched("metric", [MODEL], guest_command("export/score.py")),
        request={"metric": dataclasses.asdict(metric), "outputs": counts},
        inputs=inputs,
        environment={name: value for name, value in export.step.environment.items() if name != "PRELOAD"},
    )
    return Job(step=step, label=label, commit=export.commit, timeout=export.timeout, tree=export.tree)


@dataclass(frozen=True, kw_only=True)
class HalvedScore(Score):
    """With the scores of the even and of the odd samples, unless the metric cannot be computed on those alone."""

    halves: tuple[Score, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class MetricNode(StepNode[Score]):
    """One that is `in_halves` gives a HalvedScore."""

    metric: Function
    export: ExportNode
    run: Node[Run]
    label: str
    in_halves: bool = False

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return self.export, self.run

    def job(self, inputs: Inputs) -> Job:
        catalogue = inputs.catalogue
        outputs = inputs[self.run].outputs
        exporting = self.export.job(inputs)
        plain = _job(
            self.metric, exporting, inputs[self.export], outputs, inputs.blobs, catalogue.input_files, self.label
        )
        if self.in_halves:
            step = dataclasses.replace(plain.step, request={**plain.step.request, "halves": True})
            plain = dataclasses.replace(plain, step=step)
        return weights.given_to(plain, self.export.model.assets.weights, catalogue)

    def read(self, step: FinishedStep, inputs: Inputs) -> Score:
        result = products.result(step.record, inputs.blobs)
        whole = {key: result[key] for key in ("value", "eager", "samples")}
        if not self.in_halves:
            return Score(name=self.metric.name, **whole)
        halves = tuple(Score(name=self.metric.name, **half) for half in result["halves"])
        return HalvedScore(name=self.metric.name, **whole, halves=halves)
