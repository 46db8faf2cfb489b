"""What every link promises, through the real adbd and the real sshd."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context

import pytest

from orchestrator import cancellation, digests
from orchestrator.devices import shell
from orchestrator.devices.adb import AdbLink
from orchestrator.devices.link import Dropped, Full
from orchestrator.devices.shell import LocalLink, SshLink
from orchestrator.errors import InfrastructureError
from orchestrator.formats import logs
from tests.support import eventually

AWKWARD = ["two words", "it's", '"', "$(touch gone)", "`id`", "a\nb", "*", "=1", "-n", "\\", "é<script>", ""]
# One child leaves the process group, as Ninja's do.
FAMILY = ["sh", "-c", "echo begun; setsid sleep 7001 & sleep 7001"]


@pytest.fixture(params=["adb", "ssh"])
def way(request, engine):
    return request.param


@pytest.fixture
def device(way, request):
    return request.getfixturevalue("board" if way == "ssh" else "phone")


@pytest.fixture
def link(way, device):
    with closing(SshLink(device.destination) if way == "ssh" else AdbLink()) as made:
        made.workspace()
        yield made


def sleepers(device):
    return [line for line in device.processes("7001") if line.startswith(("sleep", "setsid"))]


def random_file(path, size):
    path.write_bytes(os.urandom(size))
    return path, digests.of_file(path)


def test_arguments_folders_and_variables_stay_text(link):
    folder = f"{link.workspace()}/{''.join(AWKWARD)}"
    link.run(["mkdir", folder], timeout=30)
    script = 'for each in "$PWD" "$V" "$@"; do printf "[%s]" "$each"; done'
    done = link.run(["sh", "-c", script, "sh", *AWKWARD], timeout=30, folder=folder, environment={"V": "$HOME 'x"})
    assert done.text == "".join(f"[{each}]" for each in [folder, "$HOME 'x", *AWKWARD])


def test_a_crash_and_a_status_of_255_are_results_with_both_streams(link):
    done = link.run(["sh", "-c", "echo out; echo err >&2; exit 255"], timeout=30)
    assert (done.status, done.output, done.timed_out) == (255, b"out\nerr\n", False)
    assert link.run(["sh", "-c", "kill -s ABRT $$"], timeout=30).status == 134


def test_a_time_limit_kills_the_command_and_its_children(link, device):
    done = link.run(FAMILY, timeout=0.5)
    assert (done.timed_out, done.output) == (True, b"begun\n")
    assert sleepers(device) == []


def test_a_cut_link_is_no_result_leaves_no_process_and_works_again(link, device):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(link.run, FAMILY, timeout=30)
        eventually(lambda: len(sleepers(device)) == 2, 15)
        device.cut()
        with pytest.raises(Dropped):
            running.result()
    eventually(lambda: not sleepers(device), 10)
    assert link.run(["true"], timeout=30).status == 0


def test_cancelling_kills_the_command(link, device):
    with cancellation.scope() as cancel, ThreadPoolExecutor() as pool:
        running = pool.submit(copy_context().run, link.run, FAMILY, timeout=30)
        eventually(lambda: len(sleepers(device)) == 2, 15)
        cancel()
        assert isinstance(running.exception(), cancellation.Cancelled)
    eventually(lambda: not sleepers(device), 10)


def test_our_own_sigkill_kills_the_command(way, device):
    program = f"""
from orchestrator.devices import adb, shell
link = shell.SshLink("board") if {way == "ssh"} else adb.AdbLink()
link.run({FAMILY!r}, timeout=60)
"""
    process = subprocess.Popen([sys.executable, "-c", program])
    try:
        eventually(lambda: len(sleepers(device)) == 2, 30)
    finally:
        process.kill()
        process.wait()
    eventually(lambda: not sleepers(device), 10)


def test_a_file_goes_there_once_comes_back_whole_and_is_mended_if_damaged(link, device, tmp_path):
    local, sha256 = random_file(tmp_path / "file", 3_000_001)
    remote, start = f"{link.workspace()}/it's $(a)/new folder/-x", device.relay.sent
    link.push(local, remote, sha256)
    link.push(local, remote, sha256)
    assert 3_000_000 < device.relay.sent - start < 3_200_000
    assert link.run(["sh", "-c", 'test -x "$0" && echo more >>"$0"', remote], timeout=30).status == 0
    link.push(local, remote, sha256)
    link.pull(remote, tmp_path / "back")
    assert digests.of_file(tmp_path / "back") == sha256


def test_a_full_device_is_named_before_anything_is_sent(link, device, tmp_path):
    local, sha256 = random_file(tmp_path / "file", 3_000_000)
    device.fill(leaving=2_048_000)
    start = device.relay.sent
    with pytest.raises(Full, match=r"takes 3\.0 MB, and 2\.0 MB are free"):
        link.push(local, f"{link.workspace()}/file", sha256)
    assert device.relay.sent - start < 100_000


def test_a_disk_that_fills_unannounced_or_a_short_copy_leaves_no_file(board, tmp_path):
    local, sha256 = random_file(tmp_path / "file", 3_000_000)
    with closing(SshLink(board.destination)) as link:
        board.stand_in("head", "/usr/bin/head $* | tr a b")
        with pytest.raises(Dropped, match="damaged"):
            link.push(local, f"{link.workspace()}/file", sha256)
        board.stand_in("df", "false")
        board.fill(leaving=1_000_000)
        with pytest.raises(Full):
            link.push(local, f"{link.workspace()}/file", sha256)
        assert link.run(["ls", "-A", link.workspace()], timeout=30).output == b""


def test_a_pull_that_is_damaged_or_missing_writes_nothing(board, tmp_path):
    with closing(SshLink(board.destination)) as link:
        with pytest.raises(InfrastructureError, match="no readable file"):
            link.pull("/missing", tmp_path / "in/file")
        board.stand_in("cat", "head -c 10")
        with pytest.raises(Dropped, match="damaged"):
            link.pull("/etc/passwd", tmp_path / "in/file")
    assert list((tmp_path / "in").iterdir()) == []


def test_a_link_that_goes_silent_is_dropped_not_timed_out_and_the_device_kills_the_command_itself(board, monkeypatch):
    monkeypatch.setattr(shell, "_GRACE_SECONDS", 1)
    with closing(SshLink(board.destination)) as link, ThreadPoolExecutor() as pool:
        running = pool.submit(link.run, FAMILY, timeout=2)
        eventually(lambda: len(sleepers(board)) == 2, 15)
        board.relay.flowing.clear()
        assert isinstance(running.exception(), Dropped)
        eventually(lambda: not sleepers(board), 10)
        board.cut()


def test_a_huge_output_keeps_its_start_and_its_end(tmp_path):
    done = LocalLink(tmp_path).run(["sh", "-c", "echo first; yes | head -c 30000000; echo last"], timeout=60)
    assert done.output.startswith(b"first\n") and done.output.endswith(b"last\n")
    assert f"[{30_000_011 - logs.LIMIT:,} bytes left out]" in done.text


def test_a_command_on_this_host_is_dead_when_its_time_limit_is_reported(tmp_path):
    done = LocalLink(tmp_path).run(["sh", "-c", "(sleep 1; touch late) & wait"], timeout=0.2, folder=str(tmp_path))
    time.sleep(1.2)
    assert done.timed_out and not (tmp_path / "late").exists()
