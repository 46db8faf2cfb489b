"""Runs manifests/zoo.yaml, and prints one table: each export's status, size, score and delegated share.

It exits 1 unless every model passes in fp32, and at least ten do in int8.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

from orchestrator import workflows
from orchestrator.analysis import tables
from orchestrator.report import listeners
from orchestrator.report.text import size
from orchestrator.results import CellResult

ZOO = Path(__file__).resolve().parents[1] / "manifests/zoo.yaml"
LEAST_IN_INT8 = 10


def delegated(cell: CellResult) -> str:
    """By their count, which unlike their time is the same on every machine."""
    counts = {share.backend: sum(share.operators.values()) for share in cell.delegation}
    return f"{1 - counts.get(None, 0) / sum(counts.values()):.0%}" if counts else "-"


def row(cells: Sequence[CellResult]) -> list[str]:
    """For the cells of one export: first the host's, and then perhaps an emulated one."""
    cell, *emulated = cells
    return [
        cell.model,
        cell.export,
        tables.status(cell),
        size(cell.pte.size) if cell.pte else "-",
        f"{cell.score.name} {cell.score.value:.4f}" if cell.score else "-",
        delegated(cell),
        tables.status(emulated[0]) if emulated else "not run",
    ]


def report(cells: Sequence[CellResult]) -> bool:
    """Whether the zoo is as good as it must be."""
    ran = [cell for cell in cells if cell.status != "skipped"]
    exports = [list(group) for _, group in itertools.groupby(ran, lambda cell: (cell.model, cell.export))]
    heading = ["model", "export", "status", "size", "score (indicative)", "delegated operators", "SME2 (emulated)"]
    print(*tables.columns([heading, *map(row, exports)], "<<<><><"), sep="\n")
    for cell in (cell for cell in ran if cell.status != "passed"):
        print(f"{cell.id}: {cell.reason}")
    passed = [group[0] for group in exports if all(cell.status == "passed" for cell in group)]
    models = {cell.model for cell in ran}
    in_fp32 = {cell.model for cell in passed if cell.export == "fp32"}
    in_int8 = {cell.model for cell in passed if cell.export != "fp32"}
    print(f"Of {len(models)} models, {len(in_fp32)} pass in fp32 and {len(in_int8)} in int8.")
    return in_fp32 == models and len(in_int8) >= min(LEAST_IN_INT8, len(models))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", default=[], metavar="GLOB", help="as for `matrix`")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    with listeners.shown():
        results = workflows.matrix(ZOO, only=arguments.only, jobs=arguments.jobs)
    raise SystemExit(not report(results.cells))
