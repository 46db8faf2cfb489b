"""ResNet-18, with its layers named as in timm's and torchvision's checkpoints."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, padding=1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def build(weights: Path) -> tuple[nn.Module, tuple[torch.Tensor]]:
    model = ResNet18()
    model.load_state_dict(load_file(weights / "model.safetensors"))
    return model, check()


def _image(seed: int) -> torch.Tensor:
    """Noise at several scales, normalised as photographs are. For real use, load your own photographs."""
    generator = torch.Generator().manual_seed(seed)
    grids = [torch.randn(1, 3, size, size, generator=generator) for size in (2, 7, 28, 112)]
    image = sum(nn.functional.interpolate(grid, size=224, mode="bilinear") for grid in grids)
    return (image / image.std()).clamp(-2.1, 2.6)


def check() -> tuple[torch.Tensor]:
    return (_image(0),)


def calibration() -> list[tuple[torch.Tensor]]:
    return [(_image(seed),) for seed in range(1, 9)]
