"""A text encoder of transformers, with its head. It takes the tokens of one text, padded on the right."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pretrained
import torch
import transformers
from safetensors.torch import load_file
from sentences import PASSAGES
from torch import Tensor, nn

TASK = "feature-extraction"
LENGTH = 32  # Tokens. A longer text is cut.
DATA = []  # Files with one text a line, or two with a tab between. Without any, built-in sentences are used.
REMOTE_CODE = False

HEADS = {
    "text-classification": transformers.AutoModelForSequenceClassification,
    "text-ranking": transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
    "fill-mask": transformers.AutoModelForMaskedLM,
}
NEVER = -1e4  # The logit of an answer in the padding.


class TextModel(nn.Module):
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.model = pretrained.load(weights, HEADS.get(TASK), REMOTE_CODE)
        self.sentence = None
        if TASK == "feature-extraction" and (weights / "modules.json").exists():
            self.sentence = SentenceEmbedding(weights)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids
        if hasattr(self.model, "classification_head") and self.model.config.is_encoder_decoder:
            # BART's own head searches for the last token, with a shape that depends on the text.
            states = self.model.base_model(**inputs).last_hidden_state
            return self.model.classification_head(last_token(states, attention_mask))
        outputs = self.model(**inputs)
        is_padding = attention_mask == 0
        if TASK in ("text-classification", "text-ranking"):
            return outputs.logits
        if TASK == "question-answering":
            start = outputs.start_logits.masked_fill(is_padding, NEVER)
            return start, outputs.end_logits.masked_fill(is_padding, NEVER)
        if self.sentence:
            return self.sentence(outputs[0], attention_mask)
        return outputs[0] * attention_mask[..., None].to(outputs[0].dtype)  # No delegate takes `masked_fill`.


class SentenceEmbedding(nn.Module):
    """The steps that a model of sentence-transformers lists after its encoder."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.pooling = "mean"
        self.dense = nn.Sequential()
        self.normalizes = False
        for step in json.loads((weights / "modules.json").read_bytes()):
            kind = step["type"].rpartition(".")[2]
            if kind == "Pooling":
                self.pooling = pooling_of(weights / step["path"])
            elif kind == "Dense" and not self.normalizes:
                self.dense.extend(dense_of(weights / step["path"]))
            elif kind == "Normalize":
                self.normalizes = True
            elif kind != "Transformer":
                raise ValueError(f"the step {step['type']} of its modules.json is not supported")

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        is_padding = (attention_mask == 0)[..., None]
        if self.pooling == "cls":
            pooled = states[:, 0]
        elif self.pooling == "lasttoken":
            pooled = last_token(states, attention_mask)
        elif self.pooling == "max":
            pooled = states.masked_fill(is_padding, NEVER).amax(1)
        else:
            pooled = states.masked_fill(is_padding, 0).sum(1) / attention_mask.sum(1, keepdim=True).float()
        embedding = self.dense(pooled)
        return nn.functional.normalize(embedding, dim=-1) if self.normalizes else embedding


def pooling_of(folder: Path) -> str:
    config = json.loads((folder / "config.json").read_bytes())
    flags = [key.removeprefix("pooling_mode_") for key, value in config.items() if "_mode_" in key and value]
    mode = config.get("pooling_mode") or "+".join(flag.removesuffix("_tokens").removesuffix("_token") for flag in flags)
    if mode not in ("mean", "cls", "max", "lasttoken"):
        raise ValueError(f"the pooling '{mode}' is not supported")
    return mode


def dense_of(folder: Path) -> list[nn.Module]:
    config = json.loads((folder / "config.json").read_bytes())
    linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
    safe = folder / "model.safetensors"
    state = load_file(safe) if safe.exists() else torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)
    linear.load_state_dict({name.removeprefix("linear."): value for name, value in state.items()})
    return [linear, getattr(nn, config["activation_function"].rpartition(".")[2])()]


def last_token(states: Tensor, attention_mask: Tensor) -> Tensor:
    return states[torch.arange(states.shape[0]), attention_mask.sum(1) - 1]


def samples(weights: Path, half: int) -> Iterator[tuple[Tensor, ...]]:
    config = pretrained.config_of(weights, REMOTE_CODE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights, trust_remote_code=REMOTE_CODE, padding_side="right")
    if tokenizer.model_max_length < LENGTH:
        raise ValueError(f"`length` is {LENGTH}, and this model takes {tokenizer.model_max_length} tokens at most")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    names = ["input_ids", "attention_mask"]
    if getattr(config, "type_vocab_size", 0) > 1 and "token_type_ids" in tokenizer.model_input_names:
        names.append("token_type_ids")
    for line in pretrained.halves(lines(config))[half]:
        texts = line.split("\t", 1)
        if TASK == "question-answering" and len(texts) < 2:
            raise ValueError("each line of `data` must be a question, a tab and a passage")
        encoded = tokenizer(*texts, padding="max_length", truncation=True, max_length=LENGTH, return_tensors="pt")
        if TASK == "fill-mask" and tokenizer.mask_token not in line:  # One token in seven, as in training.
            encoded["input_ids"][0, 2 : int(encoded["attention_mask"].sum()) - 1 : 7] = tokenizer.mask_token_id
        yield tuple(encoded[name] for name in names)


def lines(config: transformers.PreTrainedConfig) -> Sequence[str]:
    if DATA:
        return pretrained.lines_of(DATA)
    is_inference = any(label.lower() == "entailment" for label in config.id2label.values())
    if TASK in ("question-answering", "text-ranking") or is_inference:
        return [f"{question}\t{passage}" for question, passage in PASSAGES.items()]
    return list(PASSAGES.values())


def build(weights: Path) -> tuple[nn.Module, tuple[Tensor, ...]]:
    example = next(calibration(weights))
    return TextModel(weights), example


def calibration(weights: Path) -> Iterator[tuple[Tensor, ...]]:
    return samples(weights, 0)


def evaluation(weights: Path) -> Iterator[tuple[Tensor, ...]]:
    return samples(weights, 1)
