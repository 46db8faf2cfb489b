"""From a cell's processes to its result: the outputs checked, the cost, and what the reader must know."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from orchestrator.analysis import profile
from orchestrator.analysis.profile import Profile
from orchestrator.formats import runner_log
from orchestrator.manifest.backends import QUANTIZED
from orchestrator.manifest.schema import ExportSpec
from orchestrator.results import CellResult
from orchestrator.results.exports import CheckedCase
from orchestrator.steps.export import Case, Exported
from orchestrator.steps.run import Sample
from orchestrator.steps.runner import Traits, has_sme2
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.workflows.selection import Setup


def profile_of(samples: Sequence[Sample], setup: Setup) -> Profile | None:
    """From the traces, or else from the log. None for a runner that gives no times."""
    warmup, unit = setup.settings.warmup, setup.settings.target.unit
    if processes := [each.process for each in samples if each.process]:
        return profile.profile(processes, warmup, unit)
    if all(len(each.logged) == warmup + each.runs for each in samples):
        return profile.of_log([each.logged for each in samples], warmup, unit)
    return None


def checked(
    so_far: CellResult,
    setup: Setup,
    model: Exported,
    written: Mapping[int, Blob],
    blobs: Blobs,
    slack: float = 0,
    further: Sequence[Mapping[int, Blob]] = (),
) -> CellResult:
    """With the status `failed` if the outputs are wrong. `further` are those of the model's other cases."""
    from orchestrator.analysis import outputs  # It imports NumPy, which no other command needs.

    declared, notes = model.program.main.outputs, [*so_far.notes, *_about_the_check(model)]
    if (own := setup.experiment.program) and "outputs" not in own.writes:
        return dataclasses.replace(so_far, notes=(*so_far.notes, "The outputs are unchecked: the program writes none."))
    if not setup.export:
        if (
            not written and not setup.hardware and any(each.kind == "tensor" for each in declared)
        ):  # A status of 0 proves nothing.
            return dataclasses.replace(
                so_far, status="failed", reason="the runner wrote no output", remedy="See its log."
            )
        return dataclasses.replace(so_far, notes=tuple(notes))
    precision = precision_of(setup.export, model)
    if precision != setup.export.precisions[-1]:
        asked = setup.export.precisions[-1]
        notes.append(f"Nothing was quantized: the model has no operator that {asked} applies to, so this is fp32.")
    elif left := model.unquantized:
        names = ", ".join(left[:3]) + f" and {len(left) - 3} more" * (len(left) > 3)
        notes.append(
            f"These layers stayed in fp32, since the precision that they were given does not apply to them: {names}."
        )
    if len(model.cases) > len(further) + 1:
        notes.append(f"This target runs one set of inputs, so {len(model.cases) - 1} further cases are unchecked.")

    first = Case(name="", method=model.program.main, inputs=model.inputs, references=model.references)
    cases = (
        [dataclasses.replace(model.cases[0], references=model.references), *model.cases[1:]] if model.cases else [first]
    )
    checks, verdicts = [], []
    for case, files in zip(cases, [written, *further], strict=False):
        references, declared = dict(case.references), case.method.outputs
        if so_far.runner and so_far.runner.route == "source":
            for index in [each for each in references if declared[each].kind != "tensor" and each not in files]:
                del references[index]
                notes.append(f"Output {index} is unchecked: the stock runner writes only tensors.")
        check = outputs.check(
            declared,
            {index: blobs.path(blob.sha256) for index, blob in files.items()},
            {index: blobs.path(blob.sha256) for index, blob in references.items()},
            precision,
            setup.export.tolerance,
            slack,
        )
        checks.append(check)
        verdicts.append(
            CheckedCase(
                name=case.name,
                method=case.method.name,
                is_sample=case.is_scored,
                max_error=check.max_error,
                fault=check.fault,
            )
        )
    errors = [each.max_error for each in checks if each.max_error is not None]
    result = dataclasses.replace(
        so_far,
        max_error=max(errors) if len(errors) == len(checks) else None,
        sqnr=outputs.sqnr([check for case, check in zip(cases, checks, strict=False) if case.is_scored] or checks),
        cases=tuple(verdicts) if further else (),
        check="none" if not model.references else "weak" if model.weak else "full",
        weaknesses=tuple(_about_the_check(model)),
        notes=tuple(dict.fromkeys(notes)),
    )
    if wrong := next((each for each in verdicts if each.fault), None):
        where = f"in {' at '.join(filter(None, (wrong.method, wrong.name)))}, " if further else ""
        remedy = (
            "`orchestrator debug` finds the first operator that diverges. "
            "If the loss comes from the precision and is acceptable, raise the export's `tolerance`."
        )
        return dataclasses.replace(result, status="failed", reason=f"{where}{wrong.fault}", remedy=remedy)
    return result


def precision_of(export: ExportSpec, model: Exported) -> str:
    """The coarsest that the program really has."""
    coarsest = export.precisions[-1]
    return "fp32" if coarsest in QUANTIZED and not model.quantized else coarsest


def concluded(
    so_far: CellResult, setup: Setup, build: Traits, samples: Sequence[Sample], measured: Profile | None, cached: bool
) -> CellResult:
    """For a cell whose outputs are right. Only one that passes gets a cost, and a kernel trace never does."""
    evidence, target = measured.evidence if measured else None, setup.settings.target
    if evidence and evidence.sme_instructions and len(build.features_off) == 2:
        reason = f"the preset turns SME off, yet {evidence.sme_instructions:,} SME instructions ran"
        return dataclasses.replace(so_far, status="failed", reason=reason, remedy="Report it, with the revision.")
    passed = dataclasses.replace(
        so_far, status="passed", conditions=tuple(each.conditions for each in samples if each.conditions)
    )
    if setup.experiment.mode == "xnntrace":
        kernels = runner_log.kernels(b"".join(each.log for each in samples).decode(errors="replace"))
        notes = (
            () if kernels else ("XNNPACK logged no micro-kernel: nothing was delegated to it, or its log was lost.",)
        )
        return dataclasses.replace(passed, kernels=kernels, notes=(*passed.notes, *notes))
    passed = dataclasses.replace(passed, peak_memory=max(each.peak_memory or 0 for each in samples) or None)
    if not measured:
        return dataclasses.replace(passed, notes=(*passed.notes, "This runner gives no times, so there is no cost."))
    return dataclasses.replace(
        passed,
        notes=(*passed.notes, *_about_the_cost(setup, build, measured), *_about_the_device(passed, setup, build)),
        cost=measured.cost(target.unit, target.cost_kind, cached),
        delegated_share=measured.delegated_share if measured.operators else None,
        sme_instructions=evidence.sme_instructions if evidence else None,
        sme2_instructions=evidence.sme2_instructions if evidence else None,
        kernels=evidence.kernels if evidence else (),
        operators=measured.operators,
    )


def _about_the_check(model: Exported) -> list[str]:
    if not model.references:
        return ["The outputs are unchecked: there is no eager model's output to hold them against."]
    return [f"Reference output {index} is {what}, so matching it proves nothing." for index, what in model.weak.items()]


def _about_the_cost(setup: Setup, build: Traits, measured: Profile) -> list[str]:
    notes = []
    if measured.evidence and has_sme2(build) and not measured.evidence.sme_instructions:
        notes.append("SME2 is on, but no SME instruction ran: no operator here has an SME2 kernel.")
    elif measured.evidence and has_sme2(build) and measured.evidence.sme2_instructions == 0:
        notes.append("SME2 is on, but only instructions of the first SME ran: no operator here has an SME2 kernel.")
    if setup.settings.target.unit == "instructions" and setup.cell.threads > 1:
        notes.append("With several threads the count is the calling thread's, its waiting included, and it varies.")
    if build.route == "python":
        notes.append("The times are of calls from Python, their overhead included, and have no operator table.")
    elif not measured.operators:
        notes.append("This runner does not trace, so its cost comes from its log and has no operator table.")
    elif setup.export and setup.export.backend != "portable" and not measured.delegated_share:
        notes.append(f"Nothing was delegated to {setup.export.backend}.")
    return notes


def _about_the_device(cell: CellResult, setup: Setup, build: Traits) -> list[str]:
    notes = []
    is_a_phone = cell.device and cell.device.system == "android"
    if is_a_phone and build.platform.system == "linux":
        notes.append("The times are of the Linux runner, with its own C library, and not of a build with the NDK.")
    if hot := sum(bool(each.thermal_status) for each in cell.conditions):
        notes.append(f"The device reported thermal throttling before {hot} of {len(cell.conditions)} processes.")
    if (mask := setup.settings.affinity) and mask.bit_count() < setup.cell.threads:
        notes.append(f"{setup.cell.threads} threads shared {mask.bit_count()} CPUs.")
    return notes
