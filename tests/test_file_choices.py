"""Whatever a model learns about its files is in the key. The quick tests use the real watcher, with no container."""

import dataclasses
import json
import os
import random
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from orchestrator import files
from orchestrator.evaluate import output_folders
from orchestrator.graph.model_folder import UNREACHABLE, ModelFolder
from orchestrator.guest.trace import watch_forks
from orchestrator.manifest import assets
from orchestrator.store.local import open_store
from tests.models import choosers
from tests.support import MODELS

FILES = ("a", "b", "d/a", "d/b", "d/e/a", "f/a", "f/b", "out/a", "out/m/b")
NAMES = (*FILES, "d", "d/e", "f", "l", "d/l", "l/a", "out", "out/m", ".")
LITTER = (".gitignore", ".DS_Store", "._a", ".a.swp", "a~", ".#a", "#a#", ".idea", "Thumbs.db")
TARGETS = ("a", "b", "d", "f", "e", "l", "d/l", "d/e", "./a", "nowhere", "out/a")


class Model:
    """Runs a way of choosing as an export is run: in a fork, under strace."""

    def __init__(self, root, watched):
        self.root, self._watched = root, watched

    def run(self, way, name):
        request = self.root.parent / "request"
        request.write_text(json.dumps([str(self.root), way, name]))
        self._watched.fork()
        mark, seen = self._watched.until_a_mark()
        assert mark[:2] == ["ended", "0"]
        seen = {os.path.relpath(path, self.root): learned for path, learned in seen.items()}
        reads = ModelFolder(self.root).settle(seen, time.time_ns())
        assert reads is not None, f"it would start again for ever: {seen}"
        return json.loads(request.read_text()), reads

    def hits(self, reads):
        return ModelFolder(self.root).now(reads) == reads


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    root = folder / "root"
    settings = {"OWN_FOLDER": root, "REQUEST": folder / "request", "SCRATCH": folder / "copy", "PYTHONPATH": MODELS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(watch_forks.watch_reads, "TRACE", folder / "trace")
        for name, value in settings.items():
            patch.setenv(name, str(value))
        started = watch_forks._Watched("choosers", [str(root)])
    started.until_a_mark()
    with started.process:
        yield Model(root, started)


@pytest.fixture
def model(watched):
    lay_out(watched.root)
    (watched.root.parent / "best").unlink(missing_ok=True)
    return watched


def lay_out(root, names=FILES[:-2]):
    shutil.rmtree(root, ignore_errors=True)
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name[-1])
    (root / "l").symlink_to("d")
    (root / "d/l").symlink_to("a")


def run_a_matrix(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        folder = output_folders.made(Path("out/m"), None, output_folders.NAMES["matrix"])
    for name in ("summary.md", f"v1-{random.getrandbits(48):012x}/a"):
        files.write_text(folder / name, "ours")


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def point(path, target):
    remove(path)
    path.symlink_to(target)


def relink(path, chance):
    point(path, chance.choice(TARGETS))


def recreate(path, chance):
    remove(path)
    path.write_text(chance.choice("ab"))


EDITS = (
    relink,
    relink,
    recreate,
    lambda path, chance: path.write_text(chance.choice(["a", "b", "longer"])),
    lambda path, chance: os.utime(path, (0, chance.randrange(10**9)), follow_symlinks=chance.random() < 0.5),
    lambda path, chance: path.chmod(chance.choice([0o700, 0o755] if path.is_dir() else [0o600, 0o644, 0o755])),
    lambda path, chance: remove(path),
    lambda path, chance: (remove(path), path.mkdir()),
    lambda path, chance: path.rename(path.with_name(chance.choice("abel"))),
    lambda path, chance: os.link(path, path.with_name("twin")),
    lambda path, chance: (path / "__pycache__").mkdir(),
    lambda path, chance: path.with_name(chance.choice(LITTER)).write_text("a"),
)


def edit(root, near, chance):
    """Mostly of a name that the model used, or of one in or above it."""
    related = [name for name in NAMES if any(name.startswith(used) or used.startswith(name) for used in near)]
    names = [name for name in chance.choice([related, related, NAMES]) if name not in ("out", "out/m", ".")]
    time.sleep(0.01)  # File times are coarser than the clock.
    with suppress(OSError):
        chance.choice(EDITS)(root / chance.choice(names or FILES), chance)
    if chance.random() < 0.2:
        run_a_matrix(root)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))])
def test_after_random_edits_a_cached_answer_is_the_fresh_one(model, seed):
    chance, hits = random.Random(seed), 0
    for way in [*choosers.PORTABLE, *choosers.BY_STATUS] * 2:
        lay_out(model.root)
        name = chance.choice(NAMES)
        edit(model.root, [name], chance)
        cached, reads = model.run(way, name)
        for _ in range(3):
            edit(model.root, reads.keys() - {"."}, chance)
            if not model.hits(reads):
                break
            assert model.run(way, name)[0] == cached, (way, name, reads)
            hits += 1
    assert hits > 25


CHANGES = {
    "a link leads to another file of the same size": ("resolve", "d/l", lambda root: point(root / "d/l", "b")),
    "a link's text changes": ("readlink", "d/l", lambda root: point(root / "d/l", "./a")),
    "a link to a folder moves": ("chdir", "l", lambda root: point(root / "l", "f")),
    "a link before .. moves": ("beside", "l", lambda root: point(root / "l", "f/a")),
    "a file becomes a link to its like": ("kind", "a", lambda root: point(root / "a", "d/a")),
    "a link appears that leads nowhere": ("kind", "x", lambda root: point(root / "x", "nowhere")),
    "a file becomes a program": ("access", "a", lambda root: (root / "a").chmod(0o755)),
    "a time changes": ("descriptor", "d/l", lambda root: os.utime(root / "d/a", (0, 0))),
    "a time that native code read changes": ("native", "a", lambda root: os.utime(root / "a", (0, 0))),
    "native code lists a name that Python hides": ("readdir", "f", lambda root: (root / "f/a~").touch()),
    "a file gets a second name": ("redirected", "a", lambda root: os.link(root / "a", root / "twin")),
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_change_that_alters_the_answer_is_a_miss(model, what):
    way, name, change = CHANGES[what]
    cached, reads = model.run(way, name)
    time.sleep(0.01)
    change(model.root)
    assert model.run(way, name)[0] != cached and not model.hits(reads)


def test_an_ordinary_model_hits_in_a_fresh_clone_and_after_a_run_that_wrote_into_its_folder(model):
    choices = [(way, name) for way in choosers.PORTABLE for name in (".", "d/l", "out/a")]
    run_a_matrix(model.root)
    records = {choice: model.run(*choice) for choice in choices}
    lay_out(model.root, FILES[-3::-1])
    for path in model.root.rglob("*"):
        path.chmod(path.stat().st_mode | 0o020)
    for _ in range(2):
        run_a_matrix(model.root)
    assert [choice for choice, (_, reads) in records.items() if not model.hits(reads)] == []


def test_what_tools_leave_in_a_folder_changes_no_answer_and_no_key(model):
    run_a_matrix(model.root)
    (model.root / ".git").mkdir()
    records = {way: model.run(way, ".") for way in ("listdir", "scandir", "glob", "rglob", "walk")}
    assert ".git" in records["listdir"][0]
    for folder in (".", "d", "out/m"):
        for name in LITTER:
            (model.root / folder / name).write_text("a")
    (model.root / ".git/ORIG_HEAD").write_text("a")
    for way, (answer, reads) in records.items():
        assert model.hits(reads) and model.run(way, ".")[0] == answer, way
    answer, reads = model.run("open", ".gitignore")
    (model.root / ".gitignore").write_text("b")
    assert answer == "a" and not model.hits(reads)


def test_the_users_file_in_an_output_folder_is_seen_and_ours_are_not(model):
    run_a_matrix(model.root)
    before = {way: model.run(way, name) for way, name in (("rglob", "."), ("optional", "out/m/a"), ("listdir", "out"))}
    (model.root / "out/m/a").write_text("trained")
    assert not any(model.hits(reads) for _, reads in before.values())
    assert set(model.run("rglob", ".")[0]) - set(before["rglob"][0]) == {"out", "out/m", "out/m/a"}


@pytest.mark.parametrize("way", ["newest", "ls"])
def test_the_newest_file_is_the_one_that_it_is_outside(model, way):
    for newest in "ab":
        os.utime(model.root / "f" / newest, (0, time.time() + ord(newest)))
        assert model.run(way, "f")[0].split()[0].endswith(newest)


@pytest.mark.parametrize("way", ["optional", "resolve", "open", "cat", "newest"])
def test_a_link_out_of_the_root_is_a_failure_once_it_leads_to_something(model, way):
    (model.root / "g").mkdir()
    (model.root / "g/best").symlink_to("../../best")
    name = "g" if way == "newest" else "g/best"
    _, reads = model.run(way, name)
    assert UNREACHABLE not in reads.values()
    (model.root.parent / "best").write_text("trained")
    assert not model.hits(reads) and model.run(way, name)[1]["g/best"] == UNREACHABLE
    message, remedy = ModelFolder(model.root).why_unreachable("g/best")
    assert "g/best -> ../../best leads out" in message and "`root`" in remedy


def test_a_walk_may_pass_the_links_of_a_virtual_environment(model):
    (model.root / "d/python").symlink_to(sys.executable)
    assert UNREACHABLE not in {*model.run("walk", ".")[1].values(), *model.run("rglob", ".")[1].values()}


def test_a_weights_folder_holds_what_its_links_to_folders_lead_to(tmp_path):
    lay_out(tmp_path / "weights", ["d/a"])
    (tmp_path / "weights/d/up").symlink_to("..")
    assert assets.folder(tmp_path / "weights", "weights", (), None).files == ("d/a", "d/l", "l/a", "l/l")


CHECKPOINTS = """\
import os, shutil
from pathlib import Path
import torch

HERE = Path(__file__).resolve().parent

def loaded(path):
    layer = torch.nn.Linear(4, 2, bias=False)
    layer.weight.data.fill_(float(path.read_text()) if path.exists() else 0.5)
    return layer, (torch.randn(1, 4),)

def ordinary():
    return loaded(Path(shutil.copyfile(sorted(HERE.rglob("*.ckpt"))[0], "/tmp/copy")))

def resolved():
    return loaded((HERE / "steps/latest").resolve())

def in_out():
    return loaded(HERE / "out/trained")

def newest():
    return loaded(max(HERE.glob("steps/*.ckpt"), key=os.path.getmtime))

def newest_weights(weights):
    return loaded(max(weights.iterdir(), key=lambda path: path.stat().st_mtime))

def outside():
    return loaded(HERE / "best")
"""
EXPORTS = """\
revisions: [v1.5.1]
models:
  ordinary: net.py:ordinary
  resolved: net.py:resolved
  in_out: net.py:in_out
  newest: net.py:newest
  newest_weights: {source: net.py:newest_weights, weights: steps}
  outside: net.py:outside
exports: {fp32: {backend: portable}}
experiments: {only: {target: export}}
"""


@pytest.fixture(scope="module")
def trained(new_project):
    project = new_project("trained")
    for name, text in {"net.py": CHECKPOINTS, "m.yaml": EXPORTS, "steps/1.ckpt": "1", "steps/2.ckpt": "2"}.items():
        project.write(name, text)
    project.write("../best", "3")
    (project.folder / "best").symlink_to("../best")
    (project.folder / "steps/latest").symlink_to("1.ckpt")
    os.utime(project.folder / "steps/2.ckpt", (0, 0))
    project.first = project.matrix("--jobs", "1")
    return project


@pytest.mark.long
def test_a_model_that_cannot_get_the_file_that_it_would_get_outside_fails(trained):
    cell = trained.first.failed("outside")
    assert "the link best -> ../best leads out" in cell["reason"] and "`root`" in cell["remedy"]
    assert "no time of its own" in trained.first.failed("newest_weights")["reason"]


@pytest.mark.long
def test_another_checkpoint_is_another_export_and_a_clone_is_not(trained, new_project):
    def hashes(outcome, *names):
        return {outcome.passed(name)["pte"]["sha256"] for name in names}

    clone = new_project("clone")
    shutil.copytree(trained.folder, clone.folder, True, shutil.ignore_patterns("out"), shutil.copy, dirs_exist_ok=True)
    clone.write("../best", "3")
    exports = [step for step in clone.json("explain", "m.yaml")["steps"] if step["kind"] == "export"]
    assert {step["label"].split("/")[1] for step in exports if step["cached"]} == {"ordinary", "resolved", "in_out"}

    point(trained.folder / "steps/latest", "2.ckpt")
    trained.write("out/trained", "2")
    os.utime(trained.folder / "steps/1.ckpt", (0, 0))
    os.utime(trained.folder / "steps/2.ckpt")
    changed = ("resolved", "in_out", "newest")
    again = trained.matrix("--jobs", "1", *(word for name in changed for word in ("--only", f"*/{name}/*")))
    assert len(hashes(trained.first, "ordinary", "resolved", "newest")) == len(hashes(again, *changed)) == 1
    assert hashes(again, *changed).isdisjoint(hashes(trained.first, *changed))


@pytest.mark.long
def test_verify_never_calls_a_stale_record_identical(trained):
    """The record forgets that a file was absent, as those of the first release did."""
    with open_store(trained.home) as store:
        (record,) = [
            record
            for record in store.records()
            if record.label == "v1.5.1/in_out/fp32" and record.reads["out/trained"] == "absent"
        ]
        store.keep(stale := dataclasses.replace(record, reads={"net.py": record.reads["net.py"]}))
        trained.write("out/trained", "7")
        (step,) = trained.json("verify", "m.yaml", "--only", "*/in_out/*", "--no-images", status=1)["steps"]
        store.record_file(stale).unlink()
    assert (step["key"], step["reproducible"]) == (stale.key, False)
