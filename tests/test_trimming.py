"""`store gc` on the git mirror and the compilers' cache."""

import os
import random
import time

import pytest

from orchestrator.commands.store import collect
from orchestrator.sources import refs
from orchestrator.sources.git import Mirror
from orchestrator.store.local import open_store
from tests.stand_in import commit
from tests.support import fingerprint

LONG_AGO = (time.time() - 40 * 86400,) * 2


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "home") as opened:
        return opened


def age(folder):
    for path in folder.rglob("*"):
        os.utime(path, LONG_AGO)


def test_the_mirror_loses_the_commits_that_nothing_has_asked_for_and_keeps_a_used_history_whole(store, tmp_path):
    used = [commit(source := tmp_path / "used", "Edit", {"file": str(number)}) for number in range(3)]
    unused = commit(tmp_path / "unused", "Add", {"large": random.Random(0).randbytes(200_000).hex()})
    mirror = Mirror(store)
    refs.fetched_lineage(mirror, {used[-1]: f"file://{source}"})
    for url, wanted in ((source, used[-1]), (tmp_path / "unused", unused)):
        assert mirror.fetch(f"file://{url}", wanted, "a commit")
    age(mirror.folder)
    assert Mirror(store).has(used[-1])

    before = fingerprint(mirror.folder)
    assert collect(30, dry_run=True).size > 150_000 and fingerprint(mirror.folder) == before
    assert collect(30, dry_run=False).size > 150_000
    mirror = Mirror(store, offline=True)
    assert not mirror.has(unused) and mirror.read(used[-1], "file") == b"2"
    assert list(refs.fetched_lineage(mirror, {used[-1]: "ssh://absent.invalid/a"}).parents()) == used
    mirror.git("fsck")
    assert mirror.fetch(f"file://{tmp_path}/unused", unused, "again") and mirror.read(unused, "large")

    collect(0, dry_run=False)
    assert Mirror(store).text("cat-file", "--batch-all-objects", "--batch-check") == ""


def test_ccache_loses_its_old_entries_and_nothing_else(store):
    entries = [
        "3/3/ebueqrtllkuqanvc1tonn77tpp59q3gM",
        "b/b/94q08lvcmo1095kvn0glnk820u9f5akR",
        f"lookups/{'a' * 64}.json",
    ]
    others = ["5/3/stats", "ccache.conf", "3/notes.txt"]
    for name in (*entries, *others):
        (path := store.folder / "ccache" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("12345")
    age(store.folder / "ccache")
    (store.folder / "ccache" / entries[0]).touch()
    assert collect(30, dry_run=False).size == 10
    left = {str(path.relative_to(store.folder / "ccache")) for path in fingerprint(store.folder / "ccache")}
    assert left == {entries[0], *others}
