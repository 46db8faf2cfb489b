"""The run step: a .pte and a runner, on a target, to outputs and traces."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.profile import Process, Readings
from orchestrator.errors import InputError
from orchestrator.formats import step_logs
from orchestrator.formats.identify import read_etdump
from orchestrator.graph.step import Job, Step, StepFailure
from orchestrator.pins.catalogue import Catalogue
from orchestrator.results import Conditions
from orchestrator.steps import products
from orchestrator.steps.export import Case, Exported
from orchestrator.steps.runner import PROGRAM, BuiltRunner
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record
from orchestrator.targets.target import Target

_EARLIER_CALLS = "earlier_calls"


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
    """One process of a runner. Without a trace it may have `logged` times. Only a checked one has `outputs`.

    With them come the outputs of the `further` cases, each from a process of its own.
    """

    runs: int
    log: bytes
    process: Process | None = None
    trace: Blob | None = None
    readings: Blob | None = None
    logged: tuple[float, ...] = ()
    outputs: Mapping[int, Blob] = field(default_factory=dict)
    further: Sequence[Mapping[int, Blob]] = ()
    peak_memory: int | None = None
    conditions: Conditions | None = None


def method_flag(model: Exported, case: Case | None = None) -> str | None:
    """A runner takes the first method unless told, and before 1.3.1 it cannot be told."""
    method = case.method if case else model.program.main
    return None if method is model.program.methods[0] else method.name


def case_flags(case: Case | None) -> list[str]:
    flags = []
    if case and case.shapes:
        flags.append(f"--input_shapes={','.join('x'.join(map(str, shape)) for shape in case.shapes)}")
    if case and case.earlier:
        flags.append(f"--{_EARLIER_CALLS}={','.join(case.earlier)}")
    return flags


def _flags_of(model: Exported, case: Case | None) -> list[str]:
    return [*(f"--method_name={each}" for each in filter(None, [method_flag(model, case)])), *case_flags(case)]


def further_cases(model: Exported, runner: BuiltRunner, blobs: Blobs) -> Sequence[Case]:
    """Those after the timed one that this runner can take. A runner that knows a flag holds its name."""
    single = [case for case in model.cases[1:] if not case.earlier]
    if len(single) == len(model.cases[1:]):
        return single
    program = blobs.path(runner.files[PROGRAM].sha256).read_bytes()
    return model.cases[1:] if _EARLIER_CALLS.encode() in program else single


def job(
    model: Exported,
    runner: BuiltRunner,
    settings: Settings,
    runs: Sequence[int],
    check: bool,
    catalogue: Catalogue,
    label: str,
) -> Job:
    target, flags = settings.target, list(settings.arguments)
    inputs = {
        **catalogue.input_files.guests(*target.guests),
        **{name: blob.sha256 for name, blob in runner.files.items()},
        **{f"inputs/{index}.bin": blob.sha256 for index, blob in model.inputs.items()},
        "model.pte": model.pte.sha256,
    }
    if model.weights:
        inputs["model.ptd"] = model.weights.sha256
        flags.append("--data_path=/in/model.ptd")
    if runner.image:  # The Python runtime does not tell a tensor's layout.
        inputs["signature.json"] = catalogue.input_files.json([*map(dataclasses.asdict, model.program.methods)])
        flags.append("--signature=/in/signature.json")
    further = further_cases(model, runner, catalogue.input_files.blobs) if check else ()
    for number, case in enumerate(further):
        inputs |= {f"further/{number}/{index}.bin": blob.sha256 for index, blob in case.inputs.items()}
    assert target.image
    step = Step(
        kind="run",
        image=runner.image or catalogue.image(target.image).tag,
        command=("python3", f"/in/guest/{target.guests[0]}"),
        request={
            "flags": [*flags, *_flags_of(model, next(iter(model.cases), None))],
            "further": [
                {"flags": [*flags, *_flags_of(model, case)], "inputs": len(case.inputs), "executions": case.repeats}
                for case in further
            ],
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
    logs = _by_process(blobs.path(record.outputs["log"].sha256).read_bytes(), len(request["runs"]))
    further = [products.numbered(record, f"further-{number}-#.bin") for number in range(len(request["further"]))]
    return [
        dataclasses.replace(
            sample(blobs, runs, log, request["traces"], traces.get(index), readings.get(index)),
            outputs=products.numbered(record, "output-#.bin") if index == 0 else {},
            further=further if index == 0 else (),
            peak_memory=peaks[index] if peaks else None,
        )
        for index, (runs, log) in enumerate(zip(request["runs"], logs, strict=True))
    ]


def sample(
    blobs: Blobs, runs: int, log: bytes, traces: bool, trace: Blob | None, readings: Blob | None = None
) -> Sample:
    """A runner that `traces` must have left a trace."""
    if not traces:
        return Sample(runs=runs, log=log, logged=step_logs.iterations(log.decode(errors="replace")))
    try:
        if trace is None:
            raise ValueError("no trace")
        parsed = read_etdump(blobs.path(trace.sha256))
        seen = Readings(blobs.path(readings.sha256).read_text(), parsed) if readings else None
    except (ValueError, InputError) as error:
        raise StepFailure("the runner left no usable trace", "", blobs.add([log])) from error
    return Sample(runs=runs, log=log, process=Process(parsed, runs, seen), trace=trace, readings=readings)


def _by_process(log: bytes, count: int) -> list[bytes]:
    """Each one's lines start with its command. All that comes before the second goes with the first."""
    pieces = re.split(rb"(?m)^(?=\$ )", log)
    later = pieces[max(1, len(pieces) - count + 1) :]
    return [b"".join(pieces[: len(pieces) - len(later)]), *later, *[b""] * (count - 1 - len(later))]
