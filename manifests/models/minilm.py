"""all-MiniLM-L6-v2 as transformers has it, and again after following its first two hints."""

from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoModel, AutoTokenizer

LENGTH = 32


class Stock(nn.Module):
    def __init__(self, weights: Path, **options: str) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(weights, add_pooling_layer=False, **options)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.bert(tokens, attention_mask=mask).last_hidden_state


class Mended(Stock):
    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """The mask is made once, in floats. transformers hands one of four dimensions to each layer as it is."""
        return super().forward(tokens, (mask.float().view(1, 1, 1, -1) - 1.0) * 1e4)


def attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float, **__: object
) -> tuple[Tensor, None]:
    """With a batch of one, the heads are the first of three dimensions."""
    heads = query.shape[1:]
    scores = torch.bmm(query.view(heads), key.view(heads).transpose(1, 2)) * scaling + mask.view(1, 1, -1)
    return torch.bmm(scores.softmax(-1), value.view(heads)).view(query.shape).transpose(1, 2), None


def _example(weights: Path) -> tuple[Tensor, Tensor]:
    text = "The last ferry leaves at dusk, unless the wind keeps it in the harbour."
    encoded = AutoTokenizer.from_pretrained(weights)(text, padding="max_length", max_length=LENGTH, return_tensors="pt")
    return encoded["input_ids"], encoded["attention_mask"]


def stock(weights: Path) -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    return Stock(weights), _example(weights)


def mended(weights: Path) -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    AttentionInterface.register("bmm", attention)
    model = Mended(weights, attn_implementation="bmm")
    example = _example(weights)
    torch.testing.assert_close(model(*example), Stock(weights)(*example), atol=1e-4, rtol=0)
    return model, example
