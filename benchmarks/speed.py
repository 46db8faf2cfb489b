"""orchestrator against a plain script, and against itself at larger sizes. Exits 1 if it misses a goal.

Usage: python -m benchmarks.speed [PART...]

Each part runs alone, and makes only what it needs.
"""

import compileall
import functools
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import first_run as first
from benchmarks.by_hand import Script, on_the_host
from orchestrator import places
from orchestrator.analysis.tables import columns
from orchestrator.engine.connection import connect
from orchestrator.store.local import open_store

HERE = Path(__file__).resolve().parent
OURS = [sys.executable, "-m", "orchestrator"]
EXPORTS = {"cnn.py": ["fp32", "fp16", "int8"], "mobilenet_v2.py": ["fp32"]}
EMULATED = ["--only", "*/sme2-o*/*"]
CNN = ["--only", "*/cnn/*/sme2-o*/*"]
ONE_CELL = ["--only", "*/cnn/fp32/sme2-on/*"]
DISK_BEFORE = 2248 << 20  # What `first.disk` measures at 76d3884. Bytes do not depend on the machine's speed.
# As `analyze` does for each trace, in a process of its own.
READ_A_TRACE = """
import pathlib, sys
from orchestrator.analysis import profile
from orchestrator.formats.identify import read_etdump
from orchestrator.report import sheets
found = profile.profile([profile.Process(read_etdump(pathlib.Path(sys.argv[1])), 1)], 1, "instructions")
for table in (sheets.operator_stats, sheets.category_stats):
    print(table(found.operators, found.cost("instructions", "emulated", False)))
"""


def row(work, ours, baseline, most, unit="s"):
    is_met = ours / baseline <= most
    shown = [f"{each / 2**20:,.0f} MiB" if unit == "bytes" else f"{each:,.2f} s" for each in (ours, baseline)]
    return [work, *shown, f"{ours / baseline:.3g}", f"{most:g}", "met" if is_met else "MISSED"]


def seconds(costs):
    return sum(each.seconds for each in costs)


class Bench:
    """A copy of manifests/ and a new store."""

    def __init__(self, engine, scratch):
        self.engine = engine
        self.scratch = scratch
        self.folder = shutil.copytree(HERE.parent / "manifests", scratch / "manifests")
        shutil.copy(HERE / "small.py", self.folder / "models")
        self._unedited = shutil.copytree(self.folder / "models", scratch / "models")
        self._classes = itertools.count(11)
        self._model = (self.folder / "models/cnn.py").read_text()
        self._script_seconds = {}

    @functools.cached_property
    def script(self):
        """Its runner is compiled, and every image and download is present."""
        self.ours("matrix", "sme2.yaml", *ONE_CELL)
        with open_store(places.home()) as store:
            script = Script(self.engine, store, self._unedited, self.scratch / "by-hand")
        self._script_seconds["compile"] = seconds(script.compile())
        return script

    def by_hand(self, file):
        """The script's seconds for one model."""
        if file not in self._script_seconds:
            self._script_seconds[file] = sum(seconds(self.script.model(file, each)) for each in EXPORTS[file])
        return self._script_seconds[file]

    def all_by_hand(self):
        return sum(map(self.by_hand, EXPORTS)) + self._script_seconds["compile"]

    def edit(self):
        """Gives the small model one more class: a new .pte, with much the same work as the script's unedited one."""
        edited = self._model.replace("Linear(64, 10)", f"Linear(64, {next(self._classes)})")
        (self.folder / "models/cnn.py").write_text(edited)

    def undo_edits(self):
        (self.folder / "models/cnn.py").write_text(self._model)

    @contextmanager
    def watching(self, *arguments):
        """Yields a function that edits the small model, and gives the seconds from then until the answer."""
        command = [*OURS, "matrix", "sme2.yaml", "--watch", "--json", *arguments]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

            def answer():
                started = time.monotonic()
                self.edit()
                results = json.loads(process.stdout.readline())
                taken = time.monotonic() - started
                assert all(cell["status"] == "passed" and not cell["cost"]["cached"] for cell in results["cells"])
                return taken

            try:
                process.stdout.readline()
                answer()  # This one may have waited for a container to load.
                yield answer
            finally:
                process.terminate()
                self.undo_edits()

    def ours(self, *arguments):
        return on_the_host([*OURS, *arguments], cwd=self.folder)[0]

    def steps(self, name):
        return json.loads((self.folder / "out" / name / "results.json").read_text())["steps"]

    def manifest(self, name, models, experiments):
        shutil.copy(self.folder / "sme2.lock", self.folder / f"{name}.lock")
        emulated = {f"e{number}": {"preset": "linux-arm64", "target": "qemu"} for number in range(experiments)}
        document = {"revisions": "v1.5.1", "models": models, "exports": {"fp32": {"backend": "xnnpack"}}}
        (self.folder / f"{name}.yaml").write_text(json.dumps(document | {"experiments": emulated}))
        return f"{name}.yaml"

    def forget(self):
        with open_store(places.home()) as store:
            for record in store.records():
                if record.kind != "image":
                    store.record_file(record).unlink()
            shutil.rmtree(store.folder / "hints")
        shutil.rmtree(self.folder / "out")


def first_run(bench):
    """With the engine's start, but not its install."""
    home = bench.scratch / "empty"
    out = bench.scratch / "first-out"
    started = time.monotonic()
    with first.empty_machine(home):
        bench.ours("matrix", "sme2.yaml", *EMULATED, "--out", out)
        taken = time.monotonic() - started
    used = first.disk(home, out)
    baseline = bench.all_by_hand()
    baseline += first.installs(bench.engine, bench.folder / "sme2.yaml", EMULATED[1:], bench.scratch / "installs")
    yield row("sme2.yaml, from an empty store and engine", taken, baseline, 0.75)
    yield row("The disk that it uses, to that of before", used, DISK_BEFORE, 0.67, "bytes")


def images_present(bench):
    baseline = bench.all_by_hand()
    bench.ours("matrix", "sme2.yaml", "--only", "*/cnn/fp32/sme2-o*/*")  # The second runner has an image too.
    bench.forget()
    taken = bench.ours("matrix", "sme2.yaml", *EMULATED).seconds
    yield row("sme2.yaml, with only images cached", taken, baseline, 0.25)


def cached(bench):
    bench.ours("matrix", "sme2.yaml", *EMULATED)
    without_engine = "import sys; sys.modules['docker'] = None; from orchestrator.cli import main; main()"
    again = on_the_host(
        *[[sys.executable, "-c", without_engine, "matrix", "sme2.yaml", *EMULATED]] * 5, cwd=bench.folder
    )
    yield row("The same again, with no engine", sorted(again)[2].seconds, bench.all_by_hand(), 0.004)


def edited(bench):
    bench.ours("matrix", "sme2.yaml", *EMULATED)
    bench.edit()
    taken = bench.ours("matrix", "sme2.yaml", *EMULATED).seconds
    bench.undo_edits()
    assert sum(not each["cached"] for each in bench.steps("sme2")) == 9, bench.steps("sme2")
    yield row("One model edited", taken, bench.by_hand("cnn.py"), 1.1)


def watch(bench):
    with bench.watching(*CNN) as answer:
        taken = statistics.median(answer() for _ in range(3))
    yield row("The same under --watch", taken, bench.by_hand("cnn.py"), 0.08)


def watch_one_cell(bench):
    baseline = seconds(bench.script.bare("cnn.py", "fp32"))
    with bench.watching(*ONE_CELL) as answer:
        taken = statistics.median(answer() for _ in range(3))
    yield row("One cell under --watch, to its export and run alone", taken, baseline, 1.5)


def traces(bench):
    bench.by_hand("mobilenet_v2.py")
    theirs = bench.script.table("mobilenet_v2-fp32-on")
    reading = [sys.executable, "-c", READ_A_TRACE, bench.script.folder / "mobilenet_v2-fp32-on.etdp"]
    ours = sorted(on_the_host(*[reading] * 5))[2]
    yield row("An ETDump into tables: time", ours.seconds, theirs.seconds, 0.02)
    yield row("An ETDump into tables: memory", ours.memory, theirs.memory, 0.1, "bytes")


def exports(bench):
    names = "abcdefghijkm"
    baseline = sum(seconds(bench.script.export("small.py", name, "fp32")) for name in names)
    bench.ours("matrix", bench.manifest("small", {name: f"models/small.py:{name}" for name in names}, 1), "--jobs=1")
    taken = [each["seconds"] for each in bench.steps("small") if each["kind"] == "export" and not each["cached"]]
    assert len(taken) == len(names)
    yield row("Twelve small exports, one at a time", sum(taken), baseline, 0.5)


def scale(bench):
    """The cells are one model and one experiment under many names, so that they can all be cached."""
    manifests = [
        bench.manifest(f"cells-{count}", {f"m{number}": "models/small.py:a" for number in range(count)}, 10)
        for count in (1, 100, 1000)
    ]
    bench.ours("matrix", manifests[0])
    for command in ("plan", "matrix"):
        small, large = (bench.ours(command, each) for each in manifests[1:])
        yield row(f"{command}, 10,000 cells to 1,000: time", large.seconds, small.seconds, 12)
        yield row(f"{command}, 10,000 cells to 1,000: memory", large.memory, small.memory, 12, "bytes")
    assert all(each["cached"] for each in bench.steps("cells-1000"))


def large_file(bench):
    """A peak varies with how many parts happen to be in flight, so both sides move as many parts."""
    large, *small = on_the_host(
        *([sys.executable, "-m", "benchmarks.moving", bench.scratch, size] for size in [2 << 30, *[200 << 20] * 10]),
        cwd=HERE.parent,
    )
    highest = max(each.memory for each in small)
    yield row("Moving a .pte, 2 GB to ten of 200 MB: memory", large.memory, highest, 1.1, "bytes")


def help_text(bench):
    said = subprocess.run([sys.executable, "-X", "importtime", *OURS[1:], "--help"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in said.stderr.splitlines()}
    heavy = loaded & {"docker", "pydantic", "numpy"}
    is_met = "click" in loaded and not heavy
    yield ["--help: heavy imports", str(len(heavy)), "", "", "0", "met" if is_met else "MISSED"]


PARTS = {
    each.__name__: each
    for each in (
        first_run,
        images_present,
        cached,
        edited,
        watch,
        watch_one_cell,
        traces,
        exports,
        scale,
        large_file,
        help_text,
    )
}


def main():
    compileall.compile_dir(HERE.parent / "orchestrator", quiet=1)  # As pip does, and has done for the baseline.
    # The engine is the usual one, with the images that it has. The store is new.
    with connect(places.home()) as engine, tempfile.TemporaryDirectory(dir=places.home()) as scratch:
        os.environ |= {"DOCKER_HOST": engine.address.url, "ORCHESTRATOR_HOME": f"{scratch}/home"}
        bench, rows = Bench(engine, Path(scratch)), []
        for name in sys.argv[1:] or PARTS:
            for each in PARTS[name](bench):
                print(*each, sep=" | ", file=sys.stderr)
                rows.append(each)
    print(*columns([["work", "ours", "baseline", "ratio", "at most", "goal"], *rows], "<>>>><"), sep="\n")
    return int(any(each[-1] != "met" for each in rows))


if __name__ == "__main__":
    sys.exit(main())
