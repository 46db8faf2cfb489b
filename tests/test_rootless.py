"""The README's first command, in a fresh clone, as an ordinary user with rootless Podman."""

import json
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import REPO


@pytest.fixture
def newcomer():
    """A user and an empty home folder. As root it installs Podman, and makes a user for the length of the test."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as home:
        if os.getuid():
            yield pwd.getpwuid(os.getuid()), Path(home)
            return
        packages = ["podman", "uidmap", "procps", "python3-venv"]
        install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages]
        subprocess.run(install, check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
        subprocess.run(["useradd", "--home-dir", home, name := f"newcomer{os.getpid()}"], check=True)
        try:
            shutil.chown(home, name)
            yield pwd.getpwnam(name), Path(home)
        finally:
            subprocess.run(["pkill", "--uid", name])  # Podman keeps a process that holds the user's namespace.
            subprocess.run(["userdel", "--force", name], check=True)


@pytest.mark.long
def test_make_run_gives_the_same_bytes_and_counts(newcomer, sme2):
    user, home = newcomer
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("DOCKER_", "XDG_", "PYTHON"))
    }
    environment |= {"HOME": str(home), "USER": user.pw_name, "PATH": "/usr/bin:/bin", "ORCHESTRATOR_LOCKS": str(home)}
    environment["ORCHESTRATOR_HOME"] = str(home / "store")
    ids = {} if os.getuid() else {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def run(*command, folder=home / "clone"):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, **ids)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    subprocess.run(["git", "bundle", "create", "-q", home / "bundle", "HEAD"], cwd=REPO, check=True)
    run("git", "clone", "-q", "bundle", "clone", folder=home)
    print(run("make", "run"))
    checks = json.loads(run(".venv/bin/orchestrator", "doctor", "--json"))["checks"]
    assert "Podman" in next(each["detail"] for each in checks if each["name"] == "engine")

    def essence(cells):
        passed = [each for each in cells if each["status"] == "passed"]
        return {
            each["id"]: (each["pte"]["sha256"], each["runner"]["sha256"], each["cost"]["median"]) for each in passed
        }

    results = json.loads((home / "clone/out/sme2/results.json").read_text())
    assert essence(results["cells"]) == essence(sme2.first.cells.values())
    assert {path.stat().st_uid for path in (home / "clone/out").rglob("*")} == {user.pw_uid}
    assert run("git", "status", "--porcelain") == ""
