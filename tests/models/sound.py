"""Models that int8 serves well, though their outputs have dead channels, many zeros, or probabilities near zero."""

import torch
from lossy import Wired, detector, mlp
from torch import nn


def image(size=24):
    return (torch.randn(1, 3, size, size),)


def features(channels=32):
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, channels, 3), nn.ReLU())


def classifier(classes=10):
    return nn.Sequential(features(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes))


def untrained():
    """With torch's own first weights, most of each logit is its bias."""
    return classifier(), image()


def dead_channels():
    layers = features()
    layers[2].weight.data[:12], layers[2].bias.data[:12] = 0, -1
    return layers, image()


def faded_channels():
    """As weight decay leaves them."""
    layers = features()[:3]
    layers[2].weight.data[::3] *= 1e-6
    layers[2].bias.data[::3] *= 1e-6
    return layers, image()


def many_zeros():
    layers = features(64)
    layers[2].bias.data -= torch.linspace(0, 0.8, 64)
    return layers, image()


def sparse_vector():
    return nn.Sequential(mlp(16, 256, gain=10, bias=-2), nn.ReLU()), (torch.randn(1, 16),)


def large_sparse_vector():
    return nn.Sequential(mlp(16, 256, gain=100, bias=-20), nn.ReLU()), (torch.randn(1, 16),)


def softmax():
    return nn.Sequential(mlp(16, 500, gain=10), nn.Softmax(1)), (torch.randn(1, 16),)


def log_softmax():
    return nn.Sequential(mlp(16, 100, gain=10), nn.LogSoftmax(1)), (torch.randn(4, 16),)


def rare_labels():
    return nn.Sequential(mlp(16, 40, gain=5, bias=torch.linspace(-12, 0, 40)), nn.Sigmoid()), (torch.randn(1, 16),)


def one_probability():
    return nn.Sequential(mlp(16, 1, gain=4, bias=-7), nn.Sigmoid()), (torch.randn(1, 16),)


def one_value():
    return mlp(8, 1), (torch.randn(1, 8),)


def segmenter():
    return nn.Sequential(features(), nn.ConvTranspose2d(32, 5, 2, 2)), (torch.rand(1, 3, 24, 24),)


def embedding():
    return Wired(lambda m, x: nn.functional.normalize(m.layers(x)), layers=classifier(64)), image()


def separate_outputs():
    return detector(join=lambda *both: both)


def normalised_boxes():
    return detector(prior=-3, join=lambda corners, scores: torch.cat([corners / 512, scores], 1))


def gelu_tails():
    return nn.Sequential(mlp(16, 128, gain=5, bias=torch.linspace(-5, 1, 128)), nn.GELU()), (torch.randn(8, 16),)


def attention():
    return nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), (torch.randn(1, 10, 32),)


def masked():
    def wiring(m, x, mask):
        return m.layers(x).masked_fill(mask, -1e9)

    return Wired(wiring, layers=mlp(8, 20)), (torch.randn(4, 8), torch.rand(4, 20) < 0.3)


def pixels():
    example = torch.randint(0, 256, (1, 3, 24, 24), dtype=torch.uint8)
    return Wired(lambda m, x: m.layers(x.float() / 255), layers=features()), (example,)


def keywords():
    layers = nn.Sequential(nn.Conv1d(13, 24, 5), nn.ReLU(), nn.Conv1d(24, 24, 3, groups=24), nn.Flatten())
    return nn.Sequential(layers, nn.Linear(24 * 34, 12)), (torch.randn(1, 13, 40),)
