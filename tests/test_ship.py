"""`ship`, and what `check`, `inspect` and `matrix` make of its folder on another machine."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import workflows
from orchestrator.analysis import vectors
from orchestrator.commands.inspect import inspect
from orchestrator.errors import InputError
from orchestrator.formats.pte import MethodValue
from tests import shipments
from tests.support import NATIVE, REPO, V151, V160, fingerprint

CELL = "*/cnn/int8/sme2-on/*"
AGAIN = """\
revisions: [v1.5.1, v1.6.0]
models: {net: shipped, spoilt: spoilt/cnn.pte}
experiments:
  strict: {preset: linux-arm64-sme2-off, target: qemu, revisions: v1.5.1}
  refused: {preset: linux-arm64, target: qemu, revisions: v1.6.0, models: net}
  next: {preset: linux-arm64, target: qemu, revisions: v1.6.0, models: net, allow_mismatch: true}
"""


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_holds_none_of(folder, secrets):
    assert (
        secrets
        and [(name, secret) for name, data in contents(folder).items() for secret in secrets if secret in data] == []
    )


def traces_of(project, source):
    """The paths of a project, and the lines of one of its files."""
    lines = [line.strip() for line in source.read_bytes().splitlines() if len(line.strip()) > 25]
    return [*lines, source.name.encode(), *(str(path).encode() for path in (project.folder.parent, project.home))]


class TestRefusals:
    def test_several_cells_are_listed(self, project, monkeypatch):
        monkeypatch.chdir(project.folder)
        with pytest.raises(InputError, match="2 cells are selected") as refusal:
            workflows.ship(project.manifest(), out="shipped")
        assert "v1.5.1/net/fp32/on/t1, v1.5.1/net/fp32/off/t1" in refusal.value.remedy

    @pytest.mark.parametrize(
        ("out", "message"),
        [
            ("docs", "other files, such as README.md"),
            ("docs/README.md/in", "no folder"),
            (".", "must not be handed over"),
            ("out/m/shipping/in", "must not be handed over"),
            ("edited", "did not write it as it is now"),
            ("summed", "SHA256SUMS: this would be replaced"),
        ],
    )
    def test_a_folder_with_other_files_is_refused_before_any_work(self, project, monkeypatch, out, message):
        monkeypatch.chdir(project.folder)
        manifest = project.manifest()
        project.write("docs/README.md", "mine")
        (shipments.make(project.folder / "edited") / "README.md").write_text("mine")
        (shipments.make(project.folder / "summed") / "NOTES.txt").write_text("mine")
        subprocess.run("sha256sum NOTES.txt >> SHA256SUMS", shell=True, cwd=project.folder / "summed", check=True)
        before = fingerprint(project.folder)
        with pytest.raises(InputError, match=message):
            workflows.ship(manifest, only=["*/on/*"], out=out)
        assert fingerprint(project.folder) == before and not project.home.exists()


class TestVectors:
    @given(
        st.sampled_from(["float32", "float16", "int64", "uint8", "int8", "bool"]),
        st.lists(st.integers(-99, 99), min_size=1),
    )
    def test_seeded_values_stay_among_those_that_the_model_took(self, dtype, seen):
        values = np.array([0, *seen]).astype(dtype)
        declared = MethodValue("tensor", dtype)
        limits = vectors.rough_range([values.tobytes()], declared)
        drawn = np.frombuffer(vectors.seeded(declared, 200, limits, (1, 0), plain=False), dtype)
        assert values.min() <= drawn.min() and drawn.max() <= values.max()
        assert (drawn.min() == drawn.max()) == (values.min() == values.max())

    def test_samples_of_a_like_range_give_the_same_tests(self):
        declared = MethodValue("tensor", "int64")
        ranges = {vectors.rough_range([np.array(tokens).tobytes()], declared) for tokens in ([101, 2003], [99, 1500])}
        assert ranges == {(128, 1024)}

    def test_floats_of_a_narrow_range_still_vary(self):
        assert vectors.rough_range([np.float32([1.2, 1.9]).tobytes()], MethodValue("tensor", "float32")) == (1, 2)

    def test_a_mask_does_not_widen_the_tolerance(self):
        assert vectors.tolerances(np.array([2.0, -1e9, -np.inf]), 0.001) == (0.002, 0.001)
        assert vectors.tolerances(np.array([2.0, -4.0]), 0.001) == (0.004, 0)


@pytest.fixture(scope="module")
def own(sme2, new_project):
    """A copy of `sme2`, whose cells are cached. Other tests read that one's output folder."""
    project = new_project("manifests")
    shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="module")
def shipped(own, tmp_path_factory):
    """The folder, its public key, and what `ship` printed."""
    top = tmp_path_factory.mktemp("shipping")
    private, public = shipments.key_pair(top)
    printed = own.json("ship", "sme2.yaml", "--only", CELL, "--out", top / "shipped", "--key", private)
    return top / "shipped", public, printed


def test_the_folder_says_what_the_app_needs(sme2, own, shipped):
    folder, _, printed = shipped
    cell = sme2.first.cell("cnn", "int8", "sme2-on")
    described = json.loads((folder / "shipment.json").read_text())
    assert (folder / "cnn.pte").read_bytes() == Path(cell["pte"]["path"]).read_bytes()
    assert sorted(contents(folder)) == printed["files"] and printed["size"] < cell["pte"]["size"] + 100_000
    assert (described["release"], described["commit"], described["check"]) == ("v1.5.1", V151, "full")
    assert described["packages"]["maven"] == "org.pytorch:executorch-android:1.5.1"
    assert described["backends"] == ["XnnpackBackend"] and described["methods"][0]["inputs"][0]["shape"] == [
        1,
        3,
        32,
        32,
    ]
    for fact in ("org.pytorch:executorch-android:1.5.1", "executorch==1.5.1", "float32[1, 10]", V151):
        assert fact in (folder / "README.md").read_text()
    subprocess.run(["sha256sum", "--quiet", "--strict", "-c", "SHA256SUMS"], cwd=folder, check=True)
    assert_holds_none_of(folder, traces_of(own, own.folder / "models/cnn.py"))


def test_its_tests_are_whole_tensors_and_can_fail(shipped):
    folder, _, _ = shipped
    first, second = json.loads((folder / "shipment.json").read_text())["tests"]
    assert (folder / first["inputs"][0]["file"]).stat().st_size == 3 * 32 * 32 * 4
    expected, other = (np.fromfile(folder / test["outputs"][0]["file"], "<f4") for test in (first, second))
    assert expected.size == first["outputs"][0]["count"] == 10
    assert first["outputs"][0]["atol"] == pytest.approx(0.1 * np.abs(expected).max(), rel=0.01)
    assert np.abs(expected - other).max() > first["outputs"][0]["atol"]


def test_shipping_again_replaces_only_the_earlier_shipment(own, shipped, tmp_path):
    folder = shutil.copytree(shipped[0], tmp_path / "again")
    (folder / "NOTES.txt").write_text("mine")
    again = own.json("ship", "sme2.yaml", "--only", CELL, "--out", folder)
    assert all(step["cached"] for step in again["steps"])
    changed = {name for name, _ in contents(folder).items() ^ contents(shipped[0]).items()}
    assert changed == {"NOTES.txt", "README.md", "SHA256SUMS", "provenance.intoto.json", "provenance.dsse.json"}
    assert not (folder / "provenance.dsse.json").exists() and workflows.check(folder).exit_status == 0


def test_the_real_sdk_fits_and_without_xnnpack_does_not(shipped, tmp_path):
    folder, public, printed = shipped
    runner = Path(printed["cell"]["runner"]["path"])
    assert workflows.check(folder, against=[runner], key=public).problems == ()
    less = shutil.copytree(runner.with_name("lib"), tmp_path / "lib", ignore=shutil.ignore_patterns("*xnnpack*"))
    with zipfile.ZipFile(tmp_path / "less.aar", "w") as aar:
        for library in less.iterdir():
            aar.write(library, f"jni/arm64-v8a/{library.name}")
    for app in (less, tmp_path / "less.aar", shutil.copy(runner, tmp_path)):
        (problem,) = workflows.check(folder, against=[app]).problems
        assert problem.kind == "backend" and "arm64 code lacks the backend XnnpackBackend" in problem.message


def test_inspect_knows_the_commit_with_an_empty_store(project, sme2, shipped):
    facts = project.json("inspect", shipped[0])
    assert (facts["commits"], facts["release"], facts["backends"]) == ([V151], "v1.5.1", ["XnnpackBackend"])
    assert inspect(Path(sme2.first.cell("cnn", "fp32", "sme2-on")["pte"]["path"]))["commits"] == [V151]
    changed = shutil.copytree(shipped[0], project.folder / "changed") / "cnn.pte"
    changed.write_bytes(changed.read_bytes() + b"\0")
    facts = inspect(changed)
    assert facts["commits"] == [] and "has changed" in facts["damage"][0]


class TestRunningItAgain:
    @pytest.fixture(scope="class")
    @classmethod
    def again(cls, shipped, new_project):
        project = new_project("again")
        project.write("m.yaml", AGAIN)
        shutil.copytree(shipped[0], project.folder / "shipped")
        spoilt = shutil.copytree(shipped[0], project.folder / "spoilt")
        shutil.copy(spoilt / "tests/0/output-0.bin", spoilt / "tests/1/output-0.bin")
        shipments.rehash(spoilt)
        project.first = project.matrix()
        return project

    def test_other_kernels_of_its_own_release_pass_its_tests(self, again):
        cell = again.first.passed("net", "strict")
        assert cell["check"] == "full" and [case["fault"] for case in cell["cases"]] == [None, None]

    def test_wrong_outputs_fail(self, again):
        assert "in forward at test 1, output 0 is off by" in again.first.failed("spoilt")["reason"]

    def test_the_next_release_is_a_deliberate_mismatch_whose_outputs_are_checked(self, again):
        cell = again.first.passed("next")
        assert (cell["check"], cell["runner"]["commit"]) == ("full", V160) and "Deliberate mismatch" in cell["notes"][0]

    def test_the_pair_is_enforced_with_an_empty_store(self, again, tmp_path):
        outcome = again.matrix(
            "--only", "*/refused/*", "--out", tmp_path / "out", env={"ORCHESTRATOR_HOME": str(tmp_path / "empty")}
        )
        assert V151 in outcome.failed("refused")["reason"] and outcome.steps == []

    def test_a_changed_folder_is_refused(self, again, project):
        project.write(
            "m.yaml", "revisions: [v1.5.1]\nmodels: {net: net}\nexperiments: {on: {preset: linux-arm64, target: qemu}}"
        )
        (shutil.copytree(again.folder / "shipped", project.folder / "net") / "tests/0/input-0.bin").write_bytes(b"")
        with pytest.raises(InputError, match=r"m\.yaml:2: .*input-0\.bin: it has changed"):
            workflows.plan(project.folder / "m.yaml")


SECRETIVE = """\
import numpy as np
import torch
from torch import nn


class Confidential(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(500, 8)
        self.pixels = nn.Conv2d(3, 4, 1)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, tokens, mask, image):
        pooled = (self.words(tokens) * mask.unsqueeze(-1)).sum(1)  # the trade secret is here
        self.total.add_(pooled[0])
        return pooled + self.total, self.pixels(image)

    def score(self, features):
        return features.log() + self.total


def build():
    patient = np.load("patients/jane-doe-0.npz")
    return Confidential(), tuple(torch.from_numpy(patient[name]) for name in patient.files)


def features():
    return (torch.from_numpy(np.load("patients/features.npy")),)
"""


@pytest.mark.long
def test_a_large_private_model_gives_a_small_folder_with_nothing_private(new_project):
    project = new_project("private")
    source = project.write("secret_sauce.py", SECRETIVE)
    (project.folder / "patients").mkdir()
    generator = np.random.default_rng(1)
    samples = [generator.random(8, np.float32) + 1]
    np.save(project.folder / "patients/features.npy", samples[0])
    for number in range(2):
        inputs = [generator.integers(3, 500, (1, 37)), generator.integers(0, 2, (1, 37))]
        inputs.append(generator.random((1, 3, 400, 400), np.float32))
        np.savez(project.folder / f"patients/jane-doe-{number}.npz", *inputs)
        samples += inputs
    project.write("words.json", "{}")
    manifest = f"""\
        revisions: [v1.5.1]
        models:
          net:
            source: secret_sauce.py:build
            evaluation: patients/*.npz
            tokenizer: words.json
            methods: {{score: secret_sauce.py:features}}
            dynamic: {{length: {{axes: {{tokens: 1, mask: 1}}, max: 64}}}}
        exports:
          fp32: {{backend: xnnpack, weights: external}}
        experiments:
          here: {{preset: {NATIVE}, target: container, runs: 1, warmup: 0}}
          tight: {{preset: {NATIVE}, target: container, budgets: {{model_size: 1}}}}
          unrun: {{target: export}}
        """
    project.write("m.yaml", manifest)
    folder = project.folder / "shipped"
    for experiment, status in (("tight", 1), ("unrun", 2)):
        refusal = project.json("ship", "m.yaml", "--only", f"*/{experiment}/*", "--out", folder, status=status)
        assert "nothing was shipped" in refusal["error"]["message"] and not folder.exists()

    printed = project.json("ship", "m.yaml", "--only", "*/here/*", "--out", folder)
    model = sum((folder / name).stat().st_size for name in ("net.pte", "net.ptd", "net.tokenizer.json"))
    assert printed["size"] - model < 1_000_000 < samples[-1].nbytes and printed["weaknesses"] == []
    runs = [
        sample.tobytes()[start : start + 16]
        for sample in samples
        if sample.max() > 1 or sample.ndim > 2
        for start in (0, 16)
    ]
    assert_holds_none_of(folder, [*runs, b"jane-doe", b"patients", b"words.json", *traces_of(project, source)])
    tests = json.loads((folder / "shipment.json").read_text())["tests"]
    assert [(test["method"], test["calls"]) for test in tests] == [
        *(("forward", calls) for calls in (1, 1, 3)),
        *(("score", calls) for calls in (1, 1)),
    ]
    assert tests[0]["inputs"][0]["shape"] == [1, 32] and tests[0]["outputs"][1]["step"] > 1

    project.write(
        "again.yaml",
        "revisions: [v1.5.1]\nmodels: {net: shipped}\nexperiments: {arm: {preset: linux-arm64, target: qemu}}",
    )
    shutil.copy(project.folder / "m.lock", project.folder / "again.lock")
    assert project.matrix(manifest="again.yaml").passed("arm")["check"] == "full"
