"""Hosts unlike the one that the tests run on: another architecture, a small engine, a leftover login, a phone."""

import json
import shutil
import sys

import pytest

from orchestrator import workflows
from orchestrator.engine import emulation, images
from orchestrator.errors import SettingError
from orchestrator.imaging import builder
from orchestrator.imaging.contents import MACHINES, host_architecture
from orchestrator.store.local import open_store
from tests.support import NATIVE, REPO
from tests.test_repacking import registry, remove, two_layers  # noqa: F401

OTHER = "arm64" if host_architecture() == "amd64" else "amd64"


def after(script):
    """The product's command, in a process that `script` has changed."""
    return [sys.executable, "-c", f"{script}\nfrom orchestrator.cli import main; main()"]


def engine_says(call, **answers):
    return f"import docker; real = docker.APIClient.{call}\n" + (
        f"docker.APIClient.{call} = lambda *given, **named: real(*given, **named) | {answers}"
    )


def checks(project, status=0):
    return {check["name"]: check for check in project.json("doctor", status=status)["checks"]}


@pytest.fixture
def shipped(new_project):
    project = new_project("manifests")
    shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
    return project


def test_the_probe_runs_and_leaves_nothing_behind(engine):
    assert emulation.probe(engine, engine.architecture) == ""
    assert not engine.api.images(filters={"reference": "localhost/orchestrator/probe"})


def test_an_engine_with_no_emulation_is_named_before_anything_is_downloaded(engine, shipped):
    if emulation.probe(engine, OTHER) == "":
        pytest.skip(f"this engine emulates {OTHER}")
    shipped.command = after(f"import platform; platform.machine = lambda: '{MACHINES[OTHER]}'")
    cell = shipped.matrix("--locked", "--offline", "--only", "*/int8/sme2-on/*", manifest="sme2.yaml").cell("int8")
    assert (cell["status"], cell["remedy"]) == ("error", emulation.REMEDY)
    assert f"is for {OTHER}, which this {engine.architecture} engine does not emulate" in cell["reason"]
    assert checks(shipped, status=3)["emulation"]["status"] == "missing"


def test_a_small_engine_gets_one_job_at_a_time_and_a_remedy(sme2, shipped):
    shipped.command = after(engine_says("info", MemTotal=2_000_000_000))
    shipped.write("sme2.yaml", (shipped.folder / "sme2.yaml").read_text().replace("qemu}", "qemu, warmup: 2}"))
    outcome = shipped.matrix("--only", "*/cnn/int8/sme2-*", manifest="sme2.yaml")
    changes = [line.split()[0] for line in outcome.stderr.splitlines() if line[7:].startswith("run ")]
    assert changes == ["start", "done", "start", "done"]
    assert "only 1.9 GiB" in outcome.stderr and "colima start --memory" in outcome.stderr
    size = checks(shipped)["size"]
    assert size["status"] == "warning" and "1 job at a time" in size["detail"]


@pytest.mark.parametrize("helper", ["absent", "failing"])
def test_a_broken_credential_helper_stops_only_a_push(engine, registry, project, monkeypatch, helper):  # noqa: F811
    project.write("docker-credential-failing", '#!/bin/sh\ntouch "$0.asked"; echo keychain locked; exit 1').chmod(0o755)
    monkeypatch.setenv("PATH", str(project.folder), prepend=":")
    monkeypatch.setenv("DOCKER_CONFIG", str(project.folder))
    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    settings = project.write("config.json", json.dumps({"credsStore": helper}))
    with open_store(project.home) as store:
        lower, upper = two_layers(store, project.folder)
        builder.build(lower, engine, store)
        builder.build(upper, engine, store)
    assert not list(project.folder.glob("*.asked"))

    with pytest.raises(SettingError, match=f"docker-credential-{helper}"):
        images.push(engine, upper.tag, f"{registry}/upper")
    settings.write_text("{}")
    reference = f"{registry}/upper@{images.push(engine, upper.tag, f'{registry}/upper')}"
    remove(engine, upper, lower)
    settings.write_text(json.dumps({"credsStore": helper}))
    assert workflows.pull_images([reference])[0].tag == upper.tag
    engine.api.remove_image(images.describe(engine, upper.tag)["Id"], force=True)


def test_make_run_builds_nothing_from_source_on_a_mac_with_a_phone(phone, project):
    phone.stand_in("getprop", "[ $1 = ro.product.cpu.abi ] && echo arm64-v8a")
    project.environment["ORCHESTRATOR_MAC"] = "local"
    manifest = REPO / "manifests/sme2.yaml"
    cells = project.json("plan", manifest)["cells"]
    assert not any(cell["skipped"] for cell in cells)
    assert [cell["id"] for cell in cells if cell["download"] is None] == [], "these need more than the lock holds"
    needed = {name.split("/")[1] for name in project.json("lock", manifest, "--locked", "--offline")["sections"]}
    assert "sdk" in needed and needed.isdisjoint({"source", "native", "ndk"})


@pytest.mark.long
def test_make_run_times_the_linux_runner_on_a_phone_and_says_so(shipped, phone):
    """The stand-in phone has this host's processor."""
    text = (shipped.folder / "sme2.yaml").read_text()
    shipped.write("sme2.yaml", text.replace("linux-arm64, target: adb", f"{NATIVE}, target: adb"))
    cell = shipped.matrix("--locked", "--only", "*/cnn/fp32/phone-on/*", manifest="sme2.yaml").passed("phone-on")
    assert (cell["cost"]["unit"], cell["cost"]["kind"], cell["runner"]["route"]) == ("ms", "measured", "sdk")
    assert any("of the Linux runner" in note for note in cell["notes"])
