"""A model with a custom operator, whose kernel is in squash.cpp."""

import torch
from torch import nn

# A runner calls the `.out` form, which writes into memory that was planned for it.
LIBRARY = torch.library.Library("demo", "DEF")
LIBRARY.define("squash(Tensor x, float limit) -> Tensor")
LIBRARY.define("squash.out(Tensor x, float limit, *, Tensor(a!) out) -> Tensor(a!)")
LIBRARY.impl("squash", lambda x, limit: limit * x / (1 + x.abs()), "CompositeExplicitAutograd")


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(8, 16), nn.Linear(16, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = torch.ops.demo.squash(self.first(x), 3.0)
        x = torch.sin(x)
        x = torch.neg(x)
        return self.last(torch.square(x) + x)


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return Model(), (torch.randn(2, 8),)
