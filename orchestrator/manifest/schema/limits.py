"""`budgets`, which are fixed, and `gate`, which is relative to a baseline."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.manifest.document import Refusal
from orchestrator.manifest.schema.fields import LISTED, Also, Scalar, Section, Size

OFF = "off"


def percentage(typed: str) -> str:
    """In one spelling. A bare number is refused, since 0.5 could be half a percent or half."""
    text = "".join(typed.split()).lower()
    if text in (OFF, "false", "no", "none"):
        return OFF
    if not (found := re.fullmatch(r"\+?(\d{1,9}(?:\.\d*)?|\.\d+)%", text, re.ASCII)):
        raise Refusal(f"'{typed}' is no threshold", "Write a percentage with its sign, such as 5% or 0.5%, or `off`.")
    return f"{float(found[1])}%"


def fraction(threshold: str) -> float | None:
    return None if threshold == OFF else float(threshold.removesuffix("%")) / 100


class Budgets(Section):
    """Sizes such as 512 KiB or 1.5 MB. A cell that goes over one fails."""

    model_size: Size | None = None
    """The .pte, with its .ptd."""
    planned_memory: Size | None = None
    """The arenas of the method that plans the most."""
    runner_size: Size | None = None
    """The stripped runner, with its own libraries."""
    peak_memory: Size | None = None
    """The runner's largest resident size, on real hardware."""
    flash: Size | None = None
    """Of firmware as it is linked, or as vela estimates it."""
    ram: Size | None = None
    """Of firmware as it is linked, or as vela estimates it."""


_Threshold = Annotated[Scalar, AfterValidator(percentage)]


class GateSpec(Section):
    """How far each figure may move from that of `--baseline`: a percentage such as 5%, or `off`."""

    score: _Threshold | None = None
    """How far the model's `metric` may fall. By default 1%."""
    cost: _Threshold | None = None
    """By default 5%, and 10% for wall time."""
    pte_size: _Threshold | None = None
    """The .pte, with its .ptd. By default 5%."""
    runner_size: _Threshold | None = None
    """The program with its libraries, or firmware's flash. By default 5%."""
    planned_memory: _Threshold | None = None
    """The arenas of the method that plans the most. By default 5%."""
    memory: _Threshold | None = None
    """Peak memory, or firmware's RAM. By default 10%."""
    max_error: _Threshold | None = None
    """By default 100%."""
    error_floor: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """A `max_error` up to this is never a regression, nor is a fall in `score` of no more. By default 1e-5."""


class ManifestGateSpec(GateSpec):
    """How far each figure may move from that of `--baseline`, and which cells need not stay covered."""

    waive_coverage: Annotated[list[str], LISTED, Also()] = Field(default=[])
    """Globs of cell ids. These cells may be removed, skipped or checked less than in the baseline."""
