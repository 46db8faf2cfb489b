"""Runs inside the virtual machine: a private engine there, and another inside a container, as in a CI job.

Each prints a line `FOUND {JSON}` of how it treats a step within its memory limit, and one over it.
"""

import io
import json
import os
import sys
import tarfile
from pathlib import Path

import orchestrator
from orchestrator.engine import containers, private
from orchestrator.engine.connection import connect
from orchestrator.engine.seal import Seal

JOB_MEMORY = 1 << 30


def load_image(engine, name, links):
    """Of busybox and these links."""
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.add("/busybox", "busybox")
        for path, target in links.items():
            link = tarfile.TarInfo(path)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
    engine.api.import_image_from_data(archive.getvalue(), repository=name)
    return name


def try_steps(engine, home):
    image = load_image(engine, "step", dict.fromkeys(["usr/bin/env", "bin/sh", "bin/rm", "bin/dd"], "/busybox"))
    (home / "out").mkdir()
    ends = []
    for size in ("1M", "200M"):
        command = ["dd", "if=/dev/zero", "of=/dev/null", f"bs={size}", "count=1"]
        ends.append(containers.run(engine, Seal(image, command, {}, {}, home / "out", 600, memory=64 << 20)))
    found = {"cgroup": engine.api.info()["CgroupVersion"], "version": engine.version, "memory": engine.memory}
    print("FOUND", json.dumps(found | {"statuses": [end.status for end in ends]}), flush=True)


def run_job(engine):
    """In a privileged container that has the host's programs, and so the docker.io that apt installs."""
    image = load_image(engine, "job", {name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")})
    needed = {"/etc", "/scratch", sys.prefix, sys.base_prefix, __file__, *orchestrator.__path__}
    binds = ["/scratch/usr:/usr", *(f"{path}:{path}" for path in needed if not path.startswith("/usr"))]
    host = engine.api.create_host_config(privileged=True, network_mode="none", mem_limit=JOB_MEMORY, binds=binds)
    environment = {"PYTHONPATH": os.environ["PYTHONPATH"]}
    command = ["sh", "-c", 'mkdir -p /tmp /run; exec "$@"', "job", sys.executable, __file__, "job"]
    job = engine.api.create_container(image, command, environment=environment, host_config=host)["Id"]
    engine.api.start(job)
    engine.api.wait(job, timeout=3000)
    print(engine.api.logs(job).decode(), flush=True)


if __name__ == "__main__":
    private._START_SECONDS = 900  # The machine is emulated.
    home = Path("/scratch", sys.argv[1])
    with connect(home) as engine:
        try_steps(engine, home)
        if home.name == "machine":
            run_job(engine)
