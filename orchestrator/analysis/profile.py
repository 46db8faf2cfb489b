"""From the traces of a run's processes to its cost, its operators, and the SME instructions and kernels that ran."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis import operators
from orchestrator.analysis.operators import Row
from orchestrator.costs import Cost, CostKind, Operator, Unit
from orchestrator.errors import Failure
from orchestrator.formats.etdump import Block, Event, Trace

TICKS_PER_INSTRUCTION = 1000  # The emulated clock gives a microsecond an instruction, and traces are in ns.
_SME2 = "sme2="

TICKS_PER_UNIT: dict[Unit, int] = {"ms": 1_000_000, "instructions": TICKS_PER_INSTRUCTION, "cycles": 1}


@dataclass(frozen=True)
class Evidence:
    """`sme2_instructions` are those of the SME instructions that need SME2. It is None if they were not counted."""

    sme_instructions: int
    sme2_instructions: int | None
    kernels: tuple[str, ...]


class Readings:
    """The emulator's note of each time that the program read its clock. See guest/counter.c."""

    def __init__(self, text: str, trace: Trace) -> None:
        lines = [line.split() for line in text.splitlines()]
        self._counts = [int(line[0]) for line in lines]
        self._sme = [int(line[1]) for line in lines]
        self._sme2 = [int(word.removeprefix(_SME2)) for line in lines for word in line if word.startswith(_SME2)]
        self._kernels = [[word for word in line[2:] if not word.startswith(_SME2)] for line in lines]
        # A trace counts from the runtime's start, which is itself one of the first readings.
        stamps = {
            stamp // TICKS_PER_INSTRUCTION
            for block in trace.blocks
            for event in block.events
            if not event.delegated
            for stamp in (event.start, event.end)
        }
        known = set(self._counts)
        start = next((count for count in self._counts if all(count + stamp in known for stamp in stamps)), None)
        if start is None:
            raise ValueError("the emulator's readings do not fit the trace")
        self._index = {(count - start) * TICKS_PER_INSTRUCTION: index for index, count in enumerate(self._counts)}

    def during(self, event: Event) -> Evidence:
        return self._between(self._index[event.start], self._index[event.end])

    def of_rows(self, rows: Sequence[Row]) -> list[Evidence | None]:
        """None for a remainder, and for a row that cannot be placed among the readings."""
        found: list[Evidence | None] = []
        for call, grouped in itertools.groupby(rows, lambda row: row.call):
            events = [row.event for row in grouped]
            if call and all(event and event.delegated for event in events):
                found += self._inside(call, [event.ticks for event in events if event])
            else:
                found += [self.during(event) if event else None for event in events]
        return found

    def _inside(self, call: Event, durations: list[int]) -> Sequence[Evidence | None]:
        """XNNPACK's start times are made up, but its durations are the gaps between consecutive readings."""
        first, last = self._index[call.start], self._index[call.end]
        gaps = [(b - a) * TICKS_PER_INSTRUCTION for a, b in itertools.pairwise(self._counts[first : last + 1])]
        for skipped in range(len(gaps) - len(durations) + 1):
            if gaps[skipped : skipped + len(durations)] == durations:
                return [self._between(at, at + 1) for at in range(first + skipped, first + skipped + len(durations))]
        return [None] * len(durations)

    def _between(self, first: int, last: int) -> Evidence:
        names = {name for kernels in self._kernels[first + 1 : last + 1] for name in kernels}
        # KleidiAI splits some kernels into a C entry point and an assembly body. One name is enough.
        bodies = {name.replace("kai_kernel_", "kai_run_") for name in names if name.startswith("kai_kernel_")}
        sme2 = self._sme2[last] - self._sme2[first] if self._sme2 else None
        return Evidence(self._sme[last] - self._sme[first], sme2, tuple(sorted(names - bodies)))


@dataclass(frozen=True)
class Process:
    trace: Trace
    runs: int
    readings: Readings | None = None


@dataclass(frozen=True)
class Profile:
    """`operators` add up to `median`. `process` is the index of the one that held the median inference.

    `instructions` has the number of each row's instruction in the program, and None for a remainder.
    """

    median: float
    samples: tuple[float, ...]
    process_medians: tuple[float, ...]
    process: int
    operators: tuple[Operator, ...]
    evidence: Evidence | None
    first: float
    load: float | None = None
    instructions: tuple[int | None, ...] = ()

    def cost(self, unit: Unit, kind: CostKind, cached: bool) -> Cost:
        return Cost(
            unit=unit,
            kind=kind,
            median=self.median,
            samples=self.samples,
            process_medians=self.process_medians,
            cached=cached,
            p90=sorted(self.samples)[math.ceil(0.9 * len(self.samples)) - 1],
            load=self.load,
            first=self.first,
        )

    @property
    def delegated_share(self) -> float:
        return sum(operator.cost for operator in self.operators if operator.delegated) / self.median


@dataclass(frozen=True)
class _Inference:
    process: int
    block: Block
    whole: Event


def profile(processes: Sequence[Process], warmup: int, unit: Unit) -> Profile:
    def cost(ticks: float) -> float:
        return _in(unit, ticks)

    firsts = [
        whole.ticks for process in processes for whole in map(operators.whole, process.trace.inferences[:1]) if whole
    ]
    loads = [
        event.ticks
        for process in processes
        for block in process.trace.blocks[:1]
        for event in block.events
        if event.name == "Program::load_method"
    ]
    measured = [_inferences(index, process, warmup) for index, process in enumerate(processes)]
    inferences = [inference for process in measured for inference in process]
    ranked = sorted(inferences, key=lambda inference: inference.whole.ticks)
    # Medians of parts do not add up. So take one inference apart: the middle one, or the mean of the middle two.
    low, high = ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]
    rows, other = operators.rows(low.block), operators.rows(high.block)
    if [row.name for row in rows] != [row.name for row in other]:  # Control flow took another path.
        high = low
        other = rows
    readings = processes[low.process].readings
    evidence = readings.of_rows(rows) if readings else [None] * len(rows)
    return Profile(
        median=cost((low.whole.ticks + high.whole.ticks) / 2),
        samples=tuple(cost(inference.whole.ticks) for inference in inferences),
        process_medians=tuple(
            cost(statistics.median(inference.whole.ticks for inference in process)) for process in measured
        ),
        process=low.process,
        operators=tuple(
            Operator(
                name=row.name,
                category=operators.category(row.name),
                cost=cost((row.ticks + twin.ticks) / 2),
                delegated=row.delegated,
                sme_instructions=seen.sme_instructions if seen else None,
                kernels=seen.kernels if seen else (),
            )
            for row, twin, seen in zip(rows, other, evidence, strict=True)
        ),
        evidence=readings.during(low.whole) if readings else None,
        first=cost(statistics.median(firsts or [low.whole.ticks])),
        load=cost(statistics.median(loads)) if loads else None,
        instructions=tuple(row.call.instruction if row.call else None for row in rows),
    )


def of_log(milliseconds: Sequence[Sequence[float]], warmup: int, unit: Unit) -> Profile | None:
    """From each process's logged times, warm-up included. None if its clock did not move."""
    processes = [[_in(unit, round(time * TICKS_PER_UNIT["ms"])) for time in times] for times in milliseconds]
    samples = tuple(time for times in processes for time in times[warmup:])
    if not all(samples):
        return None
    return Profile(
        median=statistics.median(samples),
        samples=samples,
        process_medians=tuple(statistics.median(times[warmup:]) for times in processes),
        process=0,
        operators=(),
        evidence=None,
        first=statistics.median(times[0] for times in processes),
    )


def _in(unit: Unit, ticks: float) -> float:
    value = ticks / TICKS_PER_UNIT[unit]
    return int(value) if unit != "ms" and value.is_integer() else value


def _inferences(index: int, process: Process, warmup: int) -> list[_Inference]:
    wholes = [(block, operators.whole(block)) for block in process.trace.inferences]
    found = [_Inference(index, block, whole) for block, whole in wholes if whole and whole.ticks]
    if len(found) != warmup + process.runs:
        raise Failure(
            f"the trace times {len(found)} of {warmup + process.runs} inferences",
            "The runner must be built with the event tracer, and run to its end.",
        )
    return found[warmup:]
