"""Exports that could be tried: one scheme for the whole model, or the cheapest mix within a limit of noise."""

from __future__ import annotations

import glob
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.steps.ranking import Layer

GROUP_SIZES = (32, 64, 128)

Price = Callable[[Layer, str], float]
"""What a layer adds to the figure that is minimized, in the scheme of this name."""
Rules = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Scheme:
    precision: str
    granularity: str | None = None
    group_size: int | None = None

    @property
    def name(self) -> str:
        group = f"g{self.group_size}" if self.group_size else None
        return "-".join(filter(None, (self.precision, self.granularity, group)))


FP32 = Scheme("fp32")
FP16 = Scheme("fp16")
STATIC = Scheme("int8")
PER_TENSOR = Scheme("int8", granularity="per-tensor")
DYNAMIC = Scheme("int8-dynamic")
INT4 = tuple(Scheme("int4", group_size=size) for size in GROUP_SIZES)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """Two are equal if they are the same export. `schemes` has each layer's, and `noise` is their estimated sum."""

    base: Scheme
    group_size: int | None = None
    modules: Rules = ()
    operators: Rules = ()
    schemes: tuple[str, ...] = field(default=(), compare=False)
    noise: float = field(default=0, compare=False)

    @property
    def rules(self) -> Rules:
        return self.modules + self.operators

    @property
    def precisions(self) -> frozenset[str]:
        return frozenset({self.base.precision, *(precision for _, precision in self.rules)})

    @property
    def keys(self) -> dict[str, Any]:
        """Those of a manifest's export."""
        keys = {
            "precision": self.base.precision,
            "granularity": self.base.granularity,
            "group_size": self.group_size,
            "modules": dict(self.modules),
            "operators": dict(self.operators),
        }
        return {key: value for key, value in keys.items() if value}


def uniform(layers: Sequence[Layer], scheme: Scheme) -> Candidate | None:
    """None if such an export would be refused, or would quantize nothing. Without `layers` neither is known."""
    if scheme in (FP32, FP16):
        return Candidate(base=scheme, schemes=(FP32.name,) * len(layers))
    if any(scheme.name not in layer.defaults for layer in layers):
        return None
    schemes = tuple(layer.defaults[scheme.name] for layer in layers)
    if layers and scheme.name not in schemes:
        return None
    return Candidate(base=scheme, group_size=scheme.group_size, schemes=schemes, noise=_noise(layers, schemes))


def mix(
    layers: Sequence[Layer], base: Scheme, others: Sequence[Scheme], price: Price, limit: float
) -> Candidate | None:
    """An export in `base` whose rules use `others` and fp32. None if it cannot keep within `limit`, or has no use for
    `base`."""
    known = {scheme.name: scheme for scheme in (base, *others, FP32)}
    choices = [_choices(layer, base, list(known)) for layer in layers]
    if not all(choices):
        return None
    schemes = _cheapest(layers, choices, price, limit)
    if _noise(layers, schemes) > limit or base.name not in schemes:
        return None
    rules: dict[str, dict[str, str]] = {"modules": {}, "operators": {}}
    # A module's rule holds for those inside it too, and the last match wins.
    for layer, scheme in sorted(zip(layers, schemes, strict=True), key=lambda pair: pair[0].name.count(".")):
        is_inside_a_rule = any(glob.escape(layer.name).startswith(f"{outer}.") for outer in rules[layer.key])
        if scheme != layer.defaults.get(base.name) or is_inside_a_rule:
            rules[layer.key][glob.escape(layer.name)] = known.get(scheme, DYNAMIC).precision
    return Candidate(
        base=base,
        group_size=next((known[name].group_size for name in known if name in schemes and known[name].group_size), None),
        modules=tuple(rules["modules"].items()),
        operators=tuple(rules["operators"].items()),
        schemes=tuple(schemes),
        noise=_noise(layers, schemes),
    )


def _choices(layer: Layer, base: Scheme, names: Sequence[str]) -> list[str]:
    """The one that needs no rule is first."""
    default = [layer.defaults[base.name]] if base.name in layer.defaults else []
    by_rule = [name for name in names if layer.name and name in layer.effects]
    return list(dict.fromkeys([*default, *by_rule]))


def _noise(layers: Sequence[Layer], schemes: Sequence[str]) -> float:
    return sum(layer.effects[scheme].noise for layer, scheme in zip(layers, schemes, strict=True))


def _cheapest(layers: Sequence[Layer], choices: Sequence[Sequence[str]], price: Price, limit: float) -> list[str]:
    """A greedy answer to this knapsack problem.

    From the cheapest scheme everywhere, it makes the change that removes the most excess noise for its price, until
    none is left. A large change may have made earlier ones needless, so it then takes back what it can.
    """
    pairs = list(zip(layers, choices, strict=True))
    prices = [{name: price(layer, name) for name in names} for layer, names in pairs]
    noises = [{name: layer.effects[name].noise for name in names} for layer, names in pairs]
    chosen = [min(own, key=own.__getitem__) for own in prices]

    def changes() -> Mapping[tuple[int, str], tuple[float, float]]:
        """What each possible change adds to the price, and to the noise."""
        return {
            (index, name): (prices[index][name] - prices[index][now], noises[index][name] - noises[index][now])
            for index, now in enumerate(chosen)
            for name in choices[index]
            if name != now
        }

    while (excess := _noise(layers, chosen) - limit) > 0:
        worth = {
            change: min(-noise, excess) / max(added, 1e-12) for change, (added, noise) in changes().items() if noise < 0
        }
        if not worth:
            return chosen
        index, name = max(worth, key=worth.__getitem__)
        chosen[index] = name
    while True:
        room = limit - _noise(layers, chosen)
        savings = {
            (index, name): (added, noise)
            for (index, name), (added, noise) in changes().items()
            if noise < room and (added < 0 or (added == 0 and name == choices[index][0]))
        }
        if not savings:
            return chosen
        index, name = min(savings, key=savings.__getitem__)
        chosen[index] = name
