"""What the first run of a manifest takes, from an empty store and engine, and what a plain script must install."""

import os
import time
from contextlib import contextmanager

from benchmarks.by_hand import in_a_container
from orchestrator.engine import private
from orchestrator.evaluate.project import open_project
from orchestrator.imaging.contents import MACHINES
from orchestrator.pins import lockfile
from orchestrator.plan.selection import select

IMPORTS = "import executorch.backends.xnnpack.partition.xnnpack_partitioner, executorch.devtools"


@contextmanager
def environment(**variables):
    before = dict(os.environ)
    os.environ |= variables
    try:
        yield
    finally:
        os.environ.clear()
        os.environ |= before


@contextmanager
def empty_machine(home):
    """Inside, commands use a new store in `home` and a new private engine there."""
    folder = home / "engine"
    folder.mkdir(parents=True)
    try:
        with private.session(folder):
            address = private.ensure_running(folder)
            with environment(ORCHESTRATOR_HOME=str(home), DOCKER_HOST=address.url):
                yield
    finally:
        private.await_stop(folder)


def disk(*folders):
    """In bytes, with a file of several names counted once."""
    statuses = (path.lstat() for folder in folders for path in folder.rglob("*"))
    return sum({status.st_ino: status.st_blocks * 512 for status in statuses}.values())


def installs(engine, manifest, only, scratch):
    """Seconds to download the locked files as we do, and to install them. The script's machine has Debian and Python.

    Our base image is that machine, so the engine must have it.
    """
    with environment(ORCHESTRATOR_HOME=str(scratch / "home")), open_project(select(manifest, only)) as project:
        catalogue = project.resolver.catalogue
        base = catalogue.image("base")
        needed = lockfile.with_bases(project.requirements())
        packages = {package for one in needed for package in catalogue.packages(one)} - set(base.packages)
        started = time.monotonic()
        catalogue.input_files.provide([package.sha256 for package in packages], "the script")
        downloading = time.monotonic() - started
        for package in packages:
            if _is_installed(package, base):
                project.store.blobs.link(package.sha256, scratch / "files" / package.filename)
    (folder := scratch / "installed").mkdir()
    importing = ["env", "-u", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH=/out/site", "python3", "-c", IMPORTS]
    commands = [["sh", "/script/install.sh", "/files"], importing, importing]
    installing, first, second = in_a_container(engine, base.tag, commands, {"/files": scratch / "files"}, folder)
    # The first import writes bytecode. The script's own times already hold an ordinary one.
    return downloading + installing.seconds + first.seconds - second.seconds


def _is_installed(package, base):
    """The wheel for the other architecture is only an archive of libraries, which `Script` unpacks."""
    return package.registry != "python" or package.filename.endswith(("any.whl", f"{MACHINES[base.architecture]}.whl"))
