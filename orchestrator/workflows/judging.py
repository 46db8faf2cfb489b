"""From a run's record to a cell's result: the outputs checked, the cost, and what the reader must know."""

from __future__ import annotations

import dataclasses

from orchestrator.analysis import outputs
from orchestrator.analysis.profile import Profile
from orchestrator.results import CellResult, Cost
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.store.blobs import Blobs
from orchestrator.store.records import Record
from orchestrator.workflows.selection import Setup


def judge(
    so_far: CellResult, setup: Setup, model: Exported, record: Record, profile: Profile, blobs: Blobs, cached: bool
) -> CellResult:
    """Only a cell that passes gets a cost."""
    check, notes = outputs.Check(None, None), [*so_far.notes, *_about_the_check(model)]
    if setup.export:
        precision = setup.export.precision
        if precision == "int8" and not model.quantized:
            precision = "fp32"
            notes.append("Nothing was quantized: the model has no operator that int8 applies to, so this is fp32.")
        check = outputs.check(
            model.program.main.outputs,
            {index: blobs.path(blob.sha256) for index, blob in products.numbered(record, "output-#.bin").items()},
            {index: blobs.path(blob.sha256) for index, blob in model.references.items()},
            precision,
            setup.export.tolerance,
        )
    checked = dataclasses.replace(so_far, max_error=check.max_error, notes=tuple(notes))
    if check.fault:
        remedy = "If the loss comes from the precision and is acceptable, raise the export's `tolerance`."
        return dataclasses.replace(checked, status="failed", reason=check.fault, remedy=remedy)

    evidence, target = profile.evidence, setup.settings.target
    if evidence and evidence.sme_instructions and setup.build.without_sme:
        reason = f"the preset turns SME off, yet {evidence.sme_instructions:,} SME instructions ran"
        return dataclasses.replace(checked, status="failed", reason=reason, remedy="Report it, with the revision.")
    return dataclasses.replace(
        checked,
        status="passed",
        notes=(*checked.notes, *_about_the_cost(setup, profile)),
        cost=Cost(
            unit=target.unit,
            kind=target.cost_kind,
            median=profile.median,
            samples=profile.samples,
            process_medians=profile.process_medians,
            cached=cached,
        ),
        delegated_share=profile.delegated_share,
        sme_instructions=evidence.sme_instructions if evidence else None,
        kernels=evidence.kernels if evidence else (),
        operators=profile.operators,
    )


def _about_the_check(model: Exported) -> list[str]:
    if not model.references:
        return ["The outputs are unchecked: there is no eager model's output to hold them against."]
    return [f"Reference output {index} is {what}, so matching it proves nothing." for index, what in model.weak.items()]


def _about_the_cost(setup: Setup, profile: Profile) -> list[str]:
    notes = []
    if profile.evidence and setup.build.sme2 and not profile.evidence.sme_instructions:
        notes.append("SME2 is on, but no SME instruction ran: no operator here has an SME2 kernel.")
    if setup.settings.target.unit == "instructions" and setup.cell.threads > 1:
        notes.append("With several threads the count is the calling thread's, its waiting included, and it varies.")
    if setup.export and setup.export.backend != "portable" and not profile.delegated_share:
        notes.append(f"Nothing was delegated to {setup.export.backend}.")
    return notes
