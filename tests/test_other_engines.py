"""`make test-engines`: today's engines and cgroup v2, and the emulator that an arm64 host compiles."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from orchestrator.engine import private
from orchestrator.imaging.contents import host_architecture
from tests import engines, nested_engine, virtual_machine
from tests.support import REPO, findings
from tests.test_hosts import OTHER, after

pytestmark = pytest.mark.long
as_root_on_debian = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("dpkg-deb"), reason="it unpacks and starts Debian's engines, as root"
)


@pytest.fixture(scope="module", params=["docker", "podman"])
def todays(request, tmp_path_factory):
    """Its address. orchestrator starts it as its private engine, whose images outlive the session."""
    packaged = {"docker": engines.DOCKER, "podman": engines.PODMAN}[request.param]
    starter = packaged.starter(tmp_path_factory.mktemp("starter"))
    plain_http = starter.with_name("registries.conf")  # Docker allows it on loopback by itself.
    plain_http.write_text('[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n')
    folder = engines.CACHE / f"todays-{request.param}"
    with private.session(folder):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CONTAINERS_REGISTRIES_CONF", str(plain_http))
            patch.setattr(private, "program", lambda: str(starter))
            address = private.ensure_running(folder)
        with address.client(timeout=60) as api:
            major = int(api.version()["Version"].split(".")[0])
            on_containerd = "io.containerd.snapshotter" in str(api.info()["DriverStatus"])
        assert (major >= 28 and on_containerd) if request.param == "docker" else major >= 5
        yield address
    private.await_stop(folder)


@pytest.fixture
def with_an_empty_store(new_project, tmp_path):
    project = new_project("manifests", home=tmp_path / "home")
    shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
    return project


@as_root_on_debian
def test_the_main_job_gives_the_same_bytes_and_counts(todays, sme2, with_an_empty_store):
    outcome = with_an_empty_store.matrix("--locked", manifest="sme2.yaml", env={"DOCKER_HOST": todays.url})
    assert outcome.status == 0 and {"export", "runner", "run"} <= set(dict(outcome.executed)), outcome.stderr
    assert findings(outcome) == findings(sme2.first)


@as_root_on_debian
def test_images_are_built_moved_and_sealed_alike(todays):
    """Among these tests, an image of the other architecture is loaded and built upon."""
    sealed = "outputs_belong or without_end or memory_limit or image_build or dies_with"
    chosen = ["-k", f"test_repacking or test_building or the_probe or no_emulation or credential or {sealed}"]
    files = [f"tests/test_{name}.py" for name in ("repacking", "building", "hosts", "engine")]
    environment = os.environ | {"DOCKER_HOST": todays.url}
    subprocess.run([sys.executable, "-m", "pytest", *files, *chosen], cwd=REPO, env=environment, check=True)


@as_root_on_debian
@pytest.mark.skipif(host_architecture() != "amd64", reason="the virtual machine is a PC")
def test_a_private_engine_limits_memory_on_cgroup_v2_even_inside_a_container(tmp_path):
    engines.DOCKER.starter(tmp_path)
    environment = ["env", f"PATH={tmp_path}:/usr/bin", f"PYTHONPATH={REPO}"]
    console = virtual_machine.boot([*environment, sys.executable, nested_engine.__file__, "machine"], tmp_path)
    found = [json.loads(line) for line in re.findall(r"FOUND (.*)", console)]
    assert [(engine["cgroup"], engine["statuses"]) for engine in found] == [("2", [0, 137])] * 2, console
    assert found[1]["memory"] == nested_engine.JOB_MEMORY < found[0]["memory"]


@pytest.mark.skipif(host_architecture() != "amd64", reason="conda-forge's emulator, the other side, is for amd64")
def test_the_emulator_that_an_arm64_host_compiles_counts_as_conda_forges_does(sme2, new_project):
    """It is compiled for this host, by the same recipe."""
    project = new_project("manifests")
    shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
    project.command = after(
        f"from orchestrator.imaging.contents import contents; vars(contents('emulator'))['architecture'] = '{OTHER}'"
    )
    outcome = project.matrix(manifest="sme2.yaml")
    assert "emulator-source" in [step["label"] for step in outcome.steps]
    assert findings(outcome) == findings(sme2.first)
