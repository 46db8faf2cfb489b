"""`make` on hosts whose Python is not ready. The project here has no dependencies, and pip is a stand-in."""

import shutil
import subprocess
import sys

import pytest

from tests.support import REPO

# `venv` makes bin/python first. Where Debian's python3-venv is not installed, it then fails for want of pip.
PYTHON = f"""\
#!/bin/sh
case "$*" in
*version_info\\ \\<*) exit {{is_old}} ;;
*ensurepip*) exit {{lacks_venv}} ;;
-m\\ venv*) "{sys.executable}" "$@" --without-pip && [ {{lacks_venv}} = 0 ] || exit
    "{sys.executable}" -c 'import glob; open(glob.glob(".venv/lib/*/site-packages")[0] + "/pip.py", "w")' ;;
*) exec "{sys.executable}" "$@" ;;
esac
"""


@pytest.fixture
def host(project):
    """A checkout, and a PATH with no Python until a test installs one."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(REPO / name, project.folder)
    shutil.copytree(REPO / "scripts", project.folder / "scripts")
    (project.folder / "bin").mkdir()
    for tool in ("make", "touch", "test"):
        (project.folder / "bin" / tool).symlink_to(shutil.which(tool))
    return project


def install(host, name, is_old=0, lacks_venv=0):
    host.write(f"bin/{name}", PYTHON.format(is_old=is_old, lacks_venv=lacks_venv)).chmod(0o755)


def make(host, *arguments):
    environment = {"PATH": str(host.folder / "bin")}
    command = ["make", ".venv/ready", *arguments]
    return subprocess.run(command, cwd=host.folder, env=environment, capture_output=True, text=True)


def test_a_python_without_venv_names_its_package_and_then_works(host):
    install(host, "python3", lacks_venv=1)
    refused = make(host)
    assert refused.returncode and f"apt-get install python3.{sys.version_info.minor}-venv" in refused.stderr
    install(host, "python3")
    assert make(host).returncode == 0


def test_a_venv_that_is_half_made_or_has_lost_its_python_is_made_again(host):
    install(host, "python3")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", host.folder / ".venv"], check=True)
    assert make(host).returncode == 0
    python = host.folder / ".venv/bin/python"
    python.unlink()
    python.symlink_to(host.folder / "uninstalled")
    assert make(host).returncode == 0 and python.exists()
    assert "Installing" not in make(host).stderr


def test_too_old_a_python_is_passed_over_and_without_another_the_cure_is_given(host):
    install(host, "python3", is_old=1)
    refused = make(host)
    assert refused.returncode and "brew install python" in refused.stderr and not (host.folder / ".venv").exists()
    install(host, "python3.12")
    assert "python3 is not Python 3.11 or later" in make(host, "PYTHON=python3").stderr
    assert make(host).returncode == 0
