"""MobileNetV2 (Sandler et al., 2018) at width 1.0, for 224x224 images and 1,000 classes."""

import torch
from torch import nn
from weights import initialise

# Expansion, output channels, repeats, and the stride of the first repeat.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


def normalised(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        widen = [*normalised(inputs, wide), nn.ReLU6()] if expansion > 1 else []
        self.layers = nn.Sequential(
            *widen, *normalised(wide, wide, 3, stride, groups=wide), nn.ReLU6(), *normalised(wide, outputs)
        )
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x) if self.residual else self.layers(x)


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    layers, channels = [*normalised(3, 32, 3, stride=2), nn.ReLU6()], 32
    for expansion, outputs, repeats, stride in STAGES:
        for repeat in range(repeats):
            layers.append(Bottleneck(channels, outputs, stride if repeat == 0 else 1, expansion))
            channels = outputs
    layers += [*normalised(channels, 1280), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    image = torch.randn(1, 3, 224, 224)
    return initialise(nn.Sequential(*layers), image), (image,)
