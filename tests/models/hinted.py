"""Each branch has one fault that a hint names, and with `mended` it follows that hint's remedy."""

from dataclasses import dataclass

import torch
from executorch.backends.xnnpack._passes.remove_noop_expand_copy_pass import RemoveNoopExpandCopyPass  # noqa: F401
from torch import nn
from torch.nn import functional


class Branch(nn.Module):
    shapes = ()

    def __init__(self, mended):
        super().__init__()
        self.mended = mended

    def example(self):
        return [torch.randn(shape) for shape in self.shapes]


class Attention(Branch):
    def example(self):
        return [torch.randn(1, 2, 24, 16), (torch.arange(24) < 20).float().view(1, 1, 1, 24)]

    def forward(self, x, mask):
        if not self.mended:
            return functional.scaled_dot_product_attention(x, x, x, mask > 0.5)
        x = x.view(2, 24, 16)
        scores = torch.bmm(x, x.transpose(1, 2)) * 0.25 + (mask.view(1, 1, 24) - 1) * 1e4
        return torch.bmm(scores.softmax(-1), x)


class Selection(Branch):
    shapes = ((48, 64), (48, 64))

    def forward(self, x, mask):
        return x * mask.clamp(0, 1) if self.mended else torch.where(mask > 0, x, 0.0)


class Average(Branch):
    shapes = ((1, 32, 16, 16),)

    def forward(self, x):
        return x.mean((2, 3), keepdim=self.mended)


class Activation(Branch):
    shapes = ((32, 64),)

    def forward(self, x):
        return torch.exp(x) - 1.0 if self.mended else self.activate(x)

    def activate(self, x):
        return torch.expm1(x)


class Image(Branch):
    def __init__(self, mended):
        super().__init__(mended)
        self.pool = nn.MaxPool2d(16)

    def example(self):
        image = torch.randn(1, 3, 64, 64)
        return [image.to(memory_format=torch.channels_last) if self.mended else image]

    def forward(self, x):
        return self.pool(x)


class Gated(Branch):
    shapes = ((1, 4, 4, 4),)

    def __init__(self, mended):
        super().__init__(mended)
        self.first = nn.Conv2d(4, 64, 3, padding=15)
        self.second = nn.Conv2d(64, 4, 3, stride=16)

    def forward(self, x):
        x = self.first(x)
        x = x.sigmoid() if self.mended else x.view(1, 64, -1).sigmoid().view(x.shape)
        return self.second(x)


class Turned(Branch):
    shapes = ((128, 128),)

    def forward(self, x):
        return x.relu() if self.mended else x.transpose(0, 1).relu().transpose(0, 1)


class Sound(Branch):
    def __init__(self, mended):
        super().__init__(mended)
        self.first = nn.Conv2d(2, 32, (1, 3)) if mended else nn.Conv1d(2, 32, 3)
        self.second = nn.Conv2d(32, 2, 1, stride=8) if mended else nn.Conv1d(32, 2, 1, stride=8)

    def example(self):
        return [torch.randn(1, 2, 1, 512) if self.mended else torch.randn(1, 2, 512)]

    def forward(self, x):
        return self.second(self.first(x))


class Depthwise(Branch):
    def __init__(self, mended):
        super().__init__(mended)
        self.widen = nn.Identity() if mended else nn.Conv2d(64, 384, 1)
        self.conv = nn.Conv2d(64, 384, 3, padding=1) if mended else nn.Conv2d(384, 384, 3, padding=1, groups=384)

    def example(self):
        return [torch.randn(1, 64, 8, 8).to(memory_format=torch.channels_last)]

    def forward(self, x):
        return self.conv(self.widen(x))


class Spectrogram(Branch):
    def __init__(self, mended):
        super().__init__(mended)
        self.conv = nn.Conv2d(2 if mended else 1, 32, 3)

    def example(self):
        return [torch.randn(1, self.conv.in_channels, 16, 16)]

    def forward(self, x):
        return self.conv(x)


class Projection(Branch):
    shapes = ((16, 64),)

    def __init__(self, mended):
        super().__init__(mended)
        self.before = nn.Linear(64, 256)
        self.linear = nn.Linear(256, 64, bias=False)
        self.register_buffer("filters", self.linear.weight.detach().T.contiguous())

    def forward(self, x):
        x = self.before(x)
        return self.linear(x) if self.mended else x @ self.filters


class Pointwise(Branch):
    shapes = ((1, 32, 16, 16),)

    def __init__(self, mended):
        super().__init__(mended)
        self.first = nn.Conv2d(32, 32, 3)
        self.conv = nn.Conv2d(32, 64, 1)

    def forward(self, x):
        return self.conv(self.first(x))


@dataclass
class Outputs:
    tensors: list


class Branches(nn.ModuleDict):
    def forward(self, *inputs):
        """It returns an object, as the models of transformers do."""
        return Outputs([branch(*own) for branch, own in zip(self.values(), inputs, strict=True)])


def _of(kinds, mended):
    model = Branches({kind.__name__.lower(): kind(mended) for kind in kinds})
    return model, tuple(tuple(branch.example()) for branch in model.values())


FLOAT = (Attention, Selection, Average, Activation, Image, Gated, Turned, Sound, Depthwise, Spectrogram)


def faulty():
    return _of(FLOAT, mended=False)


def mended():
    return _of(FLOAT, mended=True)


def attention():
    return _of((Attention,), mended=False)


def faulty_layers():
    return _of((Projection, Pointwise), mended=False)


def mended_layers():
    return _of((Projection, Pointwise), mended=True)
