"""A bundled program (`.bpte`): a whole .pte, and test cases for its methods."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from orchestrator.formats import pte
from orchestrator.formats.flatbuffer import Bytes, Table


@dataclass(frozen=True)
class Bundle:
    """`sha256` is that of the .pte inside, and `cases` counts them by method."""

    program: pte.Program
    sha256: str
    cases: dict[str, int] = field(hash=False)


def parse(data: Bytes) -> Bundle:
    root = Table.root(data)
    inside = root.data(2)
    cases = {suite.text(0): sum(1 for _ in suite.tables(1)) for suite in root.tables(1)}
    return Bundle(pte.parse(inside), hashlib.sha256(inside).hexdigest(), cases)
