"""Fingerprints of what a step read: they must move with all that matters, and with nothing else."""

import dataclasses
import os
import time

import pytest

from orchestrator import files
from orchestrator.graph import cache
from orchestrator.graph.model_folder import UNREACHABLE, ModelFolder
from orchestrator.graph.step import Job, Step
from orchestrator.results import Change
from orchestrator.store.local import find_garbage, open_store
from orchestrator.store.records import Record

SEEN = {
    ".": ["found"],
    "a.py": ["found", "read"],
    "big.bin": ["found"],
    "data": ["read"],
    "deep/er": ["read"],
    "link": ["read", "tried"],
    "optional.json": ["absent"],
}


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "root"
    folder.mkdir()
    for name in ("a.py", "big.bin", "data/one", "deep/er", "spare/er", "v1", "v2"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    (folder / "link").symlink_to("v1")
    return folder


def relink(root, target):
    (root / "link").unlink()
    (root / "link").symlink_to(target)


def edit_keeping_size_and_time(path):
    before = path.stat()
    path.write_text("b.py")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


MATTERS = {
    "a file is edited": lambda root: edit_keeping_size_and_time(root / "a.py"),
    "a file is removed": lambda root: (root / "a.py").unlink(),
    "a missing file appears": lambda root: (root / "optional.json").touch(),
    "a listed folder gains a file": lambda root: (root / "data/two").touch(),
    "a measured file grows": lambda root: (root / "big.bin").write_text("much longer"),
    "a folder is swapped": lambda root: ((root / "deep").rename(root / "old"), (root / "spare").rename(root / "deep")),
    "a link is retargeted": lambda root: relink(root, "v2"),
    "a link now leaves the folder": lambda root: relink(root, root / "v1"),
}
DOES_NOT = {
    "a file is only touched": lambda root: (root / "a.py").touch(),
    "a neighbour appears": lambda root: (root / "b.py").touch(),
    "an unread file is edited": lambda root: (root / "data/one").write_text("other"),
    "an output folder is made": lambda root: files.make_ours(root / "data/out"),
    "a listed folder gains a .gitignore": lambda root: (root / "data/.gitignore").touch(),
    "an editor opens a file": lambda root: (root / "data/.one.swp").touch(),
    "Python leaves its cache": lambda root: (root / "data/__pycache__").mkdir(),
}


@pytest.mark.parametrize("what", MATTERS | DOES_NOT)
def test_a_change_is_a_miss_exactly_when_the_step_could_have_seen_it(root, what):
    reads = ModelFolder(root).settle(SEEN, time.time_ns())
    (MATTERS | DOES_NOT)[what](root)
    assert (ModelFolder(root).now(reads) != reads) == (what in MATTERS)


@pytest.mark.parametrize("what", list(MATTERS)[:-1])
def test_a_change_while_the_step_runs_voids_its_result(root, what):
    time.sleep(0.02)
    started = time.time_ns()
    time.sleep(0.02)  # File times are coarser than the clock.
    assert ModelFolder(root).settle(SEEN, started)
    MATTERS[what](root)
    assert ModelFolder(root).settle(SEEN, started) is None


def test_the_host_never_reads_through_a_link_that_the_container_could_not_follow(root):
    (root.parent / "secret").write_text("one")
    relink(root, "../secret")
    reads = ModelFolder(root).settle({"link": ["tried"]}, time.time_ns())
    (root.parent / "secret").write_text("another")
    assert reads["link"].startswith("a link out of the folder") and ModelFolder(root).now(reads) == reads


def test_only_the_visible_files_of_a_home_folder_count(root):
    tree = ModelFolder(root, visible=("a.py",))
    reads = tree.settle({"a.py": ["read"], "data": ["absent"], ".": ["read"]}, time.time_ns())
    assert tree.settle({"v1": ["absent"]}, time.time_ns()) == {"v1": UNREACHABLE}
    (root / "new").touch()
    assert tree.now(reads) == reads
    assert tree.mounts("/model") == {"/model/a.py": root / "a.py"}


def test_a_listing_that_differs_is_explained_by_its_entries_even_after_gc(root, tmp_path):
    step = Step(kind="export", image="", command=(), request={}, inputs={})
    job = Job(step=step, label="net", commit="", timeout=1, tree=ModelFolder(root))
    reads = ModelFolder(root).settle({".": ["read"], "data": ["read"]}, time.time_ns())
    record = Record(kind="export", label="net", declared=step.declared, reads=reads)
    with open_store(tmp_path / "home") as store:
        store.keep(record)
        cache.keep_listings(store, job, record)
        assert find_garbage(store, 60).paths == []
        (root / "data/one").rename(root / "data/two")
        (root / "more").mkdir()
        readable = cache.Readable(store, dataclasses.replace(job, tree=ModelFolder(root)))
        assert cache.input_changes(record, step.declared, readable) == [
            Change("listed data/one", "a file", None),
            Change("listed data/two", None, "a file"),
            Change("listed more", None, "a folder"),
        ]
