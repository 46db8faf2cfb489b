"""Fixtures. Container tests use a real engine and the real mirrors, and fail if either is missing."""

import os
import platform
import shutil
from pathlib import Path

import cmake
import platformdirs
import pytest
from hypothesis import settings

from orchestrator.engine.connection import connect
from orchestrator.imaging.contents import contents, host_architecture
from orchestrator.pins import lockfile
from tests.mirror import serving
from tests.stand_in import Upstream
from tests.support import REPO, Project

pytest_plugins = ["tests.rigs", "tests.servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# PyTorch's own index is asked only by a user who leaves it on. The tests keep to the configured mirrors.
os.environ.setdefault("ORCHESTRATOR_TORCH_INDEX", "off")
# No test may reach upstream, a vendor or a Mac of the user's.
os.environ |= {
    "GIT_ALLOW_PROTOCOL": "file",
    "ORCHESTRATOR_VENDOR_MIRROR": "file:///nonexistent",
    "ORCHESTRATOR_DEBIAN_ARCHIVE": "off",
    "ORCHESTRATOR_MAC": "",
    **dict.fromkeys(("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITLAB_CI"), ""),  # Nor the CI that runs it.
    "ARM_FVP_INSTALL_I_AGREE_TO_THE_CONTAINED_EULA": "",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two workers each take one lane, since what a lane's tests share is costly to make twice."""
    for item in items:
        if "engine" in item.fixturenames:
            item.add_marker(pytest.mark.containers)
        on_wheels = "sme2" in item.fixturenames or (
            "new_project" in item.fixturenames and "upstream" not in item.fixturenames
        )
        item.add_marker(pytest.mark.xdist_group("wheels" if on_wheels else "others"))
    # Quick ones first, during which the other lane builds the images that both need.
    items.sort(key=lambda item: ("new_project" in item.fixturenames, "engine" in item.fixturenames))


@pytest.fixture(autouse=True, scope="session")
def _locks_of_its_own(tmp_path_factory):
    """No test judges a speed, so one lane's timings need not stop the other's builds."""
    os.environ["ORCHESTRATOR_LOCKS"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(autouse=True)
def _never_the_users_store(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))


@pytest.fixture
def project(tmp_path):
    """A folder with an empty store and no engine of its own."""
    return Project(tmp_path / "project", tmp_path / "home")


@pytest.fixture(scope="session")
def engine():
    """The user's engine, or a private one whose images outlive the session. Their tags hold their keys."""
    with connect(platformdirs.user_cache_path("orchestrator-tests")) as connected:
        yield connected


@pytest.fixture(scope="session")
def new_project(engine, tmp_path_factory):
    """Makes projects that use the engine and, unless given a `home`, share one store that starts empty."""
    shared = tmp_path_factory.mktemp("shared-home")

    def make(name, home=shared):
        made = Project(tmp_path_factory.mktemp("project") / name, home, DOCKER_HOST=engine.address.url)
        shutil.copy(REPO / "manifests/sme2.lock", made.folder / "m.lock")
        return made

    return make


@pytest.fixture(scope="session")
def sme2(new_project):
    """The shipped manifest, run once, in a copy of its folder."""
    made = new_project("manifests")
    shutil.copytree(REPO / "manifests", made.folder, dirs_exist_ok=True)
    made.first = made.matrix(manifest="sme2.yaml")
    return made


@pytest.fixture(scope="session")
def base_image(engine, sme2):
    (image,) = [each["label"] for each in sme2.json("store", "ls")["records"] if "/base:" in each["label"]]
    return image


@pytest.fixture(scope="session")
def upstream(tmp_path_factory):
    return Upstream(tmp_path_factory.mktemp("origins"))


@pytest.fixture(scope="session")
def ethos_u(new_project, upstream):
    """The shipped manifest, run once. `upstream` puts it in the lane of the firmware that uses its exports."""
    made = new_project("manifests")
    shutil.copytree(REPO / "manifests", made.folder, dirs_exist_ok=True)
    made.first = made.matrix(manifest="ethos-u.yaml")
    return made


@pytest.fixture(scope="session")
def vendors(upstream):
    with serving() as mirror:
        mirror.files |= upstream.vendor_files
        yield mirror


@pytest.fixture(scope="session")
def source_project(new_project, vendors):
    """Each starts from the lock of the one before, so that they resolve once and share their images."""
    made = []

    def make(name):
        made.append(project := new_project(name))
        project.environment["ORCHESTRATOR_VENDOR_MIRROR"] = vendors.url
        if len(made) > 1:
            lock = lockfile.read(made[-2].folder / "m.lock")
            lockfile.write(project.folder / "m.lock", lockfile.Lock({}, lock.sections))
        return project

    return make


@pytest.fixture
def registries(upstream, monkeypatch, tmp_path):
    """Stand-ins for all that the lock of a source build names. There is no torch between 2.10 and 2.13."""
    with serving() as mirror:
        names = ("base", "toolchain", "source", "compiler", "export", "export-source")
        images = [contents(name) for name in names]
        mirror.publish_debian({name: {} for image in images for name in image.debs_for(host_architecture())})
        for name in sorted({name for image in images for name in image.wheels}):
            mirror.publish_wheel(name.replace("-", "_").replace(".", "_"), "1")
        for version in ("2.10.0+cpu", "2.13.0+cpu"):
            mirror.publish_wheel(
                "torch", version, f"py3-none-manylinux_2_28_{platform.machine()}", files={"torchgen/__init__.py": ""}
            )
        for version in ("0.17.0", "0.18.0"):
            mirror.publish_wheel("torchao", version)
        mirror.publish_wheel(
            "executorch", "1.5.1", files={"executorch/version.py": f"git_version = '{upstream.first}'"}
        )
        tools = (("gxx_impl", "14.3.0"), ("gxx_impl", "15.2.0"), ("sysroot", "2.28"))
        mirror.publish_conda((f"{name}_linux-{to}", version) for name, version in tools for to in ("64", "aarch64"))
        real = Path(cmake.CMAKE_BIN_DIR, "cmake")
        mirror.publish_wheel("cmake", "3.31.0", files={"cmake/data/bin/cmake": f'#!/bin/sh\nexec "{real}" "$@"\n'})
        mirror.files |= upstream.vendor_files
        mirror.stand_for_every_registry(monkeypatch, tmp_path)
        monkeypatch.setenv("ORCHESTRATOR_VENDOR_MIRROR", mirror.url)
        yield mirror
