"""A small CNN with one of each common layer: full, depthwise and pointwise convolutions, pools and a linear."""

import torch
from torch import nn
from weights import initialise


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.ReLU(),
        nn.Conv2d(32, 64, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    image = torch.randn(1, 3, 32, 32)
    return initialise(model, image), (image,)
