"""Times `history` on 10,000 runs against 1,000, as a table with its page and as JSON. Exits 1 if it misses the goal.

The runs are written out, not run. Run it as `python -m benchmarks.history`.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.by_hand import on_the_host
from benchmarks.speed import OURS, row
from orchestrator.analysis.tables import columns
from orchestrator.results.exports import Score
from tests.histories import folder_project, measured, write_history
from tests.sample_results import PHONE

SIZES = (10_000, 1000)
MOST = 12
FORMS = {"table and page": [], "JSON": ["--json"]}


def runs(count):
    """Two counted cells and two timed ones. The model changes with each tenth run, and its cost with each hundredth."""
    chance = random.Random(0)
    score = Score(name="top1", value=0.9, eager=0.91, samples=100)
    for number in range(count):
        level = 1 + number // 100 % 3 / 4
        facts = {"program": f"{number // 10:06x}", "score": score}
        counted = [measured({"body": 1e6 * level}, experiment=name, **facts) for name in ("on", "off")]
        timed = [
            measured({"body": level * chance.gauss(10, 0.2)}, "ms", "measured", experiment=name, device=PHONE, **facts)
            for name in ("phone-on", "phone-off")
        ]
        yield counted + timed


def main():
    seconds = {form: [] for form in FORMS}
    for count in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["ORCHESTRATOR_HOME"] = str(home := Path(scratch, "home"))
            manifest = folder_project(Path(scratch, "project"))
            write_history(home, manifest, runs(count))
            for form, options in FORMS.items():
                (cost,) = on_the_host([*OURS, "history", manifest, *options], cwd=scratch)
                seconds[form].append(cost.seconds)
            assert f"{count:,} runs" in Path(scratch, "out/m/history/index.html").read_text()
    rows = [row(f"`history`, 10,000 runs to 1,000: {form}", *taken, MOST) for form, taken in seconds.items()]
    print("\n".join(columns([["work", "ours", "baseline", "ratio", "goal", ""], *rows], "<>>>><")))
    return int(any(result[-1] != "met" for result in rows))


if __name__ == "__main__":
    sys.exit(main())
