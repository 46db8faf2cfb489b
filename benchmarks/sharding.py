"""Times splitting, gating and merging at two sizes. Linear work takes ten times as long for ten times the cells.

The cells' results are written out, not run. Run it as `python -m benchmarks.sharding`.
"""

import dataclasses
import json
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from orchestrator import workflows
from orchestrator.ci import gating, sharding
from orchestrator.evaluate import result_files
from orchestrator.plan.selection import select
from orchestrator.results import Results
from tests.sample_results import compared, costed

SHARDS, EXPORTS = 3, 5
MOST = 30  # Work that grew with the square would take 100 times as long.


def measure(folder, cells):
    seconds = Counter()

    @contextmanager
    def timing(name):
        started = time.process_time()
        yield
        seconds[name] += time.process_time() - started

    (folder / "net.py").write_text("def build(): ...\n")
    document = {
        "revisions": "v1.5.1",
        "models": {f"m{number}": "net.py:build" for number in range(cells // EXPORTS // 2)},
        "exports": {f"e{number}": {"backend": "xnnpack"} for number in range(EXPORTS)},
        "experiments": {name: {"preset": "linux-arm64", "target": "qemu"} for name in ("on", "off")},
        "compare": {"baseline": "off", "candidate": "on"},
    }
    (folder / "m.yaml").write_text(json.dumps(document))
    whole, like = select(folder / "m.yaml"), costed("net", "on", {"add": 10}, "instructions", "emulated")
    for index in range(1, SHARDS + 1):
        with timing("split"):
            part = sharding.part(whole, f"{index}/{SHARDS}")
        own = folder / f"shards/{index}"
        found = {
            cell: dataclasses.replace(like, **vars(cell), id=cell.id, directory=str(own / cell.id))
            for cell in part.selection.cells
        }
        pairs = tuple(compared(found[each.baseline], found[each.candidate], None) for each in part.selection.pairs)
        result_files.save_results(
            Results(cells=(*found.values(),), comparisons=pairs, steps=(), directory=str(own), shard=part.record(pairs))
        )
    with timing("merge"):
        merged = workflows.merge([folder / "shards"], out=folder / "merged")
    with timing("gate"):
        against = gating.baseline(folder / "merged", whole.cells, gating.scope_of(whole.manifest, ()), None)
        gate = against.gate(merged.cells, gating.thresholds(whole.manifest))
    assert len(merged.cells) == cells and gate.passed and len(gate.checks) == 2 * cells
    seconds["split"] /= SHARDS
    return seconds


def main():
    taken = {}
    for cells in (100, 1000, 10_000):  # The first only loads what is loaded once.
        with tempfile.TemporaryDirectory() as folder:
            taken[cells] = measure(Path(folder), cells)
    for name, large in taken[10_000].items():
        print(
            f"{name}: {large:.1f} CPU seconds for 10,000 cells, {large / taken[1000][name]:.1f} times those for 1,000"
        )
    return any(large > MOST * taken[1000][name] for name, large in taken[10_000].items())


if __name__ == "__main__":
    raise SystemExit(main())
