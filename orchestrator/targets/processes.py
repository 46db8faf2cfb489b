"""What the targets that start a runner's processes share: from their traces to a cost, with notes for the reader."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from orchestrator import files
from orchestrator.analysis import profile
from orchestrator.analysis.profile import TICKS_PER_UNIT, Profile
from orchestrator.costs import Breakdown, Operator
from orchestrator.errors import Failure, InputError
from orchestrator.formats import identify, legend, logs
from orchestrator.graph.node import Node
from orchestrator.manifest.reader import Manifest
from orchestrator.pins import requirements
from orchestrator.results import CellResult
from orchestrator.steps.export import Exported
from orchestrator.steps.run import ContainerRunNode, DeviceRunNode, Run, Sample
from orchestrator.steps.runner import RunnerNode, Traits, has_sme2
from orchestrator.targets.target import Observations, Setup, Target

# Several cells run one export. The store names a file by its content, so these are never stale.
_read_instructions = functools.lru_cache(maxsize=8)(identify.read_instructions)
_read_etrecord = functools.lru_cache(maxsize=8)(identify.read_etrecord)


class ProcessTarget(Target):
    is_timed = True
    runs_cases = True
    has_affinity = True

    def processes(self, threads: int) -> int:
        """How many to spread the runs over, at most."""
        return 5

    def validate(self, manifest: Manifest, name: str) -> None:
        if manifest.spec.experiments[name].affinity and not self.has_affinity:
            at = manifest.at("experiments", name, "affinity")
            raise InputError(f"target '{self.kind}' cannot tie a process to CPUs", "Remove `affinity`.", at)

    def measure(self, result: CellResult, ran: Observations) -> CellResult:
        assert ran.runner
        build = ran.runner.build
        result = self._with_cost(result, ran, build)
        if has_sme2(build) and ran.runs[-1].has_sme2 is False:
            return result.with_notes("SME2 is on in this runner, but the hardware has none, so other kernels ran.")
        return result

    def _with_cost(self, result: CellResult, ran: Observations, build: Traits) -> CellResult:
        samples = _samples(ran)
        measured = profile_of(samples, ran.setup)
        evidence = measured.evidence if measured else None
        if evidence and evidence.sme_instructions and len(build.features_off) == 2:
            reason = f"the preset turns SME off, yet {evidence.sme_instructions:,} SME instructions ran"
            raise Failure(reason, "Report it, with the revision.")
        conditions = tuple(sample.conditions for sample in samples if sample.conditions)
        result = dataclasses.replace(result, conditions=conditions)
        if ran.setup.experiment.mode == "xnntrace":  # Logging slows it, so it has no cost.
            kernels = logs.kernels(b"".join(sample.log for sample in samples).decode(errors="replace"))
            if not kernels:
                return result.with_notes(
                    "XNNPACK logged no micro-kernel: nothing was delegated to it, or its log was lost."
                )
            return dataclasses.replace(result, kernels=kernels)
        result = dataclasses.replace(result, peak_memory=max(sample.peak_memory or 0 for sample in samples) or None)
        if not measured:
            return result.with_notes("This runner gives no times, so there is no cost.")
        result = dataclasses.replace(
            result.with_notes(
                *_about_the_cost(ran.setup, build, measured), *_about_the_device(result, ran.setup, build)
            ),
            cost=measured.cost(self.unit, self.cost_kind, ran.runs[-1].cached),
            delegated_share=measured.delegated_share if measured.operators else None,
            sme_instructions=evidence.sme_instructions if evidence else None,
            sme2_instructions=evidence.sme2_instructions if evidence else None,
            kernels=evidence.kernels if evidence else (),
            operators=measured.operators,
        )
        return _broken_down(result, measured, ran) if measured.operators else result

    def save_traces(self, result: CellResult, ran: Observations) -> CellResult:
        """The process with the median inference gets the plain name. A runner that does not trace leaves nothing."""
        samples = _samples(ran)
        measured = profile_of(samples, ran.setup)
        if not measured or not (median := samples[measured.process].process):
            return result
        saved = []
        for index, sample in enumerate(samples):
            assert sample.trace
            name = legend.TRACE if index == measured.process else f"{legend.OTHER_TRACES}/trace-{index}.etdp"
            ran.blobs.copy(sample.trace.sha256, ran.log.parent / name)
            readings = ran.blobs.path(sample.readings.sha256).read_text() if sample.readings else None
            saved.append(legend.SavedProcess(trace=name, runs=sample.runs, readings=readings))
        about = legend.Legend(
            unit=self.unit,
            kind=self.cost_kind,
            ticks_per_unit=TICKS_PER_UNIT[self.unit],
            cell=result.id,
            threads=result.threads,
            program=Path(result.pte.path).name if result.pte else None,
            program_sha256=result.pte.sha256 if result.pte else None,
            no_cost=legend.why_no_cost(result),
            warmup=ran.setup.settings.warmup,
            processes=tuple(saved),
        )
        files.write_text(ran.log.parent / legend.FILE, legend.text(about, median.trace))
        return result


class ContainerTarget(ProcessTarget):
    """`guest` is the file of guest/ that starts the runner in `image`."""

    image: str
    guest: str

    def run_node(self, setup: Setup, model: Node[Exported], runner: RunnerNode | None) -> Node[Run]:
        assert runner
        return ContainerRunNode(
            model=model,
            runner=runner,
            settings=setup.settings,
            label=setup.cell.id,
            runs=setup.settings.spread(self.processes(setup.cell.threads)),
            image=requirements.image(self.image, setup.host),
            guest=self.guest,
            reusable=not self.is_timed,
        )


class DeviceTarget(ProcessTarget):
    """Wall time on the machine that `device` names. Which processor it has is known only once it is asked."""

    def run_node(self, setup: Setup, model: Node[Exported], runner: RunnerNode | None) -> Node[Run]:
        assert runner
        return DeviceRunNode(
            model=model,
            runner=runner,
            settings=setup.settings,
            label=setup.cell.id,
            runs=setup.settings.spread(self.processes(setup.cell.threads)),
            cooling=setup.experiment.cooling,
        )


def profile_of(samples: Sequence[Sample], setup: Setup) -> Profile | None:
    """From the traces, or else from the log. None for a runner that gives no times."""
    warmup, unit = setup.settings.warmup, setup.target.unit
    if processes := [sample.process for sample in samples if sample.process]:
        return profile.profile(processes, warmup, unit)
    if all(len(sample.logged) == warmup + sample.runs for sample in samples):
        return profile.of_log([sample.logged for sample in samples], warmup, unit)
    return None


def _broken_down(result: CellResult, measured: Profile, ran: Observations) -> CellResult:
    """A cell stands without its rows' sources, so a fault here is only a note."""
    assert result.cost
    model = ran.model
    pte = ran.blobs.path(model.pte.sha256)
    etrecord = ran.blobs.path(model.etrecord.sha256) if model.etrecord else None
    arguments = (pte, etrecord, result.operators, result.cost.median, measured.instructions)
    try:
        if ran.setup.target.is_timed:  # No other run will have the same times.
            return result.with_breakdown(_breakdown(*arguments))
        return result.with_breakdown(ran.memos.call(_breakdown, *arguments))
    except InputError as error:
        return result.with_notes(f"Its rows have no module or line: {error.cause}.")


def _breakdown(
    pte: Path, etrecord: Path | None, operators: tuple[Operator, ...], total: float, numbers: Sequence[int | None]
) -> Breakdown:
    from orchestrator.analysis import breakdown  # It is slow to import, and a cached run has its answers.

    methods = _read_instructions(pte)
    records = _read_etrecord(etrecord) if etrecord else None
    try:
        return breakdown.of(operators, total, numbers, [breakdown.main(methods)], records)
    except breakdown.Mismatch as mismatch:
        note = f"Its rows have no module or line: {mismatch}."
        return Breakdown(operators=operators, modules=(), hints=(), notes=(note,))


def _samples(ran: Observations) -> list[Sample]:
    return [sample for run in ran.runs for sample in run.samples]


def _about_the_cost(setup: Setup, build: Traits, measured: Profile) -> list[str]:
    notes = []
    if measured.evidence and has_sme2(build) and not measured.evidence.sme_instructions:
        notes.append("SME2 is on, but no SME instruction ran: no operator here has an SME2 kernel.")
    elif measured.evidence and has_sme2(build) and measured.evidence.sme2_instructions == 0:
        notes.append("SME2 is on, but only instructions of the first SME ran: no operator here has an SME2 kernel.")
    if setup.target.unit == "instructions" and setup.cell.threads > 1:
        notes.append("With several threads the count is the calling thread's, its waiting included, and it varies.")
    if build.route == "python":
        notes.append("The times are of calls from Python, their overhead included, and have no operator table.")
    elif not measured.operators:
        notes.append("This runner does not trace, so its cost comes from its log and has no operator table.")
    elif setup.export and setup.export.delegates and not measured.delegated_share:
        notes.append(f"Nothing was delegated to {setup.export.backend}.")
    return notes


def _about_the_device(cell: CellResult, setup: Setup, build: Traits) -> list[str]:
    notes = []
    is_a_phone = cell.device and cell.device.system == "android"
    if is_a_phone and build.platform.system == "linux":
        notes.append("The times are of the Linux runner, with its own C library, and not of a build with the NDK.")
    if hot := sum(bool(state.thermal_status) for state in cell.conditions):
        notes.append(f"The device reported thermal throttling before {hot} of {len(cell.conditions)} processes.")
    if (mask := setup.settings.affinity) and mask.bit_count() < setup.cell.threads:
        notes.append(f"{setup.cell.threads} threads shared {mask.bit_count()} CPUs.")
    return notes
