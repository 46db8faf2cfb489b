"""Quantization, shapes, backends, custom code, small runners and `debug` on real ExecuTorch, from one matrix."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from orchestrator.errors import InputError
from orchestrator.formats.identify import read_bundle, weights_of
from tests.support import MODELS, NATIVE, REPO, line_of

HERE = f"preset: {NATIVE}, target: container, runs: 1, warmup: 0"
TAGGER = "source: models/tagger.py:build"
MANIFEST = f"""\
revisions: [v1.5.1]
models:
  tagger:
    {TAGGER}
    calibration: data/*.npy
    evaluation: models/tagger.py:evaluation
    metric: models/tagger.py:agreement
  sizes:
    {TAGGER}
    methods: {{encode: models/tagger.py:frames}}
    dynamic: {{length: {{axes: {{frames: 0}}, max: 64, sizes: [1, 16, 64]}}}}
  custom: custom/model.py:build
  plain: models/tagger.py:build
  encoder: {{source: foreign.py:encoder, calibration: foreign.py:unpadded, evaluation: foreign.py:padded}}
  unsupported: foreign.py:unsupported
  no-samples: {{{TAGGER}, calibration: bad.py:nothing}}
  too-long: {{{TAGGER}, dynamic: {{length: {{axes: {{frames: 0}}, max: 8}}}}}}
  no-input: {{{TAGGER}, dynamic: {{length: {{axes: {{frame: 0}}, max: 32}}}}}}
  too-big: bad.py:huge
  no-weights: {{source: bad.py:imported, weights: data}}
  no-method: {{{TAGGER}, methods: {{decode: models/tagger.py:frames}}}}
exports:
  fp32: {{backend: xnnpack, weights: external, models: [tagger, sizes, too-long, no-input, no-method, too-big]}}
  weighted: {{backend: portable, models: [no-weights, unsupported]}}
  int8: {{backend: xnnpack, precision: int8, granularity: per-tensor, bundle: true, models: [tagger, no-samples]}}
  static: {{backend: xnnpack, precision: int8, models: encoder}}
  mixed:
    backend: xnnpack
    operators: {{linear: int8-dynamic}}
    modules: {{body: fp32, "*.0": int4}}
    models: tagger
  chain:
    backend: [custom/chain.py:ChainPartitioner, xnnpack]
    passes: custom/passes.py:SquareByMultiplying
    models: custom
  apart: {{backend: portable, weights: external, models: plain}}
  naive: {{backend: portable, memory_planner: naive, models: plain}}
  no-module: {{backend: xnnpack, precision: int8, modules: {{haed: fp32}}, models: plain}}
  no-operator: {{backend: xnnpack, operators: {{conv2d: int4}}, models: plain}}
  idle-rule: {{backend: xnnpack, operators: {{relu: int4}}, models: plain}}
  unfit-group: {{backend: xnnpack, precision: int4, group_size: 128, models: plain}}
experiments:
  here: {{{HERE}}}
  own: {{{HERE}, models: custom, sources: custom, program: custom/app.cpp}}
  small: {{{HERE}, models: sizes, selective: true, budgets: {{runner_size: 5 MB}}}}
  tight: {{{HERE}, exports: naive, budgets: {{planned_memory: 16 KiB}}}}
  only: {{target: export, exports: naive}}
"""


def examples(new_project):
    project = new_project("exports")
    shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
    return project


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def project(new_project):
    made = examples(new_project)
    made.write("m.yaml", MANIFEST)
    shutil.copy(MODELS / "foreign.py", made.folder)
    made.write(
        "bad.py",
        """\
        import torch
        from models.tagger import build as imported
        def nothing(): return []
        def huge(): torch.empty(1 << 50)
        """,
    )
    made.write("data/._0.npy", b"What a Mac leaves beside a file.")
    for seed in range(4):
        np.save(made.folder / f"data/{seed}.npy", 4 * np.random.default_rng(seed).standard_normal((16, 64)))
    made.first = made.matrix("--jobs", "1")
    return made


def operators(cell):
    return {share["backend"]: share["operators"] for share in cell["delegation"]}


def test_quantized_exports_are_smaller_and_stand_side_by_side_with_their_errors(project):
    fp32, int8, mixed = (project.first.passed("tagger", name) for name in ("fp32", "int8", "mixed"))
    assert int8["pte"]["size"] < (fp32["pte"]["size"] + fp32["weights"]["size"]) / 3
    assert fp32["sqnr"] > 100 > int8["sqnr"] > 25 and 10 < mixed["sqnr"] < int8["sqnr"]
    assert fp32["score"] == {"name": "agreement", "value": 1, "eager": None, "samples": 3, "minimum": None}
    assert 0.5 < mixed["score"]["value"] <= 1
    assert [case["name"] for case in int8["cases"]] == [f"evaluation sample {number}" for number in range(3)]
    assert int8["unbeaten"] is True  # It is the smallest.
    page = Path(project.first.document["directory"], "report.html").read_text()
    assert "Exports of v1.5.1/tagger on here/t1" in page and f"{int8['sqnr']:.1f} dB" in page


def test_each_layer_gets_the_precision_of_its_last_matching_rule(project):
    mixed = project.first.passed("tagger", "mixed")
    layers = [row["name"] for row in mixed["operators"] if row["name"].startswith("Fully Connected")]
    assert ["QB4W" in layers[0], "(NC, F32)" in layers[1] or "PF32" in layers[1], "QC8W" in layers[2]] == [True] * 3


def test_keywords_indices_and_a_mask_that_calibration_never_saw_survive_int8_and_the_table_shrinks(project):
    cell = project.first.passed("encoder", "static")
    assert cell["check"] == "full" and cell["sqnr"] > 30
    largest = {"name": "words.weight", "precision": "int8", "shape": [2000, 32], "size": 2000 * (32 + 4)}
    assert cell["stored"]["tensors"][0] == largest and cell["stored"]["by_precision"]["fp32"] < 1000
    assert largest["size"] < cell["pte"]["size"] < 2000 * 32 * 4 * 0.4


def test_all_operators_that_have_no_kernel_are_named_at_once_with_their_lines(project):
    cell = project.first.failed("unsupported")
    named = f"aten::bucketize ({line_of('bucketize')}), aten::__rshift__ ({line_of('shift')})"
    assert cell["reason"] == f"lowering failed: ExecuTorch has no kernel for {named}" and "`sources`" in cell["remedy"]


def test_one_dynamic_export_passes_at_three_sizes_in_each_method(project):
    cases = project.first.passed("sizes", "here")["cases"]
    assert {(case["method"], case["name"], case["fault"]) for case in cases} == {
        (method, f"length={size}", None) for method in ("forward", "encode") for size in (1, 16, 64)
    }
    assert all(case["max_error"] < 1e-4 for case in cases)


def test_weights_lie_in_a_ptd_and_a_bundle_holds_the_checked_cases(project):
    apart, bundled = project.first.passed("sizes", "here"), project.first.passed("tagger", "int8")
    assert apart["pte"]["size"] < 10_000 < 130_000 < Path(apart["weights"]["path"]).stat().st_size
    bundle = read_bundle(Path(bundled["bundle"]["path"]))
    assert (bundle.sha256, bundle.cases) == (bundled["pte"]["sha256"], {"forward": 3})


def test_a_given_pte_runs_with_the_ptd_beside_it(project):
    made = project.first.passed("tagger", "fp32")
    for key, name in (("pte", "net.pte"), ("weights", "_default_external_constant.ptd")):
        project.write(f"given/{name}", Path(made[key]["path"]).read_bytes())
    project.write("given/m.lock", (project.folder / "m.lock").read_bytes())
    project.write("given/m.yaml", f"revisions: v1.5.1\nmodels: {{net: net.pte}}\nexperiments: {{here: {{{HERE}}}}}")
    assert project.matrix(manifest="given/m.yaml").passed("net")["weights"]["sha256"] == made["weights"]["sha256"]


@pytest.mark.parametrize("export", [("tagger", "fp32"), ("plain", "apart")], ids=["in a delegate", "in none"])
def test_the_ptd_of_a_given_pte_is_found_by_what_it_holds_or_named_as_missing(project, tmp_path, export):
    made = project.first.passed(*export)
    pte = shutil.copy(made["pte"]["path"], tmp_path / "net.pte")
    (tmp_path / "m.yaml").write_text(f"revisions: v1.5.1\nmodels: {{net: net.pte}}\nexperiments: {{here: {{{HERE}}}}}")
    done = project.run("plan", tmp_path / "m.yaml")
    assert done.returncode == 2 and "m.yaml:2" in done.stderr and "_default_external_constant.ptd" in done.stderr
    assert "neither net.ptd nor" in project.json("inspect", pte)["missing_weights"]

    (other,) = {("tagger", "fp32"), ("plain", "apart")} - {export}
    shutil.copy(project.first.passed(*other)["weights"]["path"], tmp_path / "other.ptd")
    with pytest.raises(InputError, match=r"not all are in other\.ptd"):
        weights_of(pte)
    own = shutil.copy(made["weights"]["path"], tmp_path / "own.ptd")
    assert weights_of(pte) == own
    shutil.copy(own, tmp_path / "copy.ptd")
    with pytest.raises(InputError, match=r"could be those of copy\.ptd or own\.ptd"):
        weights_of(pte)


def test_a_runner_that_is_only_built_is_held_to_its_budget(project):
    small = f"{{preset: {NATIVE}, target: none, budgets: {{runner_size: 1 kB}}}}"
    project.write("built.lock", (project.folder / "m.lock").read_bytes())
    project.write("built.yaml", MANIFEST.partition("experiments:")[0] + f"experiments: {{small: {small}}}")
    done = project.run("build", "built.yaml")
    assert done.returncode == 1 and "over its budget `runner_size` of 1,000" in done.stderr


def test_a_custom_operator_pass_and_delegate_run_on_the_users_own_program(project):
    cell = project.first.passed("custom", "own")
    assert operators(cell) == {
        "ChainBackend": {"aten::sin": 1, "aten::neg": 1},
        # The pass made the pow a mul.
        "XnnpackBackend": {"aten::permute_copy": 2, "aten::addmm": 2, "aten::mul": 1, "aten::add": 1},
        None: {"demo::squash": 1},
    }
    assert cell["max_error"] < 1e-5 and cell["cost"]["median"] > 0


def test_without_its_kernel_the_cell_fails_before_the_run_and_names_the_operator(project):
    cell = project.first.failed("custom", "here")
    assert "demo::squash.out" in cell["reason"] and "ChainBackend" in cell["reason"] and "`sources`" in cell["remedy"]
    assert ("run", cell["id"]) not in project.first.executed


def test_a_fully_delegated_models_runner_is_smaller_with_selective_build(project):
    whole, small = (project.first.passed("sizes", name)["runner"] for name in ("here", "small"))
    assert small["saved_size"] == whole["stripped_size"] - small["stripped_size"] > whole["stripped_size"] / 2
    assert not any("kernels" in path.name for path in Path(small["path"]).with_name("lib").iterdir())


def test_the_memory_plan_names_its_largest_tensors_and_a_budget_fails_the_cell(project):
    (arena,) = project.first.passed("naive", "here")["arenas"]
    # The naive planner reuses nothing: the input, then each layer's transposed weights and results.
    assert arena["size"] == 4 * (16 * 64 + 64 * 256 + 2 * 16 * 256 + 256 * 64 + 2 * 16 * 64 + 64 * 8 + 16 * 8)
    assert [(each["size"], each["origin"]) for each in arena["largest"][1:3]] == [
        (65536, "aten::permute_copy"),
        (16384, "aten::addmm"),
    ]
    tight = project.first.failed("naive", "tight")
    assert f"{arena['size']:,} bytes" in tight["reason"] and "`planned_memory` of 16,384" in tight["reason"]
    assert ("run", tight["id"]) not in project.first.executed


def test_an_export_only_cell_has_no_runner_and_says_that_it_is_unchecked(project):
    cell = project.first.passed("naive", "only")
    assert (cell["runner"], cell["cost"], cell["max_error"]) == (None, None, None) and "unchecked" in cell["notes"][0]
    assert cell["check"] == "none"
    assert [each["cached"] for each in project.json("plan", "m.yaml", "--only", cell["id"])["cells"]] == [True]


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("no-module", "`modules` names 'haed', which matches no module", "Did you mean 'head'?"),
        ("no-operator", "`operators` names 'conv2d', which the model does not use", "linear, relu"),
        ("unfit-group", "group_size 128 does not divide the 64 inputs of 'body.0' and 1 more", "`group_size`"),
        ("no-samples", "the calibration set is empty", "A sample is"),
        ("too-long", "has length=16, outside its range of 1 to 8", "Widen"),
        ("no-input", "the model has no input 'frame'", "frames"),
        ("idle-rule", "`operators` sets 'relu' to int4, which applies to nothing", "Linear"),
        ("too-big", "ran out of memory", "ORCHESTRATOR_MEMORY"),
        ("no-weights", "imported() takes no weights", "weights: Path"),
        ("no-method", "`methods` names 'decode'", ""),
    ],
)
def test_what_would_be_silently_ignored_is_an_error(project, name, cause, remedy):
    cell = project.first.failed(name)
    assert cause in cell["reason"] and remedy in cell["remedy"]


@pytest.mark.long
def test_editing_the_kernel_repeats_the_runners_build_and_no_export_and_debug_names_it(project):
    edit(project.folder / "custom/squash.cpp", "1 + std::abs", "2 + std::abs")
    again = project.matrix("--only", "*/custom/*/own/*")
    assert {kind for kind, _ in again.executed} - {"image"} == {"runner", "run"}
    assert "is off by" in again.failed("custom")["reason"]

    (cell,) = project.json("debug", "m.yaml", "--only", "*/custom/*/own/*")["cells"]
    lines = (project.folder / "custom/model.py").read_text().splitlines()
    assert (cell["first"]["operator"], cell["first"]["backend"]) == ("demo::squash", None)
    assert "demo.squash(" in lines[int(cell["first"]["line"].removeprefix("custom/model.py:")) - 1]


@pytest.mark.long
def test_debug_lowers_less_to_find_a_fault_that_shows_only_where_a_delegate_fuses(new_project):
    project = examples(new_project)
    edit(project.folder / "custom/chain.cpp", ": -value", ": codes.size() > 1 ? value : -value")
    (cell,) = project.json("debug", "custom.yaml", "--only", "*/runner/*")["cells"]
    assert (cell["first"]["operator"], cell["first"]["backend"]) == ("aten::neg", "ChainBackend")
    assert cell["found_by"] == "lowering less"


@pytest.mark.long
def test_debug_finds_the_operator_that_a_pass_spoils(new_project):
    project = examples(new_project)
    done = project.run("debug", "debug.yaml")
    assert done.returncode == 0 and "The first to diverge is aten::sin at custom/model.py:" in done.stdout
    (cell,) = json.loads((project.folder / "out/debug/debug/debug.json").read_text())["cells"]
    assert [bool(each["fault"]) for each in cell["values"][:3]] == [False, False, True]


@pytest.mark.long
def test_debug_sees_through_int8_folded_norms_and_operators_that_work_in_place(new_project):
    project = examples(new_project)
    project.write(
        "net.py",
        """\
        import torch
        from torch import nn
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
                self.stem[1].running_mean += 1
                self.next = nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))
                self.next[1].running_mean -= 2
            def forward(self, x):
                return torch.sin(self.next(self.stem(x)) * 2).topk(2).values
        def build():
            return Net(), (3 * torch.randn(2, 3, 8, 8),)
        """,
    )
    project.write(
        "m.yaml",
        f"""\
        revisions: v1.5.1
        models: {{net: {{source: net.py:build, dynamic: {{n: {{axes: {{x: 0}}, max: 4, multiple_of: 2}}}}}}}}
        exports:
          fp32: &spoilt {{backend: xnnpack, passes: custom/passes.py:SineBySmallAngles}}
          int8: {{<<: *spoilt, precision: int8}}
        experiments: {{here: {{{HERE}}}}}
        """,
    )
    fp32, int8 = project.json("debug", "m.yaml", "--jobs", "1")["cells"]
    for cell in (fp32, int8):
        assert (cell["first"]["operator"], cell["first"]["line"]) == ("aten::sin", "net.py:11"), cell
        assert (cell["found_by"], cell["values"][0]["backend"]) == ("intermediate values", "XnnpackBackend")


@pytest.mark.long
def test_sizes_methods_and_weights_reach_a_device_and_the_python_runtime(new_project, board):
    project = examples(new_project)
    experiments = f"""\
  board: {{preset: {NATIVE}, target: {{kind: ssh, host: board}}, runs: 1, exports: apart}}
  python: {{preset: python, target: container, runs: 1, exports: apart}}
"""
    edit(project.folder / "shapes.yaml", "  arm: {preset: linux-arm64, target: qemu}\n", experiments)
    outcome = project.matrix(manifest="shapes.yaml")
    assert [len(outcome.passed(name)["cases"]) for name in ("board", "python")] == [6, 6]


@pytest.mark.long
def test_a_kernel_under_a_name_that_executorch_has_is_refused_before_the_run(new_project):
    project = examples(new_project)
    edit(project.folder / "custom/squash.cpp", 'demo, "squash.out"', 'aten, "add.out"')
    edit(project.folder / "debug.yaml", "preset: linux-arm64, target: qemu", HERE)
    done = project.run("build", "debug.yaml")
    assert done.returncode == 1 and "aten::add.out is registered twice" in done.stderr


@pytest.mark.long
def test_qualcomms_backend_gets_as_far_as_loading_the_users_sdk(new_project):
    project = examples(new_project)
    project.write("qairt/lib/x86_64-linux-clang/libQnnHtp.so", "A download that was cut short.")
    project.write(
        "m.yaml",
        "revisions: v1.5.1\nmodels: {cnn: models/cnn.py:build}\nexperiments: {only: {target: export}}\n"
        "exports: {htp: {backend: qnn, soc: sm8750, qnn_sdk: qairt}}\n",
    )
    assert "Qualcomm's SDK does not load: /model/qairt/lib/" in project.matrix().failed("htp")["reason"]


@pytest.mark.long
@pytest.mark.parametrize("name", ["quantization", "shapes", "backends", "custom", "small"])
def test_the_examples_pass(new_project, name):
    outcome = examples(new_project).matrix("--jobs", "1", manifest=f"{name}.yaml")
    assert {cell["id"]: cell["reason"] for cell in outcome.ran.values() if cell["status"] != "passed"} == {}
    assert len(outcome.ran) > 1
