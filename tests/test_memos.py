"""What the store remembers of pure functions. It may save work, and must never change an answer."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.costs import Module
from orchestrator.errors import InputError
from orchestrator.pins import lockfile
from orchestrator.store.local import open_store
from tests.support import REPO

IN_A_COPY = """
import pathlib, sys
from orchestrator.report import text
from orchestrator.store.local import open_store
with open_store(pathlib.Path(sys.argv[1])) as store:
    print(store.memos.call(text.size, 2000))
"""


def doubled(module, log):
    """`log` gets a line for each time that it really runs."""
    with log.open("a") as file:
        file.write("ran\n")
    return Module(name=module.name, cost=2 * module.cost)


def a_function():
    return os.getcwd


def call(project, function, *arguments):
    """With the store opened anew, as by another run."""
    with open_store(project.home) as store:
        return store.memos.call(function, *arguments)


def double(project, cost):
    """Its answer, and how often it has run so far."""
    log = project.folder / "log"
    return call(project, doubled, Module(name="m", cost=cost), log).cost, len(log.read_text().splitlines())


def memos(project):
    return sorted(project.home.glob("store/memos/*"))


def test_a_function_runs_once_for_the_same_arguments(project):
    assert [double(project, cost) for cost in (1, 1, 2, 1)] == [(2, 1), (2, 1), (4, 2), (2, 2)]


def test_a_memo_that_is_damaged_or_is_anothers_is_worked_out_again(project):
    double(project, 5)
    (other,) = memos(project)
    double(project, 1)
    (memo,) = set(memos(project)) - {other}
    whole = memo.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for runs, damaged in enumerate([b"", whole[:-1], other.read_bytes(), *flipped], 3):
        memo.write_bytes(damaged)
        assert double(project, 1) == (2, runs)
    assert double(project, 1) == (2, runs)


def test_a_store_that_can_take_no_memo_still_answers(project):
    with open_store(project.home) as store:
        (store.folder / "memos").touch()
    assert [double(project, 1) for _ in range(2)] == [(2, 1), (2, 2)]


def test_only_data_is_read_from_a_memo(project):
    call(project, a_function)
    (memo,) = memos(project)
    first = memo.stat().st_ino
    assert call(project, a_function) is os.getcwd
    assert memo.stat().st_ino != first  # It was refused, and written again.


def test_runs_at_the_same_time_agree_and_leave_one_memo_a_call(project):
    double(project, 0)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: double(project, number // 8)[0], range(80)))
    assert answers == [2 * (number // 8) for number in range(80)]
    assert len(memos(project)) == 10


def test_an_edit_of_the_code_is_noticed_though_it_keeps_the_size_and_time(project):
    shutil.copytree(REPO / "orchestrator", project.folder / "orchestrator", ignore=shutil.ignore_patterns("*.pyc"))
    command = [sys.executable, "-B", "-c", IN_A_COPY, project.home]
    for _ in range(2):
        assert subprocess.check_output(command, cwd=project.folder) == b"2 kB\n"
    assert len(memos(project)) == 1
    source = project.folder / "orchestrator/report/text.py"
    before = source.stat()
    source.write_text(source.read_text().replace('"kB"', '"KB"'))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert subprocess.check_output(command, cwd=project.folder) == b"2 KB\n"


def test_gc_takes_the_memos_that_are_not_used(project):
    double(project, 1)
    (used,) = memos(project)
    double(project, 2)
    for memo in memos(project):
        os.utime(memo, (time.time() - 40 * 86400,) * 2)
    used.with_name(".0123456789abcdef.partial").touch()  # Left by a crash.
    double(project, 1)
    project.json("store", "gc")
    assert memos(project) == [used]
    project.json("store", "gc", "--older-than", "0")
    assert memos(project) == []


@pytest.mark.parametrize("name", ["sme2.lock", "zoo.lock"])
def test_a_remembered_lock_is_the_callers_own_and_follows_its_file(project, name):
    path = project.write("m.lock", (REPO / "manifests" / name).read_bytes())
    with open_store(project.home) as store:
        for _ in range(3):
            lock = lockfile.read(path, store.memos)
            assert lock == lockfile.read(path)
            lock.sections.clear()
            lock.commits.clear()
        lockfile.write(path, lock)
        assert lockfile.read(path, store.memos).sections == {}
        path.write_text("version: 3\nrevisions: 7\n")
        with pytest.raises(InputError, match=r"m\.lock:2"):
            lockfile.read(path, store.memos)


def test_a_cached_run_finds_the_same_with_memos_and_then_imports_less(sme2):
    def run():
        arguments = ("matrix", "sme2.yaml", "--only", "*/sme2-o*/*", "--out", "memos")
        done = sme2.run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        results = json.loads((sme2.folder / "memos/results.json").read_text())
        found = (done.returncode, done.stdout, results["cells"], results["comparisons"])
        return found, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    shutil.rmtree(sme2.home / "store/memos")
    without, all_imports = run()
    remembered, imports = run()
    assert remembered == without and without[0] == 0
    assert {"numpy", "orchestrator.analysis.attribution"} <= all_imports - imports
