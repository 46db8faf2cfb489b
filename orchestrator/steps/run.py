"""The run step: a .pte and a runner, on a target, to outputs and traces."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis.evidence import Readings
from orchestrator.analysis.profile import Process
from orchestrator.errors import Failure, InputError
from orchestrator.formats import runner_log
from orchestrator.formats.identify import read_etdump
from orchestrator.graph.step import Job, Step
from orchestrator.results import Conditions
from orchestrator.steps import products
from orchestrator.steps.catalogue import Catalogue
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import Built
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record
from orchestrator.targets.target import Target


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`affinity` has bit n set for CPU n. `arguments` are further flags for the runner."""

    target: Target
    threads: int
    runs: int
    warmup: int
    timeout: float
    affinity: int | None = None
    arguments: tuple[str, ...] = ()

    def spread(self, processes: int) -> list[int]:
        """The runs of each of so many processes, or of fewer if there are not enough to go round."""
        count = min(self.runs, processes)
        return [len(range(index, self.runs, count)) for index in range(count)]


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One process of a runner. `outputs` is empty unless it was the one to be checked."""

    process: Process
    log: bytes
    trace: Blob | None
    outputs: Mapping[int, Blob]
    peak_memory: int | None = None
    conditions: Conditions | None = None


def method_flag(model: Exported) -> str | None:
    """A runner takes the first method unless told, and before 1.3.1 it cannot be told."""
    return None if model.program.main is model.program.methods[0] else model.program.main.name


def job(
    model: Exported,
    runner: Built,
    settings: Settings,
    runs: Sequence[int],
    check: bool,
    catalogue: Catalogue,
    label: str,
) -> Job:
    target, flags = settings.target, list(settings.arguments)
    inputs = {
        **catalogue.supplies.guests(*target.guests),
        **{name: blob.sha256 for name, blob in runner.files.items()},
        **{f"inputs/{index}.bin": blob.sha256 for index, blob in model.inputs.items()},
        "model.pte": model.pte.sha256,
    }
    if runner.image:  # The Python runtime does not tell a tensor's layout.
        inputs["signature.json"] = catalogue.supplies.json(dataclasses.asdict(model.program.main))
        flags.append("--signature=/in/signature.json")
    if method := method_flag(model):
        flags.append(f"--method_name={method}")
    assert target.image
    step = Step(
        kind="run",
        image=runner.image or catalogue.image(target.image).tag,
        command=("python3", f"/in/guest/{target.guests[0]}"),
        request={
            "flags": flags,
            "inputs": len(model.inputs),
            "check": "none" if not check else "apart" if model.stateful else "first",
            "traces": runner.traces,
            "threads": settings.threads,
            "affinity": settings.affinity,
            "warmup": settings.warmup,
            "runs": list(runs),
        },
        inputs=inputs,
    )
    reusable = target.cost_kind != "measured"
    return Job(step=step, label=label, commit=runner.commit, timeout=settings.timeout, reusable=reusable)


def samples(record: Record, blobs: Blobs) -> list[Sample]:
    request, peaks = record.declared["request"], products.result(record, blobs).get("peak_memory")
    traces, readings = products.numbered(record, "trace-#.etdp"), products.numbered(record, "readings-#.txt")
    # Each process's lines start with its command. Whatever comes before the first timed one goes with that.
    pieces = re.split(rb"(?m)^(?=\$ )", blobs.path(record.outputs["log"].sha256).read_bytes())
    count = len(request["runs"])
    logs = (
        [b"".join(pieces[: len(pieces) - count + 1]), *pieces[len(pieces) - count + 1 :]]
        if len(pieces) > count
        else [b"".join(pieces), *[b""] * (count - 1)]
    )
    return [
        Sample(
            process=process(blobs, runs, log, request["traces"], traces.get(index), readings.get(index)),
            log=log,
            trace=traces.get(index),
            outputs=products.numbered(record, "output-#.bin") if index == 0 else {},
            peak_memory=peaks[index] if peaks else None,
        )
        for index, (runs, log) in enumerate(zip(request["runs"], logs, strict=True))
    ]


def process(
    blobs: Blobs, runs: int, log: bytes, traces: bool, trace: Blob | None, readings: Blob | None = None
) -> Process:
    """A runner that is built to trace must have left a trace."""
    if not traces:
        return Process(None, runs, logged=runner_log.iterations(log.decode(errors="replace")))
    try:
        if trace is None:
            raise ValueError("no trace")
        parsed = read_etdump(blobs.path(trace.sha256))
        return Process(parsed, runs, Readings(blobs.path(readings.sha256).read_text(), parsed) if readings else None)
    except (ValueError, InputError) as error:
        raise Failure("the runner left no usable trace", "See executor_runner.log in the cell's folder.") from error
