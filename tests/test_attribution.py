"""Each row's module, line and work, in real runs."""

import contextlib
import random
import re
import shutil
from pathlib import Path

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from tests.support import MODELS, REPO, assert_attributed

SEEDS = range(4)
LAYERS = 6
INT8 = "{backend: xnnpack, precision: int8, tolerance: 10}"  # Random weights do not survive it.
ON_AND_OFF = """\
revisions: [v1.5.1]
experiments:
  on: {preset: linux-arm64, target: qemu}
  off: {preset: linux-arm64-sme2-off, target: qemu}
"""


def line_of(file, text):
    lines = (REPO / "manifests" / file).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return f"{file}:{number}"


def files_of(cell):
    pte = Path(cell["pte"]["path"])
    return Path(cell["directory"], "etdump.etdp"), pte, pte.with_suffix(".etrecord")


def test_every_cell_of_the_shipped_manifest_is_attributed(sme2):
    assert len(sme2.first.ran) == 8
    for cell in sme2.first.ran.values():
        assert_attributed(cell)


@pytest.mark.parametrize(("export", "size", "bias"), [("fp32", 4, 4), ("fp16", 2, 2), ("int8", 1, 4)])
def test_a_1x1_convolution_is_named_as_written_with_its_line_its_activation_and_its_work(sme2, export, size, bias):
    rows = sme2.first.passed("cnn", export, "sme2-on")["operators"]
    row = next(row for row in rows if row["name"].startswith("Fully Connected"))
    source = line_of("models/cnn.py", "nn.Conv2d(32, 64, 1)")
    assert (row["op"], row["module"], row["source"], row["attribution"]) == ("aten::conv2d", "4", source, "fused")
    assert [(origin["op"], origin["module"]) for origin in row["origins"]] == [
        ("aten::conv2d", "4"),
        ("aten::relu", "5"),
    ]
    assert row["macs"] == 32 * 32 * 32 * 64
    assert row["bytes"] == size * (32 * 32 * (32 + 64) + 32 * 64) + bias * 64


def test_what_lowering_added_is_charged_to_the_operator_that_needed_it(sme2):
    rows = sme2.first.passed("cnn", "int8", "sme2-on")["operators"]
    added = [(row["name"].split()[0], row["op"]) for row in rows if row["attribution"] == "added"]
    assert added == [
        *[("Convert", "aten::conv2d"), ("Transpose", "aten::conv2d")],
        *[("Transpose", "aten::flatten"), ("Convert", "aten::linear")],
    ]


def test_mobilenet_has_its_published_number_of_multiply_adds(sme2):
    """Sandler et al. give 300 million."""
    rows = sme2.first.passed("mobilenet_v2", "sme2-on")["operators"]
    assert sum(row["macs"] or 0 for row in rows) == pytest.approx(300e6, rel=0.005)


def test_a_trace_alone_is_attributed_from_the_files_that_are_given(sme2, tmp_path):
    cell = sme2.first.passed("cnn", "int8", "sme2-on")
    trace, pte, etrecord = files_of(cell)
    trace = shutil.copy(trace, tmp_path / "run.etdump")
    (analyzed,) = workflows.analyze(trace, pte=pte, etrecord=etrecord).cells
    assert [row.source for row in analyzed.operators] == [row["source"] for row in cell["operators"]]

    (analyzed,) = workflows.analyze(trace, pte=shutil.copy(pte, tmp_path / "other.pte")).cells
    assert [(row.macs, row.source) for row in analyzed.operators] == [(row["macs"], None) for row in cell["operators"]]
    assert analyzed.modules == ()


def test_analyze_prints_each_rows_line_the_modules_that_moved_and_the_hints(sme2):
    off, on = (files_of(sme2.first.passed("cnn", "fp16", side))[0] for side in ("sme2-off", "sme2-on"))
    source = line_of("models/cnn.py", "nn.Conv2d(32, 64, 1)")
    assert re.search(rf"Fully Connected .* conv2d \+ relu +4 +{source}\n", sme2.run("analyze", on).stdout)
    text = sme2.run("analyze", off, on).stdout
    assert "Modules that moved, in emulated instructions: 7 (conv2d) -" in text
    assert f"in module 4 at {source}\n        aten::conv2d reached no SME2 kernel in fp16." in text


def test_another_programs_files_give_no_line(sme2, tmp_path):
    trace, pte, _ = files_of(sme2.first.passed("cnn", "fp32", "sme2-on"))
    _, other_pte, other_record = files_of(sme2.first.passed("mobilenet_v2", "sme2-on"))
    with pytest.raises(InputError, match="not the one that was traced"):
        workflows.analyze(trace, pte=other_pte)
    with pytest.raises(InputError, match=r"the ETRecord is of another program than the \.pte"):
        workflows.analyze(trace, pte=pte, etrecord=other_record)
    (cell,) = workflows.analyze(shutil.copy(trace, tmp_path), pte=other_pte).cells
    assert not any(row.source for row in cell.operators) and "do not fit" in cell.notes[-1]


def test_a_damaged_pte_is_read_or_refused(sme2, tmp_path):
    trace, pte, etrecord = files_of(sme2.first.passed("cnn", "int8", "sme2-on"))
    trace = shutil.copy(trace, tmp_path)
    good = pte.read_bytes()
    graph = good.index(b"XH00")
    chance = random.Random(0)
    refused = 0
    for _ in range(100):
        data = bytearray(good)
        for _ in range(8):
            data[chance.choice((0, graph)) + chance.randrange(8, 3000)] = chance.randrange(256)
        (tmp_path / "damaged").write_bytes(data)
        refused += 1
        with contextlib.suppress(InputError):
            workflows.analyze(trace, pte=tmp_path / "damaged", etrecord=etrecord)
            refused -= 1
    assert 0 < refused < 100


@pytest.mark.long
def test_mobilenet_is_attributed_in_int8_too(new_project):
    project = new_project("mobilenet")
    shutil.copytree(REPO / "manifests/models", project.folder, dirs_exist_ok=True)
    project.write("m.yaml", f"{ON_AND_OFF}models: {{net: mobilenet_v2.py:build}}\nexports: {{int8: {INT8}}}\n")
    outcome = project.matrix()
    for experiment in ("on", "off"):
        assert_attributed(outcome.passed(experiment))


def assert_no_wrong_line(rows):
    """Each line of models/tangled.py says what it calls, and with how many multiply-adds."""
    lines = (MODELS / "tangled.py").read_text().splitlines()
    for row in rows:
        for origin in (row, *row["origins"]):
            if origin["source"]:
                line = lines[int(origin["source"].removeprefix("tangled.py:")) - 1]
                op, macs = re.search(r"# (\w+) ?(\d*)$", line).groups()
                assert origin["op"] == f"aten::{op}", row
                assert origin is not row or row["macs"] is None or row["macs"] == int(macs), row


@pytest.mark.long
def test_no_row_of_a_tangled_model_gets_a_wrong_line(new_project):
    project = new_project("tangled")
    shutil.copy(MODELS / "tangled.py", project.folder)
    exports = f"exports: {{fp32: {{backend: xnnpack}}, int8: {INT8}}}\n"
    project.write("m.yaml", f"{ON_AND_OFF}{exports}models: {{net: tangled.py:build}}\n")
    outcome = project.matrix()
    for name in outcome.cells:
        cell = outcome.passed(*name.split("/"))
        assert_no_wrong_line(cell["operators"])
        linear = [row["module"] for row in cell["operators"] if row["op"] == "aten::linear" and row["macs"]]
        blocks = [f"blocks.{number}.{name}" for number in (0, 1, 2, 0) for name in ("query", "key", "shared")]
        assert sorted(linear[:13]) == sorted(["shared", *blocks])
        assert_attributed(cell)


def heavy_layer(seed):
    return random.Random(f"layer {seed}").randrange(LAYERS)


@pytest.fixture(scope="module")
def networks(new_project):
    """Each seed's network as it is, and with one layer much wider."""
    project = new_project("random")
    shutil.copy(MODELS / "random_networks.py", project.folder)
    calls = {f"plain{seed}": (seed,) for seed in SEEDS} | {f"heavy{seed}": (seed, heavy_layer(seed)) for seed in SEEDS}
    functions = "".join(f"def {name}(): return network(*{arguments})\n" for name, arguments in calls.items())
    project.write("networks.py", f"from random_networks import network\n{functions}")
    models = "".join(f"  {name}: networks.py:{name}\n" for name in calls)
    project.write("m.yaml", f"{ON_AND_OFF}exports:\n  fp32: {{backend: xnnpack}}\nmodels:\n{models}")
    return project.matrix()


@pytest.mark.long
@pytest.mark.parametrize("experiment", ["on", "off"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_layer_that_is_made_heavier_is_found_and_no_other(networks, seed, experiment):
    cells = [networks.passed(f"{model}{seed}", experiment) for model in ("plain", "heavy")]
    assert_attributed(cells[1])
    before, after = ({module["name"]: module["cost"] for module in cell["modules"]} for cell in cells)
    growth = {layer: after[str(layer)] / before[str(layer)] for layer in range(LAYERS)}
    assert growth.pop(heavy_layer(seed)) > 1.5, "with SME2, a narrow layer is mostly fixed costs"
    assert growth == pytest.approx(dict.fromkeys(growth, 1), abs=0.05)
