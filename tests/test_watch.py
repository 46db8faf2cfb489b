"""`matrix --watch`: what starts a run, what is printed, and what is left afterwards."""

import dataclasses
import functools
import json
import queue
import signal
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from orchestrator import digests
from orchestrator.engine.connection import HOME_LABEL
from orchestrator.evaluate.edits import Edits
from orchestrator.graph.model_folder import ModelFolder
from orchestrator.graph.step import Job, Step
from orchestrator.pins import lockfile
from orchestrator.plan.selection import select
from orchestrator.report.watch import Changes
from orchestrator.results import Artifact, CellResult, Cost, Operator, Results
from orchestrator.store.local import open_store
from tests.support import Outcome, findings

NET = """\
from pathlib import Path

import torch
from sizes import WIDTH

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Linear(16, 16)
        self.head = torch.nn.Linear(16, WIDTH)

    def forward(self, x):
        return self.head(self.body(x))

def build():
    return Net(), (torch.randn(int(Path("rows.txt").read_text()), 16),)
"""
EXPORTED = """\
revisions: [v1.5.1]
models: {net: net.py:build}
exports: {fp32: {backend: xnnpack}}
experiments: {only: {target: export}}
"""
EMULATED = EXPORTED.replace("{target: export}", "{preset: linux-arm64, target: qemu}")


def lay_out(project, manifest):
    for name, text in {"net.py": NET, "sizes.py": "WIDTH = 4", "rows.txt": "1", "m.yaml": manifest}.items():
        project.write(name, text)
    return project


class Watch:
    """The command, with its two streams as one."""

    def __init__(self, process):
        self.process = process
        self._lines = queue.Queue()
        threading.Thread(target=lambda: [*map(self._lines.put, process.stdout), self._lines.put("")]).start()

    def until(self, start):
        lines = []
        while not (lines and lines[-1].startswith(start)):
            lines.append(self._lines.get(timeout=900))
            assert lines[-1], "".join(lines)
        return "".join(lines)

    def answer(self):
        return self.until("That took")

    def document(self):
        return json.loads(self.until("{").splitlines()[-1])


@contextmanager
def watching(project, *arguments):
    # A test run that is started in the background ignores SIGINT, and so would its children.
    heeding = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = project.start("matrix", "m.yaml", "--watch", *arguments, stderr=subprocess.STDOUT, preexec_fn=heeding)
    try:
        yield Watch(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    finally:
        process.kill()


def containers(engine, project):
    label = f"{HOME_LABEL}={digests.of_bytes(bytes(project.home))[:16]}"
    mounted = {"label": label, "volume": str(project.folder)}
    return [container["Id"] for container in engine.api.containers(all=True, filters=mounted)]


def test_one_container_answers_every_edit_and_is_gone_after_ctrl_c(engine, new_project):
    project = lay_out(new_project("watched"), EXPORTED)
    with watching(project) as watch:
        assert "1 cell: 1 " in watch.answer()
        (warm,) = containers(engine, project)

        project.write("sizes.py", "WIDTH = (")
        broken = watch.answer()
        assert "Changed: sizes.py\n" in broken and "SyntaxError" in broken and "sizes.py, line 1" in broken

        project.write("m.yaml", EXPORTED.replace("exports", "exprots"))
        assert "m.yaml:3: unknown key 'exprots'" in watch.answer()

        project.write("sizes.py", "WIDTH = 64")
        project.write("m.yaml", EXPORTED)
        before, now = next(line for line in watch.answer().splitlines() if ".pte bytes" in line).split()[2:4]
        assert int(now.replace(",", "")) - int(before.replace(",", "")) == pytest.approx(60 * 17 * 4, abs=256)
        assert containers(engine, project) == [warm]
        mounts = [mount["Source"] for mount in engine.api.inspect_container(warm)["Mounts"]]
    assert containers(engine, project) == []
    assert [path for path in (project.home / "store/tmp").glob("*/in") if str(path) in mounts] == []


@pytest.mark.long
def test_after_a_cached_start_an_edit_finds_a_loaded_container_and_gives_a_fresh_runs_bytes(engine, new_project):
    project = lay_out(new_project("cached"), EMULATED)
    project.matrix().passed("net")
    with watching(project) as watch:
        assert "steps came from the cache" in watch.answer()
        watch.until("done   load torch")
        (warm,) = containers(engine, project)
        project.write("sizes.py", "WIDTH = 256")
        moved = watch.answer()
        assert "  head (linear)" in moved and "net.py:13" in moved and "  body" not in moved
        project.write("rows.txt", "3")
        assert "Changed: rows.txt\n" in watch.answer()
        assert containers(engine, project) == [warm]
        written = (project.folder / "out/m/results.json").read_text()
        project.write("net.py", NET + "import time; time.sleep(600)\n")
        watch.until("start  export")  # Ctrl-C comes in the middle of it.
    assert containers(engine, project) == []

    project.write("net.py", NET + "# The same program under another key, in a new container.\n")
    with open_store(project.home) as store:
        (cell,) = json.loads(written)["cells"]
        for record in store.mentioning(cell["pte"]["sha256"]):
            store.record_file(record).unlink()
    fresh = project.matrix()
    assert [kind for kind, _ in fresh.executed] == ["export", "run"]
    assert findings(fresh) == findings(Outcome(subprocess.CompletedProcess([], 0, written, "")))


def test_json_is_a_line_for_each_run_and_a_broken_manifest_is_waited_out(project):
    project.manifest("models: [")
    with watching(project, "--json") as watch:
        assert watch.document()["changed"] == []
        project.write("m.yaml", EXPORTED.replace("build", "make"))
        assert "net.py has no function 'make'" in watch.document()["error"]["message"]
        project.write("net.py", "def maker(): ...\n")
        latest = watch.document()
        assert latest["changed"] == [str(project.folder / "m.yaml")] and "maker" in latest["error"]["remedy"]


@pytest.mark.parametrize("arguments", [["m.yaml", "--shard=1/2"], ["m.yaml", "--save-baseline=b.json"], ["no.yaml"]])
def test_what_no_edit_can_fix_ends_the_watch_at_once(project, arguments):
    project.manifest()
    assert project.json("matrix", "--watch", *arguments, status=2)["error"]["remedy"]


NAMING = """\
revisions: [./checkout]
presets: [presets.json]
models: {net: {source: "net.py:build", weights: weights, calibration: "samples/**/*.npy"}}
exports: {int8: {backend: xnnpack, precision: int8}}
experiments: {own: {preset: linux-arm64, target: qemu, sources: [kernel.cpp]}}
"""
FILES = {
    "m.yaml": NAMING,
    "net.py": "def build(weights): ...\n",
    "presets.json": '{"version": 6}',
    "kernel.cpp": '#include "kernel.h"\n',
    **dict.fromkeys(["kernel.h", "weights/a", "samples/a/1.npy", "checkout/setup.py", "sizes.py", "data/a"], "1"),
}
SEEN = {".": ["status"], "net.py": ["read"], "sizes.py": ["read"], "data": ["read"], "best": ["absent"]}
SEEN |= {"out/m/results.json": ["absent"], "native.bin": ["read", "status"], "native": ["read", "status"]}
NEW = ("weights/b", "samples/b/2.npy", "data/b", "native/b", "best", "m.lock")
FILES |= {"native.bin": "1", "native/a": "1"}
WRITTEN = lockfile.Lock({"main": "a" * 40})


@pytest.fixture
def edits(project):
    """After a run whose export saw SEEN, and which wrote a lock and its results."""
    for name, text in FILES.items():
        project.write(name, text)
    manifest = project.folder / "m.yaml"
    with open_store(project.home) as store:
        found = Edits(manifest, lambda: select(manifest), store)
        found.begin()
        tree = ModelFolder(project.folder)
        step = Step(kind="export", image="", command=(), request={}, inputs={})
        found.job = Job(step=step, label="net", commit="", timeout=1, tree=tree)
        found.note(found.job, tree.settle(SEEN, time.time_ns()))
        lockfile.write(project.folder / "m.lock", WRITTEN)
        project.write("out/m/results.json", "{}")
        yield found


def waiting(edits):
    outcome = Future()
    threading.Thread(target=lambda: outcome.set_result(edits.wait()), daemon=True).start()
    return outcome


@pytest.mark.parametrize("name", sorted({*FILES, *NEW} - {"data/a", "native/a"}))
def test_an_edit_of_anything_that_a_run_used_is_named_even_if_it_came_during_the_run(project, edits, name):
    project.write(name, FILES.get(name, "") + "\n")
    edits.finish(project.folder / "out/m", WRITTEN)
    expected = {"checkout/setup.py": "checkout", "data/b": "data", "native/b": "native"}.get(name, name)
    assert waiting(edits).result(20) == [project.folder / expected]


def test_nothing_else_starts_a_run(project, edits):
    edits.finish(project.folder / "out/m", WRITTEN)
    for name in ("net.py", "sizes.py"):
        project.write(name, FILES[name])
    for name in ("data/a", "data/.gitignore", "weights/.a.swp", "samples/notes.txt"):
        project.write(name, "2")
    outcome = waiting(edits)
    time.sleep(0.5)
    project.write("sizes.py", "2")
    assert outcome.result(20) == [project.folder / "sizes.py"]


def test_a_step_that_was_killed_is_watched_by_what_it_read_before(project, edits):
    project.write("sizes.py", "while True: ...")
    edits.begin()
    edits.note(edits.job, None)
    edits.finish(project.folder / "out/m", WRITTEN)
    project.write("sizes.py", "2")
    assert waiting(edits).result(20) == [project.folder / "sizes.py"]


def results(head, kind="emulated", spread=0, status="passed"):
    rows = tuple(
        Operator(name="GEMM", category="", cost=cost, delegated=True, module=name, op="aten::linear", source="net.py:9")
        for name, cost in (("body", 1000), ("head", head))
    )
    total = 1000 + head
    samples = (total - spread, total, total + spread)
    unit = "ms" if kind == "measured" else "instructions"
    cost = Cost(unit=unit, kind=kind, median=total, samples=samples, process_medians=samples, cached=False)
    names = {"revision": "v1", "commit": None, "model": "net", "export": "fp32", "experiment": "on", "threads": 1}
    pte = Artifact(path="", sha256="0", size=1)
    cell = CellResult(id="v1/net/fp32/on/t1", **names, status=status, check="full", pte=pte, cost=cost, operators=rows)
    if status != "passed":
        cell = dataclasses.replace(cell, cost=None, reason="it broke")
    return Results(cells=(cell,), comparisons=(), steps=(), directory=".")


def last_shown(*runs):
    changes = Changes()
    return [" ".join(text.split()) for text, _ in [changes.lines(run) for run in runs][-1]]


def test_a_cell_is_compared_by_module_with_the_last_time_that_it_passed():
    lines = last_shown(results(1000), results(1000, status="failed"), results(1500))
    assert "emulated instructions 2,000 2,500 +25.0%" in lines
    assert [line for line in lines if "(linear)" in line] == ["head (linear) 1,000 1,500 +500 net.py:9"]
    assert last_shown(results(1000), results(1000)) == ["1 cell: 1 passed. 1 cell gave the same result as before."]


def test_a_timing_within_its_noise_blames_no_module():
    noisy = last_shown(results(1000, "measured", 400), results(1500, "measured", 400))
    assert "measured ms 2,000.000 2,500.000 +25.0% may be noise" in noisy and "head" not in "".join(noisy)
    assert "head" in "".join(last_shown(results(1000, "measured", 1), results(1500, "measured", 1)))
