"""Do verdicts on timings hold up while a load comes and goes? Exits 1 if they do not.

A real runner is compared with itself, and with a model of a fifth more work. Each comparison is taken in turns, by
the sampler and statistics that `matrix` uses, and again with one side after the other. The runner is started
directly, so that a hundred comparisons take minutes: a container for each process would add a second to it.
"""

import dataclasses
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from orchestrator import workflows
from orchestrator.analysis import comparison, sequential
from orchestrator.analysis.profile import Process, profile
from orchestrator.analysis.tables import columns
from orchestrator.formats.identify import read_etdump
from orchestrator.imaging.contents import host_architecture
from orchestrator.report import listeners

HERE = Path(__file__).resolve().parent
WARMUP, RUNS, BUDGET_SECONDS = 5, 10, 6
# The candidate, how many comparisons, the verdicts that count, and the range that their count must lie in.
TRIALS = {
    "a runner with itself": ("ten", 40, {"better", "worse"}, range(3)),
    "a fifth more work": ("twelve", 20, {"worse"}, range(18, 21)),
}


def prepared(folder):
    preset = "linux-x86_64" if host_architecture() == "amd64" else "linux-arm64"
    shutil.copy(HERE / "layers.py", folder)
    shutil.copy(HERE.parent / "manifests/sme2.lock", folder / "m.lock")
    (folder / "m.yaml").write_text(
        "revisions: v1.5.1\nmodels: {ten: 'layers.py:ten', twelve: 'layers.py:twelve'}\n"
        f"exports: {{fp32: {{backend: xnnpack}}}}\nexperiments: {{host: {{preset: {preset}, target: container}}}}\n"
    )
    with listeners.shown():
        results = workflows.matrix(folder / "m.yaml", out=folder / "out")
    if results.exit_status:
        sys.exit(f"the models did not pass: {[cell.reason for cell in results.cells]}")
    return {cell.model: cell for cell in results.cells}


def come_and_go(parent):
    """Every worker keeps to one timetable, so that the whole machine is busy or idle for 0.2 to 2 seconds."""
    timetable, until = random.Random(0), time.monotonic()
    while os.getppid() == parent:
        until += timetable.uniform(0.2, 2)
        while time.monotonic() < until:
            bytes(1 << 24).count(1)
        until += timetable.uniform(0.2, 2)
        time.sleep(max(0, until - time.monotonic()))


@contextmanager
def load():
    workers = [multiprocessing.Process(target=come_and_go, args=[os.getpid()]) for _ in range(2 * os.cpu_count())]
    for each in workers:
        each.start()
    try:
        yield
    finally:
        for each in workers:
            each.kill()


class Side:
    def __init__(self, cell, trace):
        self.cell, self.trace, self.processes, self.times = cell, trace, [], sequential.Times()

    def take(self):
        flags = [f"--model_path={self.cell.pte.path}", f"--etdump_path={self.trace}", "--cpu_threads=1"]
        subprocess.run(
            [self.cell.runner.path, *flags, f"--num_executions={WARMUP + RUNS}"], check=True, capture_output=True
        )
        self.processes.append(Process(read_etdump(self.trace), RUNS))
        self.times.samples += (taken := profile(self.processes[-1:], WARMUP, "ms")).samples
        self.times.process_medians += taken.process_medians

    def result(self):
        return dataclasses.replace(self.cell, cost=profile(self.processes, WARMUP, "ms").cost("ms", "measured", False))


def in_turns(baseline, candidate):
    def is_open():
        return comparison.verdict(sequential.interval(baseline.times, candidate.times)) == "inconclusive"

    for _, side in sequential.turns([baseline, candidate], BUDGET_SECONDS, is_open):
        side.take()
    return comparison.compare(baseline.result(), candidate.result(), [{}, {}], in_turns=True)


def one_after_the_other(baseline, candidate):
    for side in [baseline] * sequential.MIN_ROUNDS + [candidate] * sequential.MIN_ROUNDS:
        side.take()
    return comparison.compare(baseline.result(), candidate.result(), [{}, {}])


def main():
    rows, missed = [["comparison", "sides taken", "better", "worse", "same", "inconclusive", "ratios", "goal"]], False
    with tempfile.TemporaryDirectory() as scratch:
        cells, trace = prepared(Path(scratch)), Path(scratch, "trace.etdp")
        with load():
            for name, (model, count, counted, allowed) in TRIALS.items():
                for method in (in_turns, one_after_the_other):
                    found = [method(Side(cells["ten"], trace), Side(cells[model], trace)) for _ in range(count)]
                    verdicts, ratios = Counter(each.verdict for each in found), [each.ratio for each in found]
                    is_met = sum(verdicts[each] for each in counted) in allowed
                    missed |= method is in_turns and not is_met
                    goal = ("met" if is_met else "MISSED") if method is in_turns else "for contrast"
                    counts = [str(verdicts[each]) for each in rows[0][2:6]]
                    rows.append(
                        [
                            name,
                            method.__name__.replace("_", " "),
                            *counts,
                            f"{min(ratios):.2f} to {max(ratios):.2f}",
                            goal,
                        ]
                    )
    print("\n".join(columns(rows, "<<>>>><<")))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
