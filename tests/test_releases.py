"""Releases export from their wheels, and run on their wheels' own Python runtimes."""

import shutil
from pathlib import Path

import pytest

from tests.support import MODELS, V151, V160


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project("releases")
    shutil.copy(MODELS / "zoo.py", project.folder)
    project.write(
        "m.yaml",
        """\
        revisions: [1.4.1, 1.5.1, 1.6.0]
        pins: {torch: 2.13}
        models: {everything: 'zoo.py:everything'}
        exports: {portable: {backend: portable}}
        experiments: {wheel: {preset: python, target: container, runs: 1}}
        """,
    )
    return project


@pytest.fixture(scope="module")
def outcome(project):
    return project.matrix()


@pytest.mark.parametrize(
    ("revision", "commit"),
    [
        pytest.param("v1.4.1", "e4d02f41f7909e8ed5bf4a14ffc520d733453d9f", marks=pytest.mark.long),
        pytest.param("v1.5.1", V151, marks=pytest.mark.long),
        pytest.param("v1.6.0", V160, marks=pytest.mark.long),
    ],
)
def test_it_passes_on_its_own_runtime_and_is_timed(project, request, revision, commit):
    outcome = project.matrix("--revision", revision) if commit == V151 else request.getfixturevalue("outcome")
    cell = outcome.passed(revision)
    assert (cell["commit"], cell["runner"]["commit"], cell["runner"]["route"]) == (commit, commit, "python")
    assert cell["max_error"] < 1e-4 and cell["cost"]["median"] > 0 and cell["torch"] == "2.13.0+cpu"


@pytest.mark.long
def test_only_the_release_whose_torch_is_overridden_says_so(outcome):
    said = {cell["revision"] for cell in outcome.cells.values() if any("torch is pinned" in n for n in cell["notes"])}
    assert said == {"v1.6.0"}


@pytest.mark.long
def test_releases_on_one_torch_share_its_image(outcome):
    labels = [step["label"] for step in outcome.steps if step["kind"] == "image"]
    assert (labels.count("torch"), labels.count("export")) == (1, 3)


def test_a_bisect_of_two_releases_names_the_later_one_by_the_size_of_its_export(project):
    found = project.json("bisect", "m.yaml", "--releases", "--good", "1.5.1", "--bad", "1.6.0", "--metric", "pte_size")
    good, bad = found["tested"]
    assert (found["first"], found["side"], good["commit"], bad["commit"]) == ("v1.6.0", "export", V151, V160)
    sizes = [next(Path(end["directory"]).glob("*.pte")).stat().st_size for end in (good, bad)]
    assert [good["value"], bad["value"]] == sizes and sizes[0] != sizes[1]
    assert "runner" not in {step["kind"] for step in found["steps"]}


@pytest.mark.long
def test_a_bisect_of_releases_reads_their_exports_and_prints_the_way_on(project, outcome):
    sizes = {name: outcome.passed(name)["pte"]["size"] for name in ("v1.4.1", "v1.5.1", "v1.6.0")}
    found = project.json("bisect", "m.yaml", "--releases", "--good", "1.4.1", "--bad", "1.6.0", "--metric", "pte_size")
    assert {each["revision"]: each["value"] for each in found["tested"]} == sizes
    assert found["first"] == "v1.6.0" and "--good v1.5.1 --bad v1.6.0 --metric pte_size" in found["narrow"]
    assert {(each["kind"], each["cached"]) for each in found["steps"]} == {("image", True), ("export", True)}
