"""Models of every awkward kind, in one matrix: each passes or fails alone."""

import csv
import shutil
import statistics
from pathlib import Path

import pytest

from tests.support import MODELS, NATIVE

pytestmark = pytest.mark.long

MANIFEST = f"""\
revisions: [v1.5.1]
models:
  depthwise: zoo.py:depthwise
  channels_last: zoo.py:channels_last
  everything: zoo.py:everything
  stateful: zoo.py:stateful
  weak: {{source: zoo.py:weak, inputs: zoo.py:own_inputs}}
  lacks_a_kernel: zoo.py:lacks_a_kernel
  raises: zoo.py:raises
  does_not_export: zoo.py:does_not_export
  crashes: zoo.py:crashes
  hangs: zoo.py:hangs
exports:
  xnnpack: {{backend: xnnpack, models: depthwise}}
  portable:
    backend: portable
    models: [everything, stateful, lacks_a_kernel, raises, does_not_export, crashes]
  half: {{backend: xnnpack, precision: fp16, models: channels_last}}
  quantized: {{backend: portable, precision: int8, models: [depthwise, weak]}}
  hasty: {{backend: portable, timeout: 1, models: hangs}}
experiments:
  native: {{preset: {NATIVE}, target: container, runs: 12, warmup: 2, budget: 0}}
  on: {{preset: linux-arm64, target: qemu, exports: xnnpack, threads: [1, 2]}}
  off: {{preset: linux-arm64-sme2-off, target: qemu, exports: xnnpack}}
  arm: {{preset: linux-arm64, target: qemu, models: everything}}
  bare:
    preset: {NATIVE}
    target: container
    models: depthwise
    cmake: {{EXECUTORCH_BUILD_XNNPACK: OFF, EXECUTORCH_BUILD_KERNELS_QUANTIZED: OFF}}
  phone: {{preset: android-arm64-v9a, target: adb, optional: true, exports: xnnpack}}
compare:
  - {{baseline: off, candidate: on}}
  - {{baseline: quantized, candidate: xnnpack}}
"""


@pytest.fixture(scope="module")
def zoo(new_project):
    project = new_project("zoo")
    shutil.copy(MODELS / "zoo.py", project.folder)
    project.write("m.yaml", MANIFEST)
    project.outcome = project.matrix()
    return project


def test_some_cells_failing_is_status_1(zoo):
    assert zoo.outcome.status == 1
    assert zoo.outcome.cell("phone")["status"] == "skipped"


def test_a_depthwise_convolution_alone_comes_out_the_same(zoo):
    on = zoo.outcome.passed("on", "t1")
    (comparison,) = [each for each in zoo.outcome.comparisons if each["candidate"] == on["id"]]
    assert (comparison["verdict"], on["sme_instructions"]) == ("same", 0)
    assert "no SME instruction ran" in on["notes"][0]
    assert "no evidence that an SME2 kernel ran" in comparison["notes"][0]


def test_a_count_on_several_threads_is_labelled(zoo):
    assert any("calling thread" in note for note in zoo.outcome.passed("on", "t2")["notes"])


@pytest.mark.parametrize("experiment", ["native", "arm"])
def test_inputs_and_outputs_of_any_count_dtype_and_layout_are_checked(zoo, experiment):
    cell = zoo.outcome.passed("everything", experiment)
    assert cell["max_error"] < 1e-5 and not any("proves nothing" in note for note in cell["notes"])
    (method,) = zoo.json("inspect", cell["pte"]["path"])["methods"]
    assert "float32[2, 3, 4, 5] in order [0, 2, 3, 1]" in set(method["inputs"]) & set(method["outputs"])
    assert {"int", "int64[3]", "bool[3, 1]", "float64[6]", "bfloat16[7]"} <= set(method["inputs"])


def test_a_model_turned_to_channels_last_is_delegated(zoo):
    assert zoo.outcome.passed("channels_last")["delegated_share"] > 0.5


def test_a_model_with_state_is_checked_on_its_first_and_on_later_calls(zoo):
    cell = zoo.outcome.passed("stateful")
    assert cell["max_error"] < 1e-4 and len(cell["cases"]) == 3


def test_a_weak_reference_and_an_int8_export_that_is_none_are_said_beside_the_cell(zoo):
    assert zoo.outcome.passed("weak")["notes"][1:] == [
        "Reference output 1 is all zero, so matching it proves nothing.",
        "Reference output 2 is constant, so matching it proves nothing.",
        "Nothing was quantized: the model has no operator that int8 applies to, so this is fp32.",
    ]
    text = zoo.run("matrix", "m.yaml", "--only", "*/weak/*", "--out", "text").stdout
    assert "passed, weak check [1] [2]" in text and "[2] Reference output 1 is all zero" in text


def test_a_models_own_inputs_are_the_ones_that_it_is_run_on(zoo):
    (record,) = [each for each in zoo.json("store", "ls")["records"] if each["label"] == "v1.5.1/weak/quantized"]
    (blob,) = zoo.home.glob(f"store/blobs/*/{record['outputs']['inputs/0.bin']}")
    assert list(memoryview(blob.read_bytes()).cast("f")) == [1, 2, 3, 4]


def test_wall_time_is_measured_over_several_processes_and_its_table_adds_up(zoo):
    cell = zoo.outcome.passed("depthwise", "quantized", "native")
    cost = cell["cost"]
    assert (cost["unit"], cost["kind"], len(cost["samples"]), len(cost["process_medians"])) == (
        "ms",
        "measured",
        12,
        10,
    )
    assert cost["median"] == pytest.approx(statistics.median(cost["samples"]))
    assert (cell["delegated_share"], cell["sme_instructions"]) == (0, None)
    with Path(cell["directory"], "operator_stats.csv").open() as file:
        costs = {(row["position"], row["operator"]): float(row["cost"]) for row in csv.DictReader(file)}
    assert sum(costs.values()) == pytest.approx(cost["median"])
    assert {"convolution.out", "quantize_per_tensor.out"} <= {name for _, name in costs}


def test_wall_time_is_never_cached(zoo):
    again = zoo.matrix("--only", "*/stateful/*", "--out", "again")
    assert again.executed == [("run", "v1.5.1/stateful/portable/native/t1")]
    assert again.passed("stateful")["cost"]["samples"] != zoo.outcome.cell("stateful")["cost"]["samples"]


def test_a_comparison_whose_sides_differ_in_two_things_says_so(zoo):
    (comparison,) = [each for each in zoo.outcome.comparisons if "quantized" in each["baseline"]]
    assert comparison["differences"] == ["backend", "precision"]
    assert "more than one thing" in comparison["notes"][0]
    report = Path(zoo.outcome.cells[comparison["candidate"]]["directory"], "comparison_report.txt").read_text()
    assert comparison["notes"][0] in report


@pytest.mark.parametrize(
    ("cell", "cause", "remedy"),
    [
        (["raises"], "ValueError: no weights today", "orchestrator shell"),
        (["does_not_export"], "tracing failed: zoo.py:", "export.log"),
        (["crashes"], "killed by SIGSEGV", "export.log"),
        (["hangs"], "time limit of 1 s", "`timeout`"),
        (["lacks_a_kernel"], "lacks the operator zoo::double.out", "`sources`"),
        (["bare", "xnnpack"], "lacks the backend XnnpackBackend", "EXECUTORCH_BUILD_XNNPACK=ON"),
        (["bare", "quantized"], "quantized_decomposed::quantize_per_tensor.out", "KERNELS_QUANTIZED=ON"),
    ],
)
def test_a_model_at_fault_fails_its_own_cell_with_the_cause_and_is_never_run(zoo, cell, cause, remedy):
    failed = zoo.outcome.failed(*cell)
    assert cause in failed["reason"] and remedy in failed["remedy"]
    assert ("run", failed["id"]) not in zoo.outcome.executed
    assert not any(failed["id"] in (each["baseline"], each["candidate"]) for each in zoo.outcome.comparisons)


def test_a_failed_exports_log_has_the_traceback(zoo):
    assert "in raises" in Path(zoo.outcome.cell("raises")["directory"], "export.log").read_text()


def test_shell_opens_a_failed_steps_container_by_key_or_by_cell(zoo):
    (key,) = [step["key"] for step in zoo.outcome.steps if step["label"] == "v1.5.1/raises/portable"]
    piped = zoo.run("shell", key[:12], input="cat /in/request.json; ls /model; exit 7\n")
    assert piped.returncode == 7 and '"raises"' in piped.stdout and "zoo.py" in piped.stdout
    assert '"crashes"' in zoo.run("shell", "m.yaml", "--only", "*/crashes/*", "-c", "cat /in/request.json").stdout
    assert zoo.run("shell", "m.yaml", "--only", "*/weak/*").returncode == 2
