"""Configs in the format of Arm's SME2 profiling kit run as they are."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from orchestrator.formats import logs
from orchestrator.plan.selection import select
from tests.support import REPO, Outcome

CONFIG = "model_profiling/configs/examples/run.json"


def experiment(name, preset, **more):
    return {"name": name, "runner_path": f"executorch/cmake-out/{preset}/executor_runner", "mode": "timing"} | more


def config(*experiments, **more):
    return {
        "comment": "Replace <model> with your own.",
        "model": "model_profiling/out_cnn/artifacts/cnn.pte",
        "output_root": "out_cnn/runs/mine",
        "experiments": list(experiments),
        "analysis": {"compare_pairs": []},
    } | more


@pytest.fixture
def kit(project):
    toy = {}
    exec((REPO / "tests/upstream/executorch/exir/_serialize/toy.py").read_text(), toy)
    project.write("model_profiling/out_cnn/artifacts/cnn.pte", toy["pte"]("format-two;3"))
    project.config = lambda document: project.write(CONFIG, json.dumps(document, indent=2))
    return project


def test_presets_name_the_targets_and_the_on_and_off_pairs_are_inferred(kit):
    path = kit.config(
        config(
            experiment("a_on", "android-arm64-v9a", threads=["1", 4], runs="20", cpu_affinity="0x80"),
            experiment("a_off", "android-arm64-v9a-sme2-off", threads=[1, 4], cpu_affinity="80", extra_args=["--x"]),
            {"name": "a_log", "quiet_runner": "cmake-out/android-arm64-v9a-xnnlog/executor_runner", "mode": "xnntrace"},
            experiment("m_on", "mac-arm64", threads=1),
        )
    )
    selection = select(path, revisions=["v1.5.1"])
    found = {
        (cell.experiment, cell.threads): (setup.target.kind, setup.settings) for cell, setup in selection.setups.items()
    }
    assert [(kind, each.runs, each.warmup, each.affinity) for kind, each in found.values()] == [
        *[("adb", 20, 10, 0x80)] * 2,
        *[("adb", 100, 10, 0x80)] * 2,
        ("adb", 1, 0, None),
        ("mac", 100, 10, None),
    ]
    assert [(pair.baseline.id, pair.candidate.id) for pair in selection.pairs] == [
        (f"v1.5.1/cnn/given/a_off/t{n}", f"v1.5.1/cnn/given/a_on/t{n}") for n in (1, 4)
    ]


def test_the_configs_own_pairs_replace_the_inferred_ones_and_may_compare_thread_counts(kit):
    pair = {
        "baseline": {"experiment": "on", "threads": 1},
        "candidate": {"experiment": "on", "threads": 4},
        "label": "x",
    }
    sides = experiment("on", "mac-arm64", threads=[1, 4]), experiment("off", "mac-arm64-sme2-off")
    (found,) = select(kit.config(config(*sides, analysis={"compare_pairs": [pair]})), revisions=["main"]).pairs
    assert (found.baseline.id, found.candidate.id) == ("main/cnn/given/on/t1", "main/cnn/given/on/t4")


@pytest.mark.parametrize(
    ("document", "revisions", "message"),
    [
        (config(experiment("a", "mac-arm64")), [], "run.json:1: a config of the kit names no revision"),
        (
            config(experiment("a", "mac-arm64"), model="out_<model>/x.pte"),
            ["main"],
            "run.json:3: the placeholder <model>",
        ),
        (config(experiment("a", "mac-arm64"), model="gone.pte"), ["main"], "run.json:3: no such model file"),
        (config(experiment("a", "mac-amr64")), ["main"], "run.json:7: unknown preset 'mac-amr64'"),
        (config({"name": "a"}), ["main"], "run.json:7: experiment 'a' names no runner"),
        (config(experiment("a", "mac-arm64", runs="many")), ["main"], "run.json:10: .*runs cannot be 'many'"),
        (config(*[experiment("a", "mac-arm64")] * 2), ["main"], "run.json:12: two experiments are named 'a'"),
    ],
)
def test_a_bad_config_is_refused_at_its_own_line(kit, document, revisions, message):
    with pytest.raises(InputError, match=message):
        workflows.plan(kit.config(document), revisions=revisions)


@pytest.mark.long
def test_a_config_runs_unchanged_with_the_kits_preset_file_and_analyze_gives_the_same_tables(sme2, new_project):
    """The preset file's pair differs in a library as well, as the kit's own differ in their flags."""
    project = new_project("kit")
    pte = Path(sme2.first.cell("cnn", "fp32", "sme2-on")["pte"]["path"])
    project.write("model_profiling/out_cnn/artifacts/cnn.pte", pte.read_bytes())
    off = {"inherits": "linux-arm64-sme2-off", "cacheVariables": {"EXECUTORCH_BUILD_KERNELS_QUANTIZED": "OFF"}}
    presets = [{"name": "board", "inherits": "linux-arm64"}, {"name": "board-sme2-off"} | off]
    project.write("model_profiling/assets/cmake_presets.json", json.dumps({"version": 6, "configurePresets": presets}))
    sides = [
        experiment(name, preset, runs="2", warmup=1) for name, preset in (("on", "board"), ("off", "board-sme2-off"))
    ]
    path = project.write(CONFIG, json.dumps(config(*sides)))
    shutil.copy(project.folder / "m.lock", path.with_suffix(".lock"))

    outcome = Outcome(project.run("matrix", CONFIG, "--revision", "v1.5.1", "--json"))
    (comparison,) = outcome.comparisons
    assert comparison["verdict"] == "better" and "more than one thing" in comparison["notes"][0]
    assert outcome.document["directory"] == str(project.folder / "model_profiling/out_cnn/runs/mine")
    again = project.json("analyze", outcome.document["directory"], "--out", "again")
    assert again["comparisons"] == outcome.comparisons and len(again["cells"]) == 2
    for cell in again["cells"]:
        for name in ("operator_stats.csv", "category_stats.csv"):
            assert (
                Path(cell["directory"], name).read_text()
                == Path(outcome.cells[cell["id"]]["directory"], name).read_text()
            )


def test_a_list_of_cpus_and_the_users_own_inputs_pass_through(kit):
    document = config(experiment("on", "android-arm64-v9a", cpu_affinity="4-7", extra_args=["--inputs=/data/a.bin"]))
    (setup,) = select(kit.config(document), revisions=["main"]).setups.values()
    assert (setup.settings.affinity, setup.settings.arguments) == (0xF0, ("--inputs=/data/a.bin",))
    with pytest.raises(InputError, match="is not a path"):
        select(kit.config(document | {"output_root": "a\0b"}), revisions=["main"])


def test_a_complaint_in_logcat_is_a_crashs_cause():
    log = "E/ExecuTorch( 1234): Missing operator: [0] aten::sort.values\nF/ExecuTorch( 1234): failed with status 0x14\n"
    assert logs.cause(log).startswith("Missing operator: [0] aten::sort.values (error 0x14")
