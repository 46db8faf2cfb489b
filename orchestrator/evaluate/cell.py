"""One cell, from its nodes to its result. The status of every cell that starts is decided here.

`prepare` gets the export and the runner, `take` a run, `finish` the cost and `score` the metric. A cell is `error`
until `finish` lets it pass, or `prepare` does if nothing is to run. It is `failed` once `output_check` says so or a
Failure is raised. A budget or a score can still fail a cell that has passed.
"""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from orchestrator.analysis import metrics
from orchestrator.analysis.sequential import Times
from orchestrator.devices.bench import Bench
from orchestrator.errors import Failure, OrchestratorError, from_os_error
from orchestrator.evaluate import output_check, result_files
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.graph.node import Node
from orchestrator.graph.step import StepFailure
from orchestrator.manifest.models import GivenModel
from orchestrator.pins.registries import Gone
from orchestrator.plan.graph import CellPlan
from orchestrator.results import Artifact, CellResult, Undelegated
from orchestrator.results.exports import Score
from orchestrator.steps import pairing
from orchestrator.steps.export import Exported
from orchestrator.steps.run import Processes, Run
from orchestrator.steps.runner import BuiltRunner
from orchestrator.store.blobs import Blob
from orchestrator.targets.processes import profile_of
from orchestrator.targets.target import Observations


class CellRun:
    """`result` holds all that is known so far, so a failure loses none of it. No method raises the cell's own fault.

    `is_active` holds from a successful `prepare` until the cell is finished or has failed.
    """

    def __init__(self, plan: CellPlan, artifacts: Artifacts) -> None:
        self.plan = plan
        self.setup = plan.setup
        self.is_prepared = False
        self.is_active = False
        self.bench: Bench | None = None
        self.model: Exported | None = None
        self.built: BuiltRunner | None = None
        self.runs: list[Run] = []
        self.times = Times()
        self._artifacts = artifacts
        self._evaluator = artifacts.evaluator
        self._inputs = artifacts.evaluator.inputs
        self._folder = artifacts.evaluator.folder / plan.folder
        self._checked_run: Node[Run] | None = None
        self.result = CellResult(
            **dataclasses.asdict(plan.setup.cell),
            id=plan.setup.cell.id,
            commit=plan.commit,
            status="error",
            directory=str(self._folder),
            uncommitted=plan.uncommitted,
            mode=plan.setup.experiment.mode,
            target=plan.setup.target.kind,
        ).with_notes(*plan.notes, *self._substitutes())

    def add_notes(self, *notes: str) -> None:
        self.result = self.result.with_notes(*notes)

    async def prepare(self) -> None:
        plan = self.plan
        self.is_prepared = True
        with self.catching_faults():
            result_files.clear_cell(self._folder)
            if not self.setup.export:
                await self._check_origin()
            if plan.prompt:  # First of all, since it shows a prompt that is too long, and an export may take minutes.
                await self._evaluator.result(plan.prompt.eager or plan.prompt.tokens)
            exporting = self._artifacts.export(plan.export)
            if plan.runner and not self.setup.hardware:  # Side by side, and neither is left running.
                await asyncio.gather(exporting, self._runner_and_images(), return_exceptions=True)
            self._add_export(await exporting)
            model = await self._evaluator.result(plan.model)
            if not (self.setup.own_code.files or self.setup.experiment.app):
                pairing.check_supported(model)
            if self.setup.hardware:  # Firmware takes long to build.
                self._check_budgets()
            await self._add_runner(model)
            if not plan.run:
                result = output_check.unchecked(self.result, "It was only exported, so its outputs are unchecked.")
                self.result = dataclasses.replace(result, status="passed")
                self._check_budgets(is_over=True)
                return
            self._check_budgets()
            if self.setup.target.is_timed:  # No image may be built once timings have begun.
                await self._evaluator.prepare(plan.run)
            self.is_active = True

    async def _runner_and_images(self) -> None:
        """A new runner's run will hardly be cached, so its images need not wait for the export."""
        assert self.plan.runner
        await self._artifacts.runner(self.plan.runner)
        step = self._evaluator.finished.get(self.plan.runner)
        if self.plan.run and step and not step.cached:
            await asyncio.gather(*map(self._evaluator.executor.image, self.plan.run.images(self._inputs.catalogue)))

    async def take(self, runs: Sequence[int] = ()) -> None:
        """The plan's run, or one more process for each of `runs`. The first is checked, and if wrong is the last."""
        if not self.is_active or not (node := self.plan.run):
            return
        is_first = not self.runs
        if isinstance(node, Processes) and (runs or self.bench):
            node = dataclasses.replace(node, runs=runs or node.runs, check=is_first, bench=self.bench)
        with self.catching_faults():
            self._add_run(await self._evaluator.result(node))
            if is_first:
                self._checked_run = node
                references = self.setup.target.references(self._observed())
                has_metric = bool(self.plan.metric or (self.plan.prompt and self.setup.extras.token_metric))
                self.result = output_check.checked(self.result, references, self._observed(), has_metric)
                if self.result.status == "failed":
                    self._save()

    def finish(self) -> None:
        if not self.is_active:
            return
        with self.catching_faults():
            self.result = self.setup.target.measure(dataclasses.replace(self.result, status="passed"), self._observed())
        with self.catching_faults():
            self._save()
            self._check_budgets(is_over=True)

    async def score(self) -> None:
        """It is a step like any other, so it waits until all timings are over. A cell that failed gets a score too."""
        before = self.result
        if (name := self.setup.extras.token_metric) and (said := before.generation) and said.agreeing is not None:
            score = Score(name=name, value=said.agreeing / len(said.tokens), eager=None, samples=len(said.tokens))
            self.result = output_check.scored(before, score, self.setup.extras.min_score)
        if not self.setup.extras.metric or before.max_error is None or not self._checked_run:
            return
        if not self.plan.metric:
            where = f"on target {self.setup.target.kind}"
            if self.plan.prompt:
                where = "under a prompt"
            elif self.setup.hardware:
                where = "in firmware"
            self.add_notes(f"The model's metric is not computed {where}, since none of its samples runs there.")
            return
        with self.catching_faults():
            score = await self._evaluator.result(dataclasses.replace(self.plan.metric, run=self._checked_run))
            self.result = output_check.scored(before, score, self.setup.extras.min_score)
        if before.status == "failed" and not self.result.score:  # The first cause stays the cell's.
            self.result = before.with_notes(f"There is no score: {self.result.reason}.")
        elif before.status == "passed" and self.result.status != "passed":
            with self.catching_faults():
                self._save()

    @contextmanager
    def catching_faults(self) -> Iterator[None]:
        """What goes wrong inside ends this cell, and no other."""
        try:
            try:
                yield
            except StepFailure as failure:
                log = self._folder / result_files.LOGS[failure.step]
                self.result = dataclasses.replace(self.result, log=str(log))
                raise failure.with_log_at(log, self._inputs.blobs) from None
        except (OrchestratorError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            if isinstance(error, Gone) and self._evaluator.can_renew(error):
                raise
            self.is_active = False
            self.result = dataclasses.replace(
                self.result,
                status="failed" if isinstance(error, Failure) else "error",
                reason=error.message,
                remedy=error.remedy,
                cost=None,
            )

    def _substitutes(self) -> Iterator[str]:
        for node in filter(None, [self.plan.runner, self.plan.export]):
            for requirement in node.requirements:
                for substitute in self._inputs.catalogue.substitutes(requirement):
                    yield f"{substitute}, which is not available."

    async def _check_origin(self) -> None:
        pte = (await self._artifacts.export(self.plan.export)).pte
        assert isinstance(self.setup.model, GivenModel)
        origins = pairing.origins(self.setup.model, pte.sha256, self._inputs.store)
        if note := pairing.check_origin(origins, self.plan.commit, self.setup.experiment.allow_mismatch):
            self.add_notes(note)

    def _add_export(self, model: Exported) -> None:
        def artifact(blob: Blob | None, suffix: str) -> Artifact | None:
            path = self._evaluator.folder / self.plan.export.path.with_suffix(suffix)
            return Artifact(path=str(path), sha256=blob.sha256, size=blob.size) if blob else None

        self.model = model
        self.result = dataclasses.replace(
            self.result,
            pte=artifact(model.pte, ".pte"),
            weights=artifact(model.weights, ".ptd"),
            bundle=artifact(model.bundle, ".bpte"),
            delegation=model.delegation,
            arenas=model.arenas,
            stored=model.stored,
            torch=model.torch,
            on_cpu=tuple(Undelegated(**operator) for operator in model.lowering.get("on_cpu", ())),
            npu=model.program.npu.get("accelerator-config"),
        )

    async def _add_runner(self, model: Exported) -> None:
        """It must have all that the .pte needs."""
        if not self.plan.runner:
            return
        summary = await self._artifacts.runner(self.plan.runner)
        built = self._inputs[self.plan.runner]
        self.built = built
        self.result = dataclasses.replace(
            self.result.with_notes(*built.notes), runner=summary, footprint=built.footprint
        )
        pairing.check_needs(model, built, self._inputs.blobs)
        pairing.check_mode(self.setup.experiment.mode, built)

    def _add_run(self, run: Run) -> None:
        log = self._folder / result_files.RUNNER_LOG
        with log.open("ab" if self.runs else "wb") as file:
            file.write(run.log)
        for name, blob in run.files.items():
            self._inputs.blobs.copy(blob.sha256, self._folder / name)
        self.runs.append(run)
        self.result = dataclasses.replace(self.result.with_notes(*run.notes), log=str(log))
        if self.setup.target.is_timed and (measured := profile_of(run.samples, self.setup)):
            self.times.samples += measured.samples
            self.times.process_medians += measured.process_medians

    def _observed(self) -> Observations:
        return Observations(
            setup=self.setup,
            model=self._inputs[self.plan.model],
            runner=self.plan.runner,
            runs=self.runs,
            log=self._folder / result_files.RUNNER_LOG,
            blobs=self._inputs.blobs,
            memos=self._inputs.store.memos,
        )

    def _check_budgets(self, is_over: bool = False) -> None:
        if self.result.reason is None and (reason := metrics.over_budget(self.result, self.setup.budgets, is_over)):
            raise Failure(reason, metrics.BUDGET_REMEDY)

    def _save(self) -> None:
        self.is_active = False
        if prompt := self.plan.prompt:
            tokenizer = self._artifacts.tokenizer_path(self.plan.export)
            generation = prompt.generation(self.result, self.runs, self._inputs, tokenizer)
            self.result = dataclasses.replace(self.result, generation=generation)
        result_files.save_tables(self.result)
        self.result = self.setup.target.save_traces(self.result, self._observed())
