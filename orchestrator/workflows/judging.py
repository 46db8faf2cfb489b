"""From a cell's processes to its result: the cost, and what the reader must know."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from orchestrator.analysis import profile
from orchestrator.analysis.profile import Profile
from orchestrator.formats import step_logs
from orchestrator.plan.selection import Setup
from orchestrator.results import CellResult
from orchestrator.steps.run import Sample
from orchestrator.steps.runner import Traits, has_sme2


def profile_of(samples: Sequence[Sample], setup: Setup) -> Profile | None:
    """From the traces, or else from the log. None for a runner that gives no times."""
    warmup, unit = setup.settings.warmup, setup.settings.target.unit
    if processes := [each.process for each in samples if each.process]:
        return profile.profile(processes, warmup, unit)
    if all(len(each.logged) == warmup + each.runs for each in samples):
        return profile.of_log([each.logged for each in samples], warmup, unit)
    return None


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
        kernels = step_logs.kernels(b"".join(each.log for each in samples).decode(errors="replace"))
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
