"""How far each figure of a cell may rise over its baseline's."""

from __future__ import annotations

import re

from orchestrator.manifest.complaints import Refusal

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
