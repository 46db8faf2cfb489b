"""Dataclasses as JSON, without the deep copy that `dataclasses.asdict` makes first."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any


def fields_of(value: Any) -> dict[str, Any]:
    """One level of `asdict`. As the `default` of a JSON encoder, it gives the same text."""
    return {name: getattr(value, name) for name in _names(value.__class__)}


@functools.cache
def _names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))
