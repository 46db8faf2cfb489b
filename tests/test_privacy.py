"""Samples, their names and the model's source text leave the machine only when they are asked for."""

import contextlib
import io
import json
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zstandard

from orchestrator import digests, workflows
from orchestrator.ci import baselines as results
from orchestrator.commands.inspect import inspect
from orchestrator.errors import InputError
from orchestrator.store import address, encryption, privacy
from orchestrator.store.local import open_store
from orchestrator.store.privacy import Originals
from orchestrator.store.records import Record
from tests.cluster import Cluster
from tests.stand_in import write
from tests.support import NATIVE, REPO, V151, findings

# It gives its input back, so its outputs are samples too. It prints what it reads, as people's code does.
MODEL = """\
from pathlib import Path

import torch


class Net(torch.nn.Module):
    def forward(self, x):
        secret_sauce = x * 2
        return secret_sauce / 2


def build():
    print(Path(".env").read_text(), Path("deploy.json").read_text(), [*Path("data").iterdir()])
    return Net(), (torch.ones(1, 16),)


def score(outputs, expected):
    print(expected)
    return 1.0
"""
MANIFEST = f"""\
revisions: [v1.5.1]
models:
  net: {{source: net.py:build, evaluation: data/*.npz, metric: net.py:score}}
exports:
  fp32: {{backend: xnnpack, bundle: true}}
experiments:
  counted: {{preset: linux-arm64, target: qemu}}
  timed: {{preset: {NATIVE}, target: container, runs: 1, warmup: 0}}
"""
EXPORT_ONLY = MANIFEST.partition("experiments:")[0] + "experiments:\n  only: {target: export}\n"
SAMPLES = np.random.default_rng(0).normal(size=(2, 1, 16)).astype(np.float32)
MARKERS = {
    "first sample": SAMPLES[0].tobytes()[:16],
    "second sample": SAMPLES[1].tobytes()[:16],
    "sample's hash": digests.of_bytes(SAMPLES[1].tobytes()).encode(),
    "name": b"patient-",
    "label": b"has-measles",
    "source": b"secret_sauce",
    "token": b"hush-hush",
    "key": b"BEGIN PRIVATE KEY-----MII",
}
OF_THE_PROJECT = set(MARKERS) - {"token", "key"}


def layers(data):
    """These bytes, and all that is packed inside them."""
    yield data
    if data.startswith(zstandard.FRAME_HEADER):
        yield from layers(zstandard.ZstdDecompressor().decompressobj().decompress(data))
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield from layers(tar.extractfile(member).read())
    elif data.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from layers(archive.read(name))


def found_in(path):
    files = filter(Path.is_file, [path, *path.rglob("*")])
    contents = (layer for file in files for layer in (bytes(file.relative_to(path)), *layers(file.read_bytes())))
    return {name for content in contents for name, marker in MARKERS.items() if marker in content}


@pytest.fixture(scope="module")
def clinic(new_project, tmp_path_factory):
    """Run with no cache first, so that what fills the cache are records that the store held already."""
    made = new_project("clinic")
    key = '{"private_key": "-----BEGIN PRIVATE KEY-----MII"}'
    write(made.folder, {"net.py": MODEL, "m.yaml": MANIFEST, ".env": "TOKEN=hush-hush", "deploy.json": key})
    (made.folder / "data").mkdir()
    for number, sample in enumerate(SAMPLES):
        np.savez(made.folder / f"data/patient-{number}.npz", x=sample, label="has-measles")
    assert made.matrix().status == 0
    made.cache = tmp_path_factory.mktemp("cache")
    made.first = made.matrix("--cache", made.cache, "--save-baseline", "cache:main")
    return made


def test_the_shared_cache_holds_no_sample_name_or_source(clinic):
    assert found_in(clinic.home / "store/records") == {"name", "sample's hash"}
    assert found_in(clinic.cache) == set()


def test_the_margin_quotes_the_exported_file_and_the_page_holds_it_only_if_asked(clinic, tmp_path):
    out = clinic.folder / "out/m"
    assert '"8": "        secret_sauce = x * 2"' in (out / "report-source.js").read_text()
    assert "secret_sauce" not in (out / "report.html").read_text()
    assert clinic.matrix("--only", "*/counted/*", "--with-source", "--out", tmp_path).executed == []
    assert "secret_sauce = x * 2" in (tmp_path / "report.html").read_text()


def test_a_warm_runner_with_the_models_folder_repeats_no_step(clinic, project):
    shutil.copytree(clinic.folder, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    warm = project.matrix("--cache", clinic.cache, "--only", "*/counted/*", "--baseline", "cache:main")
    assert (warm.status, warm.executed, (project.home / "engine").exists()) == (0, [], False)
    assert findings(warm)[0].items() <= findings(clinic.first)[0].items()
    assert warm.cell("counted")["score"] == clinic.first.cell("counted")["score"] is not None

    timed = project.matrix("--cache", clinic.cache, "--only", "*/timed/*", env=clinic.environment)
    assert [kind for kind, _ in timed.executed] == ["run"] and timed.passed("timed")["score"]


@pytest.mark.long
def test_a_worker_gets_what_its_step_reads_by_the_scheduler_and_no_other_secret(clinic, project, tmp_path):
    shutil.copytree(clinic.folder, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    unread = project.write(".netrc", "password unread")
    with Cluster(tmp_path) as cluster:
        cluster.workers("a", **clinic.environment)
        done = project.matrix("--only", "*/counted/*", "--cluster", cluster.address, "--cache", tmp_path / "cache")
    assert done.passed("counted")["score"] and "reads .env, deploy.json, so workers are sent" in done.stderr
    sent = {path.name for path in tmp_path.glob("a/store/blobs/*/*")}
    assert digests.of_file(project.folder / ".env") in sent and digests.of_file(unread) not in sent
    assert found_in(tmp_path / "cache") == set()
    project.home = tmp_path / "another"
    assert project.matrix("--only", "*/counted/*", "--cache", tmp_path / "cache").executed == []


@pytest.mark.long
def test_a_model_that_asks_for_a_files_time_is_exported_by_the_client(new_project, tmp_path):
    project = new_project("times")
    project.write("net.py", re.sub(r"print\(Path.*", 'print(Path("net.py").stat().st_mtime)', MODEL))
    project.write("m.yaml", EXPORT_ONLY.replace(" evaluation: data/*.npz,", ""))
    with Cluster(tmp_path) as cluster:
        cluster.workers("a", **project.environment, ORCHESTRATOR_HOME=str(project.home))
        done = project.matrix("--cluster", cluster.address)
    assert done.passed("only") and "so it runs on this machine" in done.stderr


def test_a_stranger_learns_from_the_cache_what_made_a_pte_and_no_more(clinic):
    (step,) = inspect(Path(clinic.first.cell("counted")["pte"]["path"]), str(clinic.cache))["made_by"]
    assert (step["model"], [*step["files"]], step["commits"]) == ("net.py:build", ["net.py"], [V151])
    assert (step["settings"]["precision"], step["settings"]["evaluation"]) == ("fp32", "withheld")
    assert step["key"] in {each["key"] for each in clinic.first.steps}


@pytest.mark.parametrize(
    ("flag", "added", "markers"),
    [
        ([], set(), set()),
        (["--with-etrecord"], {".etrecord"}, {"source"}),
        (["--with-samples"], {".bpte", ".bin", ".npy", ".pt"}, OF_THE_PROJECT - {"source", "name"}),
    ],
)
def test_a_pair_holds_only_what_is_asked_for(clinic, tmp_path, flag, added, markers):
    made = clinic.json("bundle", "create", "m.yaml", tmp_path / "pair", "--pair", "--only", "*/counted/*", *flag)
    assert {Path(name).suffix for name in made["files"]} == {"", ".so", ".pte", ".json", *added}
    assert found_in(tmp_path / "pair") == markers
    loaded = workflows.load_bundle(tmp_path / "pair", out=tmp_path / "out")
    assert made["size"] < sum(Path(name).stat().st_size for name in loaded.files)
    (pte,) = [Path(name) for name in loaded.files if name.endswith(".pte")]
    assert inspect(pte)["made_by"][0]["model"] == "net.py:build"


@pytest.fixture
def without_images(monkeypatch, clinic):
    """An export's image is a gigabyte, and holds nothing of the project's."""
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(clinic.home))
    monkeypatch.setenv("DOCKER_HOST", clinic.environment["DOCKER_HOST"])
    monkeypatch.setattr("orchestrator.imaging.recipes.may_be_passed_on", lambda recipe: False)
    (manifest := clinic.folder / "small.yaml").write_text(EXPORT_ONLY)
    shutil.copy(clinic.folder / "m.lock", clinic.folder / "small.lock")
    return manifest


@pytest.mark.long
def test_a_full_bundle_leaves_out_hidden_files_and_keys_unless_they_are_named(without_images, tmp_path):
    made = workflows.create_bundle(without_images, tmp_path / "full")
    assert made.files == ("data/patient-0.npz", "data/patient-1.npz", "net.py", "small.lock", "small.yaml")
    assert made.left_out == (".env", "deploy.json")
    assert found_in(tmp_path / "full") == {"first sample", "second sample", "name", "source"}
    named = [without_images.with_name(name) for name in made.left_out]
    assert workflows.create_bundle(without_images, tmp_path / "full", include=named).left_out == ()
    assert found_in(tmp_path / "full") == set(MARKERS)


@pytest.mark.parametrize("choice", [{"with_samples": True}, {"pair": True, "include": ["."]}, {"include": ["absent"]}])
def test_a_choice_that_would_do_nothing_is_refused(project, choice):
    with pytest.raises(InputError, match=r"for a pair|for a full bundle|no such file"):
        workflows.create_bundle(project.manifest(), project.folder / "b", **choice)


def test_which_files_count_as_secret(tmp_path):
    top = tmp_path / ".work/project"
    secret = [
        ".env",
        "a/.netrc",
        ".aws/config",
        "../.npmrc",
        "id_ed25519",
        "tls.PEM",
        "prod.env",
        "gcp-credentials.json",
    ]
    plain = ["net.py", "secrets.py", "tokenizer.json", "keypoints.npy", "id_rsa.pub", "../library/layers.py"]
    write(top, dict.fromkeys([*secret, *plain], "text"))
    (top / "settings").symlink_to(".env")
    assert [name for name in plain if privacy.is_secret((top / name).resolve(), top)] == []
    assert all(privacy.is_secret((top / name).resolve(), top) for name in secret)
    assert privacy.is_secret(top / "settings", top)


DECLARED = {"kind": "export", "request": {"source": {"file": "net.py", "name": "build"}}}
FOLDER = {"net.py": "secret_sauce", "lib/empty": "", "data/patient-1": "has-measles"}


@contextlib.contextmanager
def machine(tmp_path, name, files):
    write(tmp_path / name, files)
    with open_store(tmp_path / f"{name}-home", cache=address.parse(tmp_path / "cache")) as store:
        yield store, Originals(tmp_path / name)


def export(store, originals):
    names = ["net.py", "lib/../data/patient-1"]
    reads = {name: f"content {digests.of_file(originals.folder / name)}" for name in names}
    outputs = {"model.pte": store.blobs.add([b"program"]), "a-new-output": store.blobs.add([SAMPLES.tobytes()])}
    store.publish(record := Record(kind="export", label="net", declared=DECLARED, reads=reads, outputs=outputs))
    return record


def test_only_a_machine_that_has_every_file_opens_a_record(tmp_path):
    with machine(tmp_path, "writer", FOLDER) as (store, originals):
        store.mark_used(record := export(store, originals), V151, originals)
    assert found_in(tmp_path / "cache") == set()
    others = [{}, {"net.py": FOLDER["net.py"]}, FOLDER | {"data/patient-1": "well"}, FOLDER | {"net.py": "other"}]
    for number, files in enumerate(others):
        with machine(tmp_path, f"stranger-{number}", files) as (store, originals):
            assert store.find(DECLARED, originals=originals) is None
    with machine(tmp_path, "colleague", FOLDER | {"notes": ""}) as (store, originals):
        assert store.find(DECLARED, originals=originals) == record
        assert store.blobs.path(record.outputs["a-new-output"].sha256).read_bytes() == SAMPLES.tobytes()


def test_a_record_is_not_shared_under_the_key_of_files_that_it_did_not_read(tmp_path):
    with machine(tmp_path, "writer", FOLDER) as (store, originals):
        record = export(store, originals)
        write(originals.folder, {"data/patient-1": "a public stand-in"})
        store.mark_used(record, V151, originals)
    assert not list((tmp_path / "cache").glob("v1/encrypted/*"))


def test_a_model_that_lies_in_a_commit_is_opened_by_its_text():
    record = Record(kind="export", label="net", declared=DECLARED)
    envelope, _ = encryption.close_envelope(record, Originals(text=b"source"))
    assert encryption.open_envelope(envelope, DECLARED, Originals()) is None
    assert encryption.open_envelope(envelope, DECLARED, Originals(text=b"source"))[0] == record


def test_an_export_that_an_earlier_version_put_in_the_cache_is_found(tmp_path):
    with machine(tmp_path, "writer", FOLDER) as (store, originals):
        record = export(store, originals)
        for blob in record.outputs.values():
            store.remote.offer_blob(blob.sha256)
    (folder := tmp_path / "cache/v1/records" / digests.of_json(DECLARED)).mkdir(parents=True)
    (folder / record.key).write_bytes(zstandard.compress(record.dumps().encode()))
    with machine(tmp_path, "reader", FOLDER) as (store, originals):
        assert store.find(DECLARED, originals=originals) == record


def test_a_shared_baseline_keeps_figures_and_no_text_that_is_not_listed():
    case = {"name": "patient-1", "method": "forward", "is_sample": True, "max_error": 0.5, "fault": "patient-1"}
    cell = {"id": "a", "reason": "patient-1", "new": ["patient-1"], "outputs": [[1.5]], "sqnr": 30, "cases": [case]}
    (shared,) = json.loads(results.shareable(json.dumps({"cells": [cell]}).encode()))["cells"]
    assert shared == {"id": "a", "sqnr": 30, "cases": [case | {"name": "", "fault": None}]}


@pytest.mark.parametrize(
    "workflow", ["github/orchestrator.yml", "github/orchestrator-nightly.yml", "gitlab/gitlab-ci.yml"]
)
def test_a_workflows_artifacts_hold_the_reports_and_no_sample_or_source(clinic, tmp_path, workflow):
    shutil.copytree(clinic.folder / "out/m", tmp_path / "out/shard")
    patterns = re.findall(r"out\S*/\*\*/\S+", (REPO / "starter" / workflow).read_text())
    taken = {path for pattern in patterns for path in tmp_path.glob(pattern) if path.is_file()}
    assert {"results.json", "report.html", "net_fp32.pte", "executor_runner"} <= {path.name for path in taken}
    assert set().union(*map(found_in, taken)) <= {"name"} < found_in(tmp_path)
