"""What the keys for quantization, shapes, backends, own code and budgets make of a manifest, with no container."""

import dataclasses
import re

import numpy as np
import pytest

from orchestrator import workflows
from orchestrator.analysis import answers, outputs, tradeoffs
from orchestrator.errors import InputError
from orchestrator.executors import limits
from orchestrator.formats.pte import MethodValue
from orchestrator.manifest import values
from orchestrator.manifest.schema import ExportSpec
from orchestrator.manifest.schema.fields import affecting
from orchestrator.plan.selection import select
from orchestrator.results import Artifact, CellResult, Cost
from orchestrator.results.exports import Score
from tests.support import REPO

QEMU = "preset: linux-arm64, target: qemu"
LENGTH = "dynamic: {n: {axes: {x: 0}, %s}}"


def manifest(project, model="", export="backend: xnnpack", experiment=QEMU):
    project.write("k.cpp", "")
    return project.manifest(
        "revisions: v1.5.1\n"
        f"models: {{net: {{source: net.py:build, {model}}}}}\n"
        f"exports: {{e: {{{export}}}}}\n"
        f"experiments: {{x: {{{experiment}}}}}\n"
    )


@pytest.mark.parametrize(
    ("section", "text", "cause"),
    [
        ("model", "calibration: data/*.npy", "the calibration set is empty"),
        ("model", "evaluation: .", "the evaluation set is empty"),
        ("model", "metric: net.py:top1", "has no function 'top1'"),
        ("model", "metric: net.py", "names no function or class"),
        ("model", "methods: {forward: net.py:build}", "always exported"),
        ("model", LENGTH % "min: 2, max: 8, sizes: [4, 9]", "size 9 is outside its range of 2 to 8"),
        ("model", LENGTH % "min: 8, max: 8", "nothing to vary"),
        ("model", LENGTH % "max: 30, multiple_of: 4", "30 is no multiple of 4"),
        ("export", "backend: mps", "v1.5.1 has no backend 'mps'"),
        ("export", "backend: [vulkan, xnnpak]", "Did you mean 'xnnpack'"),
        ("export", "backend: [xnnpack, portable]", "cannot be one of several"),
        ("export", "backend: gone.py:Mine", "no such .*gone.py"),
        ("export", "backend: [vulkan, xnnpack], precision: int4", "backend 'vulkan' has no int4"),
        ("export", "backend: portable, modules: {head: int4}", "backend 'portable' has no int4"),
        ("export", "backend: tosa, precision: int8, modules: {head: fp32}", "backend 'tosa' takes no `modules`"),
        ("export", "backend: coreml, weights: external", "backend 'coreml' takes no `weights`"),
        ("export", "backend: qnn", "needs a chip and Qualcomm's SDK"),
        ("export", "backend: qnn, soc: sm8750, qnn_sdk: .", "is not Qualcomm's SDK"),
        ("export", "backend: xnnpack, group_size: 64", "`group_size` is for int4"),
        ("export", "backend: xnnpack, precision: int4, group_size: 48", "multiple of 32"),
        ("export", "backend: xnnpack, granularity: per-tensor", "`granularity` is for int8"),
        ("export", "backend: xnnpack, precision: fp16, operators: {linear: int8}", "cannot be mixed"),
        ("export", "backend: xnnpack, memory_planner: gready", "Did you mean 'greedy'"),
        ("export", "backend: xnnpack, bundle: true, weights: external", "cannot hold a .ptd"),
        ("export", "backend: xnnpack, budgets: {model_size: big}", "'big' is not a size"),
        ("export", "backend: xnnpack, budgets: {flash: 1 MB}", "does not measure `flash`"),
        ("experiment", f"{QEMU}, budgets: {{peak_memory: 1 GB}}", "does not measure `peak_memory`"),
        ("experiment", "preset: linux-arm64, target: none, budgets: {model_size: 1 MB}", "does not measure `model_"),
        ("experiment", f"{QEMU}, sources: kk.cpp", "Did you mean 'k.cpp'"),
        ("experiment", f"{QEMU}, program: net.py", "not a C or C\\+\\+ source"),
        ("experiment", "preset: python, target: container, sources: k.cpp", "builds no runner that takes `sources`"),
        ("experiment", "target: export, selective: true", "builds no runner that takes `selective`"),
    ],
)
def test_it_is_refused_at_its_line_before_any_work(project, section, text, cause):
    with pytest.raises(InputError) as caught:
        workflows.plan(manifest(project, **{section: text}))
    assert re.search(cause, f"{caught.value.message} {caught.value.remedy}")
    assert caught.value.at.line == {"model": 2, "export": 3, "experiment": 4}[section] and caught.value.remedy


def test_a_backend_that_has_no_dynamic_shapes_is_refused_by_name(project):
    with pytest.raises(InputError, match="`dynamic`, which backend 'tosa' does not take"):
        select(manifest(project, LENGTH % "max: 8", "backend: tosa", "target: tosa-reference"))


def test_a_release_whose_runner_takes_one_method_is_refused_by_name(project):
    with pytest.raises(InputError, match=r"the runner of v1\.2\.0 cannot be told which of several `methods`"):
        select(manifest(project, "methods: {encode: net.py:build}"), revisions=["v1.2.0"])


def test_firmware_takes_no_ptd(project):
    with pytest.raises(InputError, match=r"m\.yaml:4: .* has its weights in a \.ptd"):
        select(manifest(project, "", "backend: portable, weights: external", "preset: zephyr, target: qemu-cortex-m"))


def test_a_partitioner_of_the_users_is_not_taken_for_the_backend_of_its_name(project):
    project.write("mine.py", "def vgf(): ...\n")
    (setup,) = select(manifest(project, export="backend: mine.py:vgf")).setups.values()
    assert setup.export.lowering["backend"] != "vgf"


@pytest.mark.parametrize("path", sorted(REPO.glob("manifests/*.yaml")), ids=lambda path: path.stem)
def test_each_example_is_a_sound_manifest(path):
    assert select(path, host="amd64").setups


def test_a_sources_headers_come_with_it_and_nothing_else_does(project):
    project.write("src/a.cpp", b'\xef\xbb\xbf#include "../shared/a.h"\r\n# include <b.h>\r\n#include <vector>\r\n')
    project.write("shared/a.h", '#include "a.h"\n#include "deep/c.inc"\n')
    for name in ("shared/deep/c.inc", "include/b.h", "include/unused.h", "src/other.cpp"):
        project.write(name, "")
    (setup,) = select(manifest(project, experiment=f"{QEMU}, sources: [src/a.cpp, include]")).setups.values()
    assert sorted(setup.own_code.files) == ["include/b.h", "shared/a.h", "shared/deep/c.inc", "src/a.cpp"]
    assert setup.own_code.sources == ("src/a.cpp",)


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("4096", 4096),
        ("1.5 MB", 1_500_000),
        ("512KiB", 524_288),
        ("1\xa0kB", 1000),
        ("2m", 2 << 20),
        ("8G", 8 << 30),
        ("8GB", 8_000_000_000),
        ("1,024 B", 1024),
    ],
)
def test_a_size_is_read_as_people_write_it(typed, size):
    assert values.size(typed) == size


def test_the_memory_limit_is_read_like_any_size_but_needs_its_unit(monkeypatch):
    for typed, size in {"8G": 8 << 30, "512m": 512 << 20, "1.5 GiB": 3 << 29, "8 GB": 8 * 10**9}.items():
        monkeypatch.setenv("ORCHESTRATOR_MEMORY", typed)
        assert limits.memory() == size
    for typed in ("8192", "0G", "lots"):
        monkeypatch.setenv("ORCHESTRATOR_MEMORY", typed)
        with pytest.raises(InputError, match=f"ORCHESTRATOR_MEMORY cannot be '{typed}'"):
            limits.memory()


def test_a_decimal_comma_is_not_taken_for_a_thousands_separator():
    with pytest.raises(ValueError, match="is not a size"):
        values.size("1,5 MB")


def test_sqnr_is_signal_over_noise_and_leaves_masks_out(tmp_path):
    expected = np.array([3, 4, -1e9], "float32")
    np.save(tmp_path / "0.npy", expected)
    (expected + np.array([0.5, 0, 0], "float32")).tofile(tmp_path / "0.bin")
    declared = [MethodValue("tensor", "float32", (3,), (0,))]
    answer = outputs.Answer(declared=declared, written={0: tmp_path / "0.bin"}, references={0: tmp_path / "0.npy"})
    (check,) = outputs.check([answer], {}, "fp32", None)
    assert answers.sqnr([check]) == 20  # 25 over 0.25


def rival(export, size, cost, sqnr, experiment="x"):
    names = {"id": f"{export}/{experiment}", "revision": "r", "commit": None, "model": "m", "threads": 1}
    return CellResult(
        **names,
        export=export,
        experiment=experiment,
        status="passed",
        pte=Artifact(path="", sha256="", size=size),
        cost=Cost(unit="ms", kind="measured", median=cost, samples=(), process_medians=(), cached=False),
        max_error=0 if sqnr is None else 1,
        sqnr=sqnr,
    )


def test_an_export_is_beaten_only_by_one_that_is_no_worse_in_anything():
    cells = [rival("exact", 40, 9, None), rival("int8", 10, 5, 30), rival("twin", 10, 5, 30), rival("worse", 10, 5, 29)]
    cells += [rival("small", 5, 6, 10), rival("alone", 1, 1, 99, experiment="y")]
    assert [each.unbeaten for each in tradeoffs.marked(cells)] == [True, True, True, False, True, None]


def test_timings_of_different_machines_are_not_ranked():
    cells = [dataclasses.replace(rival(host, 10, cost, 30), host=host) for host, cost in (("a", 1), ("b", 2))]
    assert [each.unbeaten for each in tradeoffs.marked(cells)] == [None, None]


def test_the_users_metric_decides_in_the_place_of_sqnr():
    scored = [
        dataclasses.replace(rival(name, 10, 5, sqnr), score=Score(name="top1", value=value, eager=None, samples=1))
        for name, sqnr, value in (("a", 30, 0.7), ("b", 20, 0.8))
    ]
    assert [each.unbeaten for each in tradeoffs.marked(scored)] == [False, True]


XNNPACK = "backend: xnnpack, precision: int8"
U55 = "backend: ethos-u, npu: ethos-u55-128"
QNN = "backend: qnn, soc: SM8750, qnn_sdk: one"
# For each key that affects an export: two exports that differ in it.
CHANGES = {
    "backends": ("backend: xnnpack", "backend: portable"),
    "precision": ("backend: xnnpack", XNNPACK),
    "granularity": (XNNPACK, f"{XNNPACK}, granularity: per-tensor"),
    "group_size": ("backend: xnnpack, precision: int4", "backend: xnnpack, precision: int4, group_size: 64"),
    "modules": (XNNPACK, f"{XNNPACK}, modules: {{head: fp32}}"),
    "operators": (XNNPACK, f"{XNNPACK}, operators: {{linear: fp32}}"),
    "passes": (XNNPACK, f"{XNNPACK}, passes: net.py:build"),
    "memory_planner": (XNNPACK, f"{XNNPACK}, memory_planner: naive"),
    "weights": (XNNPACK, f"{XNNPACK}, weights: external"),
    "bundle": (XNNPACK, f"{XNNPACK}, bundle: true"),
    "soc": (QNN, QNN.replace("8750", "8650")),
    "qnn_sdk": (QNN, QNN.replace("one", "two")),
    "npu": (U55, U55.replace("128", "256")),
    "system_config": (U55, f"{U55}, system_config: Ethos_U55_Deep_Embedded"),
    "memory_mode": (U55, f"{U55}, memory_mode: Sram_Only"),
    "cpu": ("backend: cortex-m", "backend: cortex-m, cpu: cortex-m85"),
}


@pytest.mark.parametrize("key", sorted(affecting(ExportSpec(backend="xnnpack"), "export")))
def test_a_key_that_affects_an_export_reaches_its_request(project, key):
    def request(export):
        (setup,) = select(manifest(project, export=export, experiment="target: export"), host="amd64").setups.values()
        return setup.export.lowering | setup.extras.request

    for folder in ("one", "two"):
        project.write(f"{folder}/lib/x86_64-linux-clang/libQnnHtp.so", "")
    before, after = CHANGES[key]
    assert request(before) != request(after)
