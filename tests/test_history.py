"""What `matrix` remembers, whose history it goes to, and that nothing is lost or leaked on the way."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from orchestrator import progress, workflows
from orchestrator.commands import store as store_commands
from orchestrator.errors import InputError
from orchestrator.history import entries
from orchestrator.sources.repository import plain_address
from tests.histories import MANIFEST, folder_project, git_project, pte
from tests.stand_in import commit, git
from tests.support import fingerprint

CELL = "v1.5.1/net/given/size/t1"


@pytest.fixture(autouse=True)
def notices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listener = progress.Listener()
    listener.notice = (heard := []).append
    with progress.reported_to(listener):
        yield heard


@pytest.fixture
def on(tmp_path, monkeypatch):
    """Moves to the machine of that name, which has its own store."""
    return lambda name: monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / f"home-{name}"))


def ids(manifest, **options):
    return [run.id for run in workflows.history(manifest, **options).runs]


def clone(origin, folder, address=None, *options):
    git(folder.parent, "clone", "-q", *options, f"file://{origin}", folder)
    if address:
        git(folder, "remote", "set-url", "origin", address)
    return folder / "m.yaml"


def test_each_run_is_remembered_with_its_commit_and_shown_oldest_first(project, notices):
    manifest = git_project(project.folder)
    first = workflows.matrix(manifest)
    (project.folder / "net.pte").write_bytes(pte("x" * 500))
    edited = workflows.matrix(manifest)
    head = commit(project.folder, "Grow")
    workflows.matrix(manifest, history=False)
    last = workflows.matrix(manifest)

    runs = project.json("history", "m.yaml")["runs"]
    assert [(run["id"], run["project_commit"], run["project_dirty"], run["project_branch"]) for run in runs] == [
        (first.run, git(project.folder, "rev-parse", "HEAD~"), False, "main"),
        (edited.run, first.project_commit, True, "main"),
        (last.run, head, False, "main"),
    ]
    assert [(cell["id"], cell["pte_size"]) for cell in runs[0]["cells"]] == [(CELL, len(pte("")))]
    table = project.run("history", "m.yaml").stdout
    assert f"{first.project_commit[:12]}-dirty" in table and f"orchestrator diff {first.run} {edited.run}" in table
    assert ids(manifest, last=2) == [edited.run, last.run] and not notices


def test_a_run_is_dirty_only_by_what_its_commit_lacks(tmp_path):
    manifest = git_project(folder := tmp_path / "repository")
    (folder / "notes.txt").write_text("new, and not used")
    assert not workflows.matrix(manifest, out=folder / "out").project_dirty
    git(folder, "rm", "-q", "--cached", "net.pte")
    git(folder, "commit", "-qm", "Forget the model")
    assert workflows.matrix(manifest).project_dirty
    (folder / ".git/info/exclude").write_text("net.pte\n")
    assert not workflows.matrix(manifest).project_dirty


def test_reading_the_repository_changes_nothing_and_runs_none_of_its_programs(tmp_path):
    manifest = git_project(folder := tmp_path / "repository")
    weights = b"weights"
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(weights).hexdigest()}\nsize 7\n"
    attributes = "*.pte filter=a=b\n*.bin filter=lfs\n"
    commit(folder, "Add filters", {".gitattributes": attributes, "big.bin": pointer})
    (folder / "big.bin").write_bytes(weights)
    (spy := tmp_path / "spy").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n")
    spy.chmod(0o755)
    shutil.copy(spy, folder / ".git/hooks/post-index-change")
    for key in ("filter.a=b.clean", "filter.lfs.clean", "core.fsmonitor"):
        git(folder, "config", key, spy)
    git(folder, "config", "filter.lfs.required", "true")
    os.utime(folder / "net.pte", (1, 1))
    before = fingerprint(folder)

    assert not workflows.matrix(manifest).project_dirty and len(ids(manifest)) == 1
    assert fingerprint(folder) == before and not (tmp_path / "ran").exists()
    (folder / "big.bin").write_bytes(b"another")
    assert workflows.matrix(manifest).project_dirty
    git(folder, "-c", "core.fsmonitor=false", "status", given="")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "address",
    [
        "git@Host.invalid:team/model.git",
        "ssh://git@host.invalid:2222/team/model",
        "https://gitlab-ci-token:s3cret@host.invalid/team/model.git/",
    ],
)
def test_an_address_has_one_spelling(address):
    assert plain_address(address) == "host.invalid/team/model"


def test_a_history_follows_its_project_to_other_clones_and_machines_and_to_no_other_project(tmp_path, on, monkeypatch):
    cache = {"cache": tmp_path / "cache"}
    git_project(origin := tmp_path / "origin")
    commit(origin, "More")
    on("laptop")
    ours = [workflows.matrix(clone(origin, tmp_path / "laptop", "git@host.invalid:team/a.git"), **cache).run]
    # Made from the same template, so even its commits are the same.
    other = clone(origin, tmp_path / "other", "git@host.invalid:team/b.git")
    theirs = [workflows.matrix(other, **cache).run]
    on("job")
    shallow = clone(origin, tmp_path / "job", "https://token@host.invalid/team/a", "--depth=1")
    git(shallow.parent, "checkout", "-q", "--detach")
    monkeypatch.setenv("GITHUB_REF_NAME", "topic")
    ours.append(workflows.matrix(shallow, **cache).run)
    workflows.matrix(shallow, **cache, cache_read_only=True)
    workflows.matrix(folder_project(shallow.parent / "inner"), **cache)

    on("new")
    assert (ids(shallow, **cache), ids(other, **cache)) == (ours, theirs)
    assert ids(clone(tmp_path / "laptop", tmp_path / "copy")) == ours
    assert ids(shallow, branch="main", last=1) == ours[:1]
    monkeypatch.setenv("ORCHESTRATOR_PROJECT", "https://host.invalid/team/a.git")
    assert set(ids(other)) == {*ours, *theirs}


def test_a_project_keeps_its_history_as_it_gets_a_repository_and_then_an_origin(tmp_path):
    manifest = folder_project(folder := tmp_path / "project")
    made = [workflows.matrix(manifest)]
    commit(folder, "Start")
    made.append(workflows.matrix(manifest))
    commit(shutil.copytree(folder, tmp_path / "sibling"), "Go another way")
    workflows.matrix(tmp_path / "sibling/m.yaml")
    workflows.matrix(folder_project(tmp_path / "namesake"))
    (folder / ".git/info/exclude").write_text("scratch/\n")
    assert workflows.matrix(folder_project(folder / "scratch/deep")).project_commit is None
    git(folder, "remote", "add", "origin", "git@host.invalid:team/a.git")
    made.append(workflows.matrix(manifest))
    assert made[0].project_commit is None and ids(manifest) == [results.run for results in made]


def test_a_project_keeps_its_history_when_its_first_commit_is_amended_or_its_origin_moves(tmp_path):
    manifest = git_project(folder := tmp_path / "project")
    made = [workflows.matrix(manifest).run]
    for change in (
        ("commit", "-q", "--amend", "-m", "Begin"),
        ("remote", "add", "origin", "git@host.invalid:team/a.git"),
        ("remote", "set-url", "origin", "git@host.invalid:team/renamed.git"),
    ):
        git(folder, *change)
        made.append(workflows.matrix(manifest).run)
    assert ids(manifest) == made
    shutil.rmtree(folder)
    assert ids(git_project(folder, "another project in the same place")) == []


def test_a_nested_repository_that_git_cannot_read_makes_a_run_dirty_and_does_not_lose_it(tmp_path, notices):
    manifest = git_project(folder := tmp_path / "repository")
    folder_project(folder / "inner")
    commit(folder, "Move", {"m.yaml": MANIFEST.replace("net.pte", "inner/net.pte")})
    (folder / "inner/.git").write_text("gitdir: ../gone")
    results = workflows.matrix(manifest)
    assert results.project_dirty and ids(manifest) == [results.run]


def test_shards_are_one_run_which_merge_records_without_the_project(tmp_path, on):
    manifest = git_project(tmp_path / "repository")
    commit(manifest.parent, "Two", {"m.yaml": MANIFEST.replace("{net: net.pte}", "{a: net.pte, b: net.pte}")})
    for index in (1, 2):
        assert workflows.matrix(manifest, shard=f"{index}/2", out=f"shards/{index}").run is None
    on("gate")
    merged = workflows.merge(["shards"], cache=tmp_path / "cache")
    on("page")
    (run,) = workflows.history(manifest, cache=tmp_path / "cache").runs
    assert (run.id, run.project_commit, len(run.cells)) == (merged.run, git(manifest.parent, "rev-parse", "HEAD"), 2)
    assert merged.inputs.cells.keys() == {cell.id for cell in merged.cells}


def test_what_is_private_stays_on_its_machine_and_a_change_of_it_still_shows(tmp_path, on):
    manifest = git_project(folder := tmp_path / "repository")
    git(folder, "checkout", "-qb", "patient-branch")
    manifest.write_text(MANIFEST.replace("net.pte}", "{source: net.pte, tokenizer: patient-1.json}}"))
    made = []
    for text in ("{}", "{ }"):
        (folder / "patient-1.json").write_text(text)
        made.append(workflows.matrix(manifest, cache=tmp_path / "cache", out=f"out-{len(made)}").run)
    assert [change.input for change in workflows.diff("out-0", made[1]).inputs] == ["patient-1.json"]
    assert "patient-1" not in Path("out-0/results.json").read_text()

    objects = [path for path in (tmp_path / "cache/v1/named").rglob("*") if path.is_file()]
    contents = [zstandard.ZstdDecompressor().stream_reader(path.read_bytes()).read() for path in objects]
    assert len(contents) == 2 and not any(word in data for data in contents for word in (b"patient", b"v1.5.1"))
    on("colleague")
    assert ids(manifest, cache=tmp_path / "cache") == made
    fetched = b"".join(zstandard.decompress(path.read_bytes()) for path in tmp_path.glob("home-*/store/history/*/*"))
    assert b"v1.5.1" in fetched and b"patient-1" not in fetched
    assert [change.input for change in workflows.diff(*made).inputs] == ["the model's other files, such as data"]


def test_a_run_that_the_cache_missed_is_sent_later_and_one_made_without_it_is_not(tmp_path, on, notices):
    manifest = git_project(tmp_path / "repository")
    workflows.matrix(manifest)
    (cache := tmp_path / "cache").mkdir()
    (cache / "v1").write_text("in the way")
    missed = workflows.matrix(manifest, cache=cache)
    assert missed.exit_status == 0 and "cannot be used" in notices[0]
    (cache / "v1").unlink()
    later = workflows.matrix(manifest, cache=cache)
    on("colleague")
    assert ids(manifest, cache=cache) == [missed.run, later.run]
    partial = workflows.history(manifest, cache=tmp_path / "absent", cache_read_only=True)
    assert (partial.exit_status, partial.page, len(partial.runs)) == (3, None, 2)


@pytest.mark.parametrize("fault", ["disk", "bug", "repository"])
def test_a_fault_in_recording_is_told_and_costs_no_result(tmp_path, monkeypatch, notices, fault):
    manifest = git_project(tmp_path / "repository")
    workflows.plan(manifest)
    if fault == "disk":
        (tmp_path / "home/store/history").write_text("in the way")
    elif fault == "bug":
        monkeypatch.setattr(entries, "dumps", None)
    else:
        (manifest.parent / ".git/index").write_text("damaged")
    results = workflows.matrix(manifest)
    assert results.exit_status == 0 and json.loads(Path("out/m/results.json").read_text())["run"] == results.run
    (said,) = notices
    assert "history" in said and (results.run is not None) == (fault == "repository")


WRITER = """
import os, pathlib, signal, sys
from orchestrator import workflows
from orchestrator.store.remote import Remote

manifest, name, cache = sys.argv[1:]
write = pathlib.Path.write_bytes

def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)

def write_half(path, data):
    if "history" in path.parts:
        die(write(path, data[: len(data) // 2]))
    return write(path, data)

for _ in range(5):
    print(workflows.matrix(manifest, out=name, cache=cache).run, flush=True)
if name == "killed-writing":
    pathlib.Path.write_bytes = write_half
if name == "killed-sending":
    Remote.keep = die
print(workflows.matrix(manifest, out=name, cache=cache).run)
"""


def test_runs_at_once_and_kills_in_mid_write_lose_no_history(tmp_path, on, notices):
    manifest = git_project(tmp_path / "repository")
    cache = tmp_path / "cache"
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, manifest, name, cache], stdout=subprocess.PIPE, text=True)
        for name in ("whole", "killed-writing", "killed-sending")
    ]
    told = {run for writer in writers for run in writer.communicate(timeout=300)[0].split()}
    assert [writer.returncode for writer in writers] == [0, -signal.SIGKILL, -signal.SIGKILL] and len(told) == 16
    assert list(tmp_path.glob("home/store/history/**/.*.partial"))

    store_commands.collect(0, dry_run=False)
    assert not list(tmp_path.glob("home/store/history/**/.*.partial")) and not store_commands.check(repair=False)
    kept = ids(manifest, cache=cache)
    assert told < set(kept) and len(kept) == 17  # The one that was killed as it sent is whole.
    on("colleague")
    assert ids(manifest, cache=cache) == kept and not notices


def test_a_damaged_run_is_left_out_aloud_and_the_caches_copy_replaces_it(tmp_path, notices):
    manifest = git_project(tmp_path / "repository")
    made = [workflows.matrix(manifest, cache=tmp_path / "cache").run for _ in range(2)]
    (path,) = tmp_path.glob(f"home/store/history/*/*{made[0]}")
    path.write_bytes(path.read_bytes()[:-1])
    assert ids(manifest) == made[1:] and made[0] in notices[0]
    assert [problem.path for problem in store_commands.check(repair=False)] == [path]
    with pytest.raises(InputError, match="this run is damaged"):
        workflows.diff(*made)
    assert ids(manifest, cache=tmp_path / "cache") == made


def test_what_names_no_history_is_refused(tmp_path):
    manifest = folder_project(tmp_path / "project")
    assert ids(manifest) == []
    run = workflows.matrix(manifest).run
    for call, said in (
        (lambda: workflows.history("absent.yaml"), "no such manifest"),
        (lambda: workflows.history(manifest, only="*/other/*"), "matches no cell"),
        (lambda: workflows.diff(run, "0123456789ab"), "has no run 0123456789ab"),
        (lambda: workflows.diff(run, "absent"), "no such run"),
        (lambda: workflows.diff(run, manifest), "not valid JSON"),
    ):
        with pytest.raises(InputError, match=said):
            call()
    assert workflows.diff(run[:6].upper(), "out/m").cells == ()
