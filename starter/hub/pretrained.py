"""Loads a model of transformers from a folder, and divides its samples."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import torch
import transformers
from torch import nn
from torch.nn.utils import parametrize
from transformers.pytorch_utils import Conv1D

T = TypeVar("T")

MOST_SAMPLES = 64  # Of each half. Every evaluation sample takes one process of the runner.
# Checkpoints often lack these, and no output that we return depends on them.
UNUSED = ("pooler.", "masked_spec_embed", "mask_token")


def config_of(weights: Path, remote_code: bool) -> transformers.PreTrainedConfig:
    written = json.loads((weights / "config.json").read_bytes())
    kind = written.get("model_type")
    if kind not in transformers.CONFIG_MAPPING and not (remote_code and "auto_map" in written):
        remedy = "Name a version that has it in the model's `packages`."
        if "auto_map" in written:
            remedy = "The repository has its own code for it. To run that, set `trust_remote_code: true`."
        raise ValueError(f"transformers {transformers.__version__} has no architecture '{kind}'. {remedy}")
    return transformers.AutoConfig.from_pretrained(weights, trust_remote_code=remote_code)


def load(weights: Path, head: type | None, remote_code: bool) -> nn.Module:
    """`head` is a class such as AutoModelForCTC. Without one, this gives the body, or only its encoder."""
    config = config_of(weights, remote_code)
    own = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
    if remote_code and "AutoModel" in getattr(config, "auto_map", ()):
        own = transformers.AutoModel
    whole, report = (head or own).from_pretrained(
        weights,
        config=config,
        dtype=torch.float32,
        attn_implementation="eager",  # Plain matrix products, which a delegate takes.
        trust_remote_code=remote_code,
        output_loading_info=True,
    )
    model = whole
    if not head:
        model = whole.get_encoder() if config.is_encoder_decoder else whole.base_model
    needed = {id(parameter) for parameter in model.parameters()}
    absent = [
        name
        for name, parameter in whole.named_parameters()
        if name in report["missing_keys"] and id(parameter) in needed and not any(part in name for part in UNUSED)
    ]
    if absent:
        raise ValueError(f"the checkpoint has no {absent[0]}, so it was not trained for this `task`")
    model.config.use_cache = False
    simplify(model)
    return model.eval()


def simplify(model: nn.Module) -> None:
    """Afterwards it computes the same, with layers that quantizers and delegates know."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):  # GPT-2's linear layer, with its weight transposed.
            linear = nn.Linear(*layer.weight.shape, device="meta")
            linear.weight = nn.Parameter(layer.weight.T.contiguous())
            linear.bias = layer.bias
            model.set_submodule(name, linear)
        elif parametrize.is_parametrized(layer, "weight"):  # Else each call would work the weight out again.
            parametrize.remove_parametrizations(layer, "weight")


def halves(samples: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """For calibration and for evaluation. Both are spread over all the samples, and they share none."""
    distinct = list(dict.fromkeys(samples))
    if len(distinct) < 2:
        raise ValueError("`data` needs at least two different samples: one to calibrate on, and one to evaluate on")
    count = min(len(distinct), 2 * MOST_SAMPLES)
    spread = [distinct[index * len(distinct) // count] for index in range(count)]
    return spread[0::2], spread[1::2]


def lines_of(files: Sequence[str | Path]) -> list[str]:
    """Without the empty ones."""
    lines = []
    for file in files:
        try:
            text = Path(file).read_text("utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise ValueError(f"{file} is not UTF-8 text. Save it in that encoding")
        lines += filter(None, map(str.strip, text.split("\n")))
    return lines
