"""`tune` and `ship` on stock models, which are downloaded from the hub."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import workflows
from tests.support import MODELS, NATIVE, REPO

pytestmark = pytest.mark.pretrained

MINILM = "{source: 'hf:sentence-transformers/all-MiniLM-L6-v2', min_score: 0.99}"
RESNET = "{source: 'hf:timm/resnet18.a1_in1k', metric: 'fragile.py:cosine', min_score: 0.9998}"
MANIFEST = """\
revisions: [v1.5.1]
models:
  net: {model}
experiments:
  host: {{preset: {preset}, target: container, runs: 1, warmup: 0}}
exports:
  int8: {{backend: xnnpack, precision: int8}}
"""


def with_model(new_project, name, model, export):
    project = new_project(name)
    shutil.copy(REPO / "manifests/zoo.lock", project.folder / "m.lock")
    shutil.copy(MODELS / "fragile.py", project.folder)
    project.write("m.yaml", MANIFEST.format(model=model, preset=NATIVE) + f"  {export}\n")
    return project


def test_resnet18_misses_in_int8_and_a_mix_of_about_that_size_does_not(new_project):
    project = with_model(new_project, "resnet", RESNET, "dynamic: {backend: xnnpack, precision: int8-dynamic}")
    best = project.json("tune", "m.yaml", "--minimize", "size")["best"]
    uniform = project.matrix()
    plain = uniform.failed("int8")
    assert plain["score"]["value"] < 0.9998 <= best["cell"]["score"]["value"] and best["export"]["modules"]
    assert best["size"] < 1.1 * plain["pte"]["size"] < uniform.passed("dynamic")["pte"]["size"]


def test_minilms_mix_is_smaller_than_any_whole_precision_and_ships_in_a_small_folder(new_project):
    smallest = "int4: {backend: xnnpack, precision: int4, group_size: 128}"
    project = with_model(new_project, "minilm", MINILM, smallest)
    best = project.json("tune", "m.yaml", "--minimize", "size")["best"]
    project.write("m.yaml", f"{(project.folder / 'm.yaml').read_text()}  tuned: {json.dumps(best['export'])}\n")
    folder = project.folder / "shipped"
    shipped = project.json("ship", "m.yaml", "--only", "*/tuned/*", "--out", folder)
    model = sum((folder / name).stat().st_size for name in ("net.pte", "net.tokenizer.json"))
    assert shipped["size"] - model < 1_000_000 and shipped["weaknesses"] == []
    assert workflows.check(folder, against=[Path(shipped["cell"]["runner"]["path"])]).problems == ()

    outcome = project.matrix()
    assert outcome.passed("tuned")["recommended"] and outcome.failed("int8")["score"]["value"] < 0.99
    assert (folder / "net.pte").stat().st_size == best["size"] < outcome.failed("int4")["pte"]["size"]
