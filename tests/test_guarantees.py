"""The guarantees of docs/architecture.md, each broken on purpose."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import REPO, V151, V160, eventually

ONE_CELL = """\
revisions: [v1.5.1]
models: {%s}
exports: {fp32: {backend: xnnpack}}
experiments: {arm: {preset: linux-arm64, target: qemu}}
"""


@pytest.fixture
def cnn(sme2, new_project):
    """The shipped manifest's smallest cell pair, in a folder of its own, with every step cached."""
    project = new_project("cnn")
    shutil.copytree(sme2.folder / "models", project.folder / "models")
    shutil.copy(sme2.folder / "sme2.yaml", project.folder / "m.yaml")
    return project


def with_changed_guest(project, name, old, new):
    """From now on the project is run by a copy of the package, in which one guest program is different."""
    copy = project.folder.parent / "package"
    for folder in ("orchestrator", "dockerfiles", "images", "presets"):
        shutil.copytree(REPO / folder, copy / folder)
    source = copy / "orchestrator/guest" / name
    assert source.read_text().count(old) == 1
    source.write_text(source.read_text().replace(old, new))
    project.environment["PYTHONPATH"] = str(copy)


class TestAPairMatches:
    @pytest.fixture(scope="class")
    @classmethod
    def given(cls, sme2, new_project):
        project = new_project("given")
        known = Path(sme2.first.cell("cnn", "fp32", "sme2-on")["pte"]["path"]).read_bytes()
        project.write("known.pte", known)
        project.write("stranger.pte", known + b"\0")
        project.write(
            "m.yaml",
            """\
            revisions: [v1.5.1, v1.6.0]
            models: {known: known.pte, stranger: stranger.pte}
            experiments:
              strict: {preset: linux-arm64, target: qemu}
              daring: {preset: linux-arm64, target: qemu, allow_mismatch: true, revisions: v1.6.0, models: known}
            """,
        )
        return project.matrix()

    def test_a_pte_known_from_another_commit_is_refused_with_both_named(self, given):
        reason = given.failed("v1.6.0", "known", "strict")["reason"]
        assert V151 in reason and V160 in reason
        assert given.status == 1

    def test_it_runs_on_its_own_commit_with_its_outputs_labelled_unchecked(self, given):
        cell = given.passed("v1.5.1", "known")
        assert (cell["export"], cell["max_error"], cell["runner"]["commit"]) == ("given", None, V151)
        assert len(cell["notes"]) == 1 and "unchecked" in cell["notes"][0]

    def test_a_deliberate_mismatch_runs_and_is_labelled(self, given):
        cell = given.passed("daring")
        assert "Deliberate mismatch" in cell["notes"][0] and cell["runner"]["commit"] == V160

    def test_one_of_unknown_origin_runs_and_is_labelled(self, given):
        assert "unknown origin" in given.passed("v1.6.0", "stranger")["notes"][0]

    def test_a_lock_that_names_the_wrong_commit_cannot_label_a_runner(self, cnn):
        lock = cnn.folder / "m.lock"
        lock.write_text(lock.read_text().replace(V151, "f" * 40))
        assert f"comes from commit {V151}" in cnn.json("build", "m.yaml", status=1)["error"]["message"]
        assert not [each for each in cnn.json("store", "ls")["records"] if "f" * 40 in each["commits"]]


PRYING = """\
import json, os, socket, pathlib

def refuses(path):
    try:
        pathlib.Path(path).write_text("x")
    except OSError:
        return True

def build():
    home = pathlib.Path(%r)
    print("SEEN", json.dumps({
        "interfaces": [name for _, name in socket.if_nameindex()],
        "environment": [path.read_text() for path in pathlib.Path("/proc").glob("[0-9]*/environ")],
        "home": home.exists(),
        "project": sorted(os.listdir("/model")),
        "read_only": [refuses(each) for each in (__file__, "/in/request.json", "/usr/x")],
        "hostname": socket.gethostname(),
    }))
    raise SystemExit
"""


class TestStepsAreSealed:
    @pytest.fixture(scope="class")
    @classmethod
    def seen(cls, new_project):
        """The worst case: the manifest and one of the models lie directly in the home folder."""
        project = new_project("user")
        project.write(".ssh/id", "key")
        project.write("diary.txt", "private")
        for name in ("loose.py", "work/tidy.py"):
            project.write(name, PRYING % str(project.folder))
        project.write("m.yaml", ONE_CELL % "loose: loose.py:build, tidy: work/tidy.py:build")
        project.write(".docker/config.json", '{"proxies": {"default": {"ftpProxy": "hunter2"}}}')
        outcome = project.matrix(env={"HOME": str(project.folder), "A_SECRET": "hunter2"})
        logs = {name: Path(outcome.failed(name)["directory"], "export.log").read_text() for name in ("loose", "tidy")}
        return {name: json.loads(log.partition("SEEN ")[2].partition("\n")[0]) for name, log in logs.items()}

    def test_a_model_sees_no_network_interface_but_loopback(self, seen):
        assert seen["tidy"]["interfaces"] == ["lo"]

    def test_a_model_sees_none_of_the_callers_environment(self, seen):
        environments = "".join(seen["tidy"]["environment"])
        assert "PYTHONHASHSEED=0" in environments and "hunter2" not in environments
        assert seen["tidy"]["hostname"] == "sealed"

    def test_a_model_sees_nothing_of_the_home_folder_even_when_it_lives_there(self, seen):
        assert [(each["home"], each["project"]) for each in seen.values()] == [
            (False, ["loose.py"]),
            (False, ["tidy.py"]),
        ]

    def test_a_model_cannot_change_its_inputs(self, seen):
        assert [each["read_only"] for each in seen.values()] == [[True] * 3] * 2


READER = """\
import os, pathlib, pkgutil, subprocess
import torch
from . import sibling
from lib.sizes import WIDTH

def build():
    assert "sizes" in [each.name for each in pkgutil.iter_modules(["lib"])]
    # Read by another process, which no hook in Python would see.
    scale = float(subprocess.check_output(["cat", pathlib.Path(__file__).parent / "../data/scale"]))
    layer = torch.nn.Linear(WIDTH, sibling.OUTPUTS, bias=not os.path.exists("data/no-bias"))
    layer.weight.data *= scale
    return layer, (torch.randn(2, WIDTH),)
"""


SLOW = """\
import os, time, torch

def build():
    assert os.path.exists("setting"), "the setting is gone"
    open("/out/has-read", "w").close()
    while os.path.exists("setting"):
        time.sleep(0.1)
    raise SystemExit("a result that must be thrown away")
"""


class TestTheCacheNeverLies:
    @pytest.fixture(scope="class")
    @classmethod
    def reader(cls, sme2, new_project):
        project = new_project("reader")
        shutil.copytree(sme2.folder / "models", project.folder / "models")
        files = {"models/reader.py": READER, "models/sibling.py": "OUTPUTS = 4", "lib/sizes.py": "WIDTH = 8"}
        for name, content in (files | {"data/scale": "1"}).items():
            project.write(name, content)
        project.write("m.yaml", ONE_CELL % "reader: models/reader.py:build, cnn: models/cnn.py:build")
        project.first = project.matrix()
        project.first.passed("reader")
        return project

    @pytest.mark.parametrize(
        "name", ["models/reader.py", "models/sibling.py", "lib/sizes.py", "data/scale", "data/no-bias"]
    )
    def test_a_change_to_anything_that_a_model_read_is_a_miss_that_explain_names(self, reader, name):
        path = reader.folder / name
        before = path.read_text() if path.exists() else None
        path.write_text(f"{before} ")
        try:
            assert [cell["cached"] for cell in reader.json("plan", "m.yaml")["cells"]] == [False, True]
            (miss,) = [step for step in reader.json("explain", "m.yaml")["steps"] if not step["cached"]]
            assert (miss["label"], [each["input"] for each in miss["changes"]]) == (
                "v1.5.1/reader/fp32",
                [f"file {name}"],
            )
        finally:
            path.unlink() if before is None else path.write_text(before)

    def test_files_that_no_model_read_change_nothing(self, reader):
        for name in ("models/another.py", "data/notes.txt", "README", "models/__pycache__/sibling.cpython-311.pyc"):
            reader.write(name, "new")
        assert reader.matrix().executed == []

    @pytest.mark.long
    def test_editing_an_import_repeats_that_models_steps_alone_and_undoing_it_repeats_none(self, reader):
        reader.write("lib/sizes.py", "WIDTH = 16")
        edited = reader.matrix()
        assert edited.executed == [("export", "v1.5.1/reader/fp32"), ("run", "v1.5.1/reader/fp32/arm/t1")]
        assert edited.passed("reader")["pte"]["size"] > reader.first.cell("reader")["pte"]["size"]
        assert (
            "It ran because these inputs changed:\n        file lib/sizes.py: "
            in reader.run("explain", "m.yaml").stdout
        )
        reader.write("lib/sizes.py", "WIDTH = 8")
        undone = reader.matrix()
        assert (undone.executed, undone.cell("reader")["pte"]) == ([], reader.first.cell("reader")["pte"])

    @pytest.mark.long
    def test_a_file_removed_while_an_export_runs_starts_it_again(self, new_project):
        project = new_project("moving")
        project.write("setting", "")
        project.write("slow.py", SLOW)
        project.write("m.yaml", ONE_CELL % "slow: slow.py:build")
        process = project.start("matrix", "m.yaml", "--json")
        eventually(lambda: list(project.home.glob("store/tmp/*/out/has-read")))
        (project.folder / "setting").unlink()
        stdout, stderr = process.communicate(timeout=300)
        assert "starts again" in stderr
        assert "the setting is gone" in json.loads(stdout)["cells"][0]["reason"]

    def test_a_damaged_blob_is_noticed_and_its_step_repeated(self, cnn, sme2):
        before = sme2.first.cell("cnn", "fp32", "sme2-on")
        (record,) = [
            each
            for each in cnn.json("store", "ls")["records"]
            if each["key"] in {step["key"] for step in sme2.first.steps if step["label"] == before["id"]}
        ]
        (blob,) = cnn.home.glob(f"store/blobs/*/{record['outputs']['trace-0.etdp']}")
        blob.chmod(0o644)
        blob.write_bytes(blob.read_bytes()[::-1])
        again = cnn.matrix("--only", before["id"])
        assert again.executed == [("run", before["id"])] and "damaged" in again.stderr
        assert again.cell("cnn")["cost"] == before["cost"]
        assert cnn.json("store", "check")["problems"] == []

    def test_editing_an_output_file_never_alters_the_store(self, cnn):
        program = Path(cnn.matrix("--only", "*/int8/*").cell("sme2-on")["pte"]["path"])
        original = program.read_bytes()
        program.write_bytes(b"scribble")
        assert cnn.matrix("--only", "*/int8/*").executed == []
        assert program.read_bytes() == original


class TestAResultIsChecked:
    def test_a_runner_that_writes_wrong_outputs_fails_its_cell_and_leaves_no_old_number(self, cnn):
        only = ("--only", "*/cnn/fp32/sme2-on/*")
        folder = Path(cnn.matrix(*only).passed("cnn")["directory"])
        spoil = "  outputs[0].toTensor().mutable_data_ptr<float>()[3] += 0.05f;\n"
        loop = "  for (size_t i = 0; i < outputs.size(); i++) {\n"
        with_changed_guest(cnn, "build/runner.cpp", loop, spoil + loop)
        outcome = cnn.matrix(*only)
        cell = outcome.failed("cnn")
        assert "output 0 is off by 0.05" in cell["reason"] and cell["max_error"] == pytest.approx(0.05, rel=0.01)
        assert outcome.status == 1
        assert not (folder / "operator_stats.csv").exists()

    def test_a_runner_that_aborts_fails_with_its_complaint_and_the_meaning_of_its_code(self, cnn):
        with_changed_guest(cnn, "run/launch.py", "str(protocol.IN / name)", "str(protocol.IN / 'request.json')")
        reason = cnn.matrix("--only", "*/cnn/fp32/sme2-on/*").failed("cnn")["reason"]
        assert "killed by SIGABRT" in reason and "Could not prepare inputs" in reason and "InvalidArgument" in reason


class TestAComparisonIsFair:
    @pytest.mark.long
    def test_an_off_side_on_which_sme_still_runs_fails_and_gives_no_ratio(self, cnn):
        with_changed_guest(cnn, "build/sdk.py", "{hidden:#x}", "0")
        outcome = cnn.matrix("--only", "*/int8/*")
        assert "the preset turns SME off, yet" in outcome.failed("sme2-off")["reason"]
        assert outcome.comparisons == []
