"""Pulls the plug in many ways. After each, the store is sound and the next run gives an undisturbed one's results."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from orchestrator import files
from orchestrator.store.local import open_store
from tests.support import REPO, Outcome, Project, eventually

MANIFEST = """\
revisions: [v1.5.1]
models: {add: %(model)s}
exports: {fp32: {backend: xnnpack}}
presets: presets.json
experiments: {arm: {preset: %(preset)s, target: qemu, runs: %(runs)d}}
"""
# The product, on a host where no engine answers, whatever this host really runs.
ALONE = "from orchestrator.engine import client; client.candidates = tuple; "
MAIN = "from orchestrator.cli import main; main()"
LOAD = """
import sys, docker
from orchestrator import places
from orchestrator.engine.connection import connect
with connect(places.home()) as engine:
    for tag in sys.argv[2:]:
        list(engine.api.load_image(docker.APIClient(sys.argv[1], timeout=600).get_image(tag)))
"""
CONTAINERS = """
from orchestrator import places
from orchestrator.engine.connection import connect
with connect(places.home()) as engine: print(len(engine.api.containers(all=True)))
"""


def write_manifest(project, preset="plain", runs=1, model="add.py"):
    """A preset of a new name needs a new image for its runner."""
    presets = [{"name": preset, "inherits": "linux-arm64"}]
    project.write("presets.json", json.dumps({"version": 6, "configurePresets": presets}))
    project.write("m.yaml", MANIFEST % {"model": model, "preset": preset, "runs": runs})


def essence(outcome):
    cell = outcome.passed("add")
    return cell["pte"]["sha256"], cell["runner"]["sha256"], cell["cost"]["median"], cell["max_error"]


def forget(project, *kinds):
    with open_store(project.home) as store:
        for record in store.records():
            if record.kind in kinds:
                store.record_file(record).unlink()


def flip(path, lot):
    data = bytearray(path.read_bytes())
    data[lot.choice([at for at, byte in enumerate(data[:4096]) if not chr(byte).isspace()])] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)


def recovers(project, *arguments):
    outcome = project.matrix(*arguments)
    assert essence(outcome) == project.undisturbed
    assert project.json("store", "check")["problems"] == []
    return outcome


def command_lines_with(text):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_bytes().split(b"\0")
        except OSError:
            continue
        if any(os.fsencode(text) in word for word in words):
            yield int(path.parent.name), words


@pytest.fixture(scope="module")
def steady(new_project, tmp_path_factory):
    """A small matrix on a store of its own, run once."""
    made = new_project("steady", tmp_path_factory.mktemp("steady") / "home")
    shutil.copy(REPO / "manifests/models/add.py", made.folder)
    write_manifest(made)
    made.undisturbed = essence(made.matrix())
    return made


@pytest.fixture(scope="module")
def on_its_own(steady, engine, tmp_path_factory):
    """As `steady`, with a private engine. Copying the images that it is given takes less time than building them."""
    made = Project(tmp_path_factory.mktemp("own") / "project", tmp_path_factory.mktemp("own") / "home", DOCKER_HOST="")
    shutil.copytree(steady.folder, made.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    shutil.copytree(steady.home / "store", made.home / "store")
    made.undisturbed, tags = steady.undisturbed, [each["label"] for each in steady.json("store", "ls")["records"]]

    def python(script, *arguments):
        made.command = [sys.executable, "-c", ALONE + script]
        done = made.run(*arguments)
        made.command = [sys.executable, "-c", ALONE + MAIN]
        assert done.returncode == 0, done.stderr
        return done.stdout

    def give(*names):
        python(LOAD, engine.address.url, *(tag for tag in tags for name in names if f"/{name}:" in tag))

    made.give, made.count_containers = give, lambda: int(python(CONTAINERS))
    give("emulator")
    yield made
    shutil.rmtree(made.home, ignore_errors=True)


def kill_and_resume(project, lot, kinds, cache):
    """Kills a run that has `kinds` of step and an image to make, at any moment of the time that those take."""

    def afresh():
        write_manifest(project, preset=f"p{time.time_ns()}")
        forget(project, *kinds)
        shutil.rmtree(cache, ignore_errors=True)

    afresh()
    started = time.monotonic()
    recovers(project, "--cache", cache)
    seconds = time.monotonic() - started
    while True:
        afresh()
        with project.start("matrix", "m.yaml", "--cache", cache) as process:
            try:
                process.wait(lot.uniform(0, seconds))
                continue
            except subprocess.TimeoutExpired:
                process.kill()
        assert project.json("store", "check")["problems"] == []
        recovers(project, "--cache", cache)
        assert not any(map(files.is_held, project.home.glob("store/locks/*")))
        yield


@pytest.mark.long
def test_a_run_that_is_killed_at_any_moment_blocks_nothing(steady, engine, tmp_path):
    rounds = kill_and_resume(steady, random.Random(0), ["run"], tmp_path / "cache")
    for _ in range(2):
        next(rounds)
    steady.json("doctor")
    assert [each for each in engine.api.containers(all=True) if str(steady.home) in str(each["Mounts"])] == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("kinds", "count"), [(["run"], 32), (["runner", "run"], 10), (["export", "runner", "run"], 8)], ids=str
)
def test_fifty_kills_leave_no_container_mount_lock_or_engine(on_its_own, tmp_path, kinds, count):
    on_its_own.give(*(name for kind, name in {"runner": "toolchain", "export": "export"}.items() if kind in kinds))
    rounds = kill_and_resume(on_its_own, random.Random(count), kinds, tmp_path / "cache")
    for _ in range(count):
        next(rounds)
        eventually(lambda: not list(command_lines_with(on_its_own.home)), seconds=60)
        assert str(on_its_own.home) not in Path("/proc/mounts").read_text()
    assert on_its_own.count_containers() == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.long
def test_an_engine_killed_in_mid_step_is_an_error_that_is_not_remembered(on_its_own, how):
    write_manifest(on_its_own, runs=98_765)
    with on_its_own.start("matrix", "m.yaml", "--json") as process:
        eventually(lambda: list(command_lines_with("--num_executions=98766")))
        ((engine, _),) = [
            (pid, words)
            for pid, words in command_lines_with(on_its_own.home / "engine")
            if any(word.startswith((b"--data-root", b"--runroot")) for word in words) and b"conmon" not in words[0]
        ]
        os.kill(engine, how)
        outcome = Outcome(subprocess.CompletedProcess([], 3, *process.communicate(timeout=120)))
    cell = outcome.cell("add")
    assert (process.returncode, cell["status"]) == (3, "error") and "container engine failed" in cell["reason"]
    write_manifest(on_its_own)
    forget(on_its_own, "run")
    recovers(on_its_own)
    eventually(lambda: not list(command_lines_with("--num_executions=98766")), seconds=30)
    assert not list(on_its_own.home.glob("store/failures/*"))


@pytest.mark.long
def test_four_runs_beside_a_collector_do_each_step_once_and_lose_nothing(steady):
    write_manifest(steady, preset=f"p{time.time_ns()}")
    forget(steady, "runner", "run")
    runs = [steady.start("matrix", "m.yaml", "--json", "--out", f"out/{number}") for number in range(4)]
    while any(each.poll() is None for each in runs):
        assert steady.json("store", "gc")["removed"] == []
    outcomes = [Outcome(subprocess.CompletedProcess([], each.returncode, *each.communicate())) for each in runs]
    assert {essence(each) for each in outcomes} == {steady.undisturbed}
    assert sorted(kind for each in outcomes for kind, _ in each.executed) == ["image", "run", "runner"]
    assert recovers(steady).executed == []


@pytest.mark.parametrize("full", ["out", "home/store"])
@pytest.mark.long
def test_a_full_disk_is_reported_as_that(steady, full):
    """The disk is a small tmpfs, which only this run sees."""
    write_manifest(steady)
    folder, usual = {"out": steady.folder / "out", "home/store": steady.home / "store"}[full], steady.command
    script = 'mount -t tmpfs -o size=64k none "$0" && exec "$@"'
    steady.command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder), *usual]
    try:
        done = steady.run("matrix", "m.yaml")
    finally:
        steady.command = usual
    assert done.returncode == 3 and "No space left on device" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    recovers(steady)


@pytest.mark.long
def test_a_flipped_byte_in_a_blob_a_record_or_an_output_is_never_believed(steady):
    write_manifest(steady)
    lot, cell = random.Random(0), recovers(steady).cell("add")
    for path in (cell["pte"]["path"], cell["runner"]["path"], f"{cell['directory']}/etdump.etdp"):
        before = Path(path).read_bytes()
        flip(Path(path), lot)
        assert steady.matrix().executed == [] and Path(path).read_bytes() == before
    with open_store(steady.home) as store:
        (run,) = [each for each in store.records() if each.kind == "run"]
        places = [store.blobs.location(run.outputs["output-0.bin"].sha256), store.record_file(run)]
    for path in places:
        flip(path, lot)
        assert steady.json("store", "check", status=1)["problems"]
        assert [kind for kind, _ in recovers(steady).executed] == ["run"]
