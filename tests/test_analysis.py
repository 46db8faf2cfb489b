"""Operator tables, output checks and comparisons, on values whose answers are known."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis import comparison, operators, outputs
from orchestrator.analysis.profile import Process, profile
from orchestrator.errors import Failure
from orchestrator.formats.etdump import Block, Event, Trace
from orchestrator.formats.pte import MethodValue
from orchestrator.results import CellResult, Cost, Operator


def inference(*calls, slack=7):
    """Each call is a kernel's ticks, or a list of a delegate's operators' ticks. Every level adds `slack`."""
    events, now = [], slack
    for number, call in enumerate(calls):
        start, delegated = now, isinstance(call, list)
        for ticks in call if delegated else [call]:
            name = "Add (ND) #1" if delegated else "native_call_mm.out"
            events.append(Event(name, 0, number, delegated, now, now := now + ticks))
        events.append(
            Event("DELEGATE_CALL" if delegated else "OPERATOR_CALL", 0, number, False, start, now := now + slack)
        )
    return Block("Execute", (*events, Event("Method::execute", -1, 0, False, 0, now)))


def test_nested_events_count_once_and_the_remainders_are_shown():
    assert [(row.name, row.ticks, row.delegated) for row in operators.rows(inference(100, [20, 30]))] == [
        ("mm.out", 100, False),
        ("Add (ND) #1", 20, True),
        ("Add (ND) #1", 30, True),
        (operators.DELEGATE_OVERHEAD, 7, True),
        (operators.RUNTIME_OVERHEAD, 14, False),
    ]


ticks = st.integers(1, 10**9)


@given(st.lists(st.tuples(ticks, st.lists(ticks, min_size=2, max_size=2)), min_size=1, max_size=8))
def test_operators_and_categories_add_up_to_the_median(timings):
    blocks = [inference(10**12), *(inference(*each) for each in timings)]
    result = profile([Process(Trace(tuple(blocks)), len(timings))], warmup=1, unit="ms")
    assert len(result.samples) == len(timings) and max(result.samples) < 10**6
    assert result.median == pytest.approx(np.median(result.samples))
    assert sum(each.cost for each in result.operators) == pytest.approx(result.median)
    assert sum(operators.by_category(result.operators).values()) == pytest.approx(result.median)


def test_a_trace_that_lacks_inferences_gives_no_number():
    with pytest.raises(Failure, match="times 1 of 3 inferences"):
        profile([Process(Trace((inference(5),)), 2)], warmup=1, unit="ms")


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("Convolution (NHWC, PF32) IGEMM #1", "Convolution"),
        ("convolution.out", "Convolution"),
        ("Convert (NC, F32, QP8) #1", "Elementwise"),
        ("Fully Connected (NC, F32) GEMM #3", "GEMM"),
        ("Batch Matrix Multiply (NC, F32) #1", "GEMM"),
        ("addmm.out", "GEMM"),
        ("add.out", "Elementwise"),
        ("Transpose (ND, X32) #2", "Data Movement"),
        ("Pack LH (X32) #1", "Data Movement"),
        ("permute_copy.out", "Data Movement"),
        ("_to_dim_order_copy.out", "Data Movement"),
        ("Softmax (NC, F32) #1", "Other"),
    ],
)
def test_an_operators_category(name, category):
    assert operators.category(name) == category


def listed(*names):
    return [Operator(name=name, category="Other", cost=1, delegated=True) for name in names]


def test_sides_are_matched_though_labels_change_and_one_has_an_extra_operator():
    off = listed("Convolution (NHWC, F32) IGEMM #1", "Fully Connected (NC, F32) GEMM #2")
    on = listed("Convolution (NHWC, PF32) IGEMM #1", "Pack LH (X32) #1", "Fully Connected (NC, PF32) GEMM #1")
    assert [(pair.baseline, pair.candidate) for pair in comparison.match(off, on)] == [(0, 0), (None, 1), (1, 2)]


@given(*[st.lists(st.sampled_from("abc"), max_size=12)] * 2)
def test_matching_keeps_every_operator_once_and_in_order(left, right):
    pairs = comparison.match(listed(*left), listed(*right))
    assert [pair.baseline for pair in pairs if pair.baseline is not None] == list(range(len(left)))
    assert [pair.candidate for pair in pairs if pair.candidate is not None] == list(range(len(right)))


def cell(medians, kind="measured"):
    cost = Cost(
        unit="ms", kind=kind, median=float(np.median(medians)), samples=medians, process_medians=medians, cached=False
    )
    names = dict.fromkeys(("id", "revision", "commit", "model", "export", "experiment"), "x")
    return CellResult(**names, threads=1, status="passed", cost=cost)


def compared(before, after, kind="measured"):
    return comparison.compare(cell(before, kind), cell(after, kind), [{"backend": 1}, {"backend": 2}])


@pytest.mark.parametrize(
    ("after", "verdict"), [(50, "better"), (97, "better"), (99, "same"), (102, "same"), (103, "worse")]
)
def test_the_ratio_is_baseline_over_candidate(after, verdict):
    result = compared([100], [after], "emulated")
    assert (result.ratio, result.interval, result.verdict) == (100 / after, (100 / after,) * 2, verdict)


def test_one_timed_process_a_side_gives_no_verdict():
    result = compared([100], [10])
    assert (result.interval, result.verdict) == (None, "inconclusive")


def test_noise_between_processes_is_seldom_taken_for_a_difference_and_a_real_one_is_found():
    chance = random.Random(1)

    def noisy(median):
        return [median * chance.lognormvariate(0, 0.03) for _ in range(5)]

    assert sum(compared(noisy(10), noisy(10)).verdict in ("better", "worse") for _ in range(500)) <= 10
    assert sum(compared(noisy(10), noisy(13)).verdict == "worse" for _ in range(500)) >= 490


def checked(tmp_path, actual, expected, precision="fp32", tolerance=None, dim_order=None):
    actual, expected = np.asarray(actual), np.asarray(expected)
    actual.tofile(tmp_path / "actual")
    np.save(tmp_path / "expected.npy", expected)
    declared = MethodValue("tensor", actual.dtype.name, expected.shape, dim_order or tuple(range(expected.ndim)))
    answer = outputs.Answer(
        declared=[declared], written={0: tmp_path / "actual"}, references={0: tmp_path / "expected.npy"}
    )
    return outputs.check([answer], {}, precision, tolerance)[0]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_tolerance_follows_the_outputs_scale_and_the_precision(tmp_path, scale):
    expected, actual = np.array([1, -2.0]) * scale, np.array([1.01, -2]) * scale
    assert "is off by" in str(checked(tmp_path, actual, expected).fault)
    assert checked(tmp_path, actual, expected, "fp16") == outputs.OutputCheck(pytest.approx(0.01 * scale), None)
    assert checked(tmp_path, actual, expected, tolerance=0.01).fault is None


@pytest.mark.parametrize(
    ("actual", "expected", "fault"),
    [
        ([1, np.nan], [1, 2.0], "NaN"),
        ([1, 2.0], [1, np.inf], "NaN"),
        ([1, np.nan, -np.inf], [1, np.nan, -np.inf], None),
        ([2, -3e38], [1, -3e38], "off by 1"),
        ([5.1, 0.7, -1e9], [0.1, 0.7, -1e9], "off by 5"),
        ([0.1, -10001], [0.1, -10000.0], None),
        ([2**60 + 1], [2**60], "off by 1"),
        ([True, False], [True, True], "off by 1"),
        ([1.0], [1.0, 2.0], "has 8 bytes, not 16"),
        (np.zeros((0, 3)), np.zeros((0, 3)), None),
        (3.0, 3.0, None),
    ],
)
def test_awkward_outputs(tmp_path, actual, expected, fault):
    found = checked(tmp_path, actual, expected, "int8").fault
    assert found is None if fault is None else fault in str(found)


def test_outputs_are_read_in_the_programs_own_layout(tmp_path):
    expected = np.arange(24.0).reshape(1, 2, 3, 4)
    in_memory = expected.transpose(0, 2, 3, 1).copy()
    assert checked(tmp_path, in_memory, expected, dim_order=(0, 2, 3, 1)).max_error == 0
    assert checked(tmp_path, in_memory, expected).fault


def test_an_output_that_was_never_written_is_a_fault(tmp_path):
    np.save(tmp_path / "expected.npy", np.ones(2))
    declared = [MethodValue("tensor", "float64", (2,), (0,))]
    answer = outputs.Answer(declared=declared, written={}, references={0: tmp_path / "expected.npy"})
    (result,) = outputs.check([answer], {}, "fp32", None)
    assert (result.max_error, str(result.fault)) == (None, "output 0 was not written")
