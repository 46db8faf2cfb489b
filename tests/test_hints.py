"""Each hint names a fault of models/hinted.py, and following its remedy removes the cost that it names."""

import shutil

import pytest

from orchestrator.analysis import hints
from orchestrator.analysis.attribution import Row
from orchestrator.formats.operation import Operation, Tensor
from orchestrator.results import Operator
from tests.support import MODELS, assert_attributed

MANIFEST = """\
revisions: [v1.5.1]
models:
  faulty: hinted.py:faulty
  mended: hinted.py:mended
  faulty_layers: hinted.py:faulty_layers
  mended_layers: hinted.py:mended_layers
  attention: hinted.py:attention
exports:
  fp32: {backend: xnnpack, models: [faulty, mended, faulty_layers, attention]}
  passed: {backend: xnnpack, passes: hinted.py:RemoveNoopExpandCopyPass, models: attention}
  fp16: {backend: xnnpack, precision: fp16, models: faulty_layers}
  int8: {backend: xnnpack, precision: int8, models: [faulty_layers, mended_layers]}
  partly: {backend: xnnpack, precision: int8, modules: {pointwise.conv: fp32}, models: faulty_layers}
experiments:
  on: {preset: linux-arm64, target: qemu}
"""


@pytest.fixture(scope="module")
def project(new_project):
    made = new_project("hinted")
    shutil.copy(MODELS / "hinted.py", made.folder)
    made.write("m.yaml", MANIFEST)
    return made


@pytest.fixture(scope="module")
def branches(project):
    outcome = project.matrix("--only", "*/faulty/*", "--only", "*/mended/*")
    return outcome.passed("faulty"), outcome.passed("mended")


@pytest.fixture(scope="module")
def layers(project):
    return project.matrix("--only", "*/*_layers/*", "--only", "*/attention/*")


def assert_followed(before, after, branch, kind, words, code):
    """`code` is on the line that the hint must name."""

    def alike(cell):
        found = [hint for hint in cell["hints"] if hint["kind"] == kind and words in hint["message"]]
        return [hint for hint in found if hint["module"] and hint["module"].split(".")[0] == branch]

    def cost(cell):
        return next(module["cost"] for module in cell["modules"] if module["name"] == branch)

    (hint,) = alike(before)
    file, number = hint["source"].split(":")
    assert code in (MODELS / file).read_text().splitlines()[int(number) - 1]
    named = sum(before["operators"][index]["cost"] for index in hint["operators"])
    assert hint["share"] == pytest.approx(named / before["cost"]["median"])
    assert alike(after) == []
    assert_attributed(after)
    assert cost(before) - cost(after) > named / 4


@pytest.mark.parametrize(
    ("branch", "kind", "words", "code"),
    [
        ("attention", "fallback", "handles its mask", "scaled_dot_product_attention"),
        ("attention", "copies", "expand_copy", "scaled_dot_product_attention"),
        ("selection", "fallback", "integers or booleans", "torch.where"),
        ("average", "fallback", "The partitioner's reason: mean.dim only supports keepdim=True", "x.mean"),
        ("activation", "fallback", "the backend probably lacks it", "expm1"),
        ("image", "copies", "The input is transposed", "self.pool(x)"),
        ("gated", "copies", "Between convolutions", ""),
        ("turned", "copies", "aten::transpose copies", "x.transpose"),
        ("sound", "copies", "each aten::conv1d", "self.second("),
        ("depthwise", "sme2", "is depthwise", "self.conv("),
        ("spectrogram", "sme2", "a single channel", "self.conv(x)"),
    ],
)
def test_a_change_to_the_model_removes_what_its_hint_names(branches, branch, kind, words, code):
    assert_followed(*branches, branch, kind, words, code)


def test_hints_come_largest_first_and_share_no_row(branches):
    faulty, _ = branches
    assert_attributed(faulty)
    shares = [hint["share"] for hint in faulty["hints"]]
    rows = [index for hint in faulty["hints"] for index in hint["operators"]]
    assert shares == sorted(shares, reverse=True) and len(rows) == len(set(rows))


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "is_told"),
    [
        ("where", ["bool", "float", "float"], ["float"], True),
        ("cumsum", ["long"], ["long"], True),
        ("argmax", ["float"], ["long"], False),
        ("index_put", ["float", "long", "float"], ["float"], False),
        ("max_pool2d_with_indices", ["float"], ["float", "long"], False),
        ("full", [], ["float"], False),
    ],
)
def test_only_what_floats_can_do_is_told_to_use_them(kind, inputs, outputs, is_told):
    def tensors(types):
        bits = {"bool": 8, "float": 32, "long": 64}
        return tuple(Tensor(shape=(4,), bits=bits[name], is_float=name == "float", is_constant=False) for name in types)

    outside = Operator(name=f"{kind}.out", category="Other", cost=1, delegated=False, op=f"aten::{kind}")
    operation = Operation(kind=f"aten::{kind}", inputs=tensors(inputs), outputs=tensors(outputs))
    inside = Operator(name="Add (ND) #1", category="Elementwise", cost=1, delegated=True)
    (hint,) = hints.hints([Row(outside, operation), Row(inside)], total=2)
    assert hint.remedy.startswith("Compute it in floats") == is_told


def test_a_line_in_a_function_that_is_not_named_forward_is_the_innermost(branches):
    faulty, _ = branches
    (source,) = {row["source"] for row in faulty["operators"] if row["op"] == "aten::expm1"}
    assert "return torch.expm1(x)" in (MODELS / "hinted.py").read_text().splitlines()[int(source.split(":")[1]) - 1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "after", "hint"),
    [
        ("faulty_layers fp16", "faulty_layers fp32", ("pointwise", "sme2", "in fp16", "self.conv(")),
        (
            "faulty_layers int8",
            "mended_layers int8",
            ("projection", "float", "aten::matmul stayed", "self.filters"),
        ),
        ("faulty_layers partly", "faulty_layers int8", ("pointwise", "float", "aten::conv2d stayed", "self.conv(")),
        ("attention fp32", "attention passed", ("attention", "copies", "expand_copy", "scaled_dot_product_attention")),
    ],
)
def test_a_change_of_the_export_removes_what_its_hint_names(layers, before, after, hint):
    assert_followed(layers.passed(*before.split()), layers.passed(*after.split()), *hint)
