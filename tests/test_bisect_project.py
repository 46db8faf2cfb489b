"""`bisect --project` on generated repositories, and `diff` across the commit that it names."""

import hashlib
import shlex
import shutil
from pathlib import Path

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from tests.histories import MANIFEST, folder_project, git_project, pte
from tests.stand_in import commit, git
from tests.support import fingerprint


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def notes(folder, count):
    for number in range(count):
        commit(folder, "Document", {"docs/notes.md": f"{folder.stat().st_mtime_ns} {number}"})


def resized(folder, size, name="net.pte"):
    (folder / name).write_bytes(pte("x" * size))
    return commit(folder, f"Make it {size}")


def by_size(manifest, good, bad="HEAD", **options):
    return workflows.bisect(manifest, project=True, good=good, bad=bad, metric="pte_size", **options)


def test_it_finds_the_commit_and_leaves_the_repository_as_it_was(project, tmp_path):
    folder = project.folder
    manifest = folder_project(folder / "my models")
    manifest.rename(later := tmp_path / "later.yaml")
    first = commit(folder, "Start", {".gitattributes": "*.pte filter=spy\n"})
    notes(folder, 2)
    shutil.copy(later, manifest)
    resized(manifest.parent.parent, 1, "my models/net.pte")
    (manifest.parent / "net.pte").unlink()
    broken = commit(folder, "Lose the model")
    resized(folder, 2, "my models/net.pte")
    culprit = resized(folder, 900, "my models/net.pte")
    notes(folder, 2)
    (manifest.parent / "net.pte").write_bytes(pte("uncommitted"))
    for key in ("clean", "smudge"):
        git(folder, "config", f"filter.spy.{key}", f"touch {tmp_path}/ran; cat")
    before = fingerprint(folder)

    found = by_size(manifest, first)
    assert (found.first, found.files, found.project) == (culprit, ("my models/net.pte",), True)
    assert found.notes[0] == "A commit that lacks my models/m.yaml was given your working tree's."
    assert fingerprint(folder) == before and not (tmp_path / "ran").exists()
    assert not list((project.home / "store/tmp").iterdir())
    with pytest.raises(InputError, match=r"the good end, \w+, cannot be tested: no such model file: my models/net.pte"):
        by_size(manifest, broken)
    (command,) = found.commands
    again = project.run(*shlex.split(command)[1:], "--out", tmp_path / "again")
    assert f"{culprit[:12]} is the first commit" in again.stdout and "Your project changed" in again.stdout


def test_each_commit_has_its_own_settings_and_gets_the_files_that_git_does_not_hold(tmp_path):
    manifest = git_project(folder := tmp_path / "repository")
    large = pte("x" * 900)
    sha256 = hashlib.sha256(large).hexdigest()
    (stored := folder / ".git/lfs/objects" / sha256[:2] / sha256[2:4] / sha256).parent.mkdir(parents=True)
    stored.write_bytes(large)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {len(large)}\n"

    def naming(file):
        return MANIFEST.replace("net.pte}", f"{{source: {file}, tokenizer: words.json}}, other: ../absent.pte}}")

    good = commit(folder, "Name a tokenizer", {"m.yaml": naming("net.pte"), "large.pte": pointer})
    notes(folder, 2)
    culprit = commit(folder, "Use the large one", {"m.yaml": naming("large.pte")})
    notes(folder, 1)
    manifest.write_text(naming("net.pte").replace(", other: ../absent.pte", ""))
    (folder / "words.json").write_text("{}")

    found = by_size(manifest, good)
    assert (found.first, found.files) == (culprit, ("m.yaml",)) and "words.json" in found.notes[0]
    assert [(one.input, one.before, one.after) for one in found.settings] == [
        ("models.net.source", "net.pte", "large.pte")
    ]


def test_a_failed_gate_on_one_executorch_names_the_file_and_leads_to_the_commit(tmp_path):
    manifest = git_project(folder := tmp_path / "repository")
    workflows.matrix(manifest, save_baseline="good.json")
    notes(folder, 2)
    culprit = resized(folder, 900)
    notes(folder, 2)
    assert workflows.matrix(manifest, baseline="good.json").exit_status == 1
    with pytest.raises(
        InputError, match=r"no commit of ExecuTorch is at fault. What changed: the file net.pte$"
    ) as why:
        workflows.bisect(from_results="out/m")
    assert "--project" in why.value.remedy
    assert workflows.bisect(from_results="out/m", project=True).first == culprit

    (folder / "net.pte").write_bytes(pte("x" * 1000))
    workflows.matrix(manifest, baseline="good.json")
    with pytest.raises(InputError, match="the run had uncommitted changes"):
        workflows.bisect(from_results="out/m", project=True)


def test_what_cannot_be_searched_is_refused(tmp_path):
    manifest = git_project(tmp_path / "repository")
    commit(manifest.parent, "Two revisions", {"m.yaml": MANIFEST.replace("v1.5.1", "[v1.5.1, v1.6.0]")})
    one = {"revision": "1.5.1"}
    for path, good, options, said in (
        (folder_project(tmp_path / "plain"), "HEAD~", {}, "in no repository"),
        (manifest, "HEAD~", {}, "2 revisions are selected"),
        (manifest, "--all", one, "has no commit '--all'"),
        (manifest, "HEAD", one, "the ends behave alike: both are"),
        (manifest, "HEAD~", one, r"the ends behave alike \("),
        (manifest, "HEAD~", {"releases": True}, "search different things"),
    ):
        with pytest.raises(InputError, match=said):
            by_size(path, good, **options)


def test_a_shallow_clone_is_searched_only_where_it_has_every_commit(tmp_path):
    git_project(folder := tmp_path / "repository")
    notes(folder, 2)
    git(folder, "checkout", "-qb", "topic")
    culprit = resized(folder, 900)
    notes(folder, 1)
    git(folder, "checkout", "-q", "main")
    commit(folder, "Meanwhile", {"other": ""})
    git(folder, "merge", "-qm", "Merge", "topic")
    for depth in (2, 4):
        git(tmp_path, "clone", "-q", f"--depth={depth}", f"file://{folder}", f"depth-{depth}")
    with pytest.raises(InputError, match="is a shallow clone, and lacks commits"):
        by_size(tmp_path / "depth-2/m.yaml", "HEAD~")
    assert by_size(tmp_path / "depth-4/m.yaml", "HEAD~").first == culprit


NET = """\
from pathlib import Path

import torch

import layers


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Linear(32, 32)
        self.mixer = layers.Mixer()
        self.head = torch.nn.Linear(32, int((Path(__file__).parent / "data/classes.txt").read_text()))

    def forward(self, x):
        return self.head(self.mixer(self.stem(x)))


def build():
    return Net().eval(), (torch.randn(8, 32),)
"""
LAYERS = """\
import torch


class Mixer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(32, {width})
        self.down = torch.nn.Linear({width}, 32)

    def forward(self, x):
        return self.down(self.up(x).relu())
"""


@pytest.mark.long
def test_of_a_hundred_commits_it_names_the_one_that_slows_the_model_and_diff_names_the_file_and_module(new_project):
    project = new_project("my model")
    folder = project.folder
    manifest = "revisions: v1.5.1\nmodels: {net: 'net.py:build'}\nexports: {fp32: {backend: xnnpack}}\n"
    manifest += "experiments: {arm: {preset: linux-arm64, target: qemu}}\n"
    start = {"m.yaml": manifest, "net.py": NET, "layers.py": LAYERS.format(width=32), "docs/notes.md": ""}
    commits = [commit(folder, "Start", start)]
    for number in range(1, 100):
        edits = {"docs/notes.md": str(number)}
        if number % 20 == 10:
            edits["net.py"] = f"{NET}# Reviewed {number} times.\n"
        if number == 63:
            edits["layers.py"] = LAYERS.format(width=256)
        commits.append(commit(folder, f"Change {number}", edits))
    (folder / ".git/info/exclude").write_text("data/\n")
    project.write("data/classes.txt", "10")
    before = fingerprint(folder)

    arguments = ("--project", "--good", commits[0], "--bad", "HEAD", "--metric", "cost", "--out", Path.cwd() / "bisect")
    found = project.json("bisect", "m.yaml", *arguments)
    assert (found["first"], found["parent"], found["files"]) == (commits[63], commits[62], ["layers.py"])
    assert fingerprint(folder) == before
    assert sum(step["kind"] == "export" and not step["cached"] for step in found["steps"]) <= 7

    for number in (62, 63):
        git(folder, "checkout", "-q", commits[number])
        assert project.matrix().status == 0
    runs = project.json("history", "m.yaml")["runs"]
    assert [(run["project_commit"], run["project_dirty"]) for run in runs] == [(one, False) for one in commits[62:64]]
    difference = project.json("diff", *(run["id"] for run in runs))
    assert [(change["kind"], change["input"]) for change in difference["inputs"]] == [("file", "layers.py")]
    (cell,) = difference["cells"]
    assert {moved["module"] for moved in cell["modules"][:2]} == {"mixer.up", "mixer.down"}
    assert cell["modules"][0]["source"] == "layers.py:11"


@pytest.mark.long
def test_a_model_that_fails_today_before_it_reads_its_ignored_data_still_gets_it_at_the_good_end(new_project):
    project = new_project("broken")
    folder = project.folder
    manifest = "revisions: v1.5.1\nmodels: {net: 'net.py:build'}\nexports: {fp32: {backend: portable}}\n"
    manifest += "experiments: {only: {target: export}}\n"
    net = NET.replace("import layers\n", 'import layers\n\nnext(Path("samples").rglob("*.txt"))\n')
    good = commit(folder, "Start", {"m.yaml": manifest, "net.py": net, "layers.py": LAYERS.format(width=32)})
    culprit = commit(folder, "Break", {"layers.py": "import absent\n"})
    notes(folder, 1)
    (folder / ".git/info/exclude").write_text("data/\nsamples/\n")
    for name in ("data/classes.txt", "data/unused.txt", "samples/cats/1.txt"):
        project.write(name, "10")
    before = fingerprint(folder)

    arguments = ("--project", "--good", good, "--bad", "HEAD", "--jobs", "1", "--out", Path.cwd() / "bisect")
    found = project.json("bisect", "m.yaml", *arguments)
    assert (found["first"], found["files"]) == (culprit, ["layers.py"]) and fingerprint(folder) == before
    assert "A commit that lacks data/classes.txt, samples/cats/1.txt was given your working tree's." in found["notes"]
