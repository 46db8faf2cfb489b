"""x + x + 2, in the convention of Arm's compiler. Five ones give five fours."""

import torch


class Add(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + x + 2


ModelUnderTest = Add()
ModelInputs = (torch.ones(5),)
