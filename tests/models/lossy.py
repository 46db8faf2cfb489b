"""Models that int8 spoils in ways that one tolerance on the largest value would not show, and models with state."""

import importlib.metadata

import torch
from torch import nn


class Wired(nn.Module):
    """`wiring` takes the module and the inputs. Each of `parts` is a layer, or a tensor to keep as a buffer."""

    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring = wiring
        for name, part in parts.items():
            (self.register_buffer if isinstance(part, torch.Tensor) else self.add_module)(name, part)

    def forward(self, *inputs):
        return self.wiring(self, *inputs)


def mlp(inputs, outputs, gain=1.0, bias=None):
    layers = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))
    layers[2].weight.data *= torch.as_tensor(gain).reshape(-1, 1)
    if bias is not None:
        layers[2].bias.data[:] = torch.as_tensor(bias)
    return layers


class Head(nn.Module):
    def __init__(self, classes, prior, join):
        super().__init__()
        self.corners, self.classes, self.join = nn.Conv2d(12, 4, 1), nn.Conv2d(12, classes, 1), join
        self.classes.weight.data *= 10
        self.classes.bias.data += prior

    def forward(self, features):
        return self.join(512 * self.corners(features).sigmoid(), self.classes(features).sigmoid())


def detector(classes=3, prior=0, join=lambda *both: torch.cat([part.flatten(2) for part in both], 1)):
    """Corners in pixels and scores from 0 to 1, in one tensor."""
    layers = nn.Sequential()
    layers.body, layers.head = nn.Sequential(nn.Conv2d(3, 12, 3, 2), nn.ReLU()), Head(classes, prior, join)
    return layers, (torch.rand(1, 3, 21, 21),)


def found(outputs, expected):
    """The share of the eager model's detections that the export has too."""
    ours, wanted = (torch.cat(side)[:, 4:] > 0.5 for side in (outputs, expected))
    return (ours & wanted).sum() / wanted.sum()


def one_class():
    return detector(classes=1)


def rare_objects():
    """Nothing is found in noise, so every score is near zero."""
    return detector(classes=20, prior=-9)


def flat_detector():
    return detector(join=lambda *both: torch.cat(both, 1).permute(0, 2, 3, 1).reshape(1, -1))


def inner_cat():
    """Its `cat` and its pooling lie between two layers."""

    def wiring(m, x):
        return m.last(torch.max_pool2d(torch.cat([m.left(x), m.right(x)], 1), 2))

    parts = {"left": nn.Conv2d(3, 8, 3), "right": nn.Conv2d(3, 8, 3), "last": nn.Conv2d(16, 8, 1)}
    return Wired(wiring, **parts), (torch.randn(1, 3, 10, 10),)


def altitude():
    """Answers that lie within a metre or two of 2,400."""
    return mlp(6, 1, gain=8, bias=2400), (torch.randn(12, 6),)


def one_answer():
    return mlp(6, 1, gain=4, bias=1000), (torch.randn(1, 6),)


def weather():
    """Pascals, degrees and a fraction, from one layer."""
    return mlp(6, 3, gain=[4000, 30, 0.5], bias=[0, 15, 0.5]), (torch.randn(1, 6),)


def prices():
    """A price, and two counts that vary 100,000 times less."""
    return mlp(6, 3, gain=[5e5, 4, 3], bias=[3e5, 3, 2]), (torch.randn(1, 6),)


def rainfall():
    """A pressure, and rain that is mostly none."""
    return nn.Sequential(mlp(6, 2, gain=[60, 8], bias=[1013, -1]), nn.ReLU()), (torch.randn(16, 6),)


def heading():
    """Forty coordinates in pixels, and one angle."""
    return mlp(6, 41, gain=[400] * 40 + [3], bias=[300] * 40 + [0]), (torch.randn(4, 6),)


def graded():
    """Twelve quantities, each half as large as the one before."""
    return mlp(6, 12, gain=[2.0**-power for power in range(12)], bias=0), (torch.randn(4, 6),)


def riding():
    """One small signal on a large offset, beside a large signal."""
    return mlp(6, 2, gain=[1000, 2], bias=[0, -500]), (torch.randn(8, 6),)


def second_output():
    return Wired(lambda m, x: (m.fine(x), m.coarse(x)), fine=mlp(6, 8), coarse=mlp(6, 8, bias=300)), (
        torch.randn(1, 6),
    )


def residual():
    """A small correction to a large constant."""
    return Wired(lambda m, x: m.base + m.layers(x), base=100 * torch.randn(1, 24), layers=mlp(6, 24)), (
        torch.randn(1, 6),
    )


def padding():
    """Its example is all padding. It asks for a version, as transformers does."""
    importlib.metadata.version("torch")
    layers = nn.Sequential(nn.Embedding(50, 24, padding_idx=0), mlp(24, 6))
    return layers, (torch.zeros(1, 12, dtype=torch.long),)


def frozen_table():
    """Its tokens index a buffer, beside an input of floats."""
    parts = {"table": 3 * torch.randn(40, 8), "layers": mlp(8, 6)}
    example = (torch.zeros(1, 4, dtype=torch.long), torch.randn(1, 8))
    return Wired(lambda m, tokens, x: m.layers(m.table[tokens].sum(1) + x), **parts), example


def counts():
    return Wired(lambda m, n, x: m.layers(n * x), layers=mlp(4, 4)), (torch.tensor([[3, 9, 27, 81]]), torch.randn(1, 4))


def all_padding():
    return [padding()[1]]


def odometer():
    def wiring(m, x):
        m.distance.copy_(distance := m.distance + m.step(x))
        return m.read(distance)

    return Wired(wiring, step=nn.Linear(6, 6), read=nn.Linear(6, 6), distance=torch.zeros(1, 6)), (torch.randn(1, 6),)


def high_odometer():
    model, inputs = odometer()
    model.read.bias.data += 1000
    return model, inputs


def reassigned():
    def wiring(m, x):
        m.hidden = torch.tanh(m.step(x) + m.hidden / 2)
        return m.read(m.hidden)

    return Wired(wiring, step=nn.Linear(6, 16), read=nn.Linear(16, 6), hidden=torch.zeros(1, 16)), (torch.randn(1, 6),)


def filled_cache():
    """Its state does not start from zeros."""

    def wiring(m, position, row):
        m.rows.index_copy_(0, position, row)
        return m.rows + 1

    return Wired(wiring, rows=torch.full((5, 2), 3.0)), (torch.tensor([0]), torch.randn(1, 2))


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("sum", torch.ones(1, 4))
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.sum.add_(x) + 1

    def restore(self, sum):
        self.sum.copy_(sum)
        return sum * 2

    def peek(self, x):
        return self.layer(self.sum * x)


def memory():
    return Memory(), row()


def row():
    return (torch.randn(1, 4),)


def in_training():
    inputs = (torch.randn(4, 3),)
    module = torch.export.export(nn.BatchNorm1d(3).train(), inputs).module()
    module.eval = lambda: module
    return module, inputs
