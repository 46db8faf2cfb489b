"""How a matrix is split and merged. Its cells are skipped or written out here, so no engine is needed."""

import dataclasses
import itertools
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import workflows
from orchestrator.ci import sharding
from orchestrator.errors import InputError
from orchestrator.evaluate import project as projects
from orchestrator.evaluate import result_files
from orchestrator.executors.local import open_machine
from orchestrator.plan.graph import outlines
from orchestrator.plan.selection import select
from orchestrator.results import Results
from tests.sample_results import compared, costed
from tests.support import REPO, Project

QEMU = {"preset": "linux-arm64", "target": "qemu"}


def manifest(project, models=3, **more):
    document = {
        "revisions": "v1.5.1",
        "models": {f"m{number}": "net.py:build" for number in range(models)},
        "exports": {"fp32": {"backend": "xnnpack"}},
        "experiments": {"on": QEMU, "off": QEMU | {"preset": "linux-arm64-sme2-off"}},
        "compare": {"baseline": "off", "candidate": "on"},
    }
    return project.manifest(json.dumps(document | more))


def split(path, count):
    whole = select(path)
    return [sharding.part(whole, f"{index + 1}/{count}").selection for index in range(count)]


@settings(max_examples=12)
@given(models=st.integers(1, 4), count=st.integers(1, 7), axes=st.sets(st.sampled_from(range(3))))
def test_every_cell_and_every_comparison_is_in_exactly_one_shard(tmp_path_factory, models, count, axes):
    sides = [("off", "on"), ("a", "b"), ("v1.5.1", "main")]
    path = manifest(
        Project(tmp_path_factory.mktemp("split") / "project", None),
        models,
        revisions=["v1.5.1", "main"],
        exports={name: {"backend": "xnnpack"} for name in "ab"},
        compare=[{"baseline": sides[axis][0], "candidate": sides[axis][1]} for axis in axes],
    )
    whole, parts = select(path), split(path, count)
    assert sorted(cell.id for each in parts for cell in each.cells) == sorted(cell.id for cell in whole.cells)
    assert sum({p.baseline, p.candidate} <= {*each.cells} for each in parts for p in each.pairs) == len(whole.pairs)
    assert sum(bool(each.cells) for each in parts) == min(count, models * 8 >> len(axes))


def test_no_export_of_the_shipped_manifest_is_made_twice():
    exports = [{(cell.model, cell.export) for cell in each.cells} for each in split(REPO / "manifests/sme2.yaml", 3)]
    assert sorted(map(len, exports)) == [1, 1, 2] and len(set.union(*exports)) == 4


def test_where_runners_are_compiled_each_is_built_once(project):
    experiments = {name: QEMU | {"cmake": {"OPTION": name}} for name in "abc"}
    parts = split(manifest(project, 6, revisions="main", experiments=experiments, compare=[]), 3)
    assert [{cell.experiment for cell in each.cells} for each in parts] == [{"a"}, {"b"}, {"c"}]


def test_the_cells_of_a_selective_runner_stay_together(project):
    path = manifest(project, experiments={"small": QEMU | {"selective": True}}, compare=[])
    assert [len(each.cells) for each in split(path, 2)] == [3, 0]


def test_a_kernel_trace_stays_with_the_timings_that_it_is_evidence_for(project):
    phone = {"preset": "android-arm64-v9a", "target": "adb"}
    experiments = {"timed": phone, "traced": phone | {"preset": "android-arm64-v9a-xnnlog", "mode": "xnntrace"}}
    assert [len(each.cells) for each in split(manifest(project, 1, experiments=experiments, compare=[]), 2)] == [2, 0]


@pytest.mark.parametrize("typed", ["0/3", "4/3", "1/0", "1", "", "a/b", "-1/3", "1/3/5", "1/99999999"])
def test_a_shard_that_is_none_is_refused(project, typed):
    with pytest.raises(InputError, match="--shard cannot be"):
        workflows.matrix(manifest(project), shard=typed)


def test_a_shard_that_is_empty_or_all_skipped_passes_and_the_merge_decides(project, monkeypatch):
    path = manifest(project, 1, experiments={"built": QEMU | {"target": "none"}}, compare=[])
    monkeypatch.chdir(project.folder)
    assert [workflows.matrix(path, shard=f"{index}/2").exit_status for index in (1, 2)] == [0, 0]
    for _ in range(2):  # The second finds the first one's results beside the shards.
        assert [each["status"] for each in project.json("merge", "out/m", status=3)["cells"]] == ["skipped"]


def run_shard(path, typed, folder, cost=10, commit="3b" * 20):
    part, cells = sharding.part(select(path), typed), {}
    for each in part.selection.cells:
        (own := folder / "v1.5.1-3b" / each.model / each.experiment).mkdir(parents=True)
        (own / "log").write_text(each.id)
        made = costed(each.model, each.experiment, {"add": cost}, "instructions", "emulated", log=str(own / "log"))
        cells[each] = dataclasses.replace(made, directory=str(own), commit=commit)
    comparisons = tuple(compared(cells[each.baseline], cells[each.candidate], None) for each in part.selection.pairs)
    shard = part.record(comparisons)
    result_files.save_results(
        Results(cells=(*cells.values(),), comparisons=comparisons, steps=(), directory=str(folder), shard=shard)
    )
    return folder


class TestMerging:
    @pytest.fixture
    def shards(self, project, tmp_path):
        """They were run in one place, and brought to another."""
        path = manifest(project, gate={"cost": "50%"})
        for index in (1, 2, 3):
            run_shard(path, f"{index}/3", tmp_path / f"there/{index}")
        return sorted((tmp_path / "there").rename(tmp_path / "here").iterdir())

    def test_in_any_order_they_give_the_manifests_order_and_one_folder(self, shards, project, tmp_path):
        merged = workflows.merge(shards[::-1], out=tmp_path / "all")
        assert [cell.id for cell in merged.cells] == [cell.id for cell in select(project.folder / "m.yaml").cells]
        assert [each.candidate for each in merged.comparisons] == [cell.id for cell in merged.cells[::2]]
        for cell in merged.cells:
            assert (tmp_path / "all/v1.5.1-3b" / cell.model / cell.experiment / "log").read_text() == cell.id
            assert cell.log == f"{tmp_path}/all/v1.5.1-3b/{cell.model}/{cell.experiment}/log"
        assert merged.shard is None and not (tmp_path / "there").exists()

    @pytest.mark.parametrize(("cost", "status"), [(14, 0), (16, 1)])
    def test_it_gates_by_the_manifests_thresholds_without_the_manifest(self, shards, project, tmp_path, cost, status):
        workflows.merge(shards, out=tmp_path / "all")
        shutil.rmtree(shards[1])
        run_shard(project.folder / "m.yaml", "2/3", shards[1], cost)
        (project.folder / "m.yaml").unlink()
        before = (tmp_path / "all/results.json").read_bytes()
        assert workflows.merge(shards, out=tmp_path / "all", baseline=tmp_path / "all").exit_status == status
        assert (tmp_path / "all/gate-baseline.json").read_bytes() == before

    def test_a_missing_shard_is_named(self, shards, project):
        error = project.json("merge", shards[0], shards[2] / "results.json", status=2)["error"]
        assert error["message"] == "shard 2 of 3 is missing" and not (project.folder / "out").exists()

    @pytest.mark.parametrize(
        ("typed", "changes", "commit", "said"),
        [
            ("1/3", {}, "3b" * 20, "shard 1 is in .* too"),
            ("2/4", {}, "3b" * 20, "another matrix"),
            ("2/3", {"pins": {"torch": "2.13.0"}}, "3b" * 20, "another matrix"),
            ("2/3", {}, "4c" * 20, "is commit 4c4c.* here, and 3b3b.* in another shard"),
        ],
    )
    def test_a_shard_of_another_run_is_refused(self, shards, project, tmp_path, typed, changes, commit, said):
        other = run_shard(manifest(project, gate={"cost": "50%"}, **changes), typed, tmp_path / "other", commit=commit)
        with pytest.raises(InputError, match=said):
            workflows.merge([shards[0], other, shards[2]], out=tmp_path / "all")

    @pytest.mark.parametrize("field", ["directory", "log"])
    def test_a_path_out_of_the_shards_folder_is_neither_written_nor_read(self, shards, tmp_path, field):
        document = json.loads((path := shards[0] / "results.json").read_text())
        document["cells"][0][field] = f"{document['directory']}/../../elsewhere"
        path.write_text(json.dumps(document))
        with pytest.raises(InputError, match="lies outside the shard's folder"):
            workflows.merge(shards, out=tmp_path / "all")
        assert not (tmp_path / "elsewhere").exists()

    def test_a_link_in_a_shard_brings_no_file_of_this_machine(self, shards, tmp_path):
        (tmp_path / "private").write_text("private")
        (shards[0] / "v1.5.1-3b/link").symlink_to(tmp_path / "private")
        workflows.merge(shards, out=tmp_path / "all")
        assert not (tmp_path / "all/v1.5.1-3b/link").exists()


@pytest.mark.parametrize("name", ["small", "custom", "quantization"])
def test_the_outline_that_shards_are_cut_by_shares_what_the_graph_shares(name):
    selection = select(REPO / f"manifests/{name}.yaml")
    outlined = outlines(selection.manifest, selection.setups)
    with open_machine(None) as machine:
        cells = projects.Project(selection, machine, True, True, lock_path=REPO / "manifests/sme2.lock").plan.cells
    assert len(cells) > 1
    for one, other in itertools.combinations(cells, 2):
        first, second = outlined[one.setup.cell], outlined[other.setup.cell]
        assert (first.export == second.export, first.runner == second.runner) == (
            one.export is other.export,
            one.runner is other.runner,
        )
