"""Takes processes of a runner on a phone, a Mac or a board. Nothing of this is sealed or cached."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Sequence

from orchestrator.devices.bench import Bench, File, Ran
from orchestrator.devices.launching import Launch
from orchestrator.formats import runner_log
from orchestrator.graph.step import StepFailure
from orchestrator.steps import run
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import PROGRAM, Built
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store
from orchestrator.workflows.selection import Setup


def take(
    bench: Bench, setup: Setup, model: Exported, runner: Built, runs: Sequence[int], check: bool, store: Store
) -> list[run.Sample]:
    blobs, settings = store.blobs, setup.settings

    def file(blob: Blob) -> File:
        return File(blobs.path(blob.sha256), blob.sha256)

    inputs = [file(blob) for _, blob in sorted(model.inputs.items())]
    staged = bench.stage({name: file(blob) for name, blob in runner.files.items()}, PROGRAM, file(model.pte), inputs)

    def one(warmup: int, count: int, outputs: bool) -> run.Sample:
        launch = Launch(
            threads=settings.threads,
            executions=warmup + count,
            timeout=settings.timeout,
            method=run.method_flag(model),
            outputs=outputs,
            traces=runner.traces,
            affinity=settings.affinity,
            kernels=runner.logs_kernels,
            extra=settings.arguments,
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
    taken = [one(settings.warmup, count, check and not apart and index == 0) for index, count in enumerate(runs)]
    return [dataclasses.replace(taken[0], outputs=apart.outputs), *taken[1:]] if apart else taken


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
    detail = runner_log.cause(log.decode(errors="replace"))
    return f"the runner {ending}" + (f": {detail}" if detail else ""), remedies.get(ran.status, "")
