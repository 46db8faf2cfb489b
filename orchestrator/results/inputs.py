"""What a run's cells were made from. The fields of these classes are keys of the JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

InputKind = Literal["file", "setting", "pin"]


@dataclass(frozen=True, kw_only=True)
class InputGroup:
    """By name: files with the start of their SHA-256, settings with their values, or packages with their versions.

    `private` is the same for what only this machine may name, such as samples. Elsewhere it is empty, and `withheld`
    is one hash of it all. The files of a step that failed are `partial`: it had not read the others yet.
    """

    kind: InputKind
    values: dict[str, str] = field(default_factory=dict, hash=False)
    private: dict[str, str] = field(default_factory=dict, hash=False)
    withheld: str | None = None
    partial: bool = False


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    """`cells` gives each cell's groups, as indices into `groups`."""

    groups: tuple[InputGroup, ...]
    cells: dict[str, tuple[int, ...]] = field(default_factory=dict, hash=False)
