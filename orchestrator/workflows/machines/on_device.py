"""Takes processes of a runner on a phone, a Mac or a board. Nothing of this is sealed or cached."""

from __future__ import annotations

import dataclasses
import functools
import signal
from collections.abc import Sequence

from orchestrator.devices.bench import Bench, File, Ran
from orchestrator.devices.launcher import Launch, Staged
from orchestrator.formats import step_logs
from orchestrator.graph.step import StepFailure
from orchestrator.plan.selection import Setup
from orchestrator.steps import run
from orchestrator.steps.export import Case, Exported
from orchestrator.steps.runner import PROGRAM, BuiltRunner
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store


def take(
    bench: Bench, setup: Setup, model: Exported, runner: BuiltRunner, runs: Sequence[int], check: bool, store: Store
) -> list[run.Sample]:
    blobs, settings = store.blobs, setup.settings
    cases: Sequence[Case | None] = model.cases or [None]

    def file(blob: Blob, is_private: bool = False) -> File:
        return File(blobs.path(blob.sha256), blob.sha256, is_private)

    @functools.cache
    def stage(number: int) -> tuple[Staged, list[str]]:
        """A case's files on the device, and its flags. The .ptd travels as one more input."""
        case = cases[number]
        sent = [file(blob, is_private=True) for _, blob in sorted((case or model).inputs.items())]
        sent += [file(model.weights)] if model.weights else []
        programs = {name: file(blob) for name, blob in runner.files.items()}
        staged, flags = bench.stage(programs, PROGRAM, file(model.pte), sent), run.case_flags(case)
        if model.weights:
            return dataclasses.replace(staged, inputs=staged.inputs[:-1]), [*flags, f"--data_path={staged.inputs[-1]}"]
        return staged, flags

    def one(warmup: int, count: int, outputs: bool, case: int = 0) -> run.Sample:
        staged, flags = stage(case)
        launch = Launch(
            threads=settings.threads,
            executions=warmup + count,
            timeout=settings.timeout,
            method=run.method_flag(model, cases[case]),
            outputs=outputs,
            traces=runner.traces,
            affinity=settings.affinity,
            kernels=runner.logs_kernels,
            extra=(*flags, *settings.arguments),
        )
        with store.scratch() as scratch:
            ran = bench.run(staged, launch, scratch, setup.experiment.cooling)
            log = ran.log.read_bytes()
            if ran.timed_out or ran.status:
                raise StepFailure(*_diagnose(ran, log, settings.timeout), blobs.add([log]))
            trace = blobs.add_file(ran.trace) if ran.trace else None
            written = {index: blobs.add_file(path) for index, path in ran.outputs.items()}
        sample = run.sample(blobs, count, log, runner.traces, trace)
        return dataclasses.replace(sample, outputs=written, peak_memory=ran.peak_memory, conditions=ran.conditions)

    # A runner writes its last inference's outputs. For a model with state, only the first has a reference.
    apart = one(0, 1, outputs=True) if check and model.stateful else None
    others = run.further_cases(model, runner, blobs) if check else ()
    further = [one(0, case.repeats, True, number).outputs for number, case in enumerate(others, 1)]
    taken = [one(settings.warmup, count, check and not apart and index == 0) for index, count in enumerate(runs)]
    return [dataclasses.replace(taken[0], outputs=(apart or taken[0]).outputs, further=further), *taken[1:]]


def _diagnose(ran: Ran, log: bytes, timeout: float) -> tuple[str, str]:
    if ran.timed_out:
        return f"the run went over its time limit of {timeout:g} s", "Raise `timeout` in the manifest."
    # Only these have the same number on every system.
    signals = {128 + each: each.name for each in (signal.SIGILL, signal.SIGABRT, signal.SIGKILL, signal.SIGSEGV)}
    ending = f"was killed by {signals[ran.status]}" if ran.status in signals else f"exited with status {ran.status}"
    remedies = {
        128 + signal.SIGILL: "The preset asks for instructions that this processor lacks. Check its -march.",
        128 + signal.SIGKILL: "The device may have run out of memory.",
    }
    detail = step_logs.cause(log.decode(errors="replace"))
    return f"the runner {ending}" + (f": {detail}" if detail else ""), remedies.get(ran.status, "")
