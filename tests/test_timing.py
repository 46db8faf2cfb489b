"""Whole `matrix` runs that take wall time: through the real adbd and sshd, and on this host."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator.devices import bench, locks
from orchestrator.workflows import matrix
from tests.stand_in import MAC_COMMANDS
from tests.support import NATIVE, REPO, Outcome, eventually

ODD = "=$(touch x) 'a\" <b>"


@pytest.fixture
def cnn(sme2, new_project):
    project = new_project("timing")
    shutil.copytree(REPO / "manifests/models", project.folder / "models")

    def experiments(**named):
        compare = [{"baseline": "off", "candidate": "on"}] if {"on", "off"} <= named.keys() else []
        document = {
            "revisions": "v1.5.1",
            "models": {"cnn": "models/cnn.py:build"},
            "exports": {"fp32": {"backend": "xnnpack"}},
            "experiments": {name: {"preset": NATIVE, "runs": 2, "budget": 0} | each for name, each in named.items()},
            "compare": compare,
        }
        project.write("m.yaml", json.dumps(document))
        return project

    return experiments


BOARD = {"kind": "ssh", "host": "board"}


def test_a_real_runner_executes_a_real_pte_through_adbd_and_sshd(cnn, phone, board):
    phone.stand_in(
        "dumpsys",
        "echo 'Current temperatures from HAL:'; echo 'Temperature{mValue=31.5, mType=0, mName=cpu, mStatus=0}'",
    )
    outcome = cnn(**{ODD: {"target": "adb", "affinity": "0x1"}, "board": {"target": BOARD}}).matrix()
    for cell, system in ((outcome.passed(ODD), "android"), (outcome.passed("board"), "linux")):
        cost = cell["cost"]
        assert cell["max_error"] < 1e-4 and cell["device"]["system"] == system
        assert (cost["unit"], cost["kind"], len(cost["samples"]), len(cell["conditions"])) == ("ms", "measured", 2, 2)
        assert (
            0 < cost["median"] <= cost["p90"] and cost["load"] > 0 and cost["first"] > 0 and cell["peak_memory"] > 1e6
        )
        assert Path(cell["directory"], "etdump.etdp").read_bytes()[8:12] == b"ED00"
        assert any("Convolution" in each["name"] for each in cell["operators"])
    assert outcome.cell(ODD)["conditions"][0]["celsius"] == 31.5
    assert outcome.cell(ODD)["device"]["identity"]["model"] == "Rig <1>"
    assert "taskset 1 " in Path(outcome.cell(ODD)["log"]).read_text()


def test_the_sides_of_a_comparison_take_turns_and_a_confounded_pair_says_so(cnn, board):
    """Each process passes through `taskset`, which notes its mask."""
    board.stand_in("taskset", '[ "$2" = true ] || echo "$1" >>/home/board/turns; shift; exec "$@"')
    outcome = cnn(off={"target": BOARD, "affinity": "0"}, on={"target": BOARD, "affinity": "1", "warmup": 1}).matrix()
    turns = board.rig.sh("cat /home/board/turns").split()
    assert [sorted(turns[at : at + 2]) for at in range(0, len(turns), 2)] == [["1", "2"]] * 10
    (comparison,) = outcome.comparisons
    assert comparison["interval"][0] <= comparison["ratio"] <= comparison["interval"][1]
    assert comparison["differences"] == ["warmup", "affinity"] and "more than one thing" in comparison["notes"][0]


def test_sme2_on_hardware_without_it_is_said_plainly_and_gives_no_ratio(cnn, board):
    off = {"XNNPACK_ENABLE_ARM_SME": "OFF", "XNNPACK_ENABLE_ARM_SME2": "OFF"}
    outcome = cnn(on={"target": BOARD}, off={"target": BOARD, "cmake": off}).matrix()
    assert outcome.comparisons == [] and "The hardware has no SME2" in outcome.passed("on")["notes"][-1]


@pytest.mark.parametrize("name", ["phone", "board"])
def test_a_link_cut_in_mid_run_is_an_error_with_no_cost_and_no_process_left(cnn, engine, name, request, monkeypatch):
    device = request.getfixturevalue(name)
    project = cnn(long={"target": "adb" if name == "phone" else BOARD, "runs": 100_000})
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(project.home))
    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    monkeypatch.setattr(bench, "ATTEMPTS", 2)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(matrix, project.folder / "m.yaml", out=project.folder / "out")
        eventually(lambda: running.done() or device.processes("--num_executions"))
        device.cut(for_good=True)
    (cell,) = (results := running.result()).cells
    assert (cell.status, cell.cost, results.exit_status) == ("error", None, 3)
    assert not Path(cell.directory, "etdump.etdp").exists()
    eventually(lambda: not device.processes("executor_runner"), 20)


def test_a_crash_and_a_time_limit_on_a_device_are_failures_with_its_log(cnn, board):
    outcome = cnn(
        flag={"target": BOARD, "args": ["--$(x)"]}, slow={"target": BOARD, "runs": 100_000, "timeout": 1}
    ).matrix()
    assert "unknown command line flag '$(x)'" in Path(outcome.failed("flag")["log"]).read_text()
    assert "time limit of 1 s" in outcome.failed("slow")["reason"] and not board.processes("executor_runner")


def test_a_device_that_is_absent_or_unfit_costs_no_download_and_no_build(project, phone, board):
    project.manifest(f"""\
        revisions: main
        models: {{net: net.py:build}}
        exports: {{fp32: {{backend: xnnpack}}}}
        experiments:
          gone: {{preset: android-arm64-v9a, target: {{kind: adb, serial: R5CX}}}}
          wrong: {{preset: android-arm64-v9a, target: adb, cmake: {{ANDROID_ABI: armeabi-v7a}}}}
          refused: {{preset: {NATIVE}, target: {{kind: ssh, host: stranger}}}}
          maybe: {{preset: mac-arm64, target: {{kind: mac, host: board}}, optional: true}}
        """)
    outcome = project.matrix()
    expected = {"gone": "R5CX is not attached", "wrong": "is built for Android on", "refused": "refused your ssh key"}
    for name, reason in expected.items():
        assert outcome.cell(name)["status"] == "error" and reason in outcome.cell(name)["reason"]
    assert outcome.cell("maybe")["status"] == "skipped" and "is Linux" in outcome.cell("maybe")["reason"]
    assert (outcome.status, outcome.steps) == (3, []) and not (project.folder / "m.lock").exists()


def test_a_mac_reached_by_ssh_is_asked_for_its_tools_before_any_build(project, board, upstream):
    for name, script in MAC_COMMANDS.items():
        board.stand_in(name, script)
    project.manifest(
        f"source: {upstream.url}\nrevisions: main\nmodels: {{net: net.py:build}}\n"
        "exports: {e: {backend: xnnpack}}\n"
        "experiments: {x: {preset: mac-arm64, target: {kind: mac, host: board}}}\n"
    )
    assert project.json("build", "m.yaml", status=3)["error"]["message"] == "board has no Python 3.10 or later"


def test_a_timing_on_this_host_waits_for_other_runs_work_and_gives_the_runners_own_peak_memory(cnn):
    project = cnn(host={"target": "container", "affinity": "0"})
    project.json("build", "m.yaml")
    with locks.host_shared():
        process = project.start("matrix", "m.yaml", "--json")
        said = next(line for line in process.stderr if "wait for other runs" in line or " run v1" in line)
        assert "wait for other runs on this host" in said
    output = process.communicate()
    cell = Outcome(subprocess.CompletedProcess((), process.returncode, *output)).passed("host")
    assert 1e6 < cell["peak_memory"] < 1e8 and cell["device"] is None


def test_a_side_whose_trace_is_wrong_fails_alone_and_is_not_sampled_further(cnn):
    own = {"program": {"file": "own/runner.cpp", "writes": ["outputs", "trace"]}}
    project = cnn(off={"target": "container", "budget": 120}, on={"target": "container", **own})
    ours = REPO / "orchestrator/guest/build"
    program = (ours / "runner.cpp").read_text().replace('#include "generation.h"', (ours / "generation.h").read_text())
    asked = 'atoi(flags["num_executions"].c_str());'
    project.write("own/runner.cpp", program.replace(asked, f"1 + {asked}").encode())
    outcome = project.matrix()
    broken = outcome.failed("on")
    assert "the trace times 7 of 6 inferences" in broken["reason"]
    assert Path(broken["log"]).read_text().count("trace-0.etdp") == 1
    assert outcome.passed("off")["cost"] and outcome.comparisons == []
