"""Twelve small models."""

import functools

import torch


def _perceptron(width):
    layers = [torch.nn.Linear(16, width), torch.nn.ReLU(), torch.nn.Linear(width, 4)]
    return torch.nn.Sequential(*layers), (torch.randn(1, 16),)


a, b, c, d, e, f, g, h, i, j, k, m = (functools.partial(_perceptron, width) for width in range(8, 97, 8))
