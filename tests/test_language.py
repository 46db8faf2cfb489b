"""A tiny language model, from a stand-in for the hub to text on real runners."""

import json
import re
import shutil
from pathlib import Path

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from tests import hub as stand_in
from tests.support import NATIVE, REPO

TOKEN = "hf_KeepThisToYourself"
PROMPT, COUNT = "the cat sat on the", 8
MODEL = "{source: llama.py:build, weights: hf:acme/tiny, packages: safetensors}"


def manifest(experiments, model=MODEL, exports="fp32: {backend: xnnpack}"):
    lines = ["revisions: [v1.5.1]", f"models: {{tiny: {model}}}", f"exports: {{{exports}}}", "experiments:"]
    return "\n".join([*lines, *(f"  {name}: {{{text}}}" for name, text in experiments.items())]) + "\n"


def asking(prompt=PROMPT, count=COUNT, where=f"preset: {NATIVE}, target: container, runs: 2"):
    return f"{where}, prompt: {prompt}, max_new_tokens: {count}"


def expected(prompt=PROMPT, count=COUNT):
    return stand_in.llama_greedy(map(stand_in.WORDS.index, prompt.split()), count)


@pytest.fixture(scope="module")
def hub():
    with stand_in.serving() as served:
        served.publish("acme/tiny", stand_in.llama_files())
        served.tokens["acme/tiny"] = TOKEN
        yield served


@pytest.fixture(scope="module")
def tiny(new_project, hub, tmp_path_factory):
    project = new_project("language")
    project.environment |= hub.environment(tmp_path_factory.mktemp("hf")) | {"HF_TOKEN": TOKEN}
    for name in ("llama.py", "export_llm.yaml", "mlp.pt2"):
        shutil.copy(REPO / "manifests/models" / name, project.folder)
    return project


@pytest.fixture(scope="module")
def first(tiny, hub):
    """One run, and one step at a time, since each further container would import torch again."""
    experiments = {
        "native": asking(),
        "on": asking(where="preset: linux-arm64, target: qemu"),
        "off": asking(where="preset: linux-arm64-sme2-off, target: qemu"),
        "other": asking("a dog"),
        "long": asking(count=124),
    }
    experiments = {name: f"{text}, models: tiny" for name, text in experiments.items()}
    experiments["call"] = f"preset: {NATIVE}, target: container, runs: 1, models: mlp"
    text = manifest(experiments, MODEL + ", mlp: {source: mlp.pt2, packages: safetensors}")
    tiny.write("m.yaml", text + "compare: {baseline: off, candidate: on}\n")
    outcome = tiny.matrix("--jobs=1")
    outcome.downloads = sorted(hub.downloads)
    return outcome


@pytest.mark.long
def test_each_runner_generates_the_tokens_that_the_weights_imply(first):
    assert len(set(expected())) > COUNT / 2, "or a runner could be right by accident"
    for name in ("native", "on", "off"):
        said = first.passed(name)["generation"]
        assert said["tokens"] == said["eager_tokens"] == expected() and said["agreeing"] == COUNT
        assert said["text"] == " ".join(stand_in.WORDS[each] for each in expected())
        assert first.cell(name)["max_error"] < 1e-4


@pytest.mark.long
def test_speed_is_in_tokens_per_second_only_where_it_is_measured(first):
    native, on = (first.passed(name)["generation"] for name in ("native", "on"))
    assert native["tokens_per_second"] == pytest.approx(1000 / native["per_token"], rel=0.1)
    assert on["tokens_per_second"] is None
    assert on["first_token"] == pytest.approx(on["prompt_tokens"] * on["per_token"], rel=0.05)
    assert on["per_token"] < first.cell("on")["cost"]["median"] < 2 * on["per_token"], "one token, and its tracing"
    assert first.cell("on")["sme_instructions"] > 0 == first.cell("off")["sme_instructions"]
    assert first.comparisons[0]["differences"] == ["SME2"]
    for name in ("summary.md", "report.html", "results.csv"):
        report = Path(first.document["directory"], name).read_text()
        assert native["text"] in report and re.search("tokens.per.second", report)


@pytest.mark.long
def test_weights_are_fetched_once_and_the_token_is_kept_nowhere(first, tiny, hub):
    assert first.downloads == sorted(stand_in.llama_files())
    again = tiny.matrix("--offline", "--locked", "--only", "*/on/*")
    assert again.executed == [] and again.passed("on")["generation"] == first.cell("on")["generation"]
    assert [cell["experiment"] for cell in tiny.json("plan", "m.yaml")["cells"] if cell["cached"]] == ["on", "off"]
    assert TOKEN not in first.stderr
    small = (each for top in (tiny.folder, tiny.home) for each in top.rglob("*") if each.is_file())
    assert [each for each in small if each.stat().st_size < 1e6 and TOKEN.encode() in each.read_bytes()] == []


@pytest.mark.long
def test_prompts_share_an_export_and_one_too_long_fails_before_any_run(first):
    assert first.passed("other")["generation"]["tokens"] == expected("a dog")
    assert "at token 129 of the prompt's 5 and 124 new ones: llama.py" in first.failed("long")["reason"]
    kinds = [kind for kind, label in first.executed if "/tiny/" in label]
    assert kinds == ["export", *["reference"] * 3, *["run"] * 4]


@pytest.mark.long
def test_the_tokenizer_travels_with_the_pte(first, tiny):
    shutil.copytree(Path(first.cell("native")["pte"]["path"]).parent, tiny.folder / "shipped")
    shutil.copy(tiny.folder / "m.lock", tiny.folder / "given.lock")
    tiny.write("given.yaml", manifest({"native": asking("a bird")}, "shipped/tiny_fp32.pte"))
    cell = tiny.matrix(manifest="given.yaml").passed("given")
    assert cell["generation"]["tokens"] == expected("a bird")
    assert (cell["max_error"], cell["generation"]["eager_tokens"]) == (None, None)


@pytest.mark.long
def test_weights_that_are_not_those_locked_are_refused(first, tiny, hub, tmp_path):
    hub.publish("acme/other", stand_in.llama_files() | {"model.safetensors": b"other weights"})
    hub.spoilt.add("model.safetensors")
    shutil.copy(tiny.folder / "m.lock", tiny.folder / "spoilt.lock")
    tiny.write("spoilt.yaml", manifest({"native": asking()}, MODEL.replace("tiny", "other")))
    try:
        cell = tiny.matrix(manifest="spoilt.yaml").cell("native")
    finally:
        hub.spoilt.clear()
    assert cell["status"] == "error" and "model.safetensors: a copy was refused" in cell["reason"]


@pytest.mark.long
def test_a_pt2_with_keyword_arguments_is_a_model(first):
    assert first.passed("mlp")["max_error"] < 1e-5


@pytest.mark.long
def test_a_quantized_model_is_judged_on_its_logits_and_not_on_its_text(tiny):
    for name, data in stand_in.llama_files().items():
        tiny.write(f"weights/{name}", data)
    int4 = "backend: xnnpack, precision: int4"
    exports = f"int4: {{{int4}, tolerance: 0.5}}, strict: {{{int4}, tolerance: 0.01}}"
    tiny.write("int4.yaml", manifest({"native": asking(count=32)}, MODEL.replace("hf:acme/tiny", "weights"), exports))
    outcome = tiny.matrix("--jobs=1", manifest="int4.yaml")
    said = outcome.passed("int4")["generation"]
    assert said["tokens"] != said["eager_tokens"] == expected(count=32)
    assert sum(map(int.__eq__, said["tokens"], said["eager_tokens"])) < said["agreeing"] < 32
    assert "fed the eager model's tokens, a logit is off by" in outcome.failed("strict")["reason"]


WAYS_TO_FEED = """
import torch

class Summing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.out = torch.nn.Embedding(64, 16), torch.nn.Linear(16, 64)
        self.register_buffer("seen", torch.zeros(32, 16))

    def forward(self, tokens, positions=None):
        if positions is None:
            return self.out(self.words(tokens).cumsum(1).sin())
        self.seen[positions] = self.words(tokens[0])
        return self.out(((torch.arange(32) <= positions[:, None]).float() @ self.seen).sin())

def uncached(): return Summing(), (torch.tensor([[1, 2]], dtype=torch.int32),)
def chunked(): return Summing(), (torch.tensor([[1, 2]]), torch.tensor([0, 1]))
def no_tokens(): return torch.nn.Linear(2, 2), (torch.randn(2),)
"""


@pytest.mark.long
def test_a_prompt_goes_in_as_the_model_takes_it_on_phones_and_boards_too(tiny, phone, board):
    tiny.write("ways.py", WAYS_TO_FEED)
    tiny.write("tokenizer.json", stand_in.llama_files()["tokenizer.json"])
    models = {
        "uncached": "uncached, dynamic: {n: {axes: {tokens: 1}, max: 16}}",
        "chunked": "chunked, dynamic: {n: {axes: {tokens: 1, positions: 0}, max: 3}}",
        "fixed": "chunked",
        "other": "no_tokens",
    }
    specs = (f"{name}: {{tokenizer: tokenizer.json, source: ways.py:{rest}}}" for name, rest in models.items())
    targets = {"phone": "adb", "board": "{kind: ssh, host: board}"}
    experiments = {name: asking(where=f"preset: {NATIVE}, target: {each}, runs: 1") for name, each in targets.items()}
    tiny.write("ways.yaml", manifest(experiments, "@").replace("tiny: @", ", ".join(specs)))
    outcome = tiny.matrix("--jobs=1", manifest="ways.yaml")
    for target in targets:
        uncached, chunked = (outcome.passed(name, target)["generation"] for name in ("uncached", "chunked"))
        assert uncached["tokens"] == chunked["tokens"] == chunked["eager_tokens"] and len(set(chunked["tokens"])) > 2
        assert chunked["tokens_per_second"] > 0
        assert "only in the shape [1, 2]" in outcome.failed("fixed", target)["reason"]
        assert "does not take tokens" in outcome.failed("other", target)["reason"]


@pytest.mark.long
def test_export_llm_takes_the_hubs_weights_and_refuses_a_group_that_skips_a_layer(tiny):
    exports = (
        "fp32: {backend: xnnpack}, int4: {backend: xnnpack, precision: int4}, "
        "wide: {backend: xnnpack, precision: int4, group_size: 64}"
    )
    experiments = {"native": asking(), "call": f"preset: {NATIVE}, target: container, runs: 1, exports: fp32"}
    tiny.write("llm.yaml", manifest(experiments, "{source: export_llm.yaml, weights: hf:acme/tiny}", exports))
    outcome = tiny.matrix("--jobs=1", manifest="llm.yaml")
    fp32, int4 = outcome.passed("fp32", "native"), outcome.passed("int4")
    assert fp32["generation"]["tokens"] == expected()
    assert outcome.passed("call")["max_error"] < 1e-4
    assert int4["pte"]["size"] < fp32["pte"]["size"] - 100_000 and int4["max_error"] > 0.01
    assert "would leave layers.0.feed_forward.w2 unquantized" in outcome.failed("wide")["reason"]


LOCAL = "{source: net.py:build, tokenizer: tokenizer.json}"


@pytest.mark.parametrize(
    ("changes", "experiment", "said"),
    [
        ({"model": "net.py:build"}, asking(), "model 'tiny' has no tokenizer"),
        ({"model": "{source: net.py:build, tokenizer: absent.json}"}, asking(), "no such tokenizer"),
        ({"model": "{source: net.py:build, tokenizer: net.py}"}, asking(), "is no tokenizer.json"),
        ({}, asking(where="preset: python, target: container"), "preset 'python' has no runner that takes a `prompt`"),
        ({}, asking(where="target: export"), "target 'export' has no runner that takes a `prompt`"),
        ({}, asking(count=0), "max_new_tokens"),
        ({}, asking("''"), "prompt"),
        ({}, f"preset: {NATIVE}, target: container, max_new_tokens: 4", "`max_new_tokens` needs a `prompt`"),
    ],
)
def test_a_prompt_that_cannot_be_answered_is_refused_before_any_work(project, changes, experiment, said):
    project.write("tokenizer.json", stand_in.llama_files()["tokenizer.json"])
    with pytest.raises(InputError, match=rf"m\.yaml:\d+: .*{said}"):
        workflows.plan(project.manifest(manifest({"e": experiment}, **{"model": LOCAL} | changes)))


@pytest.mark.parametrize(
    ("config", "export", "said"),
    [
        ({"base": {}}, "", "names no base.checkpoint"),
        ({"defaults": ["other"]}, "", "defaults cannot be used"),
        ({"backend": {"coreml": {"enabled": True}}}, "", "backend 'coreml' cannot be used"),
        ({"model": {"use_sdpa_with_kv_cache": True}}, "", "use_sdpa_with_kv_cache needs kernels that the SDK"),
        ({"quantization": {"qmode": "8da4w"}}, "", "sets quantization.qmode to 8da4w, and this export is fp32"),
        ({"quantization": {"group_size": 64}}, "precision: int4, group_size: 32", "in groups of 32"),
        ({"model": {"dtype_override": "fp32"}}, "precision: fp16", "to fp32, and this export is fp16"),
        ({"backend": {"xnnpack": {"enabled": False}}}, "", "to false, and this export is for xnnpack"),
        ({}, "precision: int8", "no calibrated int8"),
        ({}, "bundle: true", "takes no `bundle`"),
    ],
)
def test_a_config_of_export_llm_that_cannot_work_is_refused_by_name(project, config, export, said):
    project.write("llm.yaml", json.dumps({"base": {"checkpoint": "llama.pth"}} | config))
    text = manifest({"e": f"preset: {NATIVE}, target: container"}, "llm.yaml", f"x: {{backend: xnnpack, {export}}}")
    with pytest.raises(InputError, match=rf"\.yaml:\d+: .*{re.escape(said)}"):
        workflows.plan(project.manifest(text))
