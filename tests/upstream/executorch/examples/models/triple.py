import torch


class Triple(torch.nn.Module):
    def forward(self, x):
        return x * 3


def build():
    return Triple(), (torch.randn(4),)


ModelUnderTest, ModelInputs = build()
