"""What "passed" means: real int8 exports that are broken or sound, state, quantization rules and metrics."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis import outputs
from orchestrator.formats.pte import MethodValue
from tests import support
from tests.support import MODELS, NATIVE, REPO

HERE = f"preset: {NATIVE}, target: container, runs: 1, warmup: 0"
DETECTOR = "source: lossy.py:detector, metric: lossy.py:found"
MANIFEST = f"""\
revisions: v1.5.1
models:
  detector: {{{DETECTOR}}}
  lenient: {{{DETECTOR}, min_score: 0}}
  demanding: {{{DETECTOR}, min_score: 1.5}}
  altitude: lossy.py:altitude
  inner_cat: lossy.py:inner_cat
  padding: lossy.py:padding
  circular: {{source: lossy.py:padding, calibration: lossy.py:all_padding}}
  frozen_table: lossy.py:frozen_table
  counts: lossy.py:counts
  odometer: lossy.py:high_odometer
  filled_cache: lossy.py:filled_cache
  memory: {{source: lossy.py:memory, methods: {{restore: lossy.py:row, peek: lossy.py:row}}}}
  in_training: lossy.py:in_training
exports:
  int8:
    backend: xnnpack
    precision: int8
    models: [detector, lenient, altitude, padding, circular, frozen_table, counts]
  last: {{backend: xnnpack, precision: int8, modules: {{read: fp32}}, models: odometer}}
  loose: {{backend: xnnpack, precision: int8, tolerance: 2, models: detector}}
  head: {{backend: xnnpack, precision: int8, modules: {{head: fp32}}, models: [detector, demanding]}}
  cat: {{backend: xnnpack, precision: int8, operators: {{cat: fp32, max_pool2d: fp32}}, models: inner_cat}}
  unfit: {{backend: xnnpack, operators: {{conv2d: int8-dynamic}}, models: detector}}
  fp32: {{backend: xnnpack, models: [filled_cache, memory, in_training]}}
experiments:
  here: {{{HERE}}}
"""


def with_models(new_project, name):
    project = new_project(name)
    for file in ("lossy.py", "sound.py"):
        shutil.copy(MODELS / file, project.folder)
    return project


@pytest.fixture(scope="module")
def project(new_project):
    made = with_models(new_project, "checks")
    made.write("m.yaml", MANIFEST)
    made.first = made.matrix("--jobs", "1")
    return made


@pytest.mark.parametrize(
    ("model", "part"), [("detector", "output 0[:, 4:7] is lost"), ("altitude", "output 0 is lost")]
)
def test_a_part_that_int8_wipes_out_fails_though_the_signal_is_far_above_the_noise(project, model, part):
    cell = project.first.failed(model, "int8")
    assert cell["reason"].startswith(part) and cell["sqnr"] > 45
    assert "`modules`" in cell["remedy"] and "tolerance" not in cell["remedy"]


def test_a_cell_past_its_tolerance_still_gets_its_score(project):
    assert project.first.failed("detector", "int8")["score"]["value"] < 0.7


def test_a_rule_keeps_the_cat_of_a_head_in_floats(project):
    cell = project.first.passed("detector", "head")
    assert cell["score"]["value"] > 0.95 and (cell["check"], cell["weaknesses"]) == ("full", [])


def test_a_rule_holds_for_operators_between_two_int8_layers(project):
    names = [row["name"] for row in project.first.passed("inner_cat", "cat")["operators"]]
    assert {name.partition(" #")[0] for name in names if name.startswith(("Copy", "Max"))} == {
        "Copy (NC, X32)",
        "Max Pooling (NHWC, F32)",
    }
    assert sum("QC8" in name or "QS8" in name for name in names if name.startswith(("Conv", "Fully"))) >= 3


def test_a_rule_that_the_quantizer_does_not_follow_fails_the_export(project):
    reason = project.first.failed("unfit")["reason"]
    assert reason == "`operators` sets 'conv2d' to int8-dynamic, but aten::conv2d in 'body.0' runs in fp32"


def test_min_score_decides_in_place_of_the_default_tolerance(project):
    lenient, demanding = project.first.passed("lenient"), project.first.failed("demanding")
    assert (
        lenient["score"]["minimum"] == 0
        and lenient["pte"]["sha256"] == project.first.cell("detector", "int8")["pte"]["sha256"]
    )
    assert "below the model's `min_score` of 1.5" in demanding["reason"] and demanding["score"]["value"] > 0.95
    assert "did not pass" in project.run("analyze", demanding["directory"]).stderr


def test_a_raised_tolerance_makes_a_weak_check(project):
    cell = project.first.passed("loose")
    assert (cell["check"], cell["raised_tolerance"]) == ("weak", 2)


@pytest.mark.parametrize("model", ["padding", "frozen_table"])
def test_tokens_vary_over_their_table_though_the_example_is_all_padding(project, model):
    cell = project.first.passed(model)
    errors = [case["max_error"] for case in cell["cases"]]
    # Two cases that both draw the worst token have the same error.
    assert cell["check"] == "full" and len(errors) == 4 and len(set(errors)) >= 3


def test_an_integer_input_that_cannot_be_varied_makes_a_calibrated_check_weak(project):
    assert project.first.passed("counts")["weaknesses"][0].startswith("Input 0 of forward cannot be varied")


def test_asking_for_a_packages_version_does_not_tie_an_export_to_the_folders_listing(project):
    project.write("notes.txt", "")
    steps = project.json("explain", "m.yaml", "--only", "*/padding/*")["steps"]
    assert [step["cached"] for step in steps if step["kind"] == "export"] == [True]


def test_an_export_is_not_checked_only_on_what_it_was_calibrated_on(project):
    cell = project.first.failed("circular")
    assert [bool(case["fault"]) for case in cell["cases"][1:]] == [True] * 3 and "calibrated on" in cell["weaknesses"][
        0
    ]


def test_state_that_outgrows_its_calibration_fails_in_a_later_call_however_large_the_output(project):
    cell = project.first.failed("odometer")
    assert "at call 20" in cell["reason"] and "State that grows" in cell["remedy"]
    assert cell["cases"][0]["fault"] is None


def test_state_starts_from_the_eager_models_values(project):
    cell = project.first.passed("filled_cache")
    assert (cell["check"], cell["max_error"], len(cell["cases"])) == ("full", 0, 3)


def test_methods_share_their_state_and_the_cell_says_what_an_app_must_do(project):
    cell = project.first.passed("memory")
    in_turns = {case["method"] for case in cell["cases"] if "in turns with" in case["name"]}
    assert (cell["check"], in_turns) == ("full", {"forward", "restore", "peek"})
    assert "share sum" in cell["notes"][0] and "`share_memory_arenas`" in cell["notes"][0]


def test_a_graph_that_was_traced_in_training_mode_is_refused(project):
    assert "traced in training mode, as its aten::batch_norm" in project.first.failed("in_training")["reason"]


def test_min_score_needs_a_metric(tmp_path):
    project = support.Project(tmp_path / "project", tmp_path / "home")
    project.manifest(support.MANIFEST.replace("net.py:build", "{source: net.py:build, min_score: 0.9}"))
    done = project.run("plan", "m.yaml")
    assert done.returncode == 2 and "m.yaml:3" in done.stderr and "`min_score` needs a `metric`" in done.stderr


def int8_fault(folder, actual, expected, variation):
    actual.tofile(folder / "actual")
    np.save(folder / "expected.npy", expected)
    np.save(folder / "variation.npy", variation)
    answer = outputs.Answer(
        declared=[MethodValue("tensor", "float64", expected.shape, tuple(range(expected.ndim)))],
        written={0: folder / "actual"},
        references={0: folder / "expected.npy"},
    )
    return outputs.check([answer], {0: folder / "variation.npy"}, "int8", None)[0].fault


@given(st.integers(0, 2**32), st.integers(0, 2), st.integers(1, 7), st.floats(2.5, 3.5), st.booleans())
def test_a_small_part_is_found_on_any_axis_and_only_if_it_is_lost(tmp_path_factory, seed, axis, count, power, is_lost):
    folder, random = tmp_path_factory.mktemp("parts"), np.random.default_rng(seed)
    scales = np.ones((8, 8, 8))
    scales[(slice(None),) * axis + (slice(8 - count, 8),)] = 10**-power
    expected = scales * random.standard_normal(scales.shape)
    step = np.ptp(expected) / 255 if is_lost else scales / 32
    fault = int8_fault(folder, np.round(expected / step) * step, expected, scales)
    part = f"[{':, ' * axis}{7 if count == 1 else f'{8 - count}:8'}]"
    assert (fault and fault.part) == (part if is_lost else None)


@pytest.mark.parametrize(
    ("scales", "floor", "part"),
    [
        ([1e5, 1, 1], None, "[:, 1:3]"),
        ([300, 1], 0, "[:, 1]"),
        ([300] * 40 + [1], None, "[:, 40]"),
        ([1] * 40 + [1e-3], None, None),
        ([1, 1e-3], 0, None),
        ([30] * 40 + [1e-2], 1, None),
        ([1, 1e-6, 1e-6], None, None),
    ],
)
def test_a_quantity_of_its_own_counts_and_a_quiet_channel_does_not(tmp_path, scales, floor, part):
    expected = (np.random.default_rng(0).standard_normal((64, len(scales))) - 0.5).clip(floor) * scales
    actual = np.where(np.array(scales) == max(scales), expected, 0)
    fault = int8_fault(tmp_path, actual, expected, np.broadcast_to(expected.std(0), expected.shape))
    assert (fault and fault.part) == part


@pytest.mark.parametrize(("few", "part"), [(0.22, None), (0.11, "[:, 995:1000]")])
def test_the_quietest_of_many_logits_are_a_part_only_beyond_a_gap(tmp_path, few, part):
    """As ResNet-18's: they vary by 0.14 to 3.9 with no gap, and int8 moves each by 0.12."""
    random = np.random.default_rng(0)
    scales = np.array([*np.geomspace(3.9, 0.25, 995), *[few] * 5])
    expected = scales * random.standard_normal((64, 1000))
    actual = expected + 0.14 * random.standard_normal(expected.shape)
    fault = int8_fault(tmp_path, actual, expected, np.broadcast_to(scales, expected.shape))
    assert (fault and fault.part) == part


def test_an_output_that_is_all_far_below_zero_is_no_mask(tmp_path):
    expected = np.random.default_rng(0).standard_normal((16, 1)) - 50_000
    assert int8_fault(tmp_path, np.full((16, 1), -50_000.0), expected, np.ones((16, 1))).kind == "lost"


SOUND = """untrained dead_channels faded_channels many_zeros sparse_vector large_sparse_vector softmax log_softmax
rare_labels one_probability one_value segmenter embedding separate_outputs normalised_boxes gelu_tails attention masked
pixels keywords"""
BROKEN = """detector one_class rare_objects flat_detector altitude one_answer weather graded riding second_output
residual odometer prices rainfall heading"""


@pytest.mark.long
def test_every_sound_int8_export_passes_and_every_broken_one_fails(new_project):
    project = with_models(new_project, "survey")
    shutil.copytree(REPO / "manifests/models", project.folder / "models")
    sound = [f"sound.py:{name}" for name in SOUND.split()]
    sound += [f"lossy.py:{name}" for name in ("padding", "reassigned", "inner_cat")]
    sound += [f"models/{name}.py:build" for name in ("cnn", "tagger")]
    broken = [f"lossy.py:{name}" for name in BROKEN.split()]
    models = "".join(f"\n  '{source.replace('/', '-')}': {source}" for source in sound + broken)
    exports = "{int8: {backend: xnnpack, precision: int8}}"
    project.write(
        "m.yaml", f"revisions: v1.5.1\nmodels:{models}\nexports: {exports}\nexperiments: {{here: {{{HERE}}}}}"
    )
    cells = list(project.matrix("--jobs", "1").cells.values())
    assert (len(sound), len(broken)) == (25, 15)
    assert [
        (cell["id"], cell["reason"]) for cell in cells[:25] if (cell["status"], cell["check"]) != ("passed", "full")
    ] == []
    assert [cell["id"] for cell in cells[25:] if cell["status"] != "failed" or cell["max_error"] is None] == []
