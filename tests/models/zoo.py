"""Models that each try one thing on the export, the runner or the check."""

import os
import signal
import time

import torch
from torch import nn


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def depthwise():
    return nn.Conv2d(32, 32, 3, padding=1, groups=32), (torch.randn(1, 32, 32, 32),)


def channels_last():
    layout = {"memory_format": torch.channels_last}
    return nn.Conv2d(3, 8, 3).to(**layout), (torch.randn(1, 3, 8, 8).to(**layout),)


class Everything(nn.Module):
    """Inputs and outputs of many dtypes and layouts, nested, with an input changed in place."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, image, turned, nested, count, scratch, half):
        scratch.add_(1)
        rows = self.table(nested["indices"])
        return {
            "image": image + image,
            "turned": turned + count,
            "others": (torch.where(nested["mask"], rows, -rows), rows.argmax(1), turned > 0),
            "scalar": (nested["positive"].log() + scratch).sum(),
            "half": half + half,
        }


def everything():
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    nested = {
        "indices": torch.tensor([9, 0, 3]),
        "mask": torch.tensor([[True], [False], [True]]),
        "positive": torch.ones(6, dtype=torch.float64),
    }
    turned, half = torch.randn(5, 3).T, torch.randn(7, dtype=torch.bfloat16)
    return Everything(), (image, turned, nested, 3, torch.randn(6, dtype=torch.float64), half)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(4))
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.copy_(self.total + x * self.gain)
        return self.total * 2


def stateful():
    return Accumulator(), (torch.randn(4),)


def weak():
    constant = torch.arange(4.0)
    return Function(lambda x: (x.sin(), torch.zeros_like(x), constant.exp())), (torch.randn(4),)


def own_inputs():
    return (torch.tensor([1.0, 2.0, 3.0, 4.0]),)


def lacks_a_kernel():
    library = torch.library.Library("zoo", "DEF")
    library.define("double(Tensor x) -> Tensor")
    library.define("double.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")
    library.impl("double", lambda x: x * 2, "CompositeExplicitAutograd")
    lacks_a_kernel.library = library  # The operator lasts only as long as its library does.
    return Function(torch.ops.zoo.double), (torch.randn(4),)


def raises():
    raise ValueError("no weights today")


def does_not_export():
    return Function(lambda x: x if x.sum() > 0 else -x), (torch.randn(4),)


def crashes():
    os.kill(os.getpid(), signal.SIGSEGV)


def hangs():
    time.sleep(3600)


class PartlyDelegated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.after = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.after(self.before(x).sort().values)


def partly_delegated():
    """TOSA cannot sort."""
    torch.manual_seed(0)
    return PartlyDelegated(), (torch.randn(2, 4),)
