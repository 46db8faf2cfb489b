"""A model's methods, the cases that each is checked on, and what the eager model makes of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from orchestrator.guest import seeded, shapes, state, tensors
else:
    import seeded
    import shapes
    import state
    import tensors

_FEW_SETS = 8


@dataclass
class Call:
    method: Method
    inputs: tensors.Inputs


@dataclass
class Case:
    """A call to check. From fresh state, the `earlier` calls come first; it is then made `repeats` times.

    Cases of one `group` differ only in their values. The first of them has `others`, inputs that are like its own, and
    the `variation` of each output over those.
    """

    name: str
    inputs: tensors.Inputs
    reference: list[Any]
    label: Any = None
    is_scored: bool = False
    earlier: Sequence[Call] = ()
    repeats: int = 1
    group: str | None = None
    others: Sequence[tensors.Inputs] = ()
    variation: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class Method:
    """`module` runs it when called. The first of the first method's `cases` is the one that is timed.

    `samples` are the user's own inputs to check with. `calibration` holds runs of calls, each from fresh state.
    `writes` names the buffers that it changes. `weaknesses` says why its cases prove less than they should.
    """

    name: str
    module: Any
    example: tensors.Inputs
    shapes: shapes.Shapes
    rounds_to_half: bool = False
    samples: list[tensors.Inputs] = field(default_factory=list)
    calibration: list[list[Call]] = field(default_factory=list)
    calibrates_on_seeds: bool = False
    cases: list[Case] = field(default_factory=list)
    writes: set[str] = field(default_factory=set)
    weaknesses: list[str] = field(default_factory=list)
    _is_choosy: bool = False

    def case(self, inputs: tensors.Inputs) -> Case:
        if self.rounds_to_half:  # The reference stays in fp32, but starts from the same rounded values.
            inputs = tensors.cast(tensors.cast(inputs, torch.float32, torch.half), torch.half, torch.float32)
        with state.kept(self.module) as written:
            reference = _outputs(self.module, inputs)
            self.writes |= written()
        return Case("", inputs, reference, group=self.group(inputs))

    def group(self, inputs: tensors.Inputs) -> str:
        return f"{self.name} {[list(getattr(leaf, 'shape', ())) for leaf in tensors.leaves(inputs)]}"

    def seeded_case(self, like: tensors.Inputs, draw: seeded.Draw, seed: int, call: int = 0) -> Case:
        """On the most varied inputs that the model can take. A logarithm, say, cannot take negative ones."""
        for integers in (self._integers, seeded.Integers(self._integers.tokens), seeded.Integers()):
            for values in (draw, seeded.shrunk):
                with suppress(Exception):
                    case = self.case(seeded.varied(like, values, integers, seed, call))
                    if not (found := _not_finite(case.reference)) or found <= self._not_finite_in_the_example:
                        return case
                self._is_choosy = True
        return self.case(like)

    def seeded_inputs(self, like: tensors.Inputs, draw: seeded.Draw, seed: int, call: int = 0) -> tensors.Inputs:
        """As `seeded_case`. A large model that has taken all inputs so far is not asked about these."""
        if self.affordable_sets < _FEW_SETS and not (self._is_choosy or self.samples or call):
            return seeded.varied(like, draw, self._integers, seed)
        return self.seeded_case(like, draw, seed, call).inputs

    @functools.cached_property
    def affordable_sets(self) -> int:
        """A small model can be run on many sets of inputs, and needs them: each tells little about its ranges."""
        weights = sum(weight.numel() for weight in self.module.parameters())
        values = sum(leaf.numel() for leaf in tensors.leaves(self.example) if isinstance(leaf, torch.Tensor))
        return int(2**23 // (1 + weights + 64 * values))

    @functools.cached_property
    def _integers(self) -> seeded.Integers:
        return seeded.integers_of(self.module, self.example)

    @functools.cached_property
    def _not_finite_in_the_example(self) -> set[str]:
        return _not_finite(eager(self.module, self.example))


def in_order(methods: Sequence[Method]) -> list[tuple[Method, Case]]:
    """Those with earlier calls come last, since not every runner can make them."""
    pairs = [(method, case) for method in methods for case in method.cases]
    return sorted(pairs, key=lambda pair: bool(pair[1].earlier))


def eager(module: Any, inputs: tensors.Inputs, earlier: Sequence[Call] = ()) -> list[Any]:
    """From fresh state, which it leaves fresh."""
    with state.kept(module):
        for call in earlier:
            _outputs(call.method.module, call.inputs)
        return _outputs(module, inputs)


def _outputs(module: Any, inputs: tensors.Inputs) -> list[Any]:
    with torch.no_grad():
        return [tensors.as_array(output) for output in tensors.leaves(module(*tensors.copied(inputs)))]


def _not_finite(outputs: list[Any]) -> set[str]:
    arrays = [output for output in outputs if output is not None]
    return {test.__name__ for test in (np.isnan, np.isinf) if any(test(array).any() for array in arrays)}
