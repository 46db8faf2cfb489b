"""A model that is one line: how its task is chosen, what is refused, and that it runs."""

import dataclasses
import json
import re
import shutil

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from orchestrator.manifest import hub_tasks
from orchestrator.manifest.assets import Hub
from orchestrator.pins import lockfile
from tests.hub import CONFIG, WORDS, llama_files, llama_greedy, serving
from tests.support import NATIVE, REPO

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
TEXT = {"tokenizer.json": b"{}"}
IMAGE = {"preprocessor_config.json": b'{"size": 224}'}
AUDIO = {"preprocessor_config.json": b'{"sampling_rate": 16000}', "vocab.json": b"{}"}
SENTENCES = TEXT | {"modules.json": b"[]"}


def repository(architecture, beside=TEXT, **config):
    config = {"model_type": "some", "architectures": [architecture], **config}
    return {"config.json": json.dumps(config).encode(), "model.safetensors": b"weights", **beside}


TIMM = {"config.json": b'{"architecture": "resnet18", "num_classes": 10}', "model.safetensors": b""}


def write(project, model, experiment=""):
    return project.write(
        "m.yaml",
        f"""\
        revisions: [v1.5.1]
        models:
          net: {model}
        exports: {{fp32: {{backend: xnnpack}}}}
        experiments: {{native: {{preset: {NATIVE}, target: container, runs: 1, warmup: 0{experiment}}}}}
        """,
    )


def chosen(files, task="auto"):
    hub = Hub("acme/net", "main", (), task=task)
    return hub_tasks.choose(hub, hub_tasks.files_of(hub, files), files)


@pytest.mark.parametrize(
    ("files", "asked", "task", "is_encoder_only"),
    [
        (repository("BertModel"), "auto", "feature-extraction", False),
        (repository("MPNetForMaskedLM", SENTENCES), "auto", "feature-extraction", False),
        (repository("RobertaForMaskedLM"), "auto", "fill-mask", False),
        (repository("RobertaForMaskedLM"), "feature-extraction", "feature-extraction", False),
        (repository("BertForSequenceClassification", id2label={0: "a", 1: "b"}), "auto", "text-classification", False),
        (repository("BertForSequenceClassification", SENTENCES, id2label={0: "a"}), "auto", "text-ranking", False),
        (repository("BartForSequenceClassification", is_encoder_decoder=True), "auto", "text-classification", False),
        (repository("BertForTokenClassification"), "auto", "token-classification", False),
        (repository("BertForQuestionAnswering"), "auto", "question-answering", False),
        (repository("GPT2LMHeadModel", id2label={0: "a"}), "auto", "text-generation", False),
        (repository("T5ForConditionalGeneration", is_encoder_decoder=True), "auto", "feature-extraction", True),
        (repository("T5WithLMHeadModel", is_encoder_decoder=True), "auto", "feature-extraction", True),
        (TIMM, "auto", "image-classification", False),
        (TIMM, "feature-extraction", "image-feature-extraction", False),
        (repository("Dinov2Model", IMAGE), "auto", "image-feature-extraction", False),
        (repository("DetrForObjectDetection", IMAGE, is_encoder_decoder=True), "auto", "object-detection", False),
        (repository("Wav2Vec2ForCTC", AUDIO), "auto", "automatic-speech-recognition", False),
        (repository("HubertForSequenceClassification", AUDIO), "auto", "audio-classification", False),
        (
            repository("WhisperForConditionalGeneration", AUDIO, is_encoder_decoder=True),
            "automatic-speech-recognition",
            "audio-feature-extraction",
            True,
        ),
    ],
)
def test_the_task_follows_from_the_architecture_and_from_what_feeds_it(files, asked, task, is_encoder_only):
    assert chosen(files, asked) == hub_tasks.Choice(hub_tasks.TASKS[task], is_encoder_only)


@pytest.mark.parametrize(
    ("files", "asked", "said"),
    [
        ({"config.json": b"{}", "onnx/model.onnx": b""}, "auto", "no model.safetensors or pytorch_model.bin"),
        ({"model.safetensors": b""}, "auto", "has no config.json"),
        (TIMM | {"config.json": b"[1"}, "auto", "config.json of acme/net is no JSON object"),
        (TIMM | {"config.json": b'{"_class_name": "UNet"}'}, "auto", "not one of transformers or timm"),
        (repository("BertModel", id2label=3), "auto", "not one of transformers or timm"),
        (repository("CLIPModel", IMAGE, text_config={}, vision_config={}), "auto", "several kinds of input"),
        (repository("LlamaForCausalLM", quantization_config={"bits": 4}), "auto", "stored quantized"),
        (repository("PatchTSTModel", {}), "auto", "its inputs are unknown"),
        (repository("DPTForDepthEstimation", IMAGE), "auto", "no task has the head of DPTForDepthEstimation"),
        (repository("BertModel"), "text-classification", "no head for the task text-classification"),
        (repository("BertModel"), "image-feature-extraction", "no head for the task image-feature-extraction"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_its_cause(files, asked, said):
    with pytest.raises(InputError, match=said):
        chosen(files, asked)


def test_one_copy_of_the_weights_is_taken_and_code_only_when_it_is_trusted():
    needed = ["1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors", "config.json", "vocab.txt"]
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    others = ["pytorch_model.bin", "model.fp16.safetensors", "onnx/config.json", "README.md", "modeling.py"]
    hub = Hub("acme/net", "main", (), task="auto")
    assert set(hub_tasks.files_of(hub, [*needed, *shards, *others])) == {*needed, *shards}
    trusted = dataclasses.replace(hub, with_code=True)
    assert set(hub_tasks.files_of(trusted, [*needed, *others])) == {*needed, "pytorch_model.bin", "modeling.py"}


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("hf:acme/net/tree/main", "not the name of a model on the hub"),
        ("acme/net", "no such model file.*hf:OWNER/NAME"),
        ("{source: hf:acme/net, task: text-clasification}", "Did you mean 'text-classification'"),
        ("{source: hf:acme/net, weights: hf:acme/other}", "has its own `weights`"),
        ("{source: hf:acme/net, data: absent}", "'absent' has no text, image or audio file"),
        ("{source: hf:acme/net, data: ../outside.txt}", "outside.txt is not inside.*`root`"),
        ("{source: net.py:build, data: texts.txt}", "`data` is for a model of the hub"),
    ],
)
def test_bad_settings_are_refused_at_their_line_without_asking_the_hub(project, model, said):
    project.write("../outside.txt", "a\nb\n")
    with pytest.raises(InputError) as refused:
        workflows.plan(write(project, model))
    assert re.search(rf"m\.yaml:3: .*{said}", f"{refused.value} {refused.value.remedy}")


@pytest.fixture
def hub(project, registries, tmp_path):
    for name, version in {"timm": "1.0.32", "transformers": "5.27.1"}.items():
        registries.publish_wheel(name, version)
    for name in ("pillow", "protobuf", "sentencepiece", "soundfile", "soxr"):
        registries.publish_wheel(name, "1")
    with serving() as served:
        project.environment |= served.environment(tmp_path / "hf")
        yield served


def test_a_missing_gated_or_unsupported_model_gets_one_error_before_its_weights_are_fetched(project, hub):
    hub.publish("acme/gated", repository("BertModel"))
    hub.gated.add("acme/gated")
    hub.publish("acme/clip", repository("CLIPModel", IMAGE, text_config={}, vision_config={}))
    for name, said in {
        "absent": "the hub has no model acme/absent.*Check its name",
        "gated": "acme/gated is gated.*Accept its terms.*HF_TOKEN",
        "clip": "acme/clip is not supported: it takes several kinds of input.*Write a function",
    }.items():
        write(project, f"hf:acme/{name}")
        done = project.run("lock", "m.yaml")
        assert done.returncode == 2 and re.search(rf"m\.yaml:3: {said}", done.stderr, re.DOTALL), done.stderr
        assert "Traceback" not in done.stderr and not (project.folder / "m.lock").exists()
    assert "model.safetensors" not in hub.downloads


def test_the_lock_holds_the_task_so_that_planning_needs_neither_the_hub_nor_a_store(project, hub, monkeypatch):
    hub.publish("acme/net", repository("T5ForConditionalGeneration", is_encoder_decoder=True))
    path = write(project, "hf:acme/net")
    project.json("lock", "m.yaml")
    section = lockfile.read(project.folder / "m.lock").sections["any/hub/acme/net@main/auto"]
    assert (section.choice.task.name, section.choice.is_encoder_only) == ("feature-extraction", True)

    monkeypatch.setenv("ORCHESTRATOR_HOME", str(project.folder / "../empty"))
    assert [cell.cached for cell in workflows.plan(path, locked=True)] == [False]
    project.write("photos/cat.JPG", b"")
    with pytest.raises(InputError, match=r"m\.yaml:3: acme/net takes text files, and `data` has none"):
        workflows.plan(write(project, "{source: hf:acme/net, data: photos}"), locked=True)
    with pytest.raises(InputError, match="has a `prompt`, and the task of this model is feature-extraction"):
        workflows.plan(write(project, "hf:acme/net", ", prompt: Hello"), locked=True)


def test_init_writes_a_sound_project_for_the_models_task_and_overwrites_nothing(project, hub):
    hub.publish("acme/net", repository("BertForTokenClassification"))
    written = project.json("init", "new", "--model", "hf:acme/net")
    assert 'TASK = "token-classification"' in (project.folder / "new/model.py").read_text()
    assert "metric: scores.py:token_agreement" in (project.folder / "new/manifest.yaml").read_text()
    assert [cell.id for cell in workflows.plan(written["manifest"])] == ["v1.5.1/model/fp32/native/t1"]
    assert "model.safetensors" not in hub.downloads

    project.write("new/model.py", "mine")
    assert project.run("init", "new", "--model", "hf:acme/net").returncode == 2
    assert (project.folder / "new/model.py").read_text() == "mine"


def on_the_zoos_image(project, name="m.lock"):
    """Its packages are locked, and its model is not."""
    lock = lockfile.read(REPO / "manifests/zoo.lock")
    lock.sections = {key: section for key, section in lock.sections.items() if not section.choice}
    lockfile.write(project.folder / name, lock)
    return project


def test_minilm_runs_from_one_line(new_project):
    """It is downloaded from the real hub."""
    project = on_the_zoos_image(new_project("one line"))
    write(project, MINILM)
    cell = project.matrix().passed()
    assert (cell["check"], cell["score"]["name"], cell["score"]["samples"]) == ("full", "cosine", 8)
    assert cell["score"]["value"] > 0.99999 and 89e6 < cell["pte"]["size"] < 92e6
    assert any("only indicative" in note for note in cell["notes"])
    shutil.rmtree(project.folder)


@pytest.mark.pretrained
def test_stock_minilm_in_dynamic_int8_keeps_its_cosine_in_under_a_third_of_the_file(new_project):
    project = on_the_zoos_image(new_project("int8"))
    manifest = write(project, MINILM)
    dynamic = "exports: {int8: {backend: xnnpack, precision: int8-dynamic}, "
    project.write("m.yaml", manifest.read_text().replace("exports: {", dynamic))
    outcome = project.matrix()
    fp32, int8 = outcome.passed("fp32"), outcome.passed("int8")
    assert (int8["check"], int8["score"]["name"], int8["score"]["samples"]) == ("full", "cosine", 8)
    assert 0.99 <= int8["score"]["value"] < fp32["score"]["value"], "the score is that of the worst sample"
    assert int8["pte"]["size"] <= 0.3 * fp32["pte"]["size"]
    shutil.rmtree(project.folder)


@pytest.mark.pretrained
def test_data_is_split_and_init_writes_the_python_that_the_one_line_runs(new_project):
    project = on_the_zoos_image(new_project("own data"))
    lines = [f"Order {number} has not arrived in Malmö." for number in range(6)]
    project.write("my texts/a.txt", "\r\n\r\n".join([*lines, lines[0]]).encode("utf-8-sig"))
    project.write("my texts/._a.txt", b"\xff\0")
    write(project, f"{{source: {MINILM}, data: my texts}}")
    cell = project.matrix().passed()
    assert cell["score"]["samples"] == 3 and not any("indicative" in note for note in cell["notes"])

    project.json("init", "new", "--model", MINILM)
    on_the_zoos_image(project, "new/manifest.lock")
    edited = project.matrix(manifest="new/manifest.yaml").passed()
    assert (edited["pte"]["sha256"], edited["score"]["name"]) == (cell["pte"]["sha256"], "cosine")
    shutil.rmtree(project.folder)


OWN_CODE = b"""
import transformers

class OwnConfig(transformers.LlamaConfig):
    model_type = "own"

class OwnForCausalLM(transformers.LlamaForCausalLM):
    config_class = OwnConfig
"""


@pytest.mark.long
def test_a_language_model_with_its_own_code_runs_only_when_that_is_trusted(new_project, tmp_path):
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"}
    config = CONFIG | {"model_type": "own", "architectures": ["OwnForCausalLM"], "auto_map": classes}
    tokenizer = b'{"tokenizer_class": "PreTrainedTokenizerFast"}'
    files = {"config.json": json.dumps(config).encode(), "own.py": OWN_CODE, "tokenizer_config.json": tokenizer}
    project = on_the_zoos_image(new_project("own code"))
    prompt = ", prompt: the cat sat, max_new_tokens: 6"
    with serving() as hub:
        project.environment |= hub.environment(tmp_path / "hf")
        hub.publish("acme/own", llama_files() | files)
        write(project, "hf:acme/own", prompt)
        assert "set `trust_remote_code: true`" in project.matrix().failed()["reason"]
        assert "own.py" not in hub.downloads
        write(project, "{source: hf:acme/own, trust_remote_code: true, length: 16}", prompt)
        cell = project.matrix().passed()
    assert cell["generation"]["tokens"] == llama_greedy([*map(WORDS.index, ("the", "cat", "sat"))], 6)
    assert (cell["check"], cell["score"]["name"], cell["score"]["value"]) == ("full", "token_agreement", 1)
