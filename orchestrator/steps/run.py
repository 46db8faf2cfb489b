"""The run step: a .pte and a runner, on a target, to outputs and traces."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.analysis.evidence import Readings
from orchestrator.analysis.profile import Process
from orchestrator.errors import Failure, InputError
from orchestrator.formats.identify import read_etdump
from orchestrator.graph.step import Job, Step
from orchestrator.steps import products
from orchestrator.steps.catalogue import Catalogue
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import Built
from orchestrator.store.blobs import Blobs
from orchestrator.store.records import Record
from orchestrator.targets.target import Target


@dataclass(frozen=True, kw_only=True)
class Settings:
    target: Target
    threads: int
    runs: int
    warmup: int
    timeout: float

    @property
    def runs_per_process(self) -> list[int]:
        count = min(self.runs, self.target.processes(self.threads))
        return [len(range(index, self.runs, count)) for index in range(count)]


def job(model: Exported, runner: Built, settings: Settings, catalogue: Catalogue, label: str) -> Job:
    target = settings.target
    image = catalogue.image(target.image)
    step = Step(
        kind="run",
        image=image.tag,
        command=("python3", f"/in/guest/{target.guests[0]}"),
        request={
            "method": model.program.main.name,
            "inputs": len(model.inputs),
            "stateful": model.stateful,
            "threads": settings.threads,
            "warmup": settings.warmup,
            "runs": settings.runs_per_process,
        },
        inputs={
            **catalogue.supplies.guests(*target.guests),
            **{name: blob.sha256 for name, blob in runner.files.items()},
            **{f"inputs/{index}.bin": blob.sha256 for index, blob in model.inputs.items()},
            "model.pte": model.pte.sha256,
        },
    )
    reusable = target.cost_kind != "measured"
    return Job(step=step, label=label, commit=runner.commit, timeout=settings.timeout, reusable=reusable)


def processes(record: Record, blobs: Blobs, settings: Settings) -> list[Process]:
    traces, readings = products.numbered(record, "trace-#.etdp"), products.numbered(record, "readings-#.txt")
    found = []
    for index, runs in enumerate(settings.runs_per_process):
        try:
            trace = read_etdump(blobs.path(traces[index].sha256))
            seen = Readings(blobs.path(readings[index].sha256).read_text(), trace) if readings else None
        except (KeyError, ValueError, InputError) as error:
            raise Failure("the runner left no usable trace", "See executor_runner.log in the cell's folder.") from error
        found.append(Process(trace, runs, seen))
    return found
