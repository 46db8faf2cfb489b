"""Twelve small models: `width_8`, `width_16` and so on."""

import functools

import torch


def _perceptron(width):
    layers = [torch.nn.Linear(16, width), torch.nn.ReLU(), torch.nn.Linear(width, 4)]
    return torch.nn.Sequential(*layers), (torch.randn(1, 16),)


globals().update({f"width_{width}": functools.partial(_perceptron, width) for width in range(8, 97, 8)})
