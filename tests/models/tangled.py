"""Shared modules, repeated layers, parallel branches, functional calls, and what XNNPACK rewrites as it loads.

A comment `# OPERATOR` says what its line calls, and `# OPERATOR N` adds that the call does N multiply-adds.
"""

import torch
from torch import nn
from torch.nn import functional


def root_mean_square(x):
    squares = x * x  # mul
    mean = squares.mean(-1, keepdim=True)  # mean
    shifted = mean + 1e-3  # add
    scale = torch.rsqrt(shifted)  # rsqrt
    return x * scale  # mul


class Block(nn.Module):
    def __init__(self, shared):
        super().__init__()
        self.query = nn.Linear(32, 32)
        self.key = nn.Linear(32, 32)
        self.shared = shared

    def forward(self, x):
        query = self.query(x)  # linear 8192
        key = self.key(x)  # linear 8192
        product = query * key  # mul
        same = product * 1.0  # mul
        same = same + 0.0  # add
        halved = same / 2.0  # div
        return self.shared(root_mean_square(halved))  # linear 8192


class Norms(nn.Module):
    """Lowering folds some of these into the layer before, and makes a convolution of each other one."""

    def __init__(self):
        super().__init__()
        self.alone = nn.BatchNorm2d(4)
        self.first = nn.Conv2d(4, 6, 3, padding=1)
        self.folded = nn.BatchNorm2d(6)
        self.second = nn.Conv2d(6, 10, 1)
        self.plain = nn.BatchNorm2d(10, affine=False)
        self.linear = nn.Linear(10, 14)
        self.last = nn.BatchNorm1d(14)

    def forward(self, x):
        x = self.alone(x)  # batch_norm 256
        x = self.first(x)  # conv2d 13824
        x = self.folded(x)  # batch_norm 384
        x = functional.relu(x)  # relu
        x = self.second(x)  # conv2d 3840
        x = self.plain(x)  # batch_norm 640
        x = x.permute(0, 2, 3, 1)  # permute
        x = x.reshape(64, 10)  # reshape
        x = self.linear(x)  # linear 8960
        return self.last(x)  # batch_norm 896


class Products(nn.Module):
    """Side by side, so that only their order and their shapes tell them apart."""

    def __init__(self):
        super().__init__()
        self.wide = nn.Linear(32, 48, bias=False)
        self.narrow = nn.Linear(32, 16)
        self.weight = nn.Parameter(torch.randn(24, 32) / 6)
        self.matrix = nn.Parameter(torch.randn(32, 40) / 6)
        self.bias = nn.Parameter(torch.randn(40))

    def forward(self, x):
        rows = x.view(8, 32)  # view
        wide = self.wide(x)  # linear 12288
        narrow = self.narrow(rows)  # linear 4096
        functional_ = functional.linear(rows, self.weight)  # linear 6144
        added = torch.addmm(self.bias, rows, self.matrix)  # addmm 10240
        turned = wide.transpose(1, 2)  # transpose
        scores = torch.bmm(wide, turned)  # bmm 3072
        scores = scores.view(8, 8)  # view
        high = functional.relu(added)  # relu
        low = torch.clamp(added, -1, 0)  # clamp
        parts = [scores, narrow, functional_, high, low, rows, narrow]
        return torch.cat(parts, 1)  # cat


class Tangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(32, 32)
        self.blocks = nn.ModuleList(Block(self.shared) for _ in range(3))
        self.norms = Norms()
        self.products = Products()

    def forward(self, x, image):
        x = self.shared(x)  # linear 8192
        for block in self.blocks[:3]:
            x = block(x)
        x = self.blocks[0](x)
        return self.products(x), self.norms(image)


def build():
    return Tangled(), (torch.randn(1, 8, 32), torch.randn(1, 4, 8, 8))
