"""Models as other people write and hand them over, and some that cannot work."""

import collections
import dataclasses
import math
import types

import torch
from torch import nn
from torch.nn import functional


class Wired(nn.Module):
    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring = wiring
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.wiring(self, *inputs)


Pooled = collections.namedtuple("Pooled", "mean")


@dataclasses.dataclass
class Encoded:
    states: torch.Tensor
    attentions: torch.Tensor | None
    pooled: Pooled
    cache: object


class Encoder(nn.Module):
    """A transformer's habits: keywords, arithmetic on positions, an additive mask, a turned weight, weight norm."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(2000, 32, padding_idx=0)
        self.positions = nn.Embedding(32, 32)
        self.query = nn.utils.parametrizations.weight_norm(nn.Linear(32, 32))
        self.turned = nn.Parameter(torch.randn(32, 32) / 6)

    @torch.no_grad()
    def forward(self, tokens, kinds=None, mask=None, verbose=True):
        assert not verbose
        at = torch.cat([mask[:, :1] * 0, mask.cumsum(1)[:, :-1]], 1)
        x = self.words(tokens) + self.positions(at * 2 + 1)
        scores = self.query(x) @ x.transpose(1, 2) * 0.1 + (1.0 - mask[:, None]) * torch.finfo(torch.float32).min
        states = scores.softmax(-1) @ x @ self.turned
        return Encoded(states, None, Pooled(states.mean(1)), types.SimpleNamespace(keys=x, length=8))


def sentence(seed, length):
    tokens = torch.randint(1, 2000, (1, 8), generator=torch.Generator().manual_seed(seed))
    return {"mask": (torch.arange(8) < length).long()[None], "tokens": tokens}


def encoder():
    return Encoder(), collections.UserDict(sentence(0, 8), verbose=False)


def unpadded():
    """Calibration never sees the mask at work."""
    return [sentence(seed, 8) for seed in range(24)]


def padded():
    return [dict(reversed(sentence(seed, seed % 4 + 5).items()), text="unused") for seed in range(100, 103)]


def loud():
    """One channel of its norm is far larger than the others, as in a trained transformer."""

    def wiring(m, x):
        return m.head(m.norm(x + (m.query(x) @ x.mT / 8).softmax(-1) @ x))

    model = Wired(wiring, query=nn.Linear(32, 32), norm=nn.LayerNorm(32), head=nn.Linear(32, 16))
    model.norm.weight.data[3] = 300
    model.head.weight.data[:, 3] /= 300
    return model, (torch.randn(1, 8, 32),)


def states():
    return list(torch.randn(8, 1, 8, 32))


def placed():
    """It resizes a table of positions, as DINOv2 does, and puts distances in buckets, as T5 does."""

    def wiring(m, x):
        grid = functional.interpolate(m.grid.permute(0, 3, 1, 2), size=(4, 4), mode="bicubic")
        buckets = (torch.arange(1.0, 17).log() / math.log(2)).long()
        return x + grid.permute(0, 2, 3, 1).view(1, 16, 8) + m.bias(buckets)

    return Wired(wiring, grid=nn.Parameter(torch.randn(1, 40, 40, 8)), bias=nn.Embedding(5, 8)), (
        torch.randn(1, 16, 8),
    )


@dataclasses.dataclass
class Batch:
    pooled: Pooled
    gain: torch.Tensor


def structured():
    wired = Wired(lambda m, batch: m.layer(batch.pooled.mean) * batch.gain, layer=nn.Linear(4, 4))
    return wired, (Batch(Pooled(torch.randn(2, 4)), torch.randn(4)),)


class Wild(nn.Module):
    """At the positions that have this `value` in the mask, the least change of the layer changes the output wholly."""

    def __init__(self, value):
        super().__init__()
        self.layer = nn.Linear(16, 16)
        self.value = value

    def forward(self, x, attention_mask):
        states = self.layer(x)
        return torch.where(attention_mask[..., None] == self.value, torch.sin(states * 1000), states)


def wild_padding(value=0):
    return Wild(value), (torch.randn(1, 6, 16), torch.tensor([[1, 1, 1, 1, 0, 0]]))


def wild_tokens():
    return wild_padding(1)


def exported():
    inputs = (torch.randn(4, 16),)
    layers = collections.OrderedDict(first=nn.Linear(16, 32), last=nn.Linear(32, 8))
    return torch.export.export(nn.Sequential(layers).eval(), inputs), inputs


def exported_part():
    inputs = (torch.randn(1, 16),)
    part = torch.export.export(nn.Linear(16, 16).eval(), inputs).module()
    return Wired(lambda m, x: torch.fft.rfft(m.part(x)).abs(), part=part), inputs


def converted():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    inputs = (torch.randn(64, 32),)
    graph = torch.export.export(nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8)).eval(), inputs).module()
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    observed = prepare_pt2e(graph, xnnpack.XNNPACKQuantizer().set_global(config))
    observed(*inputs)
    return convert_pt2e(observed), inputs


def by_torchao():
    """A table in 8 bits and one in 4, a layer with only its weights quantized, and one with its activations too."""
    from torchao import quantization as ao

    parts = {
        "wide": nn.Embedding(64, 32, padding_idx=0),
        "narrow": nn.Embedding(64, 32),
        "weights_only": nn.Linear(32, 32),
        "dynamic": nn.Linear(32, 8),
    }
    configs = [
        ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0)),
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16), ao.MappingType.ASYMMETRIC),
        ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0)),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
    ]
    for part, config in zip(parts.values(), configs, strict=True):
        ao.quantize_(part, config, lambda *_: True)

    def wiring(m, tokens):
        looked_up = m.wide(tokens) + m.narrow(tokens)
        return looked_up, m.dynamic(m.weights_only(looked_up))

    return Wired(wiring, **parts), (torch.tensor([[1, 5, 9]], dtype=torch.int32),)


class Unsupported(nn.Module):
    def forward(self, x, counts):
        buckets = torch.bucketize(x, x[0])  # bucketize
        return buckets, counts >> 1  # shift


def unsupported():
    return Unsupported(), (torch.randn(3, 4), torch.tensor([2, 1, 3]))


class Unbounded(nn.Module):
    def forward(self, x, counts):
        drawn = torch.multinomial(x.exp(), 1)  # multinomial
        return drawn, x.repeat_interleave(counts, 0)  # repeat


def unbounded():
    return Unbounded(), unsupported()[1]


class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x  # branch


def branching():
    return nn.Sequential(collections.OrderedDict(gate=Gate())), (torch.rand(4),)


class Noisy(nn.Module):
    def forward(self, x):
        return functional.dropout(x, 0.5)  # dropout


def noisy():
    return Noisy(), (torch.randn(4, 8),)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.GRU(4, 6, batch_first=True)

    def forward(self, frames):
        return self.memory(frames)[0]  # recurrent


def recurrent():
    return Recurrent(), (torch.randn(1, 3, 4),)


def wordy():
    raise ValueError("The checkpoint is\nof another model. " + "It has a layer that this one lacks. " * 30)  # wordy


def sorting():
    """It needs only operators that a runtime is meant to have, and one of them has no kernel."""
    return Wired(lambda m, x: x.sort().values), (torch.randn(4),)
