"""The tasks that a model of the hub can have, and which of them its own files say that it has."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InputError, suggest
from orchestrator.manifest import assets
from orchestrator.manifest.assets import Hub
from orchestrator.manifest.document import Refusal

AUTO = "auto"
CONFIG = "config.json"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
SETTINGS = (CONFIG, *_PROCESSORS)
_BY_HAND = "Write a function that builds it, and give that the model's `weights`."
_TOKENIZERS = re.compile(r"tokenizer\.json|vocab\.(txt|json)|[^/]+\.model")
# In the order of preference, since a repository often holds its weights several times over.
_WEIGHTS = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")
_BESIDE_WEIGHTS = r"[^/]+\.(json|txt|model|codes|spm|tiktoken)"
_READ: dict[str, type] = {"architectures": list, "id2label": dict}
_SENTENCE_STEP = r"\d+_\w+/"


@dataclass(frozen=True)
class Kind:
    """What a model takes. `features` is the task of such a model with no head."""

    name: str
    suffixes: tuple[str, ...]
    features: str


TEXT = Kind("text", (".txt", ".tsv"), "feature-extraction")
IMAGE = Kind("image", (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"), "image-feature-extraction")
AUDIO = Kind("audio", (".wav", ".flac", ".ogg", ".mp3"), "audio-feature-extraction")
KINDS = (TEXT, IMAGE, AUDIO)


@dataclass(frozen=True)
class Task:
    """`heads` are the endings of its architectures' names. `metric` is a function of starter/hub/scores.py.

    `length` is the default for the manifest's key, and None where that does not apply. One that `generates` is scored
    on the tokens that follow a prompt.
    """

    name: str
    kind: Kind
    metric: str
    heads: tuple[str, ...] = ()
    length: int | None = None
    generates: bool = False


TASKS = {
    task.name: task
    for task in (
        Task(TEXT.features, TEXT, "cosine", length=32),
        Task("text-classification", TEXT, "top_class_agreement", ("ForSequenceClassification",), 32),
        Task("text-ranking", TEXT, "rank_agreement", ("ForSequenceClassification",), 64),
        Task("token-classification", TEXT, "token_agreement", ("ForTokenClassification",), 32),
        Task("question-answering", TEXT, "answer_agreement", ("ForQuestionAnswering",), 64),
        Task("fill-mask", TEXT, "token_agreement", ("ForMaskedLM", "WithLMHeadModel"), 32),
        Task("text-generation", TEXT, "token_agreement", ("ForCausalLM", "LMHeadModel"), 128, generates=True),
        Task(IMAGE.features, IMAGE, "cosine"),
        Task(
            "image-classification",
            IMAGE,
            "top_class_agreement",
            ("ForImageClassification", "ForImageClassificationWithTeacher"),
        ),
        Task("object-detection", IMAGE, "top_class_agreement", ("ForObjectDetection",)),
        Task(AUDIO.features, AUDIO, "cosine", length=2),
        Task("automatic-speech-recognition", AUDIO, "token_agreement", ("ForCTC",), 2),
        Task(
            "audio-classification",
            AUDIO,
            "top_class_agreement",
            ("ForAudioClassification", "ForSequenceClassification"),
            2,
        ),
    )
}
_OF_A_LANGUAGE_MODEL = ("fill-mask", "text-generation")
# Other names that the hub's pages show.
_ALIASES = {"sentence-similarity": TEXT.features, "zero-shot-classification": "text-classification"}


@dataclass(frozen=True)
class Choice:
    """What a model of the hub runs as. The lock holds it."""

    task: Task
    is_encoder_only: bool = False


def name(typed: str) -> str:
    plain = typed.strip().lower().replace("_", "-")
    if (found := _ALIASES.get(plain, plain)) not in TASKS:
        raise Refusal(f"there is no task '{typed}'", suggest(plain, TASKS))
    return found


def files_of(hub: Hub, offered: Collection[str]) -> list[str]:
    """Those of a repository that are needed to load and to feed its model."""

    def matching(pattern: str) -> list[str]:
        return [file for file in offered if re.fullmatch(pattern, file) and not file.startswith(".")]

    def weights(folder: str) -> list[str]:
        return next(filter(None, (matching(folder + pattern) for pattern in _WEIGHTS)), [])

    if CONFIG not in offered or not weights(""):
        lacking = "model.safetensors or pytorch_model.bin" if CONFIG in offered else CONFIG
        remedy = f"Name the repository that has it for transformers or timm. {assets.holds(sorted(offered))}"
        raise InputError(f"{hub.repository} is not supported: it has no {lacking}", remedy, hub.at)
    code = matching(r"[^/]+\.py") if hub.with_code else []
    steps = [*matching(_SENTENCE_STEP + re.escape(CONFIG)), *weights(_SENTENCE_STEP)]
    return sorted([*weights(""), *matching(_BESIDE_WEIGHTS), *steps, *code])


def choose(hub: Hub, files: Collection[str], settings: Mapping[str, bytes]) -> Choice:
    """`settings` holds those of its `files` that are SETTINGS. A model that cannot run is refused."""
    config = _parsed(hub, CONFIG, settings[CONFIG])
    processor = next((_parsed(hub, file, settings[file]) for file in _PROCESSORS if file in settings), {})
    if reason := _obstacle(config):
        raise InputError(f"{hub.repository} is not supported: {reason}", _BY_HAND, hub.at)
    kind = _kind(hub, files, config, processor)
    architecture = str(next(iter(config.get("architectures") or ()), ""))
    heads = [task for task in TASKS.values() if task.kind == kind and architecture.endswith(task.heads)]
    if config.get("is_encoder_decoder"):  # The older name of T5's class ends as those of language models do.
        heads = [task for task in heads if task.name not in _OF_A_LANGUAGE_MODEL]
    if _is_timm(config):
        heads = [TASKS["image-classification"]] if config.get("num_classes") != 0 else []
    features = Choice(TASKS[kind.features], bool(config.get("is_encoder_decoder")))
    if hub.task == AUTO:
        if heads and not (heads[0].name in _OF_A_LANGUAGE_MODEL and "modules.json" in files):
            has_one_label = config.get("num_labels", len(config.get("id2label") or ())) == 1
            ranks = has_one_label and heads[0].name == "text-classification"
            return Choice(TASKS["text-ranking"] if ranks else heads[0])
        if heads or "modules.json" in files or _has_no_head_to_lose(architecture):
            return features
        remedy = f"`task: {kind.features}` runs it without its head. For the whole model, write a function of your own."
        raise InputError(f"{hub.repository} is not supported: no task has the head of {architecture}", remedy, hub.at)
    asked = TASKS[hub.task]
    is_transcriber = asked.heads == ("ForCTC",) and kind is AUDIO and features.is_encoder_only
    if asked.name in (TEXT.features, kind.features) or is_transcriber:
        return features
    # Such a checkpoint holds this head among others.
    if asked in heads or (asked.name == "fill-mask" and kind is TEXT and architecture.endswith("ForPreTraining")):
        return Choice(asked)
    remedy = f"Remove `task`, or use {' or '.join([*(task.name for task in heads), kind.features])}."
    raise InputError(f"{hub.repository} has no head for the task {asked.name}", remedy, hub.at)


def _parsed(hub: Hub, file: str, content: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(content), dict):
            return parsed
    raise InputError(f"the {file} of {hub.repository} is no JSON object", "Name another revision or model.", hub.at)


def _is_timm(config: Mapping[str, Any]) -> bool:
    return "architecture" in config and "model_type" not in config


def _has_no_head_to_lose(architecture: str) -> bool:
    return not re.search(r"For(?!PreTraining|ConditionalGeneration|SpeechSeq2Seq)[A-Z]", architecture)


def _obstacle(config: Mapping[str, Any]) -> str | None:
    is_odd = any(not isinstance(config.get(key) or kind(), kind) for key, kind in _READ.items())
    if is_odd or ("model_type" not in config and not _is_timm(config)):
        return f"its {CONFIG} is not one of transformers or timm"
    if "text_config" in config and ("vision_config" in config or "audio_config" in config):
        return "it takes several kinds of input at once"
    if config.get("quantization_config") or config.get("quantization"):
        return "its weights are stored quantized"
    return None


def _kind(hub: Hub, files: Collection[str], config: Mapping[str, Any], processor: Mapping[str, Any]) -> Kind:
    if "sampling_rate" in processor or "audio_processor" in processor or "feature_extractor" in processor:
        return AUDIO
    if _is_timm(config) or processor:
        return IMAGE
    if any(map(_TOKENIZERS.fullmatch, files)):
        return TEXT
    message = f"{hub.repository} is not supported: it has no tokenizer or {_PROCESSORS[0]}, so its inputs are unknown"
    raise InputError(message, _BY_HAND, hub.at)
