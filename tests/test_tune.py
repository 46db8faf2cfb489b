"""`tune` on real exports. What it decides is tested without containers in test_tune_search.py."""

import json
import shutil
from xml.etree import ElementTree

import pytest
import yaml

from tests.support import MODELS, NATIVE

MANIFEST = """\
revisions: [v1.5.1]
models:
  net:
    source: fragile.py:{model}
    calibration: fragile.py:calibration
    evaluation: fragile.py:evaluation
    metric: fragile.py:cosine
    min_score: 0.999
experiments:
  host: {{preset: {preset}, target: container, runs: 1, warmup: 0}}
exports:
  fp32: {{backend: xnnpack}}
"""


def fragile(new_project, model):
    project = new_project(model)
    shutil.copy(MODELS / "fragile.py", project.folder)
    project.write("m.yaml", MANIFEST.format(model=model, preset=NATIVE))
    return project


def in_float(export):
    return [name for key in ("modules", "operators") for name, kind in export.get(key, {}).items() if kind == "fp32"]


@pytest.fixture(scope="module")
def tuned(new_project):
    project = fragile(new_project, "outlying_weights")
    project.first = project.json("tune", "m.yaml", "--minimize", "size")
    return project


def test_the_fragile_layer_alone_stays_in_float(tuned):
    best, tried = tuned.first["best"], tuned.first["tried"]
    assert in_float(best["export"]) == ["2"] and best["export"]["precision"] != "fp32"
    assert [layer["name"] for layer in tuned.first["in_float"]] == ["2"]
    assert best["cell"]["status"] == "passed" and best["cell"]["score"]["minimum"] == 0.999
    assert [(half["samples"], half["value"] >= 0.999) for half in best["halves"]] == [(3, True), (3, True)]
    assert best["size"] < 0.45 * 5 * 128 * 128 * 4
    assert len(tried) == sum(step["kind"] == "export" for step in tuned.first["steps"]) <= 8
    missed = [trial for trial in tried if not trial["export"].get("modules")]
    assert missed and all(trial["cell"]["status"] == "failed" and trial["cost"] for trial in missed)
    assert "6 samples are too little data" in tuned.first["notes"][0]


def test_it_leaves_its_json_and_a_plot_of_every_trial(tuned):
    folder = tuned.folder / "out/m/tune"
    assert json.loads((folder / "tune.json").read_text())["best"]["export"] == tuned.first["best"]["export"]
    points = ElementTree.parse(folder / "tune.svg").findall("{*}g")
    assert len(points) == 2 * len(tuned.first["tried"])


@pytest.mark.long
def test_a_second_search_exports_nothing_and_its_answer_can_be_pasted(tuned):
    again = tuned.json("tune", "m.yaml", "--minimize", "size")
    assert {step["kind"] for step in again["steps"] if not step["cached"]} == {"run"}
    printed = tuned.run("tune", "m.yaml", "--minimize", "size").stdout
    pasted = printed.partition("exports:\n")[2].partition("\n\n")[0]
    assert yaml.safe_load(pasted) == {"tuned": tuned.first["best"]["export"]}
    tuned.write("m.yaml", (tuned.folder / "m.yaml").read_text() + pasted)
    matrix = tuned.matrix("--only", "*/tuned/*")
    assert matrix.passed("tuned")["pte"]["sha256"] == tuned.first["best"]["cell"]["pte"]["sha256"]
    assert "export" not in dict(matrix.executed)


@pytest.mark.long
def test_a_score_beyond_the_eager_models_costs_one_export(tuned):
    found = tuned.json("tune", "m.yaml", "--min-score", "1.5", status=1)
    assert found["best"] is None and [trial["export"]["precision"] for trial in found["tried"]] == ["fp32"]
    assert found["nearest"]["cell"]["score"]["value"] == pytest.approx(1)


@pytest.mark.long
def test_a_layer_whose_inputs_are_fragile_is_found_too(new_project):
    found = fragile(new_project, "outlying_inputs").json("tune", "m.yaml", "--minimize", "size")
    assert in_float(found["best"]["export"]) == ["1.down"]


@pytest.mark.parametrize(
    ("old", "new", "arguments", "said"),
    [
        ("    min_score: 0.999\n", "", (), "m.yaml:3: model 'net' has no `min_score`"),
        ("    metric: fragile.py:cosine\n    min_score: 0.999\n", "", ("--min-score", "1"), "has no `metric`"),
        ("runs: 1", "threads: [1, 2]", (), "v1.5.1/net/fp32/host/t1, v1.5.1/net/fp32/host/t2"),
        ("exports:\n", "exports:\n  plain: {backend: portable}\n", (), "differ in more than precision"),
        (f"preset: {NATIVE}, target: container, runs: 1, warmup: 0", "target: export", (), "get no score there"),
        ("runs: 1, warmup: 0", "mode: xnntrace", ("--minimize", "cost"), "gives no cost to minimize"),
        ("", "", ("--min-score", "nan"), "--min-score is nan"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_work(project, old, new, arguments, said):
    shutil.copy(MODELS / "fragile.py", project.folder)
    project.write("m.yaml", MANIFEST.format(model="outlying_weights", preset=NATIVE).replace(old, new))
    assert said in project.json("tune", "m.yaml", *arguments, status=2)["error"]["message"]
    assert not (project.folder / "out").exists()
