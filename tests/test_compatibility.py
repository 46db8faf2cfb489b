"""What an earlier version stored still opens, whole and unchanged. compatibility/README.md says how it was made."""

import json
import shutil
import tarfile

import pytest
import yaml

from orchestrator import workflows
from orchestrator.store import address
from orchestrator.store.local import open_store
from tests.support import REPO, V151, fingerprint

PTE = "results/v1.5.1-3b6068392324/out_net/artifacts/net_fp32.pte"


@pytest.fixture
def old(project):
    """The archive's files, with its store as the project's."""
    with tarfile.open(REPO / "tests/compatibility/76d3884.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(project.folder)
    shutil.move(project.folder / "home", project.home)
    shutil.copy(project.folder / "1.lock", project.folder / "m.lock")
    project.results = json.loads((project.folder / "results/results.json").read_text())
    project.records = {path.name: json.loads(path.read_text())["record"] for path in project.home.glob("*/records/*/*")}
    return project


def maker_of_the_pte(project, *arguments):
    (step,) = project.json("inspect", PTE, *arguments)["made_by"]
    return step["label"], step["commits"]


def test_a_store_is_sound_lists_every_step_and_knows_its_pte(old):
    before = fingerprint(old.home)
    assert old.json("store", "check")["problems"] == []
    listed = old.json("store", "ls")["records"]
    assert {step["key"]: step["label"] for step in listed} == {key: step["label"] for key, step in old.records.items()}
    assert {step["kind"] for step in listed} == {"image", "export", "run"}
    assert maker_of_the_pte(old) == ("v1.5.1/net/fp32", [V151])
    assert fingerprint(old.home) == before


def test_a_shared_cache_gives_every_step_to_an_empty_store(old):
    shutil.rmtree(old.home)
    before = fingerprint(old.folder / "cache")
    assert maker_of_the_pte(old, "--cache", "cache") == ("v1.5.1/net/fp32", [V151])
    shared = {key: step for key, step in old.records.items() if step["kind"] != "image"}
    assert len(shared) == 6
    with open_store(old.home, cache=address.parse(old.folder / "cache")) as store:
        for key, step in shared.items():
            assert store.find(step["declared"]).key == key
    assert old.json("store", "check")["problems"] == []
    assert fingerprint(old.folder / "cache") == before


def test_a_bundle_loads_its_files_and_what_made_them(old):
    shutil.rmtree(old.home)
    workflows.load_bundle(old.folder / "pair.bundle", out=old.folder / "loaded")
    (pte,) = (old.folder / "loaded").rglob("*.pte")
    assert pte.read_bytes() == (old.folder / PTE).read_bytes()
    assert maker_of_the_pte(old) == ("v1.5.1/net/fp32", [V151])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_lock_is_written_again_only_when_it_changes_and_then_loses_nothing(old, version):
    manifest = old.folder / "m.yaml"
    lock = shutil.copy(old.folder / f"{version}.lock", old.folder / "m.lock")
    pinned = yaml.safe_load(lock.read_text())
    assert pinned["version"] == version
    before = fingerprint(old.folder)
    assert {cell.commit for cell in workflows.plan(manifest, locked=True)} == {V151}
    for locked in (True, False):
        assert not workflows.lock(manifest, locked=locked, offline=True).changed
    assert fingerprint(old.folder) == before

    old.write("weights/net.bin", "weights")
    old.write("m.yaml", manifest.read_text().replace("net.py:build", "{source: net.py:build, weights: weights}"))
    assert workflows.lock(manifest, offline=True).changed
    grown = yaml.safe_load(lock.read_text())
    (added,) = grown["sections"].keys() - pinned["sections"].keys()
    del grown["sections"][added]
    assert grown == pinned | {"version": 3}


def test_shards_merge_into_the_old_results_and_pass_with_them_as_the_baseline(old):
    before = fingerprint(old.folder)
    merged = old.json("merge", "shards/1", "shards/2", "--baseline", "results", "--out", old.home / "merged")
    assert merged["comparisons"] == [pair | {"modules": []} for pair in old.results["comparisons"]]
    assert len(merged["comparisons"]) == 2
    for cell, first in zip(merged["cells"], old.results["cells"], strict=True):
        rows = zip(cell["operators"], first["operators"], strict=True)
        cell["operators"] = [{key: row[key] for key in old_row} for row, old_row in rows]
        assert without_places({key: cell[key] for key in first}) == without_places(first)
    assert merged["gate"]["passed"]
    assert {check["cell"] for check in merged["gate"]["checks"]} == {cell["id"] for cell in old.results["cells"]}
    assert fingerprint(old.folder) == before


def without_places(value):
    """The shards were in other folders, and found the steps cached."""
    if not isinstance(value, dict):
        return value
    return {
        key: without_places(item) for key, item in value.items() if key not in ("path", "directory", "log", "cached")
    }


def test_results_are_analyzed_to_the_same_costs(old):
    before = fingerprint(old.folder)
    analyzed = {cell["id"]: cell["cost"]["samples"] for cell in old.json("analyze", "results")["cells"]}
    assert analyzed == {cell["id"]: cell["cost"]["samples"] for cell in old.results["cells"] if cell["cost"]}
    assert len(analyzed) == 4 and fingerprint(old.folder) == before
