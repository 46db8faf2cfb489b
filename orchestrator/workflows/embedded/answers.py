"""The one run of a cell that has no plain runner: a tool's, or its firmware's on a simulator or a board."""

from __future__ import annotations

import asyncio
import dataclasses
from contextlib import suppress
from pathlib import Path

from orchestrator import files
from orchestrator.errors import InputError
from orchestrator.evaluate import result_files
from orchestrator.evaluate.evaluator import Pipeline
from orchestrator.evaluate.project import Workspace
from orchestrator.formats import legend
from orchestrator.formats.identify import read_etdump
from orchestrator.graph.step import StepFailure
from orchestrator.plan import boards
from orchestrator.plan.selection import Setup
from orchestrator.results import CellResult
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.steps.runner import BuiltRunner
from orchestrator.workflows.embedded import firmware_verdicts, verdicts
from orchestrator.workflows.embedded.firmware_verdicts import Boot


class Answers:
    """What a run leaves goes into the cell's folder, whether it passes or not."""

    def __init__(self, setup: Setup, workspace: Workspace, pipeline: Pipeline) -> None:
        self._setup, self._workspace, self._pipeline = setup, workspace, pipeline
        self._blobs, self._folder = workspace.store.blobs, pipeline.layout.run(setup)
        self.log = self._folder / result_files.RUNNER_LOG

    async def of_tool(self, so_far: CellResult, model: Exported) -> CellResult:
        job = self._workspace.answer_job(self._setup, model)
        assert job
        record = await self._pipeline.resolve(job)
        for name, blob in record.outputs.items():
            if name != "result.json":
                self._blobs.copy(blob.sha256, self.log if name == "log" else self._folder / name)
        cached = not self._pipeline.was_executed(record)
        return verdicts.of_tool(so_far, self._setup, model, record, cached, self._blobs)

    async def of_firmware(self, so_far: CellResult, model: Exported, built: BuiltRunner) -> CellResult:
        boot, build = await self._boot(so_far, model, built), self._workspace.routes.build(self._setup)
        assert isinstance(build, FirmwareBuild)
        self.log.write_bytes(boot.log)
        result = firmware_verdicts.of_boot(so_far, self._setup, model, build, boot, self._blobs)
        if self._setup.settings.target.kind == "command":
            result = dataclasses.replace(
                result, notes=(*result.notes, "It ran on a real board, so the run was not sealed.")
            )
        return self._with_trace(result, boot.reading.etdump) if boot.reading.etdump else result

    async def _boot(self, so_far: CellResult, model: Exported, built: BuiltRunner) -> Boot:
        setup = self._setup
        if (job := self._workspace.answer_job(setup, model, built)) is None:
            assert so_far.runner
            board = boards.flashed(self._workspace.selection.manifest, setup.experiment)
            with self._pipeline.noting_run(setup):
                elf = Path(so_far.runner.path)
                log, timed_out = await asyncio.to_thread(board.run, elf, built.banner, setup.settings.timeout)
            return Boot(log=log, timed_out=timed_out)
        try:
            record = await self._pipeline.resolve(job)
        except StepFailure as failure:
            timed_out = "time limit" in failure.message
            if not timed_out and "simulator ended" not in failure.message:
                raise
            log = self._blobs.path(failure.log.sha256).read_bytes().partition(b"\n")[2]  # After the command.
            return Boot(log=log, timed_out=timed_out)
        return Boot(
            log=self._blobs.path(record.outputs["serial.log"].sha256).read_bytes(),
            instructions=products.result(record, self._blobs)["instructions"],
            cached=not self._pipeline.was_executed(record),
        )

    def _with_trace(self, result: CellResult, data: bytes) -> CellResult:
        kind = self._setup.settings.target.cost_kind
        (path := self._folder / result_files.TRACE).write_bytes(data)
        with suppress(InputError):
            about = legend.Legend(
                unit="cycles", kind=kind, ticks_per_unit=1, cell=result.id, no_cost=result_files.why_no_cost(result)
            )
            files.write_text(self._folder / "etdump.json", legend.text(about, read_etdump(path)))
            note = "Its ETDump is in the CPU's cycles, which a simulator does not model." if kind == "emulated" else ""
            return dataclasses.replace(result, notes=(*result.notes, *filter(None, [note])))
        path.unlink()
        return dataclasses.replace(result, notes=(*result.notes, "The ETDump in its log is damaged, and was left out."))
