"""Writes mlp.pt2 into the working directory. Run it wherever torch is installed."""

import torch
from torch import nn


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(16, 32), nn.Linear(32, 4)

    def forward(self, features: torch.Tensor, *, offset: torch.Tensor) -> torch.Tensor:
        return self.out(self.hidden(features).relu()) + offset


if __name__ == "__main__":
    torch.manual_seed(0)
    program = torch.export.export(Mlp().eval(), (torch.randn(2, 16),), {"offset": torch.randn(2, 4)})
    torch.export.save(program, "mlp.pt2")
