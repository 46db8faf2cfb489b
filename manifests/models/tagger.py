"""A small sequence model, with data to calibrate and to evaluate it on."""

from collections.abc import Iterator

import torch
from torch import nn

WIDTH, CLASSES = 64, 8


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(WIDTH, 256), nn.ReLU(), nn.Linear(256, WIDTH), nn.ReLU())
        self.head = nn.Linear(WIDTH, CLASSES)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        return self.body(frames)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.head(self.encode(frames))


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return Tagger(), frames()


def frames(seed: int = 0) -> tuple[torch.Tensor]:
    return (4 * torch.randn(16, WIDTH, generator=torch.Generator().manual_seed(seed)),)


def calibration() -> Iterator[tuple[torch.Tensor]]:
    return (frames(seed) for seed in range(8))


def evaluation() -> Iterator[tuple[torch.Tensor]]:
    """With `{"inputs": ..., "label": ...}` for each, the metric would get the labels."""
    return (frames(seed) for seed in range(100, 103))


def agreement(outputs: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    """The share of frames that get the eager model's class."""
    return (torch.cat(outputs).argmax(1) == torch.cat(expected).argmax(1)).float().mean().item()
