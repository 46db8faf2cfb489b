"""The decisions of a bisect, on generated histories. Nothing here builds anything."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.bisection import questions, search
from orchestrator.bisection.bisector import operator_changes
from orchestrator.bisection.questions import Question, Reading, cause, likeness, side
from orchestrator.bisection.search import Ancestry, ReadPaths
from orchestrator.errors import InputError
from orchestrator.results import Change, Operator


def bisector(parents, good, bad, truth, skipped=(), relevant=None, is_cached=lambda _: False):
    """The answer, and the commits that were tested after the ends."""
    ancestry, tested = Ancestry(parents), []
    verdicts = dict.fromkeys(skipped, "skipped") | {good: "good", bad: "bad"}
    while isinstance(state := search.advance(ancestry, good, bad, verdicts), search.Open):
        commit = search.choose(ancestry, state, verdicts, parents if relevant is None else relevant, is_cached)
        assert commit not in verdicts
        tested.append(commit)
        verdicts[commit] = truth(commit)
    return state, tested


def line(count):
    return {number: (number - 1,) if number else () for number in range(count)}


def behind(parents, commit):
    """Worked out apart from the product's own ancestry."""
    reached = {commit}
    for each in reversed(parents):
        reached |= set(parents[each]) if each in reached else set()
    return reached


def adjoining(parents, commit, broken):
    """It, and the broken commits that can be reached from it through broken ones."""
    return behind({each: [p for p in own if p in broken] for each, own in parents.items()}, commit)


@st.composite
def histories(draw):
    """With merges, and with ends that may lie on different branches."""
    parents = {0: ()}
    for number in range(1, draw(st.integers(3, 60))):
        older = st.integers(max(0, number - draw(st.sampled_from([1, 3, 12]))), number - 1)
        parents[number] = tuple(draw(st.lists(older, min_size=1, max_size=3, unique=True)))
    bad = len(parents) - 1
    good = draw(st.integers(0, bad - 1))
    broken = draw(st.sets(st.sampled_from(list(parents)))) - {good, bad}
    return parents, good, bad, broken


def subsets(data, commits):
    return data.draw(st.sets(st.sampled_from(sorted(commits)))) if commits else set()


class TestGeneratedHistories:
    @settings(max_examples=400)
    @given(histories(), st.data())
    def test_the_answer_is_the_planted_commit_with_exactly_the_untestable_ones_that_adjoin_it(self, history, data):
        parents, good, bad, broken = history
        planted = data.draw(st.sampled_from(sorted(behind(parents, bad) - behind(parents, good))))
        broken -= {planted}
        skipped, cached = subsets(data, broken), subsets(data, parents)

        def truth(commit):
            assert commit not in skipped
            return "untestable" if commit in broken else "bad" if planted in behind(parents, commit) else "good"

        answer, tested = bisector(parents, good, bad, truth, skipped, subsets(data, parents), cached.__contains__)
        assert set(answer.suspects) == adjoining(parents, planted, broken) and not answer.reverse
        assert answer.suspects[-1] == planted
        others = {parent for each in answer.suspects for parent in parents[each]} - set(answer.suspects)
        assert set(answer.confirmed_by) == others and others <= {good, *tested}

    @given(histories(), st.data())
    def test_a_planted_commit_that_cannot_be_tested_is_among_the_suspects(self, history, data):
        parents, good, bad, broken = history
        planted = data.draw(st.sampled_from(sorted(behind(parents, bad) - behind(parents, good))))
        broken |= {planted} - {bad}

        def truth(commit):
            return "untestable" if commit in broken else "bad" if planted in behind(parents, commit) else "good"

        suspects = bisector(parents, good, bad, truth)[0].suspects
        assert planted in suspects and set(suspects) == adjoining(parents, suspects[-1], broken)

    @settings(max_examples=300)
    @given(histories(), st.data())
    def test_where_faults_come_and_go_the_answer_is_still_a_true_change(self, history, data):
        parents, good, bad, broken = history
        faulty = subsets(data, parents) - {good} | {bad}

        def truth(commit):
            return "untestable" if commit in broken else "bad" if commit in faulty else "good"

        answer, _ = bisector(parents, good, bad, truth)
        new, old, top = ("good", "bad", good) if answer.reverse else ("bad", "good", bad)
        assert [*map(truth, answer.suspects)] == [*["untestable"] * (len(answer.suspects) - 1), new]
        assert {*map(truth, answer.confirmed_by)} <= {old} and answer.suspects[-1] in behind(parents, top)


class TestBranches:
    # 0 ─ 1 ─ 2 ─ 3 ─ 4 is main, and 1 ─ 5 ─ 6 ─ 7 is a release.
    PARENTS = line(5) | {5: (1,), 6: (5,), 7: (6,)}

    def test_the_merge_base_is_tested_first(self):
        answer, tested = bisector(self.PARENTS, 7, 4, lambda commit: "bad" if commit in (3, 4) else "good")
        assert (answer.suspects, tested[0]) == ((3,), 1)

    def test_a_merge_base_that_is_bad_leads_to_the_fix_that_the_bad_end_lacks(self):
        answer, _ = bisector(self.PARENTS, 7, 4, lambda commit: "good" if commit in (6, 7) else "bad")
        assert answer == search.Conclusion(suspects=(6,), confirmed_by=(5,), reverse=True)

    def test_a_branch_from_before_an_old_fix_is_not_blamed_for_a_new_fault(self):
        """The fault of 0 is mended by 1. The branch 2, 3 left before that and is merged by 4. Then 6 breaks it."""
        parents = {0: (), 1: (0,), 2: (0,), 3: (2,), 4: (1, 3), 5: (4,), 6: (5,)}
        answer, _ = bisector(parents, 1, 6, lambda commit: "good" if commit in (1, 4, 5) else "bad", relevant={2, 3})
        assert answer == search.Conclusion(suspects=(6,), confirmed_by=(5,), reverse=False)


class TestCost:
    @pytest.mark.parametrize("seed", range(20))
    def test_of_1000_commits_of_which_160_matter_at_most_ten_states_are_built(self, seed):
        lot = random.Random(seed)
        relevant = set(lot.sample(range(1, 1000), 160))
        planted = lot.choice(sorted(relevant))
        answer, tested = bisector(line(1000), 0, 999, lambda c: "bad" if c >= planted else "good", relevant=relevant)
        states = {sum(each <= commit for each in relevant) for commit in (0, 999, *tested)}
        assert answer.suspects == (planted,) and len(states) <= 10

    def test_a_long_run_of_broken_commits_in_the_middle_is_not_crawled_through(self):
        def truth(commit):
            return "untestable" if 300 < commit < 700 else "bad" if commit >= 900 else "good"

        answer, tested = bisector(line(1000), 0, 999, truth)
        assert answer.suspects == (900,) and len(tested) <= 14

    @pytest.mark.parametrize(("cached", "first"), [(40, 40), (3, 50)])
    def test_a_cached_commit_is_preferred_only_near_the_middle(self, cached, first):
        _, tested = bisector(line(101), 0, 100, lambda c: "bad" if c > 70 else "good", is_cached=cached.__eq__)
        assert tested[0] == first

    def test_a_commit_matters_if_it_changes_what_was_read_listed_or_missed(self):
        reads = {"a.c": "content 1", "ops": "listing 2", "include/new": "absent", "docs": "folder"}
        changes = {"a.c": True, "b.c": True, "ops/old.md": True, "ops/new.c": False, "include/new/x.h": False}
        changes |= {"docs/new.md": False, "third-party/x": True}
        found = ReadPaths(reads.items(), ["third-party/x"]).among(changes)
        assert found == ["a.c", "ops/new.c", "include/new/x.h", "third-party/x"]


def value(number, **more):
    return Reading(seen=f"{number} bytes", value=number, **more)


def outcome(reason):
    return Reading(seen=reason, outcome=cause(reason))


class TestVerdicts:
    @pytest.mark.parametrize(("good", "bad", "verdicts"), [(100, 200, "good bad"), (200, 100, "bad good")])
    def test_a_value_is_like_the_nearer_end_in_either_direction(self, good, bad, verdicts):
        assert [likeness(value(each), value(good), value(bad)) for each in (149, 900)] == verdicts.split()

    def test_an_unclear_timing_is_inconclusive_whatever_its_value(self):
        assert likeness(value(200, is_unclear=True), value(100), value(200)) == "inconclusive"

    @pytest.mark.parametrize(
        ("bad", "other", "verdict"),
        [
            ("output 0 is off by 0.25 from the eager", "output 0 is off by 1.5e-03 from the eager", "bad"),
            ("compiling failed: a.c:10:3: error: 'x'", "compiling failed: a.c:12:7: error: 'x'", "bad"),
            ("compiling failed: a.c:10:3: error: 'x'", "compiling failed: b.c:10:3: error: 'x'", "untestable"),
            ("killed: (error 0x11 = 17)", "killed: (error 0x14 = 20)", "untestable"),
            ("lacks the operator aten::conv2d.out", "lacks the operator aten::conv3d.out", "untestable"),
            ("the runner exited with status 1", "the runner exited with status 2", "untestable"),
            ("no /tmp/tmpa1_x/model for aten_add_tensor_12", "no /tmp/tmp9zq/model for aten_add_tensor", "bad"),
            ("no kernel for aten_add_tensor_12", "no kernel for aten_mul_tensor_12", "untestable"),
        ],
    )
    def test_a_failure_is_bad_only_if_it_has_the_bad_ends_cause(self, bad, other, verdict):
        assert likeness(outcome(other), outcome("passed"), outcome(bad)) == verdict

    @pytest.mark.parametrize(
        ("metric", "share"),
        [("cost", 99), ("operator:Fully Connected", 5), ("operator:aten::add", 7), ("category:gemm", 5)],
    )
    def test_a_metric_may_be_the_cost_of_one_operator_or_category(self, metric, share):
        rows = [("Fully Connected (NC, PF32) GEMM #1", "GEMM", 2), ("Fully Connected (NC, F32) GEMM #2", "GEMM", 3)]
        rows += [("add.out", "Elementwise", 7)]
        operators = [Operator(name=name, category=kind, cost=cost, delegated=True) for name, kind, cost in rows]
        assert Question.asked(metric, None).share(99, operators) == share

    def test_crossing_names_a_side_only_as_far_as_it_shows_one(self):
        cases = {(True, False): "export", (False, True): "runtime", (False, False): "both", (True, True): "either"}
        cases |= {(None, False): "export", (False, None): "runtime", (None, None): "unknown"}
        assert {case: side(*case) for case in cases} == cases

    def test_the_operators_that_changed_are_those_of_the_file_and_those_whose_cost_moved(self):
        unit = "emulated instructions"
        before = value(1, kernels=["aten::mean.out"], delegates={"X": 2}, costs={"a": 900, "mean": 90}, cost_unit=unit)
        after = value(2, kernels=[], delegates={"X": 1}, costs={"a": 900}, cost_unit=unit)
        assert operator_changes(before, after, timed_in_turns=False) == (
            Change("X", "2 delegates", "1 delegate"),
            Change("aten::mean.out", "a kernel", None),
            Change("mean", "90 emulated instructions", None),
        )


@pytest.mark.parametrize(
    ("metric", "found", "said"),
    [
        ("cost", [value(100, noise=5), value(103)], r"behave alike \(old: 100 bytes; new: 103 bytes\)"),
        ("cost", [value(100, is_unclear=True), value(103, is_unclear=True)], "timings are inconclusive"),
        ("cost", [value(100), Reading(seen="it gives no cost")], "the bad end, new, cannot be tested: it gives no"),
        ("operator:gelu", [value(0, costs={"add": 1}), value(0)], "neither end has a cost for the operator 'gelu'"),
        (None, [outcome("no compiler"), outcome("output 0 is off")], "fails too, for another cause.*no compiler"),
    ],
)
def test_ends_with_nothing_to_find_between_them_are_refused(metric, found, said):
    with pytest.raises(InputError, match=said):
        questions.check_readings(Question.asked(metric, None), found, ["old", "new"])
