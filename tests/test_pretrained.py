"""The shipped manifests of pretrained models, which are downloaded from the hub."""

import shutil

import pytest

from tests.support import NATIVE, REPO, assert_attributed

pytestmark = pytest.mark.pretrained

HOST = {"linux-x86_64": "x86-64", "linux-arm64": "arm64"}[NATIVE]


@pytest.fixture
def examples(new_project):
    project = new_project("manifests")
    shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
    yield project
    shutil.rmtree(project.folder)  # Its programs take gigabytes.


def test_resnet18_passes_in_fp32_and_in_int8_at_a_quarter_of_the_size_and_sme2_saves_work(examples):
    outcome = examples.matrix(manifest="resnet18.yaml")
    for export in ("fp32", "int8"):
        assert outcome.passed(export, "sme2-on")["sme_instructions"] > 0
        assert outcome.passed(export, "sme2-off")["sme_instructions"] == 0
    fp32, int8 = (outcome.cell(export, "sme2-on") for export in ("fp32", "int8"))
    assert 46e6 < fp32["pte"]["size"] < 48e6
    assert 0.24 < int8["pte"]["size"] / fp32["pte"]["size"] < 0.27
    assert fp32["max_error"] < 1e-3 and int8["sqnr"] > 20
    assert [each["verdict"] for each in outcome.comparisons] == ["better", "better"]
    for cell in outcome.cells.values():
        assert_attributed(cell)


def test_minilms_first_hints_lead_to_its_attention_and_following_them_halves_its_instructions(examples):
    outcome = examples.matrix(manifest="minilm.yaml")
    for name in outcome.cells:
        assert_attributed(outcome.passed(*name.split("/")))
    stock, mended = (outcome.cell(model, "fp32", "sme2-on") for model in ("stock", "mended"))
    mask, copies, *_ = stock["hints"]
    assert mask["module"] == copies["module"] == "bert.encoder.layer.*.attention.self"
    assert "its mask" in mask["message"] and "expand_copy" in copies["message"]
    assert mended["cost"]["median"] < stock["cost"]["median"] / 2


def test_smollm2_generates_the_eager_models_tokens_in_fp32_and_runs_in_int4(examples):
    outcome = examples.matrix(manifest="smollm2.yaml")
    fp32, int4 = (outcome.passed(export, HOST) for export in ("fp32", "int4"))
    said = fp32["generation"]
    assert len(said["tokens"]) == 48 and said["tokens"] == said["eager_tokens"]
    assert "force" in said["text"], "it is the trained model, and knows what gravity is"
    assert fp32["runner"]["route"] == "sdk" and said["tokens_per_second"] > 0

    assert int4["pte"]["size"] < fp32["pte"]["size"] / 3
    # torchao's int4 gives 3.2 dB in torch itself, on the same tokens.
    assert int4["max_error"] > 100 * fp32["max_error"] and int4["sqnr"] == pytest.approx(3.2, abs=1.5)
    assert int4["generation"]["agreeing"] >= 24
    assert outcome.passed("sme2-on")["sme_instructions"] > 0 == outcome.passed("sme2-off")["sme_instructions"]
