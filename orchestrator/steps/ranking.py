"""The ranking step: what quantizing each layer would save, and how much it would harm the outputs.

All its figures are estimates. Noise is the outputs' squared error over their squared size, so 0.01 is an SQNR of 20 dB.
A scheme is a precision with its settings, as in `int8`, `int8-per-tensor` or `int4-g64`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.graph.node import FinishedStep, Inputs, StepNode
from orchestrator.graph.step import Job
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.models import Function
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.steps import products
from orchestrator.steps.export import ExportNode


@dataclass(frozen=True)
class Effect:
    """Of one scheme on one layer: the `noise` that it adds, and the `size` of the layer's weights in bytes."""

    noise: float
    size: int


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A module with weights, or all operators of one kind that have none. No rule can name one whose `name` is empty.

    `effects` has fp32 and each scheme that applies. `defaults` has the scheme that it gets from an export's own, and
    lacks an export's scheme that is refused unless a rule takes this layer out. `work` counts multiplications.
    """

    key: Literal["modules", "operators"]
    name: str
    work: int
    effects: Mapping[str, Effect]
    defaults: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """`other_size` is the bytes of the weights in no layer. `eager` is the eager model's own score, if it is finite.

    `curve` holds pairs of noise and score, by rising noise: the metric of the eager outputs with random errors added.
    """

    layers: tuple[Layer, ...] = ()
    other_size: int = 0
    curve: tuple[tuple[float, float], ...] = ()
    eager: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class RankingNode(StepNode[Ranking]):
    """It sees what `export` sees, which must be in static int8 so that it has the calibration set."""

    export: ExportNode
    metric: Function
    group_sizes: Sequence[int]
    label: str

    @property
    def requirements(self) -> Sequence[Requirement]:
        return self.export.requirements

    def images(self, catalogue: Catalogue) -> Sequence[Recipe]:
        return self.export.images(catalogue)

    def job(self, inputs: Inputs) -> Job:
        exporting = self.export.job(inputs)
        own = {
            "metric": dataclasses.asdict(self.metric),
            "group_sizes": list(self.group_sizes),
            "dynamic": {**self.export.extras.request, "precision": "int8-dynamic"},  # As such an export would ask.
        }
        step = dataclasses.replace(
            exporting.step,
            kind="ranking",
            request={**exporting.step.request, "ranking": own},
            inputs={**exporting.step.inputs, **inputs.catalogue.input_files.guests("export/ranking.py")},
        )
        return dataclasses.replace(exporting, step=step, label=self.label)

    def read(self, step: FinishedStep, inputs: Inputs) -> Ranking:
        result = products.result(step.record, inputs.blobs)
        layers = []
        for layer in result["layers"]:
            effects = {scheme: Effect(**effect) for scheme, effect in layer["effects"].items()}
            layers.append(Layer(**layer | {"effects": effects}))
        return Ranking(
            layers=tuple(layers),
            other_size=result["other_size"],
            curve=tuple(map(tuple, result["curve"])),
            eager=result["eager"],
        )
