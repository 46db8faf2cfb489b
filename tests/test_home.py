"""ORCHESTRATOR_HOME may name a folder that holds somebody else's files."""

import pytest

from orchestrator.commands import mlia
from orchestrator.engine.connection import connect
from orchestrator.errors import InputError
from orchestrator.store.local import open_store
from tests.support import fingerprint

CLEANING = [("store", "gc", "--older-than", "0"), ("store", "check", "--repair")]
THEIRS = [
    *("tmp/thesis.txt", "tmp/photos/cat.png", "locks/front-door", "hints/chapter-1", "failures/2024.json"),
    *("blobs/ab/notes.txt", "blobs/old/folder/file", "records/jazz/list.txt", "records/jazz/.hidden", "commits/a/b"),
]


def fill(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("[1]")
    return fingerprint(folder)


@pytest.mark.parametrize("name", ["tmp/thesis.txt", "git/yarn.lock", "format"])
def test_a_strangers_folder_named_store_is_refused_and_unchanged(project, name):
    before = fill(project.home, [f"store/{name}"])
    for command in CLEANING:
        assert "ORCHESTRATOR_HOME" in project.json(*command, status=2)["error"]["remedy"]
    assert fingerprint(project.home) == before


def test_a_strangers_files_inside_a_store_and_beside_it_outlast_all_cleaning(project):
    fill(project.home, ["notes.txt", "logs/today.log"])
    with open_store(project.home) as store:
        unused = store.blobs.location(store.blobs.add([b"unused"]).sha256)
    before = fill(project.home, [f"store/{name}" for name in THEIRS])
    for command in CLEANING:
        project.json(*command)
    del before[unused]
    assert fingerprint(project.home) == before


def test_a_strangers_folder_named_engine_is_refused_and_unchanged(project):
    before = fill(project.home, ["engine/sessions/monday", "engine/engine.log", "engine/address"])
    with pytest.raises(InputError, match="not orchestrator's"), connect(project.home):
        pass
    assert fingerprint(project.home) == before


def test_mlia_writes_no_lock_of_the_users_that_has_its_name(project):
    before = fill(project.home, ["mlia.lock"])
    with open_store(project.home) as store:
        assert mlia._lock(store).parent == store.folder
    assert before.items() <= fingerprint(project.home).items()
