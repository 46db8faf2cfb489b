"""Models of which one layer cannot be quantized, with samples and metrics to tune them on."""

import torch
from torch import nn

WIDTH = 128


def _layers(count):
    layers = [nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(count)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight)
    return layers


def outlying_weights():
    """In layer 2, every 32nd weight is huge. Its input is always zero, so it does nothing but spoil the scales."""
    layers = _layers(5)
    with torch.no_grad():
        layers[1].weight[::32] = 0
        layers[2].weight[:, ::32] = 50
    return nn.Sequential(*layers), _sample(0)


class _Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = _layers(2)

    def forward(self, values):
        return values + self.down(self.up(values).relu_())


def outlying_inputs():
    """`1.down` gets one huge input, which it ignores."""
    blocks = [_Block() for _ in range(3)]
    with torch.no_grad():
        blocks[1].up.weight[0] = 0
        blocks[1].up.bias = nn.Parameter(torch.zeros(WIDTH).index_fill(0, torch.tensor(0), 3000))
        blocks[1].down.weight[:, 0] = 0
    return nn.Sequential(*blocks), _sample(0)


def _sample(seed):
    return (torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(seed)),)


def calibration():
    return map(_sample, range(8))


def evaluation():
    return map(_sample, range(100, 106))


def cosine(outputs, expected):
    return torch.cosine_similarity(torch.cat(outputs), torch.cat(expected)).mean().item()
