"""A causal language model of transformers, with a KV cache. It takes one token and its position."""

import copy
from collections.abc import Iterator
from pathlib import Path

import pretrained
import torch
import transformers
from sentences import PASSAGES
from torch import Tensor, nn
from transformers.cache_utils import Cache, StaticLayer

LENGTH = 128  # Tokens that the cache holds: the prompt and all that is generated.
DATA = []  # Text files to calibrate on. Without any, built-in sentences are used.
REMOTE_CODE = False


class Decoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        # A full layer serves for a sliding window too, since the mask applies the window.
        layers = transformers.StaticCache(config=model.config, max_cache_len=LENGTH).layers
        if not all(isinstance(layer, StaticLayer) for layer in layers):
            raise ValueError(f"{type(model).__name__} keeps other state than keys and values, which is not supported")
        self.layers = [StaticLayer(LENGTH) for _ in layers]
        # The layers learn their shapes in the first call.
        model(input_ids=torch.tensor([[0]]), cache=Cache(layers=self.layers), use_cache=True)
        for index, layer in enumerate(self.layers):
            if not layer.is_initialized:
                raise ValueError(f"{type(model).__name__} does not use a KV cache, which is not supported")
            self.register_buffer(f"keys_{index}", torch.zeros_like(layer.keys), persistent=False)
            self.register_buffer(f"values_{index}", torch.zeros_like(layer.values), persistent=False)

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        """The logits of the token that comes after this one."""
        layers = [copy.copy(layer) for layer in self.layers]
        for index, layer in enumerate(layers):
            layer.keys = getattr(self, f"keys_{index}")
            layer.values = getattr(self, f"values_{index}")
            layer.cumulative_length = position[0].clone()
        return self.model(input_ids=token, cache=Cache(layers=layers), use_cache=True).logits[:, -1]


def check_cache(decoder: Decoder, calls: list[tuple[Tensor, Tensor]]) -> None:
    """Every export is compared with `decoder`, so that must first agree with the stock model."""
    expected = decoder.model(input_ids=torch.cat([token for token, _ in calls], 1), use_cache=False).logits[0]
    found = torch.cat([decoder(*call) for call in calls])
    for buffer in decoder.buffers(recurse=False):
        buffer.zero_()
    if (found - expected).abs().max() > 1e-3 * expected.abs().max():
        raise ValueError(f"{type(decoder.model).__name__} gives other logits with a static cache than without one")


@torch.no_grad()
def build(weights: Path) -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    model = pretrained.load(weights, transformers.AutoModelForCausalLM, REMOTE_CODE)
    if (most := getattr(model.config, "max_position_embeddings", LENGTH)) < LENGTH:
        raise ValueError(f"`length` is {LENGTH}, and this model takes {most} tokens at most")
    decoder = Decoder(model)
    calls = list(calibration(weights))
    check_cache(decoder, calls[:4])
    return decoder, calls[0]


def calibration(weights: Path) -> Iterator[tuple[Tensor, Tensor]]:
    """The start of the text, token by token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights, trust_remote_code=REMOTE_CODE)
    lines = pretrained.lines_of(DATA) if DATA else list(PASSAGES.values())
    if not lines:
        raise ValueError("`data` holds no text")
    tokens = tokenizer("\n".join(lines[:LENGTH]), truncation=True, max_length=LENGTH)["input_ids"]
    for position, token in enumerate(tokens):
        yield torch.tensor([[token]]), torch.tensor([position])
