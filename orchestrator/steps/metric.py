"""The metric step: the user's own function, on what a runner made of the evaluation set."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Mapping, Sequence

from orchestrator.errors import Failure
from orchestrator.graph.step import MODEL, WATCHERS, Job, Step, watched
from orchestrator.manifest.models import Function
from orchestrator.pins.catalogue import InputFiles
from orchestrator.results.exports import Score
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record


def job(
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
    inputs, counts = input_files.guests("score.py", "user_code.py", *WATCHERS["metric"]), []
    for number, (case, files) in enumerate([each for each in pairs if each[0].is_scored] or pairs[:1]):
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
        command=watched("metric", [MODEL], ("python3", "/in/guest/score.py")),
        request={"metric": dataclasses.asdict(metric), "outputs": counts},
        inputs=inputs,
        environment={name: value for name, value in export.step.environment.items() if name != "PRELOAD"},
    )
    return Job(step=step, label=label, commit=export.commit, timeout=export.timeout, tree=export.tree)


def score(record: Record, blobs: Blobs) -> Score:
    result, request = products.result(record, blobs), record.declared["request"]
    return Score(
        name=request["metric"]["name"], value=result["value"], eager=result["eager"], samples=len(request["outputs"])
    )
