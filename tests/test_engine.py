"""Finding and starting engines, and what a sealed container may not get away with."""

import contextlib
import io
import json
import os
import shutil
import signal
import sys
import tarfile
import threading
from pathlib import Path

import pytest

from orchestrator import cancellation, digests
from orchestrator.engine import client, containers, images, private
from orchestrator.engine.connection import HOME_LABEL
from orchestrator.engine.on_demand import OnDemand
from orchestrator.engine.seal import Seal
from orchestrator.formats import logs
from orchestrator.imaging.contents import host_architecture
from orchestrator.pins import debian
from tests.support import MODELS, eventually

HANGS = """\
revisions: [v1.5.1]
models: {cnn: models/cnn.py:build, hangs: zoo.py:hangs}
exports: {fp32: {backend: xnnpack}}
experiments: {arm: {preset: linux-arm64, target: qemu, runs: %d}}
"""


@pytest.fixture
def sealed(engine, base_image, tmp_path):
    def run(script, timeout=60, memory=None):
        seal = Seal(base_image, ["python3", "-c", script], {}, {}, tmp_path, timeout, memory)
        return containers.run(engine, seal)

    return run


def containers_of(engine, project):
    label = f"{HOME_LABEL}={digests.of_bytes(bytes(project.home))[:16]}"
    return engine.api.containers(all=True, filters={"label": label})


def processes_under(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path.parent.name] * (bytes(folder) in path.read_bytes())
    return found


def build(engine, dockerfile, tag):
    with tarfile.open(fileobj=(context := io.BytesIO()), mode="w") as tar:
        entry = tarfile.TarInfo("Dockerfile")
        entry.size = len(dockerfile)
        tar.addfile(entry, io.BytesIO(dockerfile.encode()))
    context.seek(0)
    return images.build(engine, context, tag, host_architecture())


@pytest.fixture
def hanging(sme2, new_project):
    project = new_project("hanging")
    shutil.copytree(sme2.folder / "models", project.folder / "models")
    shutil.copy(MODELS / "zoo.py", project.folder)
    return project


def test_outputs_belong_to_the_caller(sealed, tmp_path):
    assert sealed("open('/out/made', 'w')").status == 0
    assert (tmp_path / "made").stat().st_uid == os.getuid()


def test_a_step_that_prints_without_end_stops_at_its_time_limit_with_a_bounded_log(sealed):
    ended = sealed("print('first')\nwhile True: print('x' * 100_000)", timeout=3)
    assert ended.timed_out and ended.log.startswith(b"first") and b"bytes left out" in ended.log
    assert len(ended.log) < 1.1 * logs.LIMIT


def test_a_step_over_its_memory_limit_is_stopped_where_the_engine_says_that_it_can(engine, sealed):
    assert (sealed("b'x' * 400_000_000", memory=100 << 20).status == 137) == engine.enforces_memory


def test_an_export_over_its_memory_limit_says_so(engine, hanging):
    hanging.write("m.yaml", (HANGS % 1).replace("xnnpack}", "xnnpack, timeout: 20}"))
    cell = hanging.matrix("--only", "*/hangs/*", env={"ORCHESTRATOR_MEMORY": "64M"}).failed("hangs")
    assert ("memory limit" if engine.enforces_memory else "time limit") in cell["reason"]


def test_an_image_build_has_no_network_and_a_failed_one_leaves_no_image(engine, base_image):
    look = "RUN python3 -c \"import socket; print('SEEN', socket.if_nameindex())\""
    built = build(
        engine,
        f"FROM {base_image}\nLABEL {(label := f'test={os.getpid()}')}\n{look}\nRUN false\n",
        "localhost/orchestrator/test:failed",
    )
    assert "SEEN [(1, 'lo')]" in built.log and built.error
    assert engine.api.images(all=True, filters={"label": label}) == []


def test_a_cancelled_image_build_leaves_no_container(engine, base_image):
    def sleepers():
        return [each for each in engine.api.containers(all=True) if "sleep 86399" in each["Command"]]

    with cancellation.scope() as cancel, pytest.raises(cancellation.Cancelled):
        threading.Timer(5, cancel).start()
        build(engine, f"FROM {base_image}\nRUN sleep 86399\n", "localhost/orchestrator/test:cancelled")
    assert sleepers() == []


def test_a_host_with_no_apt_reads_the_settings_of_debians_image(engine, base_image, tmp_path, monkeypatch):
    """The official image cannot be pulled in every place where tests run, so one of its layout stands in."""
    sources = r"Types: deb\nURIs: http://mirror.invalid/debian\nSuites: bookworm\nComponents: main\n"
    script = (
        "mkdir -p /etc/apt/sources.list.d /usr/share/keyrings"
        f" && printf '{sources}' > /etc/apt/sources.list.d/debian.sources"
        " && printf keys > /usr/share/keyrings/debian-archive-keyring.gpg"
    )
    tag = "localhost/orchestrator/test:debian"
    assert build(engine, f"FROM {base_image}\nRUN {script}\n", tag).error is None
    monkeypatch.setenv("ORCHESTRATOR_DEBIAN_IMAGE", tag)
    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    for name in ("ORCHESTRATOR_DEBIAN_MIRROR", "ORCHESTRATOR_DEBIAN_KEYRING"):
        monkeypatch.delenv(name, raising=False)
    with OnDemand(tmp_path / "home") as connect:
        settings = debian.discover_settings(connect, root=tmp_path)
        assert (settings.mirrors, settings.keyring()) == (["http://mirror.invalid/debian"], b"keys")
    images.remove(engine, tag)


def test_ctrl_c_leaves_no_container_and_loses_no_finished_step(engine, hanging):
    hanging.write("m.yaml", HANGS % 3)
    earlier = hanging.write(
        "out/m/results.json", json.dumps({"version": 1, "cells": [], "comparisons": [], "steps": []})
    )
    process = hanging.start(
        "matrix", "m.yaml", "--json", "--jobs", "2", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    assert any(line.startswith("done   run") for line in process.stderr)
    eventually(lambda: containers_of(engine, hanging))
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, json.loads(stdout)["error"]["message"]) == (130, "interrupted")
    assert "Traceback" not in stderr
    assert containers_of(engine, hanging) == []
    assert not earlier.exists(), "it would speak of cells whose folders were emptied"
    assert [cell["cached"] for cell in hanging.json("plan", "m.yaml")["cells"]] == [True, False]


@pytest.mark.parametrize("model", ["cnn", "hangs"], ids=["a run", "an export in a warm container"])
def test_a_container_dies_with_its_caller_and_the_next_command_clears_it(engine, hanging, model):
    hanging.write("m.yaml", HANGS % 99_999)
    process = hanging.start("matrix", "m.yaml", "--only", f"*/{model}/*")
    eventually(lambda: [each for each in containers_of(engine, hanging) if each["State"] == "running"])
    process.kill()
    process.communicate()
    eventually(lambda: all(each["State"] == "exited" for each in containers_of(engine, hanging)), seconds=30)
    hanging.json("doctor")
    assert containers_of(engine, hanging) == []


def test_two_runs_at_once_execute_a_step_once(hanging):
    hanging.write("m.yaml", HANGS % 4)
    both = [hanging.start("matrix", "m.yaml", "--json", "--only", "*/cnn/*", "--out", name) for name in "ab"]
    steps = [step for process in both for step in json.loads(process.communicate(timeout=300)[0])["steps"]]
    assert sorted(step["cached"] for step in steps if step["kind"] == "run") == [False, True]


def test_the_active_docker_context_is_followed(engine, project):
    project.write("docker/config.json", '{"currentContext": "colima"}')
    meta = {"Endpoints": {"docker": {"Host": engine.address.url}}}
    project.write(f"docker/contexts/meta/{digests.of_bytes(b'colima')}/meta.json", json.dumps(meta))
    checks = project.json("doctor", env={"DOCKER_HOST": "", "DOCKER_CONFIG": str(project.folder / "docker")})["checks"]
    assert "Docker context 'colima'" in next(each["detail"] for each in checks if each["name"] == "engine")


# The product, on a host where no engine answers, whatever this host really runs.
WITHOUT_ENGINES = "from orchestrator.engine import client, private; client.candidates = tuple; "
HOLD = "from orchestrator import places; from orchestrator.engine.connection import connect\n" + (
    "with connect(places.home()) as engine: print(engine.address.url); input()"
)


@pytest.mark.containers
@pytest.mark.skipif(
    private.program() is None and any(each.answers() for each in client.candidates()),
    reason="this host runs an engine, but has none that this user could start",
)
def test_a_private_engine_is_shared_and_ends_with_its_last_user_even_a_killed_one(project):
    project.home = project.folder / ("a long home with spaces " * 5)
    project.command = [sys.executable, "-u", "-c", WITHOUT_ENGINES + HOLD]
    first, second = project.start(), project.start()
    url = first.stdout.readline().strip()
    assert url, first.stderr.read()
    assert second.stdout.readline().strip() == url
    first.communicate("\n", timeout=60)
    assert client.EngineAddress(url, "").answers()
    second.kill()
    second.communicate()
    eventually(lambda: not processes_under(project.home), seconds=60)
    assert "a\\040long" not in Path("/proc/mounts").read_text()
    assert project.run(input="\n").returncode == 0
    assert not processes_under(project.home)


def test_with_no_engine_doctor_gives_the_command_that_mends_it(project):
    main = "private.program = lambda: None; from orchestrator.cli import main; main()"
    project.command = [sys.executable, "-c", WITHOUT_ENGINES + main]
    (check,) = [each for each in project.json("doctor", status=3)["checks"] if each["status"] == "missing"]
    assert (check["name"], check["remedy"]) == ("engine", private.install_hint())


def test_with_no_engine_cells_are_errors_and_not_failures(hanging):
    main = "private.program = lambda: None; from orchestrator.cli import main; main()"
    hanging.command = [sys.executable, "-c", WITHOUT_ENGINES + main]
    hanging.write("m.yaml", HANGS % 1)
    outcome = hanging.matrix()
    assert [cell["status"] for cell in outcome.cells.values()] == ["passed", "error"]
    assert outcome.status == 3 and "no container engine" in outcome.cell("hangs")["reason"]
