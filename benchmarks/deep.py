"""As many linear layers as MiniLM has, with one that cannot be quantized."""

import torch

LAYERS, FRAGILE, WIDTH = 36, 20, 128


def build():
    layers = [torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)]
    for layer in layers:
        torch.nn.init.orthogonal_(layer.weight)
    with torch.no_grad():  # Huge weights for inputs that are always zero do nothing but spoil the scales.
        layers[FRAGILE - 1].weight[::32] = 0
        layers[FRAGILE].weight[:, ::32] = 50
    return torch.nn.Sequential(*layers), _sample(0)


def _sample(seed):
    return (torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(seed)),)


def evaluation():
    return map(_sample, range(1, 9))


def cosine(outputs, expected):
    return torch.cosine_similarity(torch.cat(outputs), torch.cat(expected)).mean().item()
