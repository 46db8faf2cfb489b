"""orchestrator against a plain script, and against itself at larger sizes. Exits 1 if it misses a goal.

Usage: python -m benchmarks.speed [PART...]
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.by_hand import Script, on_the_host
from orchestrator import places
from orchestrator.analysis.tables import columns
from orchestrator.engine.connection import connect
from orchestrator.store.local import open_store

HERE = Path(__file__).resolve().parent
OURS = [sys.executable, "-m", "orchestrator"]
EXPORTS = {"cnn.py": ["fp32", "fp16", "int8"], "mobilenet_v2.py": ["fp32"]}
EMULATED = ["--only", "*/sme2-o*/*"]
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
    """A copy of manifests/ and a new store. It starts with every image and download present."""

    def __init__(self, engine, scratch):
        self.folder, self.scratch = shutil.copytree(HERE.parent / "manifests", scratch / "manifests"), scratch
        shutil.copy(HERE / "small.py", self.folder / "models")
        self.ours("matrix", "sme2.yaml", *EMULATED)
        with open_store(places.home()) as store:
            self.script = Script(engine, store, self.folder / "models", scratch / "by-hand")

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


def sme2(bench):
    compiling = seconds(bench.script.compile())
    models = {file: sum(seconds(bench.script.model(file, each)) for each in EXPORTS[file]) for file in EXPORTS}
    baseline = compiling + sum(models.values())
    bench.forget()
    yield row("sme2.yaml, with only images cached", bench.ours("matrix", "sme2.yaml", *EMULATED).seconds, baseline, 0.6)

    without_engine = "import sys; sys.modules['docker'] = None; from orchestrator.cli import main; main()"
    again = on_the_host(
        *[[sys.executable, "-c", without_engine, "matrix", "sme2.yaml", *EMULATED]] * 5, cwd=bench.folder
    )
    yield row("The same again, with no engine", sorted(again)[2].seconds, baseline, 0.01)

    model = bench.folder / "models/cnn.py"
    model.write_text(model.read_text().replace("64", "72"))
    edited, repeated = bench.ours("matrix", "sme2.yaml", *EMULATED), bench.steps("sme2")
    assert sum(not each["cached"] for each in repeated) == 9, repeated
    yield row("One model edited", edited.seconds, models["cnn.py"], 1.1)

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


PARTS = {each.__name__: each for each in (sme2, exports, scale, large_file, help_text)}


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
