"""Decides whether a cell's outputs are right, and says how strong that check was."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.analysis.answers import Answer, Fault, OutputCheck, sqnr
from orchestrator.backends.backend import QUANTIZED
from orchestrator.manifest.models import GivenModel
from orchestrator.manifest.schema import ExportSpec
from orchestrator.results import CellResult
from orchestrator.results.exports import CheckedCase, Score
from orchestrator.steps.export import Case, Exported
from orchestrator.store.blobs import Blob
from orchestrator.targets.target import Observations, Reference

Written = Mapping[int, Blob]

_DEBUG = "`orchestrator debug` finds the first operator that diverges."
_TOLERATE = "If the loss is acceptable, raise the export's `tolerance`."
_ACCEPT = "If the loss is acceptable, give the model a `metric` and a `min_score`, or raise the export's `tolerance`."
_IN_FP32 = "Keep the layers that make it in fp32, with `modules` or `operators`"
_FINER = f"{_IN_FP32}, or use int8-dynamic. Values of different scales are safer as separate outputs."
_BALANCE = f"{_IN_FP32}. A transformer also loses less if the model has `calibration` samples."
_NOT_RANDOM = (
    "No runner draws the eager model's numbers. Pass `training=self.training` to a dropout, or make the random values "
    "an input."
)
_STATE = "State that grows beyond its calibration is clipped in static int8: keep it in fp32, or use int8-dynamic."


def checked(so_far: CellResult, references: Sequence[Reference], ran: Observations, has_metric: bool) -> CellResult:
    """With the status `failed` unless the outputs match one of the `references`. Without any, nothing is checked.

    Only if the plan `has_metric` can `min_score` decide. The cell is then not final until it has been `scored`.
    """
    results = [_against(so_far, reference, ran, has_metric) for reference in references] or [so_far]
    return next((result for result in results if result.status != "failed"), results[0])


def _against(so_far: CellResult, reference: Reference, ran: Observations, has_metric: bool) -> CellResult:
    written, *further = ran.runs[0].outputs or [{}]
    if reference.shows_values:
        from orchestrator.analysis import outputs  # It imports NumPy, which few commands need.

        declared = reference.model.program.main.outputs
        paths = {index: ran.blobs.path(blob.sha256) for index, blob in sorted(written.items())}
        shown = tuple(outputs.first_values(path, declared[index]) for index, path in paths.items())
        so_far = dataclasses.replace(so_far, outputs=shown)
    result = _compared(so_far, ran, reference.model, written, reference.slack, further, has_metric)
    if not reference.gaps:
        return result
    return dataclasses.replace(
        result.with_notes(*reference.gaps),
        check="none" if result.check == "none" else "weak",
        weaknesses=(*reference.gaps, *result.weaknesses),
    )


def _compared(
    so_far: CellResult,
    ran: Observations,
    model: Exported,
    written: Written,
    slack: float,
    further: Sequence[Written],
    has_metric: bool,
) -> CellResult:
    """`written` are the outputs of the model's first case, and `further` those of its next ones."""
    setup = ran.setup
    files = [written, *further]
    if (own := setup.experiment.program) and "outputs" not in own.writes:
        return unchecked(so_far, "The outputs are unchecked: the program writes none.")
    if isinstance(given := setup.model, GivenModel) and given.shipment and _ran_own_cases(model):
        from orchestrator.evaluate import shipped_check

        return shipped_check.checked(so_far, given.shipment, given.path.parent, model.cases, files, ran.blobs)
    if not (setup.export and model.references):
        has_tensors = any(output.kind == "tensor" for output in model.program.main.outputs)
        if has_tensors and not (setup.export or written or setup.hardware):  # A status of 0 proves nothing.
            reason = "the runner wrote no output"
            return dataclasses.replace(so_far, status="failed", reason=reason, remedy="See its log.")
        return unchecked(so_far, "The outputs are unchecked: there is no eager model's output to compare them with.")

    precision = precision_of(setup.export, model)
    cases, weaknesses = _cases(so_far, model, files)
    checks = _checks(cases, files, ran, precision, setup.export.tolerance, slack)
    faults = [(case, check.fault) for case, check in zip(cases, checks, strict=True) if check.fault]
    is_loosened = any(check.is_loosened for check in checks)
    if is_loosened:
        weaknesses.append(f"The export's `tolerance` of {setup.export.tolerance:g} allows more than the default.")
    if setup.extras.min_score is not None and not has_metric:
        weaknesses.append("The model's metric cannot be computed here, so `min_score` is unchecked.")
    elif setup.extras.min_score is not None and setup.export.tolerance is None:
        faults = _despite_the_score(cases, faults, weaknesses)

    errors = [check.max_error for check in checks if check.max_error is not None]
    of_samples = [check for case, check in zip(cases, checks, strict=True) if case.is_scored]
    result = dataclasses.replace(
        so_far,
        max_error=max(errors) if len(errors) == len(checks) else None,
        sqnr=sqnr(of_samples or checks),
        cases=tuple(map(_summary, cases, checks, [faults] * len(cases))) if further else (),
        check="weak" if weaknesses else "full",
        weaknesses=tuple(dict.fromkeys(weaknesses)),
        raised_tolerance=setup.export.tolerance if is_loosened else None,
        notes=tuple(dict.fromkeys([*so_far.notes, *weaknesses, *_about_the_export(setup.export, model)])),
    )
    if not faults:
        return result
    case, fault = min(faults, key=lambda found: ("unreadable", "lost", "far off", "off").index(found[1].kind))
    if model.random and fault.kind != "unreadable":
        reason = f"the model is random, through {', '.join(model.random)}, so {fault}"
        remedy = _NOT_RANDOM
    elif setup.experiment.prompt:
        reason = f"fed the eager model's tokens, a logit {fault.what}"
        remedy = "Use a finer precision." + f" {_TOLERATE}" * (fault.kind == "off")
    else:
        reason = f"{_place(case, fault, model) if further else ''}{fault}"
        remedy = _remedy(fault, precision, is_of_state=all(wrong.follows_state for wrong, _ in faults))
    return dataclasses.replace(result, status="failed", reason=reason, remedy=remedy)


def unchecked(so_far: CellResult, why: str) -> CellResult:
    return dataclasses.replace(so_far, check="none", weaknesses=(why,), notes=(*so_far.notes, why))


def _ran_own_cases(model: Exported) -> bool:
    """Not under a prompt or in firmware, which run other inputs than the model's own cases."""
    return bool(model.cases) and model.references is model.cases[0].references


def scored(so_far: CellResult, score: Score, minimum: float | None) -> CellResult:
    result = dataclasses.replace(so_far, score=dataclasses.replace(score, minimum=minimum))
    if minimum is None or score.value >= minimum or result.status != "passed":
        return result
    reason = f"its {score.name} is {score.value:.4g}, below the model's `min_score` of {minimum:g}"
    remedy = "Keep more of the model at a finer precision, or calibrate it on more real samples."
    if score.eager is not None and score.eager < minimum:
        remedy = f"The eager model itself gives {score.eager:.4g}. Improve the model, or lower `min_score`."
    return dataclasses.replace(result, status="failed", reason=reason, remedy=remedy, cost=None)


def precision_of(export: ExportSpec, model: Exported) -> str:
    """The coarsest that the program really has, and the eager model has not."""
    if model.own_precision:
        return model.own_precision
    coarsest = export.precisions[-1]
    return "fp32" if coarsest in QUANTIZED and not model.quantized else coarsest


def _cases(cell: CellResult, model: Exported, files: Sequence[Written]) -> tuple[list[Case], list[str]]:
    """Those that ran, each with the references that can be compared; and why they prove less than they should."""
    if _ran_own_cases(model):
        cases = list(model.cases[: len(files)])
    else:
        main = model.program.main
        cases = [Case(name="", method=main, inputs={}, references=model.references, variation=model.variation)]
    weaknesses = [*model.weaknesses]
    weaknesses += [
        f"Reference output {index} is {what}, so matching it proves nothing." for index, what in model.weak.items()
    ]
    if _ran_own_cases(model) and (left := model.cases[len(files) :]):
        what = "sequences of different calls" if all(case.earlier for case in left) else "further inputs"
        weaknesses.append(f"This runner or target takes no {what}, so {len(left)} of the model's cases did not run.")
    for number, case in enumerate(cases if cell.runner and cell.runner.route == "source" else ()):
        scalars = {index for index in case.references if case.method.outputs[index].kind != "tensor"}
        absent = scalars - set(files[number])
        weaknesses += [
            f"Output {index} is unchecked: the stock runner writes only tensors." for index in sorted(absent)
        ]
        references = {index: blob for index, blob in case.references.items() if index not in absent}
        cases[number] = dataclasses.replace(case, references=references)
    return cases, weaknesses


def _checks(
    cases: Sequence[Case],
    files: Sequence[Written],
    ran: Observations,
    precision: str,
    tolerance: float | None,
    slack: float,
) -> list[OutputCheck]:
    blobs = ran.blobs

    def paths(blobs_by_output: Written) -> dict[int, Path]:
        return {index: blobs.path(blob.sha256) for index, blob in blobs_by_output.items()}

    groups: dict[str | int, list[int]] = {}
    for number, case in enumerate(cases):
        groups.setdefault(case.group or number, []).append(number)
    checks: dict[int, OutputCheck] = {}
    for numbers in groups.values():
        answers = [
            Answer(
                declared=cases[number].method.outputs,
                written=paths(files[number]),
                references=paths(cases[number].references),
                is_sample=cases[number].is_scored,
                padding=blobs.path(padding.sha256) if (padding := cases[number].padding) else None,
            )
            for number in numbers
        ]
        found = ran.memos.call(_check, answers, paths(cases[numbers[0]].variation), precision, tolerance, slack)
        checks |= zip(numbers, found, strict=True)
    return [checks[number] for number in range(len(cases))]


def _check(
    answers: Sequence[Answer], variation: Mapping[int, Path], precision: str, tolerance: float | None, slack: float
) -> list[OutputCheck]:
    from orchestrator.analysis import outputs

    return outputs.check(answers, variation, precision, tolerance, slack)


def _despite_the_score(
    cases: Sequence[Case], faults: list[tuple[Case, Fault]], weaknesses: list[str]
) -> list[tuple[Case, Fault]]:
    """The faults that still count where `min_score` decides. It may add to `weaknesses`.

    The metric speaks only for what it sees. A fault in another method, size or call counts, unless the metric's own
    cases are beyond the tolerance too.
    """
    groups = {case.group for case in [case for case in cases if case.is_scored] or cases[:1]}
    unreadable = [(case, fault) for case, fault in faults if fault.kind == "unreadable"]
    elsewhere = [(case, fault) for case, fault in faults if case.group not in groups]
    if unreadable or len(elsewhere) == len(faults):
        return unreadable or elsewhere
    if elsewhere:
        weaknesses.append("`min_score` decides, but the metric does not see every case that is beyond the tolerance.")
    return []


def _summary(case: Case, check: OutputCheck, faults: Sequence[tuple[Case, Fault]]) -> CheckedCase:
    fault = next((str(fault) for wrong, fault in faults if wrong is case), None)
    return CheckedCase(
        name=case.name, method=case.method.name, is_sample=case.is_scored, max_error=check.max_error, fault=fault
    )


def _place(case: Case, fault: Fault, model: Exported) -> str:
    if fault.kind == "lost" and case.group:  # It shows over all the group's cases.
        return f"in {case.method.name}, " if len(model.program.methods) > 1 else ""
    return f"in {' at '.join(filter(None, (case.method.name, case.name)))}, "


def _remedy(fault: Fault, precision: str, is_of_state: bool) -> str:
    if fault.kind == "unreadable" or precision == "fp32":
        return _DEBUG
    if is_of_state and precision == "int8":
        return _STATE
    if fault.kind == "off":
        return f"{_DEBUG} {_ACCEPT}"
    if precision == "int8-dynamic":
        return f"{_DEBUG} {_BALANCE}"
    return f"{_DEBUG} {_FINER if precision in QUANTIZED else 'Or export it in fp32.'}"


def _about_the_export(export: ExportSpec, model: Exported) -> list[str]:
    notes = []
    asked = export.precisions[-1]
    if model.own_precision:
        unused = f" The export's {asked} was not applied." * (asked != "fp32")
        notes.append(f"The model came quantized, so it was exported as it is, and checked against itself.{unused}")
    elif precision_of(export, model) != asked:
        notes.append(f"Nothing was quantized: the model has no operator that {asked} applies to, so this is fp32.")
    elif left := model.unquantized:
        notes.append(
            f"These layers stayed in fp32, since the precision that they were given does not apply to them: "
            f"{_listed(left)}."
        )
    if any(case.padding for case in model.cases):
        notes.append("Outputs are not compared at the positions where `attention_mask` is 0.")
    if model.shared_state:
        notes.append(
            f"Its methods share {_listed(model.shared_state)}. An app must make its Module with `share_memory_arenas`, "
            "and load every method before the first call."
        )
    return notes


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
