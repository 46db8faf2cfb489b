"""The run step: processes of a runner with a .pte, in a container or on a device, to outputs and traces."""

from __future__ import annotations

import dataclasses
import functools
import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.analysis.profile import Process, Readings
from orchestrator.devices.bench import Bench, File, Ran
from orchestrator.devices.launcher import Launch, Staged
from orchestrator.errors import InputError
from orchestrator.formats import logs
from orchestrator.formats.identify import read_etdump
from orchestrator.graph.node import DeviceNode, FinishedStep, Inputs, Node, StepNode
from orchestrator.graph.step import FailureKind, Job, Step, StepFailure, guest_command
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import requirements
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.results import Conditions
from orchestrator.steps import products
from orchestrator.steps.export import Case, Exported
from orchestrator.steps.runner import PROGRAM, BuiltRunner
from orchestrator.store.blobs import Blob, Blobs

Outputs = Mapping[int, Blob]  # Those of one case, by their index among the method's.

_EARLIER_CALLS = "earlier_calls"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`affinity` has bit n set for CPU n. `arguments` are further flags for the runner."""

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
    """One measured process of a runner. Without a trace it may have `logged` times."""

    runs: int
    log: bytes
    process: Process | None = None
    trace: Blob | None = None
    readings: Blob | None = None
    logged: tuple[float, ...] = ()
    peak_memory: int | None = None
    conditions: Conditions | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    """What a run on any target gives. `outputs` has those of each case that was checked, in the model's order.

    `files` are for the cell's folder. `has_sme2` is what the hardware said, where there is hardware.
    """

    log: bytes
    cached: bool = False
    outputs: Sequence[Outputs] = ()
    samples: Sequence[Sample] = ()
    files: Mapping[str, Blob] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    has_sme2: bool | None = None


@dataclass(frozen=True, kw_only=True)
class _Invocation:
    """One process to start. It runs case `number` of the model, and measures `runs` of its `executions`."""

    number: int
    inputs: Mapping[int, Blob]
    flags: tuple[str, ...]
    executions: int
    runs: int = 0
    writes_outputs: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Processes(Node[Run]):
    """One measured process for each of `runs`. With `check`, the outputs of every case are taken too.

    A timing takes many of these in turns, each a copy of the plan's node. On a device, the copy gets its `bench`.
    """

    model: Node[Exported]
    runner: Node[BuiltRunner]
    settings: Settings
    label: str
    runs: Sequence[int]
    check: bool = True
    bench: Bench | None = None

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return self.model, self.runner

    def _invocations(self, inputs: Inputs) -> list[_Invocation]:
        """Those that are only checked come first."""
        model = inputs[self.model]
        timed = _Invocation(
            number=0,
            inputs=model.inputs,
            flags=_flags(model, next(iter(model.cases), None)),
            executions=1,
            writes_outputs=True,
        )
        # A runner writes its last inference's outputs. For a model with state, only the first has a reference.
        is_checked_apart = self.check and model.stateful
        found = [timed] if is_checked_apart else []
        further = _further_cases(model, inputs[self.runner], inputs.blobs) if self.check else ()
        for number, case in enumerate(further, 1):
            flags = _flags(model, case)
            found.append(
                _Invocation(
                    number=number, inputs=case.inputs, flags=flags, executions=case.repeats, writes_outputs=True
                )
            )
        for index, runs in enumerate(self.runs):
            writes = self.check and index == 0 and not is_checked_apart
            found.append(
                dataclasses.replace(timed, executions=self.settings.warmup + runs, runs=runs, writes_outputs=writes)
            )
        return found


@dataclass(frozen=True, kw_only=True, eq=False)
class ContainerRunNode(Processes, StepNode[Run]):
    """`guest` is the program that starts the processes in `image`. A timing is not `reusable`."""

    image: Requirement
    guest: str
    reusable: bool

    @property
    def requirements(self) -> Sequence[Requirement]:
        return requirements.with_stages(self.image)

    def images(self, catalogue: Catalogue) -> Sequence[Recipe]:
        return [catalogue.recipe(self.image)]

    def job(self, inputs: Inputs) -> Job:
        model = inputs[self.model]
        runner = inputs[self.runner]
        input_files = inputs.catalogue.input_files
        flags = list(self.settings.arguments)
        files = {
            **input_files.guests(self.guest),
            **{name: blob.sha256 for name, blob in runner.files.items()},
            "model.pte": model.pte.sha256,
        }
        if model.weights:
            files["model.ptd"] = model.weights.sha256
            flags.append("--data_path=/in/model.ptd")
        if runner.image:  # The Python runtime does not tell a tensor's layout.
            files["signature.json"] = input_files.json([*map(dataclasses.asdict, model.program.methods)])
            flags.append("--signature=/in/signature.json")
        processes = []
        for invocation in self._invocations(inputs):
            folder = f"further/{invocation.number - 1}" if invocation.number else "inputs"
            own = {f"{folder}/{index}.bin": blob.sha256 for index, blob in sorted(invocation.inputs.items())}
            files |= own
            processes.append(
                {
                    "inputs": list(own),
                    "flags": [*flags, *invocation.flags],
                    "executions": invocation.executions,
                    "is_measured": invocation.runs > 0,
                    "output": _output_name(invocation) if invocation.writes_outputs else None,
                }
            )
        step = Step(
            kind="run",
            image=runner.image or inputs.catalogue.recipe(self.image).tag,
            command=guest_command(self.guest),
            request={
                "processes": processes,
                "traces": runner.traces,
                "threads": self.settings.threads,
                "affinity": self.settings.affinity,
                "warmup": self.settings.warmup,
                "runs": list(self.runs),
            },
            inputs=files,
        )
        timeout = self.settings.timeout
        return Job(step=step, label=self.label, commit=runner.commit, timeout=timeout, reusable=self.reusable)

    def read(self, step: FinishedStep, inputs: Inputs) -> Run:
        record = step.record
        result = products.result(record, inputs.blobs)
        log = inputs.blobs.path(record.outputs["log"].sha256).read_bytes()
        traces = products.numbered(record.outputs, "trace-#.etdp")
        readings = products.numbered(record.outputs, "readings-#.txt")
        samples = []
        for index, (runs, own_log) in enumerate(zip(self.runs, _by_process(log, len(self.runs)), strict=True)):
            sample = _sample(inputs[self.runner], runs, own_log, traces.get(index), readings.get(index), inputs.blobs)
            peak = result["peak_memory"][index] if "peak_memory" in result else None
            samples.append(dataclasses.replace(sample, peak_memory=peak))
        outputs = {
            invocation.number: products.numbered(record.outputs, f"{_output_name(invocation)}-#.bin")
            for invocation in self._invocations(inputs)
            if invocation.writes_outputs
        }
        return Run(
            log=log, cached=step.cached, outputs=_in_order(outputs), samples=samples, has_sme2=result.get("sme2")
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class DeviceRunNode(Processes, DeviceNode[Run]):
    """On a phone, a Mac or a board. Each process waits up to `cooling` seconds for the device to cool."""

    cooling: float

    def run(self, inputs: Inputs, output_folder: Path) -> Run:
        assert self.bench
        blobs = inputs.blobs
        invocations = self._invocations(inputs)
        by_number = {invocation.number: invocation for invocation in invocations}
        stage = functools.cache(lambda number: self._stage(by_number[number], inputs))
        outputs: dict[int, Outputs] = {}
        samples = []
        for invocation in invocations:
            with inputs.store.scratch() as scratch:
                ran = self._start(invocation, *stage(invocation.number), inputs, scratch)
                log = ran.log.read_bytes()
                trace = blobs.add_file(ran.trace) if ran.trace else None
                if invocation.writes_outputs:
                    outputs[invocation.number] = {index: blobs.add_file(path) for index, path in ran.outputs.items()}
            if invocation.runs:
                sample = _sample(inputs[self.runner], invocation.runs, log, trace, None, blobs)
                samples.append(dataclasses.replace(sample, peak_memory=ran.peak_memory, conditions=ran.conditions))
        log = b"".join(sample.log for sample in samples)
        return Run(log=log, outputs=_in_order(outputs), samples=samples, has_sme2=self.bench.device.sme2)

    def _stage(self, invocation: _Invocation, inputs: Inputs) -> tuple[Staged, list[str]]:
        """A case's files on the device, and the flags that name them. The .ptd travels as one more input."""
        assert self.bench
        model = inputs[self.model]

        def file(blob: Blob, is_private: bool = False) -> File:
            return File(inputs.blobs.path(blob.sha256), blob.sha256, is_private)

        sent = [file(blob, is_private=True) for _, blob in sorted(invocation.inputs.items())]
        if model.weights:
            sent.append(file(model.weights))
        programs = {name: file(blob) for name, blob in inputs[self.runner].files.items()}
        staged = self.bench.stage(programs, PROGRAM, file(model.pte), sent)
        if not model.weights:
            return staged, []
        return dataclasses.replace(staged, inputs=staged.inputs[:-1]), [f"--data_path={staged.inputs[-1]}"]

    def _start(self, invocation: _Invocation, staged: Staged, flags: list[str], inputs: Inputs, into: Path) -> Ran:
        assert self.bench
        settings = self.settings
        launch = Launch(
            threads=settings.threads,
            executions=invocation.executions,
            timeout=settings.timeout,
            outputs=invocation.writes_outputs,
            traces=inputs[self.runner].traces,
            affinity=settings.affinity,
            kernels=inputs[self.runner].logs_kernels,
            extra=(*invocation.flags, *flags, *settings.arguments),
        )
        ran = self.bench.run(staged, launch, into, self.cooling)
        if ran.timed_out or ran.status:
            raise _failure(ran, settings.timeout, inputs.blobs)
        return ran


def _flags(model: Exported, case: Case | None) -> tuple[str, ...]:
    flags = []
    method = case.method if case else model.program.main
    if method is not model.program.methods[0]:  # A runner takes the first, and before 1.3.1 it cannot be told.
        flags.append(f"--method_name={method.name}")
    if case and case.shapes:
        flags.append(f"--input_shapes={','.join('x'.join(map(str, shape)) for shape in case.shapes)}")
    if case and case.earlier:
        flags.append(f"--{_EARLIER_CALLS}={','.join(case.earlier)}")
    return tuple(flags)


def _further_cases(model: Exported, runner: BuiltRunner, blobs: Blobs) -> Sequence[Case]:
    """Those after the timed one that this runner can take. A runner that knows a flag holds its name."""
    single = [case for case in model.cases[1:] if not case.earlier]
    if len(single) == len(model.cases[1:]):
        return single
    program = blobs.path(runner.files[PROGRAM].sha256).read_bytes()
    return model.cases[1:] if _EARLIER_CALLS.encode() in program else single


def _output_name(invocation: _Invocation) -> str:
    return f"further-{invocation.number - 1}" if invocation.number else "output"


def _in_order(outputs: Mapping[int, Outputs]) -> list[Outputs]:
    return [outputs[number] for number in sorted(outputs)]


def _sample(
    runner: BuiltRunner, runs: int, log: bytes, trace: Blob | None, readings: Blob | None, blobs: Blobs
) -> Sample:
    """A runner that traces must have left a trace."""
    if not runner.traces:
        return Sample(runs=runs, log=log, logged=logs.iterations(log.decode(errors="replace")))
    try:
        if trace is None:
            raise ValueError("no trace")
        parsed = read_etdump(blobs.path(trace.sha256))
        seen = Readings(blobs.path(readings.sha256).read_text(), parsed) if readings else None
    except (ValueError, InputError) as error:
        raise StepFailure("the runner left no usable trace", "", "run", blobs.add([log])) from error
    return Sample(runs=runs, log=log, process=Process(parsed, runs, seen), trace=trace, readings=readings)


def _by_process(log: bytes, count: int) -> list[bytes]:
    """Each one's lines start with its command. All that comes before the second goes with the first."""
    pieces = re.split(rb"(?m)^(?=\$ )", log)
    later = pieces[max(1, len(pieces) - count + 1) :]
    return [b"".join(pieces[: len(pieces) - len(later)]), *later, *[b""] * (count - 1 - len(later))]


def _failure(ran: Ran, timeout: float, blobs: Blobs) -> StepFailure:
    log = ran.log.read_bytes()
    if ran.timed_out:
        message = f"the run went over its time limit of {timeout:g} s"
        return StepFailure(message, "Raise `timeout` in the manifest.", "run", blobs.add([log]), FailureKind.TIMEOUT)
    # Only these have the same number on every system.
    signals = {128 + number: number.name for number in (signal.SIGILL, signal.SIGABRT, signal.SIGKILL, signal.SIGSEGV)}
    remedies = {
        128 + signal.SIGILL: "The preset asks for instructions that this processor lacks. Check its -march.",
        128 + signal.SIGKILL: "The device may have run out of memory.",
    }
    if ran.status in signals:
        message = f"the runner was killed by {signals[ran.status]}"
    else:
        message = f"the runner exited with status {ran.status}"
    if detail := logs.cause(log.decode(errors="replace")):
        message += f": {detail}"
    return StepFailure(message, remedies.get(ran.status, ""), "run", blobs.add([log]))
