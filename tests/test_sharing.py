"""What one machine made, on another: through the cache or a bundle, with its provenance."""

import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import zstandard

from orchestrator import digests, workflows
from orchestrator.commands.inspect import inspect
from orchestrator.errors import InputError
from orchestrator.sources import git
from orchestrator.sources.git import Mirror
from orchestrator.store.blobs import Blob
from orchestrator.store.local import open_store
from orchestrator.store.records import Record
from tests.support import NATIVE, REPO, V151, findings

CELL = ("cnn", "int8", "sme2-on")
ONLY = ("--only", "*/cnn/int8/sme2-on/*")


def test_an_empty_store_and_a_warm_s3_cache_give_the_same_results_with_no_engine(sme2, s3, project, monkeypatch):
    url, secrets = s3.new_cache(), s3.environment()
    assert sme2.matrix("--cache", url, "--out", "filling", manifest="sme2.yaml", env=secrets).status == 0
    shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
    environment = s3.environment(may_write=False) | {"ORCHESTRATOR_CACHE": url}
    warm = project.matrix("--locked", "--cache-read-only", manifest="sme2.yaml", env=environment)
    assert (warm.status, warm.executed, "cannot be used" in warm.stderr) == (0, [], False)
    assert findings(warm) == findings(sme2.first)
    assert not (project.home / "engine").exists()
    assert max(path.stat().st_size for path in project.home.glob("store/blobs/*/*")) < 40 << 20

    written = [path for folder in (project.folder, project.home, sme2.folder / "filling") for path in folder.rglob("*")]
    assert not [path for path in written if path.is_file() and b"er-secret-" in path.read_bytes()]
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(project.home / "a year later"))
    facts = inspect(Path(warm.cell(*CELL)["pte"]["path"]), url)
    assert (facts["commits"], facts["made_by"][0]["settings"]["precision"]) == ([V151], "int8")


def statement(path):
    found = json.loads(Path(f"{path}.intoto.json").read_text())
    assert (found["_type"], found["predicateType"]) == (
        "https://in-toto.io/Statement/v1",
        "https://slsa.dev/provenance/v1",
    )
    needs = found["predicate"]["buildDefinition"]["resolvedDependencies"]
    return ({each["name"]: each["digest"] for each in part} for part in (found["subject"], needs))


def test_provenance_leads_from_a_pte_and_a_runner_through_their_images_to_the_locked_packages(sme2):
    cell, lock = sme2.first.cell(*CELL), (sme2.folder / "sme2.lock").read_text()
    for path in (Path(cell["runner"]["path"]), Path(cell["pte"]["path"])):
        subjects, needs = statement(path)
        assert path.name in subjects and needs["executorch"] == {"gitCommit": V151}
        assert subjects == {name: {"sha256": digests.of_file(path.parent / name)} for name in subjects}
        (tag,) = [name for name in needs if name.startswith("localhost/")]
        image, parts = statement(sme2.folder / "out/sme2/images" / tag.split("/")[2].replace(":", "-"))
        assert image == {tag: needs[tag]}
        packages = [digest["sha256"] for name, digest in parts.items() if name.endswith((".deb", ".whl"))]
        assert packages and all(each in lock for each in packages)
    assert needs["/model/models/cnn.py"] == {"sha256": digests.of_file(REPO / "manifests/models/cnn.py")}


def test_inspect_says_which_commit_model_and_settings_made_any_stored_file(sme2, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(sme2.home))
    cell = sme2.first.cell(*CELL)
    steps = {each["kind"]: each for each in inspect(Path(cell["directory"], "etdump.etdp"))["made_by"]}
    assert {kind: V151 in step["commits"] for kind, step in steps.items()} == dict.fromkeys(
        ("run", "export", "runner"), True
    )
    assert (steps["export"]["model"], steps["export"]["settings"]["precision"]) == ("models/cnn.py:build", "int8")
    printed = sme2.run("inspect", cell["runner"]["path"]).stdout
    assert V151 in printed and "machine: aarch64" in printed
    with pytest.raises(InputError, match=r"not a \.pte"):
        inspect(sme2.folder / "sme2.yaml")


def test_a_pair_arrives_with_its_provenance_and_its_commit(sme2, tmp_path):
    sme2.json("bundle", "create", "sme2.yaml", tmp_path / "pair.tar.zst", "--pair", *ONLY)
    loaded = workflows.load_bundle(tmp_path / "pair.tar.zst", out=tmp_path / "pair")
    cell, files = sme2.first.cell(*CELL), {Path(each).name: Path(each) for each in loaded.files}
    assert (loaded.commits, loaded.manifest) == ((V151,), None)
    assert digests.of_file(files["executor_runner"]) == cell["runner"]["sha256"]
    assert os.access(files["executor_runner"], os.X_OK) and "cnn_int8.pte.intoto.json" in files
    facts = inspect(files["cnn_int8.pte"])
    assert (facts["sha256"], facts["commits"]) == (cell["pte"]["sha256"], [V151])


GOOD = b"content"
SHA = digests.of_bytes(GOOD)


def archive(path, index, members=None):
    """A member is bytes, or the target of a link."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        whole = {"bundle.json": json.dumps({"format": 1, **index}).encode()}
        for name, content in (whole | ({f"blobs/{SHA}": GOOD} if members is None else members)).items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            else:
                member.size = len(content)
            tar.addfile(member, io.BytesIO(content) if member.size else None)
    path.write_bytes(zstandard.compress(stream.getvalue()))
    return path


def named(*names):
    return {"files": {name: {"sha256": SHA} for name in names}}


ESCAPING = Record(kind="runner", label="r", declared={}, outputs={"root/../../escape": Blob(SHA, len(GOOD))})


@pytest.mark.parametrize(
    ("index", "members", "cause"),
    [
        (named("../escape"), None, "no path inside a folder"),
        (named("a/../../escape"), None, "no path inside a folder"),
        (named("TMP/escape"), None, "no path inside a folder"),
        (named("a/.git/config"), None, "no path inside a folder"),
        (named("link/escape"), None, "a link lies on the way"),
        (named("new", "mine"), None, "another file of this name"),
        (named("a", "a/b"), None, "where its folder should be"),
        (named("a"), {"../escape": GOOD}, "which it should not"),
        (named("a"), {f"blobs/{SHA}": "../escape"}, "which it should not"),
        (named("a"), {f"blobs/{SHA}": b"tampered"}, "its SHA-256 is"),
        (named("a"), {}, "cut short"),
        ({"steps": [{"text": ESCAPING.dumps(), "commit": V151}]}, None, "not as it was written"),
        ({"origins": {SHA: ["../../../escape"]}}, {}, "refused"),
        ({"format": 2}, {}, "has format 2"),
    ],
)
def test_a_bad_bundle_is_refused_and_writes_nothing(tmp_path, index, members, cause):
    (folder := tmp_path / "out").mkdir()
    (folder / "link").symlink_to(tmp_path)
    (folder / "mine").write_text("mine")
    path = archive(tmp_path / "b", json.loads(json.dumps(index).replace("TMP", str(tmp_path))), members)
    with pytest.raises(InputError, match=cause):
        workflows.load_bundle(path, out=folder)
    assert (
        sorted(each.name for each in folder.iterdir()) == ["link", "mine"] and (folder / "mine").read_text() == "mine"
    )
    assert not [*tmp_path.glob("escape"), *tmp_path.glob("home/store/records/*")]


def test_a_bundle_loads_twice_but_not_once_it_is_cut_and_never_replaces_another_file(project, tmp_path):
    path = archive(tmp_path / "b", named("a/b"))
    for _ in range(2):
        assert Path(workflows.load_bundle(path, out=tmp_path / "out").files[0]).read_bytes() == GOOD
    for content in (path.read_bytes()[:-20], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"not a bundle|cut short"):
            workflows.load_bundle(path, out=tmp_path / "out")
    with pytest.raises(InputError, match="is no bundle"):
        workflows.create_bundle(project.manifest(), project.folder / "net.py")


def test_a_commits_files_reach_a_mirror_that_cannot_fetch_them(upstream, tmp_path):
    with open_store(tmp_path / "a") as here, open_store(tmp_path / "b") as there:
        assert Mirror(here).fetch(str(upstream.url), upstream.first, "a commit")
        git.add_pack(
            Mirror(there, offline=True), upstream.first, *git.write_pack(Mirror(here), upstream.first, tmp_path)
        )
        assert (content := Mirror(there).read(upstream.first, "setup.py"))
        assert content == Mirror(here).read(upstream.first, "setup.py")


def cut_off(project):
    """Its commands then have no network, and start an engine of their own."""
    project.command = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid()), *project.command]
    project.environment["DOCKER_HOST"] = ""


def with_other_dockerfiles(folder):
    """The environment for a later version, in which every image has another key."""
    for name in ("orchestrator", "dockerfiles", "images", "presets"):
        shutil.copytree(REPO / name, folder / name)
    with (folder / "dockerfiles/base.Dockerfile.j2").open("a") as dockerfile:
        dockerfile.write("# Changed.\n")
    with (folder / "orchestrator/guest/run/counter.c").open("a") as plugin:
        plugin.write("// Changed.\n")
    return {"PYTHONPATH": str(folder)}


def test_a_bundle_runs_a_pte_on_an_empty_store_and_engine_with_no_network_in_a_later_version_too(
    sme2, new_project, project, tmp_path
):
    """A given .pte, so that the bundle need not hold torch."""
    online = new_project("online")
    shutil.copy(sme2.first.cell(*CELL)["pte"]["path"], online.folder / "cnn.pte")
    experiment = f"{{preset: {NATIVE}, target: container, runs: 1}}"
    online.write("m.yaml", f"revisions: v1.5.1\nmodels: {{cnn: cnn.pte}}\nexperiments: {{here: {experiment}}}\n")
    online.json("bundle", "create", "m.yaml", tmp_path / "offline.tar.zst")
    cut_off(project)
    manifest = project.json("bundle", "load", tmp_path / "offline.tar.zst")["manifest"]
    later = with_other_dockerfiles(tmp_path / "later")
    for version in (later, {}):
        outcome = project.matrix("--offline", "--locked", manifest=manifest, env=version)
        cell = outcome.passed("cnn")
        assert cell["cost"]["median"] > 0 and [kind for kind, _ in outcome.executed] == ["run"]
        assert outcome.stderr.count("a bundle's are used") == (version is later)
    (planned_offline,) = project.json("plan", manifest, "--offline", env=later)["cells"]
    (planned_online,) = project.json("plan", manifest, env=later)["cells"]
    assert planned_offline["download"] == 0 < planned_online["download"]
    assert (project.home / "engine").exists() and not any("unknown origin" in note for note in cell["notes"])


@pytest.mark.long
def test_a_bundle_runs_and_exports_a_changed_model_on_an_empty_store_with_no_way_out(sme2, project, tmp_path):
    sme2.json("bundle", "create", "sme2.yaml", tmp_path / "offline.tar.zst", *ONLY)
    cut_off(project)
    manifest = project.json("bundle", "load", tmp_path / "offline.tar.zst")["manifest"]
    first = project.matrix("--offline", "--locked", *ONLY, manifest=manifest)
    assert first.passed(*CELL)["cost"]["median"] == sme2.first.cell(*CELL)["cost"]["median"]
    assert {"image", "runner"}.isdisjoint(dict(first.executed))
    with Path(manifest).with_name("models").joinpath("cnn.py").open("a") as model:
        model.write("# Changed.\n")
    later = with_other_dockerfiles(tmp_path / "later")
    second = project.matrix("--offline", "--locked", *ONLY, manifest=manifest, env=later)
    assert second.passed(*CELL) and "export" in dict(second.executed) and "image" not in dict(second.executed)
