"""The table of metrics, against each place where users spell one."""

import dataclasses
import re
import typing

import pytest

from orchestrator.analysis import metrics
from orchestrator.analysis.metrics import BY_BUDGET, METRICS
from orchestrator.bisection.questions import Question
from orchestrator.cli import cli
from orchestrator.errors import InputError
from orchestrator.manifest.schema.limits import Budgets, GateSpec
from orchestrator.results import Artifact, Footprint
from orchestrator.results.exports import Arena
from orchestrator.results.gate import Gated, Thresholds
from tests.sample_results import cell


def test_the_manifest_and_the_results_have_the_keys_of_the_table():
    gated = {name for name, metric in METRICS.items() if metric.gate == name}
    assert set(GateSpec.model_fields) == gated | {"error_floor"}
    assert {field.name for field in dataclasses.fields(Thresholds)} == gated | {"error_floor"}
    assert set(typing.get_args(Gated)) == gated | {"outcome", "coverage"}
    assert set(Budgets.model_fields) == set(BY_BUDGET)


def test_bisect_takes_what_its_help_lists_and_runs_only_the_steps_needed():
    (option,) = [option for option in cli.commands["bisect"].params if option.name == "metric"]
    listed = re.findall(r"(\w+),", option.help)
    assert set(listed) == {name for name, metric in METRICS.items() if metric.bisect}
    needs = {name: Question.asked(name, None).needs for name in listed}
    assert needs == dict.fromkeys(listed, "run") | {
        "pte_size": "export",
        "delegates": "export",
        "runner_size": "runner",
    }
    with pytest.raises(InputError, match="unknown metric 'flash'"):
        Question.asked("flash", None)


@pytest.mark.parametrize(
    ("key", "size"), [("model_size", 30), ("planned_memory", 70), ("peak_memory", 5000), ("flash", 900), ("ram", 800)]
)
def test_a_budget_is_met_exactly_and_exceeded_by_one_byte(key, size):
    arenas = [("forward", 1, 30), ("forward", 2, 40), ("other", 1, 60)]
    measured = cell(
        "net",
        "on",
        pte=Artifact(path="", sha256="", size=10),
        weights=Artifact(path="", sha256="", size=20),
        arenas=tuple(Arena(method=method, id=id, size=size, largest=()) for method, id, size in arenas),
        peak_memory=5000,
        footprint=Footprint(kind="linked", flash=900, ram=800),
    )
    assert metrics.over_budget(measured, {key: size}, is_over=True) is None
    assert f"{size:,} bytes, 1 over its budget `{key}`" in metrics.over_budget(measured, {key: size - 1}, is_over=False)


def test_a_budget_that_was_never_measured_fails_only_a_finished_cell():
    bare = cell("net", "on")
    assert metrics.over_budget(bare, {"ram": 1}, is_over=False) is None
    assert "does not measure RAM" in metrics.over_budget(bare, {"ram": 1}, is_over=True)
    assert metrics.over_budget(bare, {"planned_memory": 1}, is_over=True) is None
