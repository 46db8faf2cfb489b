"""The interval for timings taken in turns, on seeded, simulated times."""

import random

import pytest

from orchestrator.analysis import sequential
from orchestrator.analysis.comparison import verdict


def sampled(seed, slowdown, noise=0.05):
    """The machine drifts, and is three times slower during spells of load. It is looked at after every round."""
    lot, sides, state = random.Random(seed), [sequential.Times(), sequential.Times()], {"load": 1, "heat": 1}
    for _ in range(100):
        for index in lot.sample([0, 1], 2):
            state["load"] = 4 - state["load"] if noise and lot.random() < 0.15 else state["load"]
            state["heat"] *= 1 + noise / 20
            time = (1 + slowdown * index) * state["load"] * state["heat"] * lot.lognormvariate(0, noise + 0.002)
            sides[index].samples.append(time)
            sides[index].process_medians.append(time)
        if (found := verdict(sequential.interval(*sides))) != "inconclusive":
            break
    return found, len(sides[0].samples)


def test_sides_that_are_alike_are_told_apart_at_most_once_in_a_hundred_despite_the_repeated_looks():
    assert sum(sampled(seed, 0)[0] in ("better", "worse") for seed in range(300)) <= 3


def test_a_real_slowdown_is_found():
    assert [sampled(seed, 0.2)[0] for seed in range(50)] == ["worse"] * 50


def test_on_a_quiet_machine_the_fewest_rounds_are_enough():
    assert sampled(0, 0, noise=0) == ("same", sequential.MIN_ROUNDS)
    assert sampled(0, -0.1, noise=0) == ("better", sequential.MIN_ROUNDS)


def test_the_process_is_the_unit_however_many_inferences_it_has():
    few = [sequential.Times([time] * 9000, [time] * 9) for time in (1, 2)]
    assert sequential.interval(*few) is None


@pytest.mark.parametrize(("budget", "is_open", "rounds"), [(0, True, 10), (60, False, 10), (60, True, 200)])
def test_sampling_ends_when_the_verdict_is_clear_or_the_budget_is_spent(budget, is_open, rounds):
    turns = list(sequential.turns("ab", budget, lambda: is_open))
    assert sorted(turns) == [(number, side) for number in range(rounds) for side in "ab"]
    assert rounds == 10 or {side for _, side in turns[::2]} == {"a", "b"}, "either side must come first at times"
