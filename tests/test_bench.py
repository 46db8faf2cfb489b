"""A real ExecuTorch runner and a real .pte, through the real adbd and the real sshd."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator import digests
from orchestrator.devices import bench as bench_module
from orchestrator.devices.adb import AdbLink
from orchestrator.devices.bench import Bench, File
from orchestrator.devices.launcher import Launch
from orchestrator.devices.link import Dropped, Full, Unusable
from orchestrator.devices.shell import SshLink
from orchestrator.errors import InputError
from orchestrator.formats.identify import read_etdump
from orchestrator.store.local import open_store
from tests.support import NATIVE, REPO, eventually

PROGRAM = "root/runner/executor_runner"
ONCE = Launch(threads=1, executions=1, timeout=30)
on_the_phone = pytest.mark.parametrize("device", ["phone"], indirect=True)


@pytest.fixture(scope="module")
def real(new_project):
    """What the export and runner steps make of the shipped CNN."""
    made = new_project("bench")
    shutil.copytree(REPO / "manifests/models", made.folder / "models")
    made.write(
        "m.yaml",
        f"""
        revisions: [v1.5.1]
        models: {{cnn: "models/cnn.py:build"}}
        exports: {{fp32: {{backend: xnnpack}}}}
        experiments: {{native: {{preset: {NATIVE}, target: container, runs: 1}}}}
        """,
    )
    outcome = made.matrix()
    outcome.passed("native")
    keys = {step["key"] for step in outcome.steps if step["kind"] in ("export", "runner")}
    with open_store(made.home) as store:
        outputs = {name: blob for each in store.records() if each.key in keys for name, blob in each.outputs.items()}
        files = {name: File(store.blobs.path(blob.sha256), blob.sha256) for name, blob in outputs.items()}
    runner = {name: file for name, file in files.items() if name.startswith("root/")}
    return SimpleNamespace(
        files=(runner, PROGRAM, files["model.pte"], [files["inputs/0.bin"]]),
        reference=np.load(files["reference/0.npy"].path),
    )


@pytest.fixture(params=["phone", "board"])
def device(request, engine):
    return request.getfixturevalue(request.param)


@pytest.fixture
def link(device):
    with closing(SshLink(device.destination) if hasattr(device, "destination") else AdbLink()) as made:
        yield made


@pytest.fixture
def bench(link):
    with (made := Bench(link, "rig")).held():
        yield made


@pytest.fixture
def scripted(tmp_path):
    """Stages a shell script as the runner."""

    def stage(bench, script):
        (path := tmp_path / "script").write_text(f"#!/bin/sh\n{script}\n")
        file = File(path, digests.of_file(path))
        return bench.stage({"bin/runner": file}, "bin/runner", file)

    return stage


def runners(device):
    return [line for line in device.processes("--model_path") if " -c " not in line and not line.startswith("time")]


def check(ran, real, executions):
    assert ran.status == 0, ran.log.read_text()
    assert f"Model executed successfully {executions} time(s)" in ran.log.read_text()
    assert len(read_etdump(ran.trace).inferences) == executions
    np.testing.assert_allclose(np.fromfile(ran.outputs[0], np.float32), real.reference.ravel(), atol=1e-4)


def test_a_real_model_runs_and_its_outputs_trace_and_peak_memory_come_back(bench, real, tmp_path):
    launch = replace(ONCE, executions=7, extra=("--method_name=forward",), outputs=True, affinity=1)
    ran = bench.run(bench.stage(*real.files), launch, tmp_path)
    check(ran, real, 7)
    assert 5e6 < ran.peak_memory < 200e6


def test_a_linux_runner_loads_none_of_the_boards_own_libraries(board, real):
    with closing(SshLink(board.destination)) as link:
        loader, *rest = Bench(link, "ssh").stage(*real.files).start
        link.run(["mkdir", "-p", folder := f"{link.workspace()}/runs/any"], timeout=30)
        found = re.findall(r"=> (\S+)", link.run([loader, "--list", *rest], timeout=30, folder=folder).text)
    assert len(found) > 5 and [path for path in found if "runners/" not in path] == []


@on_the_phone
def test_a_later_run_sends_nothing_again_but_mends_what_was_damaged(link, device, real, tmp_path):
    Bench(link, "rig").stage(*real.files)
    damage = f"for program in runners/*/{PROGRAM}; do echo >$program; done"
    assert link.run(["sh", "-c", damage], timeout=30, folder=link.workspace()).status == 0
    start, later = device.relay.sent, Bench(link, "rig")
    staged = later.stage(*real.files)
    assert device.relay.sent - start < real.files[0][PROGRAM].path.stat().st_size + 50_000
    check(later.run(staged, replace(ONCE, outputs=True), tmp_path), real, 1)


@on_the_phone
def test_samples_do_not_stay_on_a_device(link, device, real):
    *public, (sample,) = real.files
    with (bench := Bench(link, "rig")).held():
        bench.stage(*public, [replace(sample, is_private=True)])
        during = link.run(["ls", "blobs"], timeout=30, folder=link.workspace()).text
    after = link.run(["ls", "blobs"], timeout=30, folder=link.workspace()).text
    assert sample.sha256 in during and sample.sha256 not in after and public[2].sha256 in after


@pytest.mark.long
def test_a_link_cut_in_mid_run_is_retried(bench, device, scripted, tmp_path):
    staged = scripted(
        bench, "[ -e ../../again ] || { touch ../../again; sleep 7002; }; echo second; echo t >trace.etdp"
    )
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.run, staged, ONCE, tmp_path)
        eventually(lambda: device.processes("sleep 7002"), 15)
        device.cut()
        ran = running.result()
    assert (ran.status, ran.trace.read_text()) == (0, "t\n") and ran.log.read_text().endswith("second\n")
    assert device.processes("sleep 7002") == []


def test_a_link_cut_for_good_is_an_error_that_leaves_no_trace_and_no_runner(bench, device, real, tmp_path, monkeypatch):
    monkeypatch.setattr(bench_module, "ATTEMPTS", 2)
    staged = bench.stage(*real.files)
    assert bench.run(staged, ONCE, tmp_path).trace.exists()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.run, staged, replace(ONCE, executions=10**7), tmp_path)
        eventually(lambda: runners(device), 15)
        device.cut(for_good=True)
        assert isinstance(running.exception(), Dropped)
    assert list(tmp_path.glob("*.etdp")) == []
    eventually(lambda: not device.processes("--model_path"), 10)


@on_the_phone
def test_a_runner_past_its_time_limit_is_killed_and_its_log_is_kept(bench, device, real, tmp_path):
    ran = bench.run(bench.stage(*real.files), replace(ONCE, executions=10**7, timeout=1.5), tmp_path)
    assert (ran.timed_out, ran.trace, device.processes("--model_path")) == (True, None, [])
    assert "Iteration 1 of" in ran.log.read_text()


def test_a_crash_is_a_result_and_an_old_trace_is_never_picked_up(bench, scripted, tmp_path):
    assert bench.run(scripted(bench, "echo t >trace.etdp"), ONCE, tmp_path).trace
    silent = bench.run(scripted(bench, "true"), ONCE, tmp_path)
    assert (silent.status, silent.trace, list(tmp_path.glob("*.etdp"))) == (0, None, [])
    crashed = bench.run(scripted(bench, "echo t >trace.etdp; echo why >&2; kill -s ABRT $$"), ONCE, tmp_path)
    assert (crashed.status, crashed.trace) == (134, None) and "\nwhy\n" in crashed.log.read_text()


def test_the_runner_gets_its_cpus_its_libraries_and_only_the_flags_that_were_asked_for(bench, scripted, tmp_path):
    staged = scripted(bench, 'grep Cpus_allowed_list /proc/self/status; echo "$LD_LIBRARY_PATH"; printf "[%s]" "$@"')
    cpu = max(os.sched_getaffinity(0))
    ran = bench.run(staged, replace(ONCE, affinity=1 << cpu, extra=("--x=$(a) 'b",)), tmp_path)
    _, cpus, libraries, flags = ran.log.read_text().splitlines()
    assert cpus.split()[1] == str(cpu) and libraries.endswith("/bin/lib")
    assert flags.endswith("[--x=$(a) 'b]") and "method_name" not in flags and "inputs" not in flags
    with pytest.raises(InputError, match="does not fit"):
        bench.run(staged, replace(ONCE, affinity=1 << 5000), tmp_path)


@on_the_phone
def test_a_disk_that_fills_during_a_run_is_not_the_runners_failure(bench, device, real, tmp_path):
    staged = bench.stage(*real.files)
    device.fill(leaving=40_000)
    with pytest.raises(Full):
        bench.run(staged, replace(ONCE, executions=200), tmp_path)


@on_the_phone
def test_a_runner_for_another_machine_is_refused_before_it_is_sent(bench, real, tmp_path):
    program = bytearray(real.files[0][PROGRAM].path.read_bytes())
    program[18] = {0x3E: 0xB7, 0xB7: 0x3E}[program[18]]
    (tmp_path / "other").write_bytes(program)
    with pytest.raises(Unusable, match=f"is built for Linux on .* on {bench.device.machine}"):
        bench.stage({"other": File(tmp_path / "other", "unused")}, "other", real.files[2])


@pytest.mark.parametrize("kernels", [True, False])
def test_only_the_runners_own_lines_are_taken_from_logcat(phone, scripted, tmp_path, kernels):
    phone.stand_in("logcat", 'case "$*" in *-d*) cat buffer ;; *) sleep 0.6; cat buffer; sleep 7003 ;; esac')
    script = """printf "D/XNNPACK (%5d): Using gemm microkernel '%s'\\n" $$ ours 1$$ theirs >buffer"""
    with closing(AdbLink()) as link:
        bench = Bench(link, "adb")
        log = bench.run(scripted(bench, script), replace(ONCE, kernels=kernels), tmp_path).log.read_text()
    assert "microkernel 'ours'" in log and "theirs" not in log
    eventually(lambda: not phone.processes("sleep 7003"), 5)


def test_a_runner_that_outlived_a_silent_link_is_killed_before_the_next(board, scripted, tmp_path, monkeypatch):
    with closing(SshLink(board.destination)) as link, closing(SshLink(board.destination)) as lost:
        bench, run = Bench(link, "ssh"), link.run
        staged = scripted(bench, "[ -e ../../again ] && exit; touch ../../again; while sleep 0.1; do :; done")
        with ThreadPoolExecutor() as pool:

            def vanish(command, **options):
                if "--cpu_threads=1" not in command:
                    return run(command, **options)
                monkeypatch.setattr(link, "run", run)
                pool.submit(lost.run, command, **options)
                eventually(lambda: runners(board), 15)
                raise Dropped("silent", "")

            monkeypatch.setattr(link, "run", vanish)
            assert bench.run(staged, ONCE, tmp_path).status == 0
            assert runners(board) == []


def test_one_run_holds_a_device_by_any_name_and_store_until_it_dies(board, tmp_path):
    program = """
from orchestrator.devices import bench, shell
with bench.Bench(shell.SshLink("board@alias"), "ssh").held():
    print("held", flush=True)
    input()
"""
    elsewhere = os.environ | {"ORCHESTRATOR_HOME": str(tmp_path / "other"), "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def take():
        with closing(SshLink(board.destination)) as link, Bench(link, "ssh").held():
            return "ours"

    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen([sys.executable, "-c", program], env=elsewhere, **pipes) as other,
    ):
        assert other.stdout.readline() == b"held\n"
        waiting = pool.submit(take)
        with pytest.raises(TimeoutError):
            waiting.result(2)
        other.kill()
        assert waiting.result(10) == "ours"
