"""The manual's recipes for a new target and a new backend, followed in a copy of the package."""

import shutil

import pytest

from tests.support import REPO

MANIFEST = """\
revisions: [v1.5.1]
models:
  net: net.py:build
exports:
  new: {backend: linear-only}
  old: {backend: xnnpack}
experiments:
  estimate: {target: tally}
  emulated: {preset: linux-arm64, target: qemu, exports: new}
"""
NET = """\
import torch

def build():  # Other tests share the store, and none has this model.
    return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Sigmoid()), (torch.randn(1, 8),)
"""
SILENT = """\
from orchestrator.steps.run import Run
from orchestrator.targets import tally
from orchestrator.targets.target import Target

class Zeros(tally._TallyNode):
    def compute(self, inputs):
        return Run(log=b"", outputs=[{0: inputs.blobs.add([bytes(16)])}])

class Silent(Target):
    kind = "silent"
    needs = "nothing"

    def run_node(self, setup, model, runner):
        return (Zeros if setup.cell.experiment == "zeros" else tally._TallyNode)(model)
"""
GUEST = "orchestrator/guest/backends/linear_only.py"


def register(package, table, module, entry):
    """Imports the module in the table's file, and adds the table's one line."""
    path = package / "orchestrator" / table / "__init__.py"
    text = path.read_text().replace(
        "\nfrom orchestrator", f"\nfrom orchestrator.{table} import {module}\nfrom orchestrator", 1
    )
    head, loop, tail = text.partition(f"    for {table.removesuffix('s')} in (\n")
    path.write_text(f"{head}{loop}        {module}.{entry}(),\n{tail}")


def extend(project):
    """From now on the project is run by a copy of the package that has both examples."""
    package = project.folder.parent / "package"
    for folder in ("orchestrator", "dockerfiles", "images", "presets", "starter"):
        shutil.copytree(REPO / folder, package / folder)
    shutil.copytree(REPO / "tests/extensions", package / "orchestrator", dirs_exist_ok=True)
    register(package, "targets", "tally", "Tally")
    register(package, "backends", "linear_only", "LinearOnly")
    project.environment["PYTHONPATH"] = str(package)
    project.write("m.yaml", MANIFEST)
    project.write("net.py", NET)
    return package


def cached(project):
    return {cell["id"] for cell in project.json("plan", "m.yaml")["cells"] if cell["cached"]}


def add_a_backend_that_forgets_its_partitioner(package):
    for folder in ("backends", "guest/backends"):
        text = (package / "orchestrator" / folder / "linear_only.py").read_text()
        text = text.replace("linear-only", "forgetful").replace("def partitioner(", "def misspelt(")
        (package / "orchestrator" / folder / "forgetful.py").write_text(text)
    register(package, "backends", "forgetful", "LinearOnly")


def test_a_new_target_and_a_new_backend_go_through_plan_matrix_and_verify(sme2, new_project):
    project = new_project("extended")
    package = extend(project)
    add_a_backend_that_forgets_its_partitioner(package)
    project.write("m.yaml", MANIFEST.replace("experiments:", "  forgetful: {backend: forgetful}\nexperiments:"))
    assert cached(project) == set()

    outcome = project.matrix("--jobs", "1")  # So that one warm container takes all three backends.
    new = outcome.passed("new", "estimate")
    assert {share["backend"]: share["operators"] for share in new["delegation"]} == {
        "XnnpackBackend": {"aten::linear": 1},
        None: {"aten::sigmoid": 1},
    }
    assert (new["cost"]["median"], outcome.passed("old", "estimate")["cost"]["median"]) == (101, 2)
    assert "An operator that fell back counts 100 cycles." in new["notes"]
    assert outcome.passed("new", "emulated")["max_error"] < 1e-5
    forgetful = outcome.failed("forgetful")
    assert "has no partitioner" in forgetful["reason"] and "guest/backends/forgetful.py" in forgetful["remedy"]
    assert cached(project) == outcome.cells.keys() - {forgetful["id"]}

    verified = project.json("verify", "m.yaml", "--no-images", "--only", new["id"])
    assert [(step["kind"], step["reproducible"]) for step in verified["steps"]] == [("export", True)]

    (package / GUEST).write_text((package / GUEST).read_text() + "# An edit repeats no other backend's export.\n")
    assert cached(project) == {outcome.cell("old")["id"]}


@pytest.mark.long
def test_a_new_target_with_wrong_outputs_or_none_fails_though_no_metric_can_judge_it(sme2, new_project):
    project = new_project("careless")
    package = extend(project)
    (package / "orchestrator/targets/silent.py").write_text(SILENT)
    register(package, "targets", "silent", "Silent")
    project.write("net.py", NET + "def score(*outputs):\n    return 0\n")
    project.write(
        "m.yaml",
        """\
        revisions: [v1.5.1]
        models: {net: {source: net.py:build, metric: net.py:score, min_score: 0.9}}
        exports: {fp32: {backend: portable}}
        experiments: {zeros: {target: silent}, nothing: {target: silent}}
        """,
    )
    outcome = project.matrix()
    for name in ("zeros", "nothing"):
        assert "output 0" in outcome.failed(name)["reason"]


def test_a_backend_without_its_guest_module_is_refused_before_any_work(project):
    guest = extend(project) / GUEST
    guest.unlink()
    done = project.run("plan", "m.yaml")
    assert done.returncode == 2
    assert "m.yaml:5: backend 'linear-only' has no guest module" in done.stderr and str(guest) in done.stderr


def test_a_new_backend_has_only_the_precisions_that_it_names(project):
    extend(project)
    project.write("m.yaml", MANIFEST.replace("linear-only}", "linear-only, precision: int8}"))
    done = project.run("plan", "m.yaml")
    assert done.returncode == 2
    assert "backend 'linear-only' has no int8" in done.stderr and "Use fp32 or fp16." in done.stderr
