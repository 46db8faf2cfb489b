"""Put your own model here. It may import and read anything in this folder, and nothing outside it."""

import torch
from torch import nn


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 10))
    return model, (torch.randn(32, 128),)
