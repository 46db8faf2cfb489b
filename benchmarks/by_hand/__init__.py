"""The work of manifests/sme2.yaml as a plain script does it: one process after another, in a ready environment.

Our images are that environment. The clock runs inside them, so the script pays for no container.
"""

import json
import subprocess
import sys
import zipfile
from collections import namedtuple
from pathlib import Path

from orchestrator.engine import containers
from orchestrator.engine.seal import Seal

HERE = Path(__file__).resolve().parent
Cost = namedtuple("Cost", "seconds memory")
CPUS = {"on": "max,sme-default-vector-length=64", "off": "max,sme=off"}
LIBRARIES = ["", "_etdump", "_threadpool", "_backend_xnnpack", "_kernels_optimized", "_kernels_quantized"]


def on_the_host(*commands, **options):
    """A small process starts them, since a child's peak memory is never less than its parent's size."""
    clock = [sys.executable, "-S", HERE / "clock.py", json.dumps([[*map(str, each)] for each in commands])]
    done = subprocess.run(clock, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stderr[-4000:])
    return [Cost(*each) for each in json.loads(done.stdout)]


def in_a_container(engine, image, commands, mounts, folder, clock=True):
    """`folder` is /out. Without the `clock`, the one command prints its own figures."""
    command = ["python3", "/script/clock.py", json.dumps(commands)] if clock else commands[0]
    ended = containers.run(engine, Seal(image, command, {}, {"/script": HERE, **mounts}, folder, 3600))
    if ended.status:
        sys.exit(ended.log.decode()[-4000:])
    (figures,) = [line for line in ended.log.decode().splitlines() if line.startswith("[[")]
    return [Cost(*each) for each in json.loads(figures)]


class Script:
    """`store` has run sme2.yaml, and so knows the images and the SDK. The script works in `folder`."""

    def __init__(self, engine, store, models, folder):
        steps = {record.kind: record.declared for record in store.records()}
        self._engine, self._models, self.folder = engine, models, folder
        self._images = {kind: steps[kind]["image"] for kind in ("export", "runner", "run")}
        with zipfile.ZipFile(store.blobs.path(steps["runner"]["inputs"]["sdk-aarch64.whl"])) as wheel:
            wheel.extractall(folder)

    def _in(self, image, commands, **options):
        return in_a_container(
            self._engine, self._images[image], commands, {"/models": self._models}, self.folder, **options
        )

    def export(self, file, function, precision):
        name = f"{Path(file).stem}-{precision}"
        return self._in(
            "export", [["python3", "/script/export.py", f"/models/{file}", function, precision, f"/out/{name}"]]
        )

    def compile(self):
        """Once: the emulator's switch turns SME2 off."""
        include = "/out/executorch/include"
        command = [
            *("aarch64-linux-gnu-g++", "-std=c++17", "-O2", "-w", "/script/runner.cpp", "-o", "/out/runner"),
            *("-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED"),
            *(f"-I{include}", f"-I{include}/executorch/runtime/core/portable_type/c10"),
            *("-L/out/executorch/lib", "-Wl,-rpath,/out/executorch/lib,--no-as-needed"),
            *(f"-lexecutorch{each}" for each in LIBRARIES),
        ]
        self._in("runner", [["cp", "-rL", "/usr/aarch64-linux-gnu/lib", "/out"]])  # Part of being ready.
        return self._in("runner", [command])

    def model(self, file, precision):
        """Its export, a run with SME2 on and one with it off, and a table of each."""
        name = f"/out/{Path(file).stem}-{precision}"
        tables = [["python3", "/script/tables.py", f"{name}-{side}", f"{name}.reference", precision] for side in CPUS]
        return [*self.export(file, "build", precision), *self._run(name, CPUS), *self._in("export", tables)]

    def bare(self, file, precision):
        """Only its export, in a process that has done one before, and a run with SME2 on."""
        name = f"/out/{Path(file).stem}-{precision}"
        exporting = ["python3", "/script/twice.py", "/script/export.py", f"/models/{file}", "build", precision, name]
        return [*self._in("export", [exporting], clock=False), *self._run(name, ["on"])]

    def _run(self, name, sides):
        counter = "/opt/qemu/lib/counter.so,kernels=/dev/null,readings=/dev/null"
        qemu = ["/opt/qemu/bin/qemu-execve-aarch64", "-L", "/out", "-plugin", counter]
        files = [f"{name}.pte", f"{name}.input"]
        return self._in("run", [[*qemu, "-cpu", CPUS[side], "/out/runner", *files, f"{name}-{side}"] for side in sides])

    def table(self, name):
        return self._in("export", [["python3", "/script/tables.py", f"/out/{name}"]])[0]
