"""`analyze`, on the traces of real runs: as `matrix` left them, as the SME2 kit names them, and damaged."""

import csv
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest

from orchestrator import workflows
from orchestrator.engine import containers
from orchestrator.engine.seal import Seal
from orchestrator.errors import InputError
from orchestrator.imaging.contents import host_architecture
from tests.support import MODELS, REPO, V151

NATIVE = "linux-x86_64" if host_architecture() == "amd64" else "linux-arm64"
TIMED = f"""\
revisions: [v1.5.1]
models: {{cnn: models/cnn.py:build, stateful: zoo.py:stateful}}
exports:
  fp32: {{backend: xnnpack, models: cnn}}
  portable: {{backend: portable, models: stateful}}
  strict: {{backend: xnnpack, precision: int8, tolerance: 0.000001, models: cnn}}
experiments:
  many: {{preset: {NATIVE}, target: container, runs: 12, warmup: 2}}
  once: {{preset: {NATIVE}, target: container, runs: 1, warmup: 2, exports: [fp32, portable]}}
  this: &side {{preset: {NATIVE}, target: container, runs: 1, budget: 0, exports: fp32}}
  that: *side
compare:
  - {{baseline: this, candidate: that}}
"""
TABLES = ("operator_stats.csv", "category_stats.csv")
NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent", "PATH": ""}


@pytest.fixture(scope="module")
def timed(sme2, new_project):
    """Its exports and its runner are ones that other tests make too, so they are paid for once."""
    project = new_project("timed")
    shutil.copytree(REPO / "manifests/models", project.folder / "models")
    shutil.copy(MODELS / "zoo.py", project.folder)
    project.write("m.yaml", TIMED)
    project.first = project.matrix()
    return project


@pytest.fixture(scope="module")
def emulated(sme2):
    return sme2.matrix("--out", "to analyze", manifest="sme2.yaml")


def moved(outcome, to):
    return shutil.copytree(outcome.document["directory"], to, ignore=shutil.ignore_patterns("runners"))


def trace_of(cell):
    return Path(cell["directory"], "etdump.etdp")


def texts(folder, names=TABLES):
    return [Path(folder, name).read_text() for name in names]


def as_an_early_version_left_it(folder):
    for path in folder.rglob("etdump.json"):
        whole = json.loads(path.read_text())
        path.write_text(json.dumps({name: whole[name] for name in ("unit", "kind", "ticks_per_unit", "blocks")}))
        shutil.rmtree(path.with_name("processes"), ignore_errors=True)


@pytest.mark.parametrize("kind", ["emulated", "timed"])
def test_a_matrix_folder_gives_the_same_tables_again_from_its_traces_alone(emulated, timed, project, kind):
    outcome = emulated if kind == "emulated" else timed.first
    folder = moved(outcome, project.folder / "moved")
    for path in [*folder.rglob("*.csv"), folder / "results.json"]:
        path.unlink()
    cells = project.json("analyze", "moved", "--out", "again", env=NO_ENGINE)["cells"]
    assert {cell["id"] for cell in cells} == {name for name, cell in outcome.cells.items() if cell["cost"]}
    for cell in cells:
        first = outcome.cells[cell["id"]]
        assert texts(cell["directory"]) == texts(first["directory"])
        assert (cell["cost"]["samples"], cell["unit_assumed"], cell["notes"]) == (first["cost"]["samples"], False, [])
        assert cell["etrecord"].endswith(f"{cell['model']}_{cell['export']}.etrecord")
    assert "Where the cost goes" in (project.folder / "again/report.html").read_text()


def test_a_matrix_folder_keeps_its_comparisons(timed, tmp_path):
    analysis = workflows.analyze(moved(timed.first, tmp_path / "moved"))
    assert json.loads(json.dumps(analysis.to_json()))["comparisons"] == timed.first.comparisons != []


def test_one_process_of_a_cell_keeps_the_cells_unit_and_warm_up(timed):
    first = timed.first.passed("fp32", "many")
    (cell,) = workflows.analyze(min(Path(first["directory"], "processes").iterdir())).cells
    assert not cell.unit_assumed and set(cell.cost.samples) < set(first["cost"]["samples"])


def test_a_run_that_failed_its_check_gives_no_cost(timed):
    failed = trace_of(timed.first.failed("strict"))
    assert [each.trace for each in workflows.analyze(timed.folder / "out").left_out] == [str(failed)]
    with pytest.raises(InputError, match="gives no cost: its run did not pass"):
        workflows.analyze(failed)


def test_an_early_versions_emulated_folder_gives_the_same_tables(emulated, tmp_path):
    as_an_early_version_left_it(folder := moved(emulated, tmp_path / "old"))
    cells = workflows.analyze(folder, out=tmp_path / "again").cells
    names = (*TABLES, "comparison_report.txt")
    assert {cell.id: texts(cell.directory, names) for cell in cells} == {
        name: texts(cell["directory"], names) for name, cell in emulated.ran.items()
    }


def test_an_early_versions_timed_folder_says_that_it_holds_one_process_of_five(timed, tmp_path):
    as_an_early_version_left_it(folder := moved(timed.first, tmp_path / "old"))
    first = timed.first.passed("fp32", "many")
    (cell,) = [each for each in workflows.analyze(folder).cells if each.id == first["id"]]
    assert len(cell.cost.samples) == 2 and set(cell.cost.samples) < set(first["cost"]["samples"])
    assert "Only one of the run's 5 processes" in cell.notes[-1]


def test_the_kits_runs_are_found_paired_and_labelled_with_what_was_assumed(timed, project):
    slow, fast = (trace_of(timed.first.passed("fp32", side)) for side in ("many", "once"))
    for name, trace in {"sme2_off_t1": slow, "sme2_on_t1": fast, "sme2_on_t4": fast}.items():
        project.write(f"out_cnn/runs/mac/mac_{name[:-3]}/cnn_fp32_mac_{name}.etdump", trace.read_bytes())
    shutil.copytree(slow.parents[3] / "artifacts", project.folder / "out_cnn/artifacts")
    before = sorted(project.folder.rglob("*"))

    analysis = workflows.analyze(project.folder / "out_cnn/runs")
    off, on, _ = analysis.cells
    assert [(cell.model, cell.threads) for cell in analysis.cells] == [("cnn", 1), ("cnn", 1), ("cnn", 4)]
    (pair,) = analysis.comparisons
    assert (pair.baseline, pair.candidate, pair.ratio) == (off.id, on.id, off.cost.median / on.cost.median)
    assert (pair.interval, pair.verdict) == (None, "inconclusive")
    assert on.unit_assumed and on.cost.samples[1:] == tuple(timed.first.cell("fp32", "once")["cost"]["samples"])
    assert on.etrecord.endswith("cnn_fp32.etrecord")

    text = project.run("analyze", ".").stdout
    assert "assumed to be wall time in nanoseconds" in text and "warm-up is not recorded" in text
    assert sorted(project.folder.rglob("*")) == before


def test_two_traces_are_compared_as_baseline_and_candidate(emulated, project):
    off, on = (emulated.cell("int8", side) for side in ("sme2-off", "sme2-on"))
    text = project.run("analyze", trace_of(off), on["directory"]).stdout
    assert f"{off['cost']['median'] / on['cost']['median']:.2f}x fewer instructions" in text
    assert "differing in  SME2" in text
    assert "not latency" in text and "_sme2_mopa" in text and "4 aten.convolution.default" in text
    (itself,) = workflows.analyze(trace_of(on), trace_of(on)).comparisons
    assert itself.verdict == "same" and itself.baseline != itself.candidate


def test_only_a_traces_own_etdump_json_gives_its_unit(emulated, tmp_path):
    own, other = (trace_of(emulated.cell("int8", side)) for side in ("sme2-on", "sme2-off"))
    copy = shutil.copy(own, tmp_path / "emulated_instructions.etdp")
    shutil.copy(other.with_name("etdump.json"), tmp_path)
    assert workflows.analyze(copy).cells[0].unit_assumed
    with pytest.raises(InputError, match=r"is in measured ms, but .* is in emulated instructions"):
        workflows.analyze(copy, other)

    (tmp_path / "etdump.json").write_text('{"unit": "cycles", "kind": "measured", "ticks_per_unit": 1}')
    cost = workflows.analyze(copy).cells[0].cost
    assert (cost.unit, cost.median) == ("cycles", 1000 * emulated.cell("int8", "sme2-on")["cost"]["median"])
    (tmp_path / "etdump.json").write_text('{"unit": "cyc')
    with pytest.raises(InputError, match=r"etdump\.json: this file is damaged"):
        workflows.analyze(copy)


def test_an_etrecord_names_each_kernels_source_line_and_its_pickles_are_never_loaded(timed, project):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(project.folder / "sprung"),)

    cell = timed.first.passed("stateful", "once")
    real = Path(cell["pte"]["path"]).with_suffix(".etrecord")
    with zipfile.ZipFile(real) as source, zipfile.ZipFile(project.folder / "given", "w") as copy:
        for name in {*source.namelist(), "reference_outputs", "representative_inputs"}:
            is_json = name in source.namelist() and source.read(name)[:1] == b"{"
            copy.writestr(name, source.read(name) if is_json else pickle.dumps(Trap()))
    text = project.run("analyze", trace_of(cell), "--etrecord", "given", "--out", "named").stdout

    lines = (MODELS / "zoo.py").read_text().splitlines()
    line = f"/model/zoo.py:{lines.index('        return self.total * 2') + 1}"
    assert f"mul.out: aten.mul.Tensor at {line}" in text
    with (project.folder / "named/source_operators.csv").open() as file:
        (row,) = [row for row in csv.DictReader(file) if (row["source"], row["line"]) == ("aten.mul.Tensor", line)]
    assert cell["operators"][int(row["first"])]["name"] == "mul.out"
    assert not (project.folder / "sprung").exists()


def test_another_programs_etrecord_is_refused_if_given_and_noted_if_found(timed, tmp_path):
    trace = shutil.copy(trace_of(timed.first.passed("stateful", "once")), tmp_path)
    other = shutil.copy(Path(timed.first.cell("fp32", "once")["pte"]["path"]).with_suffix(".etrecord"), tmp_path)
    with pytest.raises(InputError, match="of another program"):
        workflows.analyze(trace, etrecord=other)
    (cell,) = workflows.analyze(trace).cells
    assert cell.calls == () and "of another program" in cell.notes[-1]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [("empty", "is empty"), ("short", "cut short"), ("pte", "an ExecuTorch program"), ("idle", "times no inference")],
)
def test_a_bad_trace_is_refused_by_name(emulated, project, fault, complaint):
    cell = emulated.cell("int8", "sme2-on")
    good = trace_of(cell).read_bytes()
    program, idle = Path(cell["pte"]["path"]).read_bytes(), good.replace(b"Execute\0", b"Nothing\0")
    project.write("runs/good_t1.etdump", good)
    project.write("runs/bad_t1.etdump", {"empty": b"", "short": good[:-9], "pte": program, "idle": idle}[fault])
    with pytest.raises(InputError, match=rf"bad_t1\.etdump: .*{complaint}"):
        workflows.analyze(project.folder / "runs", out=project.folder / "tables")
    assert not (project.folder / "tables").exists()


def test_a_refusal_is_status_2_with_a_remedy(project):
    project.write("notes.etdump", "not a trace at all")
    error = project.json("analyze", "notes.etdump", status=2)["error"]
    assert "notes.etdump: not a .pte, ETDump" in error["message"] and error["remedy"]


def test_paths_that_cannot_be_meant_are_refused(emulated, tmp_path):
    folder, trace = emulated.document["directory"], trace_of(emulated.cell("int8", "sme2-on"))
    for arguments, complaint in [
        ({"path": tmp_path}, r"no \.etdump or \.etdp file"),
        ({"path": tmp_path / "absent"}, "no such file"),
        ({"path": folder, "candidate": trace}, "holds 8 runs"),
        ({"path": trace, "etrecord": trace}, "this is an ETDump"),
        ({"path": trace, "out": folder}, "would be overwritten"),
        ({"path": trace, "out": trace.parent}, "would be overwritten"),
        ({"path": trace, "out": trace}, "cannot be the output folder"),
    ]:
        with pytest.raises(InputError, match=complaint):
            workflows.analyze(**arguments)


def test_each_operators_time_agrees_with_executorchs_own_inspector(engine, sme2, timed, tmp_path):
    cells = {export: timed.first.passed(export, "once") for export in ("fp32", "portable")}
    image = next(
        each["label"] for each in sme2.json("store", "ls")["records"] if f"/export:{V151[:12]}" in each["label"]
    )
    inputs = {f"/in/{name}.etdp": trace_of(cell) for name, cell in cells.items()}
    inputs["/in/ask.py"] = REPO / "tests/ask_inspector.py"
    ended = containers.run(engine, Seal(image, ["python3", "/in/ask.py"], {}, inputs, tmp_path, 600))
    assert ended.status == 0, ended.log.decode()

    for name, cell in cells.items():
        # Each event's milliseconds in the last inference, which is the one after the warm-up.
        events = json.loads((tmp_path / f"{name}.json").read_text())
        leaves = [each for each in events if each["delegated"] or each["name"].startswith("native_call_")]
        (ours,) = workflows.analyze(trace_of(cell)).cells
        rows = [each for each in ours.operators if each.category != "Overhead"]
        assert len(rows) >= 3
        assert [each.name for each in rows] == [each["name"].removeprefix("native_call_") for each in leaves]
        assert [each.cost for each in rows] == pytest.approx([each["ms"] for each in leaves], rel=1e-9)
        assert [ours.cost.median] == pytest.approx([each["ms"] for each in events if each["name"] == "Method::execute"])
