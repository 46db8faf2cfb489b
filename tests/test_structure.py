"""The shape of the package: its layers, its public surface and what `--help` loads."""

import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import results, workflows
from orchestrator.manifest.schema import ExperimentSpec, ExportSpec
from orchestrator.manifest.schema.fields import effects
from orchestrator.results import bisection
from tests.support import REPO


def test_imports_point_down_the_layers_and_form_no_circle():
    """The contracts are in pyproject.toml."""
    done = subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=REPO, capture_output=True, text=True
    )
    assert done.returncode == 0 and "4 kept" in done.stdout, done.stdout


def test_every_key_of_an_export_and_an_experiment_says_what_it_changes():
    for section in (ExportSpec(backend="xnnpack"), ExperimentSpec(target="qemu")):
        assert effects(section).keys() == type(section).model_fields.keys()

    class Forgetful(ExperimentSpec):
        new_key: bool = False

    with pytest.raises(TypeError, match="new_key does not say"):
        effects(Forgetful(target="qemu"))


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "orchestrator", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matrix" in done.stdout and "click" in loaded
    assert loaded.isdisjoint({"docker", "pydantic", "numpy", "requests", "rich", "jinja2"})


def test_the_public_functions_keep_their_arguments():
    common = {"manifest", "only", "revisions"}
    promised = {
        "matrix": {"out", "jobs", "locked", "offline"},
        "build": {"out", "jobs", "locked", "offline"},
        "render": {"out", "locked", "offline"},
        "lock": {"update", "locked", "offline"},
        "compat": {"out", "jobs", "locked", "offline"},
        "debug": {"out", "jobs", "locked", "offline"},
        "verify": {"out", "jobs", "locked", "offline", "cache"},
        "create_bundle": {"file", "pair", "locked", "offline", "cache"},
        "push_images": {"registry", "locked", "cache"},
        "plan": {"locked"},
        "explain": {"locked"},
    }
    assert set(workflows.__all__) == {
        *promised,
        "load_bundle",
        "pull_images",
        "analyze",
        "bisect",
        "merge",
        "mlia",
        "pins",
    }
    asked = {"manifest", "good", "bad", "releases", "metric", "run", "skip", "only", "out", "jobs", "locked", "offline"}
    assert asked <= set(inspect.signature(workflows.bisect).parameters)
    assert {"path", "candidate", "etrecord", "out"} <= set(inspect.signature(workflows.analyze).parameters)
    for name, arguments in promised.items():
        assert common | arguments <= set(inspect.signature(getattr(workflows, name)).parameters), name


def test_every_field_of_the_results_is_in_the_manual():
    manual = (REPO / "docs/results.md").read_text()
    kinds = (results.CellResult, results.Cost, results.Operator, results.Comparison, results.StepResult)
    assert [f.name for kind in kinds for f in dataclasses.fields(kind) if f"`{f.name}`" not in manual] == []


def test_every_field_of_a_bisect_is_in_the_manual():
    manual = (REPO / "docs/bisect.md").read_text()
    kinds = (bisection.Bisection, bisection.Tested, bisection.Crossing, bisection.Pairing)
    assert [f.name for kind in kinds for f in dataclasses.fields(kind) if f"`{f.name}`" not in manual] == []
