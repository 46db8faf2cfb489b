"""The package as a user installs it, away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support import REPO, V151


def run(*command, **options):
    subprocess.run([*map(str, command)], check=True, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    listed = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=REPO)
    for name in listed.decode().split("\0"):
        if (REPO / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "snapshot"]):
        run("git", *identity, *arguments, cwd=folder)
    return folder


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_starter_in_a_folder_whose_name_has_a_space(new_project, repository, tmp_path, source):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
        (requirement,) = tmp_path.glob("*.whl")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-compile",
        "-c",
        REPO / "constraints.txt",
        requirement,
    )

    project = new_project("my models")
    project.command = [python.with_name("orchestrator")]
    project.json("init")
    if source == "wheel":  # Resolving needs most of our dependencies, and the real registries.
        assert project.json("lock", "manifest.yaml")["commits"] == {"v1.5.1": V151}
    # Today's packages may be newer than the shipped lock's, and would cost new images.
    (project.folder / "m.lock").replace(project.folder / "manifest.lock")
    outcome = project.matrix(manifest="manifest.yaml")
    assert (outcome.status, [each["verdict"] for each in outcome.comparisons]) == (0, ["better"])
