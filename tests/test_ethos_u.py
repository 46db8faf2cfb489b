"""Arm's exports, vela, the TOSA reference model and MLIA: all real, but for MLIA's plug-in for measured runs."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from orchestrator.formats.identify import read_pte
from tests.mirror import serving
from tests.stand_in_firmware import FILES, etdump
from tests.support import REPO

MORE = """\
revisions: v1.5.1
models: {split: 'zoo.py:partly_delegated', cnn: 'zoo.py:depthwise'}
exports:
  u65: {backend: ethos-u, npu: Ethos-U65-256, memory_mode: dedicated_sram_384kb, models: split}
  vgf: {backend: vgf, models: cnn}
experiments:
  reference: {target: tosa-reference}
  estimate: {target: vela, exports: u65}
  explore: {target: {kind: mlia, explorer: true}, exports: u65}
"""


def rows(cell, name):
    with Path(cell["directory"], name).open() as file:
        return list(csv.DictReader(file))


def test_the_shipped_manifest_passes_on_its_shipped_lock(ethos_u):
    assert ethos_u.first.status == 0 and len(ethos_u.first.ran) == 9
    assert (ethos_u.folder / "ethos-u.lock").read_text() == (REPO / "manifests/ethos-u.lock").read_text()
    assert all(cell["cached"] for cell in ethos_u.json("plan", "ethos-u.yaml")["cells"])
    assert {step["kind"] for step in ethos_u.first.steps} == {"image", "export", "run"}


def test_the_reference_model_gives_five_fours_and_checks_the_cnn(ethos_u):
    add, cnn = ethos_u.first.passed("add", "reference"), ethos_u.first.passed("u85-256", "reference")
    assert add["outputs"] == [pytest.approx([4.0] * 5, abs=0.01)]  # As near as int8 comes.
    assert add["max_error"] < 0.05 and (add["cost"], add["runner"]) == (None, None)
    assert 0 < cnn["max_error"] < 0.1 and "not vela's output" in cnn["notes"][0]


def test_each_npu_gets_its_own_estimate_which_is_velas_own(ethos_u):
    cells = [ethos_u.first.passed("cnn", name, "estimate") for name in ("u55-32", "u55-128", "u85-256")]
    for cell in cells:
        (summary,), cost = rows(cell, "vela_summary-0.csv"), cell["cost"]
        assert summary["accelerator_configuration"].lower().replace("_", "-") == cell["npu"]
        assert (cost["unit"], cost["kind"], cost["median"]) == ("cycles", "estimated", int(summary["cycles_total"]))
        assert (
            cell["footprint"]["ram"]
            == float(summary["sram_memory_used"]) * 1024
            == max(each["sram"] or 0 for each in cell["operators"])
        )
        assert sum(each["cost"] for each in cell["operators"]) == cost["median"]
        assert cell["max_error"] is None and "Nothing ran" in cell["notes"][0]
    assert cells[0]["cost"]["median"] > cells[1]["cost"]["median"] > cells[2]["cost"]["median"]
    assert [(each["verdict"], each["differences"]) for each in ethos_u.first.comparisons] == [("better", ["NPU"])] * 2


def test_a_pte_names_its_npu_and_its_scratch_memory(ethos_u):
    cell = ethos_u.first.cell("cnn", "u55-128", "estimate")
    program = read_pte(Path(cell["pte"]["path"]))
    assert (program.npu["accelerator-config"], program.npu["memory-mode"]) == ("ethos-u55-128", "Shared_Sram")
    assert program.npu_scratch == cell["footprint"]["ram"]


def test_mlias_own_advice_is_in_every_report(ethos_u):
    cell = ethos_u.first.passed("advice")
    assert [(each["topic"], each["status"], each["kind"]) for each in cell["advice"]] == [
        ("compatibility", "ok", "estimated"),
        ("performance", "ok", "estimated"),
    ]
    assert cell["cost"]["median"] == ethos_u.first.cell("cnn", "u55-128", "estimate")["cost"]["median"]
    for name in ("report.html", "summary.md"):
        text = Path(ethos_u.first.document["directory"], name).read_text()
        assert "low MAC utilization" in text and "estimated cycles" in text and "4.0, 4.0, 4.0, 4.0, 4.0" in text


@pytest.mark.long
def test_two_empty_stores_give_the_same_pte(ethos_u, new_project, tmp_path):
    other = new_project("elsewhere", home=tmp_path / "empty")
    shutil.copytree(REPO / "manifests", other.folder, dirs_exist_ok=True)
    again = other.matrix("--only", "*/add/*/estimate/*", manifest="ethos-u.yaml")
    assert ("export", "v1.5.1/add/u55-128") in again.executed
    assert again.passed("add")["pte"]["sha256"] == ethos_u.first.cell("add", "estimate")["pte"]["sha256"]


@pytest.fixture(scope="module")
def more(ethos_u):
    shutil.copy(REPO / "tests/models/zoo.py", ethos_u.folder)
    shutil.copy(ethos_u.folder / "ethos-u.lock", ethos_u.folder / "m.lock")
    ethos_u.write("m.yaml", MORE)
    return ethos_u.matrix()


@pytest.mark.long
def test_what_stays_on_the_cpu_is_named_with_its_reason_and_the_delegates_around_it_add_up(more):
    cell = more.passed("split", "estimate")
    (stayed,) = [each for each in cell["on_cpu"] if "quantize" not in each["name"]]
    assert stayed["name"] == "aten::sort" and "BaseTOSASupportList" in stayed["reason"]
    parts = [rows(cell, f"vela_summary-{index}.csv")[0] for index in range(2)]
    assert cell["cost"]["median"] == sum(int(each["cycles_total"]) for each in parts)
    assert parts[0]["memory_mode"] == "Dedicated_Sram_384KB"
    assert 0 < more.passed("split", "reference")["max_error"] < 0.1


@pytest.mark.long
def test_model_explorers_files_hold_the_graph_and_the_cycles_of_its_layers(more):
    folder = Path(more.passed("explore")["directory"], "model-explorer-1")
    (graph,) = json.loads((folder / "graph.json").read_text())["graphs"]
    values = json.loads((folder / "estimated_cycles.json").read_text())[graph["id"]]["results"]
    layers = rows(more.cell("split", "estimate"), "vela_layers-1.csv")
    assert values and values.keys() <= {each["id"] for each in graph["nodes"]}
    assert {each["value"] for each in values.values()} <= {int(each["Op Cycles"]) for each in layers}


@pytest.mark.long
def test_a_vgf_export_succeeds_and_its_graph_gives_the_right_numbers(more):
    cell = more.passed("vgf")
    assert read_pte(Path(cell["pte"]["path"])).backends == ["VgfBackend"] and cell["max_error"] < 1e-5


class TestAMeasuredRun:
    @pytest.fixture(scope="class")
    @classmethod
    def measured(cls, ethos_u):
        with serving() as mirror:
            info = "mlia_neural_technology-0.3.0.dist-info"
            files = {
                "stand_in.py": (FILES / "mlia.py").read_text(),
                f"{info}/entry_points.txt": "[console_scripts]\nmlia = stand_in:main\n",
            }
            mirror.publish_wheel("mlia_neural_technology", "0.3.0", files=files)
            mirror.publish_wheel("mlia_converters_pytorch", "0.1.4")
            adapter = 'stand-in-etrecord-adapter; extra == "executorch"'
            mirror.publish_wheel("mlia_model_explorer", "0.2.0", requires=[adapter])
            mirror.publish_wheel("stand_in_etrecord_adapter", "1", files={"etrecord_adapter.py": ""})
            pte = Path(ethos_u.first.cell("add", "estimate")["pte"]["path"])
            start = ("mlia", pte.with_suffix(".etrecord"), "--profiling-data", ethos_u.write("run.etdp", etdump()))

            def run(*more):
                environment = {"PIP_EXTRA_INDEX_URL": f"{mirror.url}/simple"}
                return ethos_u.run(*start, "--target-profile", "neural-technology", *more, env=environment)

            run.pte, run.out = pte, ethos_u.folder / "out/mlia"
            yield run

    @pytest.mark.long
    def test_the_method_and_companion_are_passed_on_and_warnings_are_shown(self, measured):
        done = measured("--method", "decode", "--companion-model", measured.pte, "--model-explorer")
        assert done.returncode == 0, done.stderr
        assert "MLIA's warning: Timings of decode are shared with its companion" in done.stdout
        assert "1.5  measured ms" in done.stdout and "unavailable" in done.stdout
        assert (measured.out / "model-explorer-0/bundle/index.html").is_file()
        (advice,) = json.loads(measured("--json").stdout)["advice"]
        assert [(each["of"], each["value"]) for each in advice["metrics"]] == [(None, 1.5), (None, None), ("conv", 1)]

    @pytest.mark.parametrize(
        ("method", "said"), [("partial", "is 'partial'"), ("predicted", "estimated, and not measured")]
    )
    @pytest.mark.long
    def test_it_fails_unless_the_results_are_ok_and_measured(self, measured, method, said):
        done = measured("--method", method)
        assert done.returncode == 1 and said in done.stderr

    def test_a_file_of_another_kind_and_an_option_for_a_name_are_refused(self, measured):
        for more, said in (
            (("--profiling-data", measured.pte), "this is an ExecuTorch program"),
            (("--method=--x",), "no method"),
        ):
            done = measured(*more)
            assert done.returncode == 2 and said in done.stderr
