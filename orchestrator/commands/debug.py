"""`debug`: finds the first operator whose value is not the eager model's.

It exports probes of the model (see guest/export/probing.py) and runs them as the cell itself runs, so it needs nothing
of a runner but its outputs.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Sequence

from orchestrator import files
from orchestrator.analysis.answers import Answer, sqnr
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.evaluate import output_check, timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.output_folders import own_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.manifest.models import SourceModel
from orchestrator.manifest.schema import Budgets
from orchestrator.places import PathLike
from orchestrator.plan.graph import Plan
from orchestrator.plan.selection import Selection, select
from orchestrator.results.debugging import Debugged, Diagnosis, Value
from orchestrator.store import address
from orchestrator.targets.target import Setup


def debug(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    out: PathLike | None = None,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
) -> Debugged:
    """Checks each cell, and looks into those whose outputs are off."""
    selection, slots = _for_debugging(select(manifest, only, revisions, presets)), limits.jobs(jobs)
    limits.memory()
    selection = present(selection, "run")
    with open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project:
        folder = own_folder(out, selection, "debug")
        project.skip_unready()
        cells = project.evaluate(functools.partial(_diagnose_all, project), folder, slots)
        debugged = Debugged(cells=cells, steps=project.steps, directory=str(folder))
        files.write_text(folder / "debug.json", json.dumps(debugged.to_json(), indent=1) + "\n")
    return debugged


def _for_debugging(selection: Selection) -> Selection:
    """One inference a run, no budgets, and a whole runner, since a probe may need kernels that the cell does not."""
    setups, skipped = {}, dict(selection.skipped)
    for cell, setup in selection.setups.items():
        if not setup.export:
            skipped[cell] = "a given .pte has no eager model to compare with"
        elif not setup.has_plain_runner:
            skipped[cell] = f"target '{setup.target.kind}' has no runner that hands back whole tensors"
        elif setup.experiment.prompt or (isinstance(setup.model, SourceModel) and setup.model.llm_config):
            skipped[cell] = "neither a generation nor a config of export_llm can be probed"
        else:
            setups[cell] = dataclasses.replace(
                setup,
                export=setup.export.model_copy(update={"budgets": Budgets()}),
                experiment=setup.experiment.model_copy(update={"budgets": Budgets(), "selective": False}),
                extras=dataclasses.replace(setup.extras, metric=None, min_score=None),
                settings=dataclasses.replace(setup.settings, runs=1, warmup=0),
            )
    if not setups:
        raise InputError(f"no cell can be debugged: {next(iter(skipped.values()))}", "Select one that has a runner.")
    return dataclasses.replace(selection, setups=setups, skipped=skipped, pairs=[])


async def _diagnose_all(project: Project, evaluator: Evaluator) -> tuple[Diagnosis, ...]:
    selection = project.selection
    debugger = _Debugger(project.plan, Artifacts(evaluator))
    found = []
    for cell in selection.cells:
        if error := selection.errors.get(cell):
            found.append(Diagnosis(id=cell.id, status="error", reason=error.message))
        elif cell in selection.setups:
            found.append(await debugger.diagnose(selection.setups[cell]))
        else:
            found.append(Diagnosis(id=cell.id, status="skipped", reason=selection.skipped[cell]))
    return tuple(found)


@dataclasses.dataclass(frozen=True)
class _Probed:
    """`values` are by their place among all `taps`. A probe that did not export or run has none, and a `reason`."""

    taps: int | None
    values: dict[int, Value]
    reason: str | None

    @property
    def wrong(self) -> list[int]:
        return [number for number, value in self.values.items() if value.fault]


class _Debugger:
    def __init__(self, plan: Plan, artifacts: Artifacts) -> None:
        self._plan = plan
        self._artifacts = artifacts

    async def diagnose(self, setup: Setup) -> Diagnosis:
        run = await self._run(setup)
        so_far = Diagnosis(id=setup.cell.id, status=run.result.status, reason=run.result.reason)
        if run.result.status != "failed":
            return so_far
        if not run.runs:
            return dataclasses.replace(so_far, notes=("It gave no outputs, so there is nothing to compare.",))
        if setup.export and setup.export.passes:
            note = "Its `passes` may have replaced the operator, and so be at fault in the place of what ran it."
            so_far = dataclasses.replace(so_far, notes=(note,))
        case = next((number for number, checked in enumerate(run.result.cases) if checked.fault), 0)
        if run.model and run.model.cases[case].follows_state:
            note = "Every first call is right, and a later one is not. Look at the buffers that it writes."
            return dataclasses.replace(so_far, notes=(*so_far.notes, note))
        whole = await self._probe(setup, case, None)
        if whole.wrong:
            first, values = whole.values[whole.wrong[0]], tuple(whole.values.values())
            return dataclasses.replace(so_far, first=first, found_by="intermediate values", values=values)
        why = (
            whole.reason or "they are all right, so the fault needs operators that are fused, or memory that is reused"
        )
        so_far = dataclasses.replace(
            so_far, notes=(*so_far.notes, f"With every intermediate value as an output, {why}.")
        )
        return await self._lower_less(so_far, setup, case, whole.taps)

    async def _lower_less(self, so_far: Diagnosis, setup: Setup, case: int, taps: int | None) -> Diagnosis:
        """Bisects on where the model is cut off. The shortest part that goes wrong ends in the culprit."""
        taps = taps or (await self._probe(setup, case, 0)).taps
        right, wrong, open_, values = -1, None, list(range(taps or 0)), {}
        while open_:
            cut = open_.pop(len(open_) // 2)
            probed = await self._probe(setup, case, cut)
            if probed.wrong:
                wrong, open_ = cut, [tap for tap in open_ if tap < cut]
                # Lowering one more operator can spoil an earlier value, and is then still the cause.
                values[cut] = dataclasses.replace(probed.values[cut], fault=probed.values[probed.wrong[-1]].fault)
            elif probed.values:
                right, open_ = cut, [tap for tap in open_ if tap > cut]
                values[cut] = probed.values[cut]
        if wrong is None:
            note = "No part of the model goes wrong by itself. Look at its passes, its state, and what it returns."
            return dataclasses.replace(so_far, notes=(*so_far.notes, note))
        untried = [
            f"The model cannot be cut after the {wrong - right - 1} operators before it, which are suspects too."
        ]
        return dataclasses.replace(
            so_far,
            first=values[wrong],
            found_by="lowering less",
            values=tuple(value for _, value in sorted(values.items())),
            notes=(*so_far.notes, *untried * (wrong - right > 1)),
        )

    async def _probe(self, setup: Setup, case: int, upto: int | None) -> _Probed:
        from orchestrator.analysis import outputs  # It imports NumPy, which few commands need.

        assert setup.export
        name = f"{setup.cell.export}-case{case}-{'whole' if upto is None else f'upto{upto}'}"
        run = await self._run(
            dataclasses.replace(
                setup,
                cell=dataclasses.replace(setup.cell, export=name),
                export=setup.export.model_copy(update={"bundle": False}),
                extras=dataclasses.replace(
                    setup.extras, request={**setup.extras.request, "probe": {"case": case, "upto": upto}}
                ),
            )
        )
        if run.result.status == "error":
            raise InfrastructureError(run.result.reason or "", run.result.remedy or "")
        if not (model := run.model) or not run.runs:
            return _Probed(len(model.probe["taps"]) if model else None, {}, run.result.reason)
        path = self._artifacts.evaluator.inputs.blobs.path
        probed = model.cases[0]
        written = {index: path(blob.sha256) for index, blob in run.runs[0].outputs[0].items()}
        precision, checks = output_check.precision_of(setup.export, model), {}
        for number, (index, reference) in zip(model.probe["shown"], sorted(probed.references.items()), strict=True):
            references = {index: path(reference.sha256)}
            answer = Answer(declared=probed.method.outputs, written=written, references=references)
            variation = {index: path(probed.variation[index].sha256)} if index in probed.variation else {}
            (checks[number],) = outputs.check([answer], variation, precision, setup.export.tolerance)
        values = {
            number: Value(
                **model.probe["taps"][number],
                max_error=check.max_error,
                sqnr=sqnr([check]),
                fault=f"{check.fault.part} {check.fault.what}".strip() if check.fault else None,
            )
            for number, check in checks.items()
        }
        return _Probed(len(model.probe["taps"]), values, None)

    async def _run(self, setup: Setup) -> CellRun:
        run = CellRun(self._plan.cell(setup), self._artifacts)
        await timing.run_cells([run], self._artifacts.evaluator.executor, alone=False)
        return run
