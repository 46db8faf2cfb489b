"""What really ran under the emulator: SME instructions and named kernels, for an inference or an operator."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.operators import Row
from orchestrator.formats.etdump import Event, Trace

TICKS_PER_INSTRUCTION = 1000  # The emulated clock gives a microsecond an instruction, and traces are in ns.
_SME2 = "sme2="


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
        names = {name for each in self._kernels[first + 1 : last + 1] for name in each}
        # KleidiAI splits some kernels into a C entry point and an assembly body. One name is enough.
        bodies = {name.replace("kai_kernel_", "kai_run_") for name in names if name.startswith("kai_kernel_")}
        sme2 = self._sme2[last] - self._sme2[first] if self._sme2 else None
        return Evidence(self._sme[last] - self._sme[first], sme2, tuple(sorted(names - bodies)))
