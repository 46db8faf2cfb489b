"""Random weights under which a model's outputs depend on its inputs.

With torch's defaults the signal fades layer by layer, until the outputs are the last layer's bias.
A runner that ignored its input would then pass the check.
"""

import torch
from torch import nn


@torch.no_grad()
def initialise(model: nn.Module, sample: torch.Tensor) -> nn.Module:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0  # Take the statistics of the one pass below.
    model.train()(sample)
    return model.eval()
