"""How close a runner's outputs are to the eager model's. Each list has one entry a sample, and 1 is the best score."""

import itertools

import torch
from torch import Tensor

Output = Tensor | tuple[Tensor, ...]


def cosine(outputs: list[Output], expected: list[Output]) -> float:
    """That of the worst sample."""
    pairs = [(got.flatten().double(), wanted.flatten().double()) for got, wanted in _pairs(outputs, expected)]
    return min(torch.cosine_similarity(*pair, dim=0).clamp(max=1).item() for pair in pairs)


def top_class_agreement(outputs: list[Output], expected: list[Output]) -> float:
    """The share of samples, or of a detector's boxes, that get the same class."""
    return _mean([_classes(got) == _classes(wanted) for got, wanted in _pairs(outputs, expected)])


def token_agreement(outputs: list[Output], expected: list[Output]) -> float:
    """The share of tokens, or of audio frames, that get the same class. Padding is all zeros, and does not count."""
    return _mean([(_classes(got) == _classes(wanted))[wanted.any(-1)] for got, wanted in _pairs(outputs, expected)])


def answer_agreement(outputs: list[Output], expected: list[Output]) -> float:
    """The share of answers that have the same start and the same end."""
    starts = _pairs(outputs, expected, 0)
    ends = _pairs(outputs, expected, 1)
    same = [[got.argmax() == wanted.argmax() for got, wanted in answer] for answer in zip(starts, ends, strict=True)]
    return _mean([start & end for start, end in same])


def rank_agreement(outputs: list[Output], expected: list[Output]) -> float:
    """The share of pairs of samples that are ranked in the same order."""
    pairs = list(itertools.combinations(_pairs(outputs, expected), 2))
    if not pairs:
        raise ValueError("a ranking needs two evaluation samples, so give `data` at least four lines")
    return _mean([(one[0] - other[0]).sign() == (one[1] - other[1]).sign() for one, other in pairs])


def _pairs(outputs: list[Output], expected: list[Output], index: int = 0) -> list[tuple[Tensor, Tensor]]:
    """Of a model with several outputs, the one at `index`."""

    def chosen(sample: Output) -> Tensor:
        return sample[index] if isinstance(sample, tuple) else sample

    pairs = list(zip(map(chosen, outputs), map(chosen, expected), strict=True))
    if any(got.shape != getattr(wanted, "shape", None) for got, wanted in pairs):
        raise ValueError("these samples have labels, so the model needs a `metric` of your own")
    return pairs


def _classes(logits: Tensor) -> Tensor:
    """A single logit answers yes or no."""
    return logits.argmax(-1) if logits.shape[-1] > 1 else logits[..., 0] > 0


def _mean(matches: list[Tensor]) -> float:
    return torch.cat([match.flatten() for match in matches]).double().mean().item()
