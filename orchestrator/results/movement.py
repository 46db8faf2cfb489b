"""A module whose cost differs between two cells. The fields of this class are keys of the JSON."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Movement:
    """`before` and `after` leave out the modules inside it, and are None on a side that lacks it.

    `module` has a `*` if it stands for all the repeats of a layer. `op` and `source` are its costliest.
    """

    module: str
    op: str | None
    source: str | None
    before: float | None
    after: float | None

    @property
    def change(self) -> float:
        return (self.after or 0) - (self.before or 0)
