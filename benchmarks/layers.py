"""The same convolution ten times, and twelve: a fifth more work."""

import torch


def _stack(count):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(32, 32, 3, padding=1) for _ in range(count)]
    return torch.nn.Sequential(*layers), (torch.randn(1, 32, 24, 24),)


def ten():
    return _stack(10)


def twelve():
    return _stack(12)
