"""Calls the user's metric with a runner's outputs, and with the eager model's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from orchestrator.guest import protocol
from orchestrator.guest.export import user_code


def _outputs(side: str, counts: list[int]) -> list[Any]:
    """For each sample its one tensor, or a tuple of several."""
    samples = [
        tuple(torch.from_numpy(np.load(protocol.IN / f"{number}/{side}-{index}.npy")) for index in range(count))
        for number, count in enumerate(counts)
    ]
    return [sample[0] if len(sample) == 1 else sample for sample in samples]


def score(request: dict[str, Any]) -> dict[str, Any]:
    function = request["metric"]
    counts = request["outputs"]
    labels = [protocol.IN / f"{number}/label.pt" for number in range(len(counts))]
    if len({path.exists() for path in labels}) > 1:
        raise protocol.Failure("only some samples of the evaluation set have a label", "Give one to all, or to none.")
    user_code.prepare(function["file"])

    def call(side: str) -> float:
        expected = [*map(torch.load, labels)] if labels[0].exists() else _outputs("eager", counts)
        metric: Any = user_code.function(function["file"], function["name"])
        return float(metric(_outputs(side, counts), expected))

    try:
        value = call("actual")
        eager = call("eager") if labels[0].exists() else math.nan
    except (Exception, SystemExit) as error:
        remedy = "It takes (outputs, expected), each a list with one entry a sample, and returns a number."
        raise protocol.Failure(f"the metric raised: {user_code.describe(error)}", remedy) from error
    if not math.isfinite(value):
        raise protocol.Failure(f"the metric {function['name']}() returned {value}", "Return a finite number.")
    return {"value": value, "eager": eager if math.isfinite(eager) else None}


def main() -> None:
    protocol.serve(score)


if __name__ == "__main__":
    main()
