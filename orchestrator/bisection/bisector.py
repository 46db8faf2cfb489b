"""The loop of a bisect: choose, test, and tell, until the search has its answer."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from orchestrator import progress
from orchestrator.bisection import questions, search
from orchestrator.bisection.checkpoint import Checkpoint
from orchestrator.bisection.prober import Prober
from orchestrator.bisection.questions import Question, Reading, likeness
from orchestrator.bisection.search import Answer, Open
from orchestrator.bisection.spans import Span
from orchestrator.errors import InputError
from orchestrator.report.bisection import short
from orchestrator.report.text import counted
from orchestrator.results.bisection import Likeness


class Bisector:
    """`readings` is in the order of the tests. `verdicts` also has what was skipped."""

    def __init__(self, question: Question, span: Span, prober: Prober, checkpoint: Checkpoint) -> None:
        self.question, self.span, self.prober = question, span, prober
        self.readings: dict[str, Reading] = {}
        self.verdicts: dict[str, Likeness] = {}
        self._checkpoint = checkpoint

    def run(self, names: Sequence[str], skipped: Collection[str]) -> Answer:
        """`names` are the good and the bad end as they were typed."""
        span = self.span
        self.verdicts = dict.fromkeys(skipped, "skipped")
        with progress.activity(f"test the ends, {' and '.join(map(short, names))}"):
            found = self.prober.ends(span.setup(span.good), span.setup(span.bad))
        try:
            questions.check_readings(self.question, found, names)
        except InputError:
            self._checkpoint.discard()
            raise
        self.readings = dict(zip((span.good, span.bad), found, strict=True))
        for end, reading in list(self.readings.items()):
            self._note(end, reading)
        while isinstance(state := search.advance(span.ancestry, span.good, span.bad, self.verdicts), Open):
            self._test_one(state)
        return state

    def judge(self, reading: Reading) -> Likeness:
        return likeness(reading, self.readings[self.span.good], self.readings[self.span.bad])

    def _test_one(self, state: Open) -> None:
        span = self.span
        relevant = span.relevant(state.candidates, list(self.prober.records.values()))
        # An interrupted bisect takes the same way again, and so comes to the same answer.
        member = next((each for each in self._checkpoint.trail if each in state.untested), None) or search.choose(
            span.ancestry,
            state,
            self.verdicts,
            relevant,
            lambda each: span.may_be_cached(each) and self.prober.is_cached(span.setup(each)),
        )
        self._checkpoint.visit(member)
        with progress.activity(f"test {short(member)}: {self._prospect(state, relevant)}"):
            reading = self.prober.read(span.setup(member))
        self._note(member, reading)

    def _prospect(self, state: Open, relevant: Collection[str]) -> str:
        if state.candidates == state.untested:
            is_base = state.untested[0] in self.span.ancestry.merge_bases(self.span.good, self.span.bad)
            return "the merge base" if is_base else "a parent, to confirm the answer"
        steps = counted(search.steps_left(state, relevant), "step")
        return f"{counted(len(state.candidates), 'candidate')}, about {steps} left"

    def _note(self, member: str, reading: Reading) -> None:
        self.readings[member], self.verdicts[member] = reading, self.judge(reading)
        progress.notice(f"{short(member)} is {self.verdicts[member]}: {reading.seen}{' (cached)' * reading.is_cached}")
