"""Seeded random networks, in which one layer can be made much heavier. Every layer takes and gives [1, 8, 8, 8]."""

import random

import torch
from torch import nn
from torch.nn import functional

CHANNELS = 8
LAYERS = 6
HEAVIER = 24


class Bottleneck(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.widen = nn.Conv2d(CHANNELS, width, 1)
        self.norm = nn.BatchNorm2d(width)
        self.each = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.narrow = nn.Conv2d(width, CHANNELS, 1)

    def forward(self, x):
        return (x + self.narrow(self.each(functional.relu6(self.norm(self.widen(x)))))).relu()


class Padded(nn.Module):
    """XNNPACK merges the pad and the clamp into the convolutions, and the norm becomes a convolution of its own."""

    def __init__(self, width):
        super().__init__()
        self.norm = nn.BatchNorm2d(CHANNELS)
        self.first = nn.Conv2d(CHANNELS, width, 3)
        self.second = nn.Conv2d(width, CHANNELS, 1)

    def forward(self, x):
        return self.second(self.first(functional.pad(self.norm(x), (1, 1, 1, 1))).clamp(-2, 2))


class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(CHANNELS, width)
        self.second = nn.Linear(width, CHANNELS)

    def forward(self, x):
        rows = x.flatten(2).transpose(1, 2)
        return self.second(functional.gelu(self.first(rows))).transpose(1, 2).reshape(x.shape)


class Outside(Mlp):
    """The flip splits the delegate. Unlike an activation's, its cost does not depend on what the layer before gives."""

    def forward(self, x):
        return self.second(self.first(x).flip(-1))


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query = nn.Linear(64, width)
        self.key = nn.Linear(64, width)

    def forward(self, x):
        rows = x.reshape(CHANNELS, 64).reshape(1, CHANNELS, 64)
        scores = torch.bmm(self.query(rows), self.key(rows).transpose(1, 2))
        return torch.bmm((scores / self.key.out_features).softmax(-1), rows).view(x.shape)


class Sequence(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Conv1d(CHANNELS, width, 3, padding=1)
        self.second = nn.Conv1d(width, CHANNELS, 1)

    def forward(self, x):
        return self.second(self.first(x.flatten(2)).relu()).view(x.shape)


KINDS = (Bottleneck, Padded, Mlp, Outside, Attention, Sequence)


def network(seed, heavy=None):
    """`heavy` is the position of the layer that is made wider."""
    chance = random.Random(seed)
    layers = [(chance.choice(KINDS), chance.choice((8, 16))) for _ in range(LAYERS)]
    model = nn.Sequential(*(kind(width * (HEAVIER if at == heavy else 1)) for at, (kind, width) in enumerate(layers)))
    return model, (torch.randn(1, CHANNELS, 8, 8),)
