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

def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Sigmoid()), (torch.randn(1, 8),)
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
    return {cell["id"]: cell["cached"] for cell in project.json("plan", "m.yaml")["cells"]}


@pytest.fixture
def extended(sme2, new_project):
    project = new_project("extended")
    project.package = extend(project)
    return project


def test_a_new_target_and_a_new_backend_go_through_plan_matrix_and_verify(extended):
    assert list(cached(extended).values()) == [False] * 3

    outcome = extended.matrix("--jobs", "1")  # So that one warm container takes both backends.
    new = outcome.passed("new", "estimate")
    assert {share["backend"]: share["operators"] for share in new["delegation"]} == {
        "XnnpackBackend": {"aten::linear": 1},
        None: {"aten::sigmoid": 1},
    }
    assert (new["cost"]["median"], outcome.passed("old", "estimate")["cost"]["median"]) == (101, 2)
    assert "An operator that fell back counts 100 cycles." in new["notes"]
    assert outcome.passed("new", "emulated")["max_error"] < 1e-5
    assert list(cached(extended).values()) == [True] * 3

    verified = extended.json("verify", "m.yaml", "--no-images", "--only", new["id"])
    assert [(step["kind"], step["reproducible"]) for step in verified["steps"]] == [("export", True)]

    guest = extended.package / GUEST
    guest.write_text(guest.read_text().replace("def partitioner(", "def misspelt("))
    assert [name for name, is_cached in cached(extended).items() if is_cached] == [outcome.cell("old")["id"]]
    cell = extended.matrix("--only", new["id"]).failed("new")
    assert "LinearOnlyLowering has no partitioner" in cell["reason"] and GUEST in cell["remedy"]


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
