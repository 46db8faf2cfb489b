"""Calls the user's metric with a runner's outputs, and with the eager model's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import torch

from orchestrator.guest import protocol
from orchestrator.guest.export import user_code

T = TypeVar("T")


def halves(samples: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """Those that `tune` chooses on, and those that it confirms on. They alternate, since a set may be sorted."""
    return samples[::2], samples[1::2]


def _outputs(side: str, counts: list[int], numbers: Sequence[int]) -> list[Any]:
    """For each sample its one tensor, or a tuple of several."""
    samples = [
        tuple(
            torch.from_numpy(np.load(protocol.IN / f"{number}/{side}-{index}.npy")) for index in range(counts[number])
        )
        for number in numbers
    ]
    return [sample[0] if len(sample) == 1 else sample for sample in samples]


def score(request: dict[str, Any]) -> dict[str, Any]:
    function = request["metric"]
    counts = request["outputs"]
    labels = [protocol.IN / f"{number}/label.pt" for number in range(len(counts))]
    if len({path.exists() for path in labels}) > 1:
        raise protocol.Failure("only some samples of the evaluation set have a label", "Give one to all, or to none.")
    user_code.prepare(function["file"])

    def call(side: str, numbers: Sequence[int]) -> float:
        if labels[0].exists():
            expected = [torch.load(labels[number]) for number in numbers]
        else:
            expected = _outputs("eager", counts, numbers)
        metric: Any = user_code.function(function["file"], function["name"])
        return float(metric(_outputs(side, counts, numbers), expected))

    whole = _score(call, range(len(counts)), labels[0].exists(), function["name"])
    scored_halves = []
    if request.get("halves") and len(counts) > 1:
        with suppress(protocol.Failure):  # A metric such as AUC may need samples that one half lacks.
            scored_halves = [
                _score(call, half, labels[0].exists(), function["name"]) for half in halves(range(len(counts)))
            ]
    return whole | {"halves": scored_halves}


def _score(
    call: Callable[[str, Sequence[int]], float], numbers: Sequence[int], has_labels: bool, name: str
) -> dict[str, Any]:
    try:
        value = call("actual", numbers)
        eager = call("eager", numbers) if has_labels else math.nan
    except (Exception, SystemExit) as error:
        remedy = "It takes (outputs, expected), each a list with one entry a sample, and returns a number."
        raise protocol.Failure(f"the metric raised: {user_code.describe(error)}", remedy) from error
    if not math.isfinite(value):
        raise protocol.Failure(f"the metric {name}() returned {value}", "Return a finite number.")
    return {"value": value, "eager": eager if math.isfinite(eager) else None, "samples": len(numbers)}


def main() -> None:
    protocol.serve(score)


if __name__ == "__main__":
    main()
