"""Rendered Dockerfiles, and the runners' images."""

import subprocess
from pathlib import Path

import pytest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from orchestrator import digests
from orchestrator.engine import images
from orchestrator.imaging.contents import host_architecture
from tests.support import V151

NATIVE = "linux-x86_64" if host_architecture() == "amd64" else "linux-arm64"


@pytest.fixture(scope="module")
def rendered(sme2):
    return {each["name"]: each for each in sme2.json("render", "sme2.yaml", "--out", "rendered")["images"]}


def test_render_writes_the_very_images_that_the_matrix_ran_on_in_an_order_that_builds(engine, rendered):
    assert list(rendered) == [
        "base", "torch", "export", "toolchain", "runner-linux-arm64", "emulator", "runner-linux-arm64-sme2-off",
    ]  # fmt: skip
    known = ["scratch"]
    for name, image in rendered.items():
        lines = Path(image["directory"], "Dockerfile").read_text().splitlines()
        assert {line.split()[1] for line in lines if line.startswith("FROM ")} <= set(known)
        assert name.startswith("runner") or images.exists(engine, image["tag"])
        known.append(image["tag"])


@pytest.mark.long
def test_a_plain_docker_build_of_a_rendered_runner_gives_the_stored_runners_bytes(engine, sme2, rendered):
    folder, tag = rendered["runner-linux-arm64-sme2-off"]["directory"], "localhost/orchestrator/test:plain"
    client = ["podman", "--url"] if engine.name == "Podman" else ["docker", "--host"]
    subprocess.run([*client, engine.address.url, "build", "--network=none", "--tag", tag, folder], check=True)
    program = images.read_file(engine, tag, "/runner/executor_runner")
    images.remove(engine, tag)
    assert digests.of_bytes(program) == sme2.first.cell("int8", "sme2-off")["runner"]["sha256"]


def test_each_preset_has_an_image_labelled_with_its_commit(engine, sme2):
    runners = {cell["runner"]["preset"]: cell["runner"]["image"] for cell in sme2.first.ran.values()}
    assert set(runners) == {"linux-arm64", "linux-arm64-sme2-off"}
    for preset, tag in runners.items():
        image = engine.api.inspect_image(tag)
        labels = image["Config"]["Labels"]
        assert (labels["org.opencontainers.image.revision"], labels["orchestrator.preset"]) == (V151, preset)
        assert image["Architecture"] == "arm64"


def test_a_runners_image_runs_a_model_by_itself_and_is_rebuilt_if_it_was_removed(
    engine, sme2, new_project, monkeypatch
):
    project = new_project("native")
    program = Path(sme2.first.cell("cnn", "fp32", "sme2-on")["pte"]["path"])
    project.write("x.pte", program.read_bytes())
    experiments = f"experiments: {{e: {{preset: {NATIVE}, target: container}}}}"
    project.write("m.yaml", f"revisions: [v1.5.1]\nmodels: {{x: x.pte}}\n{experiments}")
    (runner,) = project.json("build", "m.yaml")["runners"]
    images.remove(engine, runner["image"])
    assert [step["kind"] for step in project.json("build", "m.yaml")["steps"] if not step["cached"]] == ["image"]

    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)  # It would be pulled from a registry.
    container = DockerContainer(runner["image"], network_mode="none", security_opt=["label=disable"])
    container.with_volume_mapping(project.folder, "/data").with_command(["--model_path=/data/x.pte"])
    with container:
        assert container.get_wrapped_container().wait(timeout=60)["StatusCode"] == 0
        assert b"Model executed successfully 1 time(s)" in container.get_logs()[1]
