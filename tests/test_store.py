"""The store, through its commands."""

import os
import tempfile
import time

import pytest

from orchestrator.store.local import open_store
from orchestrator.store.records import Record
from tests.support import V151


@pytest.fixture
def stored(project):
    """Two steps of one commit. The first was last used 40 days ago."""
    with open_store(project.home) as store:
        records = []
        for name in ("old", "new"):
            outputs = {"own": store.blobs.add([name.encode()]), "shared": store.blobs.add([b"shared"])}
            needs = (store.blobs.add([f"download of {name}".encode()]).sha256,)
            records.append(Record(kind="export", label=name, declared={"n": name}, outputs=outputs, needs=needs))
            store.publish(records[-1])
            store.mark_used(records[-1], V151)
        store.add_origin(records[0].outputs["own"].sha256, V151)
        os.utime(store.record_file(records[0]), (time.time() - 40 * 86400,) * 2)
    return store, *records


def labels(project):
    return [each["label"] for each in project.json("store", "ls")["records"]]


def flip(path, at=0):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)


def test_ls_lists_steps_by_commit_and_key(project, stored):
    listed = project.json("store", "ls")["records"]
    assert [(each["commits"], each["key"]) for each in listed] == [([V151], stored[2].key), ([V151], stored[1].key)]
    assert V151[:12] in project.run("store", "ls").stdout


def test_gc_takes_old_steps_and_what_only_they_need_but_remembers_origins(project, stored):
    store, old, _ = stored
    tempfile.mkdtemp(dir=store.folder / "tmp")  # Left by a crash.
    assert project.json("store", "gc", "--dry-run")["removed"] == [old.key]
    assert labels(project) == ["new", "old"]
    assert project.json("store", "gc")["removed"] == [old.key]
    assert labels(project) == ["new"]
    assert sorted(path.read_bytes() for path in store.blobs.locations()) == [b"download of new", b"new", b"shared"]
    assert not list((store.folder / "tmp").iterdir())
    assert store.origins(old.outputs["own"].sha256) == [V151]
    assert project.json("store", "check")["problems"] == []


def test_gc_waits_for_a_run_that_uses_the_store(project, stored):
    with open_store(project.home):
        collecting = project.start("store", "gc", "--older-than", "0")
        assert "wait for another process" in collecting.stderr.readline()
        assert len(stored[0].records()) == 2
    collecting.communicate(timeout=60)
    assert labels(project) == []


def test_check_finds_a_flipped_byte_in_a_blob_and_repair_drops_only_what_is_hurt(project, stored):
    store, old, _ = stored
    flip(store.blobs.location(old.outputs["own"].sha256))
    problems = [each["what"] for each in project.json("store", "check", status=1)["problems"]]
    assert problems == ["its content does not match its hash", "old has lost own"]
    project.json("store", "check", "--repair")
    assert (project.json("store", "check")["problems"], labels(project)) == ([], ["new"])


def test_a_record_with_any_byte_flipped_is_refused_or_reads_the_same(stored):
    store, old, _ = stored
    path = store.record_file(old)
    for at in range(path.stat().st_size):
        flip(path, at)
        assert store.candidates(old.declared) in ([], [old])
        flip(path, at)
    assert store.candidates(old.declared) == [old]


def test_a_record_that_lies_under_another_steps_key_is_refused(stored):
    store, old, new = stored
    store.record_file(new).write_bytes(store.record_file(old).read_bytes())
    assert store.candidates(new.declared) == []


def test_a_store_of_a_later_format_is_left_alone(project, stored):
    (project.home / "store/format").write_text("2\n")
    assert "Upgrade" in project.json("store", "gc", "--older-than", "0", status=2)["error"]["remedy"]
    assert len(stored[0].records()) == 2
