"""Models as others write them pass with no setting, and those that cannot work say where, why and what to do."""

import shutil

import pytest

from tests.support import MODELS, NATIVE, line_of

pytestmark = pytest.mark.long

MANIFEST = f"""\
revisions: v1.5.1
models:
  encoder: {{source: foreign.py:encoder, dynamic: {{batch: {{axes: {{tokens: 0, mask: 0}}, max: 4, sizes: [3]}}}}}}
  loud: foreign.py:loud
  balanced: {{source: foreign.py:loud, calibration: foreign.py:states}}
  placed: foreign.py:placed
  exported_part: foreign.py:exported_part
  structured: foreign.py:structured
  wild_padding: foreign.py:wild_padding
  wild_tokens: foreign.py:wild_tokens
  converted: foreign.py:converted
  by_torchao: foreign.py:by_torchao
  exported: foreign.py:exported
  unbounded: foreign.py:unbounded
  sorting: foreign.py:sorting
  branching: foreign.py:branching
  noisy: foreign.py:noisy
  recurrent: {{source: foreign.py:recurrent, dynamic: {{length: {{axes: {{frames: 1}}, max: 16}}}}}}
  wordy: foreign.py:wordy
exports:
  fp32: {{backend: xnnpack, models: [encoder, placed, exported_part, structured, converted, by_torchao]}}
  dynamic:
    backend: xnnpack
    precision: int8-dynamic
    models: [encoder, loud, balanced, converted, wild_padding, wild_tokens]
  int4: {{backend: xnnpack, precision: int4, modules: {{words: int4}}, models: [encoder, converted]}}
  kept: {{backend: xnnpack, precision: int4, operators: {{embedding: fp32}}, models: encoder}}
  plain: {{backend: portable, models: [unbounded, sorting, branching, noisy, recurrent, wordy]}}
  grouped: {{backend: xnnpack, modules: {{last: int4}}, models: exported}}
experiments:
  here: {{preset: {NATIVE}, target: container, runs: 1, warmup: 0}}
"""


@pytest.fixture(scope="module")
def outcome(new_project):
    project = new_project("foreign")
    shutil.copy(MODELS / "foreign.py", project.folder)
    project.write("m.yaml", MANIFEST)
    return project.matrix("--jobs", "1")


def precisions(cell):
    return {tensor["name"]: tensor["precision"] for tensor in cell["stored"]["tensors"]}


@pytest.mark.parametrize(
    ("export", "words", "positions", "layers"),
    [
        ("fp32", "fp32", "fp32", "fp32"),
        ("dynamic", "int8", "int8", "int8"),
        ("int4", "int4", "int8", "int4"),
        ("kept", "fp32", "fp32", "int4"),
    ],
)
def test_tables_and_layers_get_their_precision_and_the_cell_accounts_for_its_bytes(
    outcome, export, words, positions, layers
):
    cell = outcome.passed("encoder", export)
    found = precisions(cell)
    assert [found[f"{name}.weight"] for name in ("words", "positions", "query")] == [words, positions, layers]
    assert 0 < cell["pte"]["size"] - sum(cell["stored"]["by_precision"].values()) < 20_000
    assert "batch=3" in [case["name"] for case in cell["cases"]]


def test_a_weight_under_weight_norm_is_computed_once(outcome):
    operators = {name for share in outcome.passed("encoder", "fp32")["delegation"] for name in share["operators"]}
    assert "aten::linear" in operators and "aten::pow" not in operators


def test_a_resized_table_and_truncated_distances_are_computed_once(outcome):
    cell = outcome.passed("placed")
    assert {name for share in cell["delegation"] for name in share["operators"]} == {"aten::add"}
    assert cell["pte"]["size"] < 40 * 40 * 8 and cell["max_error"] < 1e-5


def test_calibration_samples_save_a_dynamic_layer_from_a_loud_channel_and_leave_the_others_alone(outcome):
    cell = outcome.passed("balanced")
    plain = outcome.failed("loud")
    assert plain["sqnr"] < 15 and cell["sqnr"] > 30
    assert "`calibration`" in plain["remedy"] and "use int8-dynamic" not in plain["remedy"]
    assert [module["name"] for module in cell["modules"] if "balance" in module["name"]] == ["head.balance"]
    assert precisions(cell)["head.weight"] == "int8"


def test_an_exported_graph_can_be_part_of_a_model_that_has_complex_values(outcome):
    assert outcome.passed("exported_part")["max_error"] < 1e-4


def test_an_input_may_be_a_dataclass_that_holds_a_named_tuple(outcome):
    assert outcome.passed("structured")["check"] == "full"


def test_padded_positions_are_left_out_of_a_quantized_check_and_no_others(outcome):
    cell = outcome.passed("wild_padding")
    assert cell["max_error"] < 0.1 and "`attention_mask` is 0" in cell["notes"][0]
    assert outcome.failed("wild_tokens")["max_error"] > 1


def test_a_layer_of_an_exported_program_can_be_int4(outcome):
    found = precisions(outcome.passed("exported"))
    assert (found["first.weight"], found["last.weight"]) == ("fp32", "int4")


def test_a_model_that_pt2e_has_quantized_is_exported_as_it_is_under_any_precision(outcome):
    plain, asked = (outcome.passed("converted", export) for export in ("fp32", "dynamic"))
    assert plain["pte"]["sha256"] == asked["pte"]["sha256"] and precisions(plain)["0.weight"] == "int8"
    assert "int8-dynamic was not applied" in asked["notes"][0]
    assert "already quantized, so `modules` cannot apply" in outcome.failed("converted", "int4")["reason"]


def test_weights_that_torchao_has_quantized_keep_their_precision(outcome):
    cell = outcome.passed("by_torchao")
    found = precisions(cell)
    names = ("wide", "narrow", "weights_only", "dynamic")
    assert [found[f"{name}.weight"] for name in names] == ["int8", "int4", "int8", "int4"]
    assert cell["sqnr"] > 40


@pytest.mark.parametrize(
    ("model", "causes", "cure"),
    [
        (
            "unbounded",
            [
                "lowering failed: ",
                f"aten::multinomial ({line_of('multinomial')})",
                f"aten::repeat_interleave ({line_of('repeat')})",
            ],
            "`output_size`",
        ),
        ("sorting", ["aten::sort.values (foreign.py:"], "`sources`"),
        ("branching", [f"tracing failed: {line_of('branch')}: ", "'gate'"], "`torch.cond`"),
        ("noisy", [f"is random, through aten::dropout ({line_of('dropout')})"], "training=self.training"),
        ("recurrent", [f"tracing failed: {line_of('recurrent')}: aten::gru in 'memory'", "'length'"], "`dynamic`"),
    ],
)
def test_a_model_that_cannot_work_gets_its_line_its_operator_and_a_cure(outcome, model, causes, cure):
    cell = outcome.failed(model)
    assert [cause for cause in causes if cause not in cell["reason"]] == [], cell["reason"]
    assert cure in cell["remedy"] and "tolerance" not in cell["remedy"]


def test_a_long_message_ends_with_a_whole_sentence(outcome):
    reason = outcome.failed("wordy")["reason"]
    assert reason.startswith(f"loading failed: {line_of('wordy')}: ValueError: The checkpoint is of another model.")
    assert reason.endswith("that this one lacks.") and len(reason) < 700
