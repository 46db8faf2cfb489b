"""One cell on its way: its export and runner, the processes taken of it so far, and its result."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from orchestrator.analysis import budgets
from orchestrator.analysis.profile import Profile
from orchestrator.analysis.sequential import Times
from orchestrator.devices.bench import Bench
from orchestrator.errors import Failure, OrchestratorError, from_os_error
from orchestrator.evaluate import output_check, result_files
from orchestrator.evaluate.evaluator import Pipeline
from orchestrator.evaluate.project import Workspace
from orchestrator.graph.step import StepFailure
from orchestrator.pins.registries import Gone
from orchestrator.plan.selection import Setup
from orchestrator.results import Artifact, CellResult, Undelegated
from orchestrator.steps import metric, pairing, products, run, runner, tools
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import BuiltRunner
from orchestrator.store.blobs import Blob
from orchestrator.targets import EXPORT
from orchestrator.workflows import judging
from orchestrator.workflows.embedded.answers import Answers
from orchestrator.workflows.generating import Prompt
from orchestrator.workflows.machines import on_device


class CellRun:
    """`result` holds all that is known so far, so a failure loses none of it. No method raises the cell's own fault."""

    def __init__(
        self, setup: Setup, workspace: Workspace, pipeline: Pipeline, exported_by: Setup | None = None
    ) -> None:
        """`exported_by` is for a deliberate mismatch: the cell whose export meets this one's runner."""
        self.setup, self.build, self._exported_by = setup, workspace.routes.build(setup), exported_by or setup
        self.bench: Bench | None = None
        self.hardware_has_sme2: bool | None = None
        self.times = Times()
        self._workspace, self._pipeline = workspace, pipeline
        self._blobs, self._folder = workspace.store.blobs, pipeline.layout.run(setup)
        self._pair: tuple[Exported, BuiltRunner] | None = None
        self._samples: list[run.Sample] = []
        self._measured: Profile | None = None
        self._cached = False
        self._prompt: Prompt | None = None
        self.model: Exported | None = None
        snapshot = workspace.routes.snapshot(setup)
        self.result = CellResult(
            **dataclasses.asdict(setup.cell),
            id=setup.cell.id,
            commit=workspace.routes.commit(setup),
            status="error",
            directory=str(self._folder),
            notes=tuple(workspace.routes.notes(setup, workspace.catalogue.substitutes)),
            uncommitted=snapshot.uncommitted if snapshot else (),
            mode=setup.experiment.mode,
            target=setup.settings.target.kind,
        )

    @property
    def is_going(self) -> bool:
        return self._pair is not None

    @property
    def written(self) -> list[Mapping[int, Blob]]:
        """The outputs of each of the model's cases, once they have run."""
        return [self._samples[0].outputs, *self._samples[0].further] if self._samples else []

    async def prepare(self) -> None:
        setup = self.setup
        with self.owning_faults("export.log"):
            result_files.clear_cell(self._folder)
            if setup.export is None:
                await self._check_origin()
            if not setup.has_plain_runner:
                await self._answer(await self._pipeline.exported(setup))
                return
            await self._ask_eager_model()
            exporting, building = self._pipeline.exported(self._exported_by), self._pipeline.runner(setup)
            await asyncio.gather(exporting, building, return_exceptions=True)  # Neither is left running.
            model = self._learn_of(await exporting)
            if self._prompt:
                model = self._prompt.applied_to(model)
            with self.owning_faults("build.log"):
                ready = await building
                self.learn(*ready.built.notes, runner=ready.summary)
                pairing.check_needs(model, ready.built, self._blobs)
                pairing.check_mode(setup.experiment.mode, ready.built)
                self._check_budgets()
                if setup.settings.target.cost_kind == "measured":  # No image may be built once timings have begun.
                    await self._pipeline.prepare_run(setup, model, ready.built)
                self._pair = (model, ready.built)

    async def _ask_eager_model(self) -> None:
        """First of all, since it shows a prompt that is too long, and an export may take many minutes."""
        if self.setup.experiment.prompt:
            self._prompt = await asyncio.to_thread(Prompt, self.setup, self._workspace)
            if job := self._prompt.reference_job():
                self._prompt.learn(await self._pipeline.resolve(job))

    async def _answer(self, model: Exported) -> None:
        """A cell with no plain runner has one run, and is over after it."""
        setup, built, answers = self.setup, None, Answers(self.setup, self._workspace, self._pipeline)
        self._learn_of(model)
        if setup.settings.target is EXPORT:
            self.result = output_check.unchecked(self.result, "It was only exported, so its outputs are unchecked.")
            self.learn(status="passed")
            self._check_budgets(is_over=True)
            return
        self._check_budgets()
        with self.owning_faults("build.log"):
            if setup.hardware:
                ready = await self._pipeline.runner(setup)
                self.learn(runner=ready.summary, footprint=(built := ready.built).footprint)
                pairing.check_needs(model, built, self._blobs)
            with self.owning_faults():
                self.learn(log=str(answers.log))
                self.result = await (
                    answers.of_firmware(self.result, model, built) if built else answers.of_tool(self.result, model)
                )
                self._check_budgets(is_over=self.result.status == "passed")
                result_files.save_tables(self.result)

    def _learn_of(self, model: Exported) -> Exported:
        def artifact(blob: Blob | None, suffix: str) -> Artifact | None:
            path = self._pipeline.layout.pte(self._exported_by).with_suffix(suffix)
            return Artifact(path=str(path), sha256=blob.sha256, size=blob.size) if blob else None

        self.model, pte = model, artifact(model.pte, ".pte")
        self.learn(weights=artifact(model.weights, ".ptd"), bundle=artifact(model.bundle, ".bpte"))
        self.learn(delegation=model.delegation, arenas=model.arenas)
        on_cpu = tuple(Undelegated(**each) for each in tools.lowering(model, self._blobs)["on_cpu"])
        self.learn(pte=pte, torch=model.torch, on_cpu=on_cpu, npu=model.program.npu.get("accelerator-config"))
        return model

    async def take(self, runs: Sequence[int]) -> None:
        """One more process for each of `runs`. The very first is checked, and with wrong outputs is the last."""
        if self._pair is None:
            return
        setup, is_first = self.setup, not self._samples
        with self.owning_faults(result_files.RUNNER_LOG):
            if self.bench:
                self.hardware_has_sme2 = self.bench.device.sme2
                with self._pipeline.noting_run(setup):
                    taken = await asyncio.to_thread(
                        on_device.take, self.bench, setup, *self._pair, runs, is_first, self._workspace.store
                    )
            else:
                record = await self._pipeline.resolve(self._workspace.run_job(setup, *self._pair, runs, is_first))
                self._cached = not self._pipeline.was_executed(record)
                self.hardware_has_sme2 = products.result(record, self._blobs).get("sme2")
                taken = run.samples(record, self._blobs)
            self._samples += taken
            self._save_log(taken, is_first)
            if measured := judging.profile_of(taken, setup):
                self.times.samples += measured.samples
                self.times.process_medians += measured.process_medians
            if is_first:
                self.result = output_check.checked(
                    self.result, setup, self._pair[0], taken[0].outputs, self._blobs, further=taken[0].further
                )
                if self.result.status == "failed":
                    self._save(measured)

    def finish(self) -> None:
        with self.owning_faults(result_files.RUNNER_LOG):
            if self._pair is not None:
                measured = judging.profile_of(self._samples, self.setup)
                self.result = judging.concluded(
                    self.result, self.setup, self.build, self._samples, measured, self._cached
                )
                if runner.has_sme2(self.build) and self.hardware_has_sme2 is False:
                    self.learn("SME2 is on in this runner, but the hardware has none, so other kernels ran.")
                self._save(measured)
                self._check_budgets(is_over=self.result.status == "passed")

    async def score(self) -> None:
        """It is a step like any other, so it waits until all timings are over. A cell that failed gets a score too."""
        setup, before = self.setup, self.result
        if not (self.model and setup.extras.metric) or before.max_error is None:
            return
        if self._prompt or setup.hardware:
            where = "under a prompt" if self._prompt else "in firmware"
            self.learn(f"The model's metric is not computed {where}, since none of its samples runs there.")
            return
        with self.owning_faults("metric.log"):
            job = self._workspace.metric_job(setup, self.model, self.written or await self._written_by_tool(self.model))
            assert job
            score = metric.score(await self._pipeline.resolve(job), self._blobs)
            self.result = output_check.scored(before, score, setup.extras.min_score)
        if before.status == "failed" and not self.result.score:  # The first cause stays the cell's.
            why, self.result = self.result.reason, before
            self.learn(f"There is no score: {why}.")
        elif before.status == "passed" != self.result.status and self._measured:
            self._save(self._measured)

    async def _written_by_tool(self, model: Exported) -> list[Mapping[int, Blob]]:
        job = self._workspace.answer_job(self.setup, model)
        assert job
        return tools.written(await self._pipeline.resolve(job))

    def _check_budgets(self, is_over: bool = False) -> None:
        if self.result.status != "failed" and (reason := budgets.breach(self.result, self.setup.budgets, is_over)):
            raise Failure(reason, budgets.REMEDY)

    def learn(self, *notes: str, **facts: object) -> None:
        known = tuple(dict.fromkeys([*self.result.notes, *notes]))
        self.result = dataclasses.replace(self.result, notes=known, **facts)  # type: ignore[arg-type]

    def _save(self, measured: Profile | None) -> None:
        self._pair, self._measured = None, measured
        if self._prompt:
            tokenizer = self._pipeline.layout.tokenizer(self._exported_by)
            self.result = self._prompt.answered(self.result, self._samples, tokenizer)
        if measured:
            result_files.save_cell(self.result, self._samples, measured.process, self.setup.settings, self._blobs)

    def _save_log(self, taken: Sequence[run.Sample], is_first: bool) -> None:
        path = self._folder / result_files.RUNNER_LOG
        with path.open("wb" if is_first else "ab") as log:
            log.writelines(each.log for each in taken)
        self.learn(log=str(path))

    async def _check_origin(self) -> None:
        pte = (await self._pipeline.exported(self.setup)).pte
        origins = self._workspace.store.origins(pte.sha256)
        if note := pairing.check_origin(origins, self.result.commit or "", self.setup.experiment.allow_mismatch):
            self.learn(note)

    @contextmanager
    def owning_faults(self, log_name: str = result_files.RUNNER_LOG) -> Iterator[None]:
        """What goes wrong inside ends this cell, and no other."""
        try:
            try:
                yield
            except StepFailure as failure:
                self._blobs.copy(failure.log.sha256, log := self._folder / log_name)
                self.learn(log=str(log))
                raise Failure(failure.message, f"{failure.remedy} Its log is {log}.".strip()) from None
        except (OrchestratorError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            if isinstance(error, Gone) and self._workspace.can_renew(error):
                raise
            self._pair = None
            status = "failed" if isinstance(error, Failure) else "error"
            self.learn(status=status, reason=error.message, remedy=error.remedy, cost=None)
