"""What one changed file costs, against a clean build. Exits 1 if it is more than a thirtieth, in CPU seconds.

Usage: python -m benchmarks.rebuilding [SCALE]

The tree is generated on the tests' stand-in, with ExecuTorch's 1,830 compile commands. SCALE multiplies all else: the
headers and the code of each command, CMake's probes, and the files that are only checked out. The default, 1, aims at
the real one's 2,000 CPU seconds. Starting a command costs the same at any scale, so a small scale is harder.

CPU seconds are those of this process, its children and the build's container. The engine's own are not counted.
"""

import json
import os
import re
import runpy
import shutil
import sys
import tempfile
import time
from pathlib import Path

from orchestrator import places, workflows
from orchestrator.analysis.tables import columns
from orchestrator.engine.connection import connect
from orchestrator.report import listeners
from tests.stand_in import FILES, Upstream, commit, git
from tests.support import NATIVE, REPO

LEAST_RATIO = 30
# For each library: its files, and at scale 1 the headers that each includes and the statements that it has.
LIBRARIES = {"microkernels": (1250, 100, 600), "runtime": (190, 400, 2800), "kernels": (195, 400, 5200)}
HEADER_LINES, PROBES, UNREAD_FILES, UNREAD_BYTES = 250, 120, 28_000, 11_000
CMAKE = """
include(CheckCSourceCompiles)
foreach(number RANGE 1 {probes})
  check_c_source_compiles("int main(void) {{ return ${{number}}; }}" PROBE_${{number}})
endforeach()
foreach(name microkernels runtime kernels)
  file(GLOB files big/${{name}}/*.c)
  add_library(big_${{name}} ${{files}})
  target_include_directories(big_${{name}} PRIVATE big/first big/second big/include)
  target_link_libraries(executor_runner big_${{name}})
endforeach()
# As in ExecuTorch, the kernels are there twice, and the runner links them once.
add_library(unlinked_kernels ${{files}})
target_include_directories(unlinked_kernels PRIVATE big/include)
target_compile_definitions(unlinked_kernels PRIVATE SEED=1)
"""


def header(number):
    lines = (
        f"#define STEP_{number}_{line}(x, v) ((x) * {2 * line + 3}u + ((x) >> {line % 13 + 1}) + (v)[{line}])\n"
        for line in range(HEADER_LINES)
    )
    return f"#ifndef SEED\n#define SEED 0\n#endif\n{''.join(lines)}"


def source(name, headers, statements):
    includes = "".join(f"#include <header{number}.h>\n" for number in range(headers))
    steps = "".join(f"  x = STEP_{line % headers}_{line % HEADER_LINES}(x, v);\n" for line in range(statements))
    return f"{includes}unsigned {name}(unsigned x, const unsigned* v) {{\n{steps}  return x + SEED;\n}}\n"


def generate(upstream, scale):
    """The commits to build, in order, by what each one shows."""
    files = {"CMakeLists.txt": (upstream.url / "CMakeLists.txt").read_text()}
    files["CMakeLists.txt"] += CMAKE.format(probes=round(PROBES * scale))
    for library, (count, headers, statements) in LIBRARIES.items():
        headers, statements = round(headers * scale), round(statements * scale)
        files |= {f"big/include/header{number}.h": header(number) for number in range(headers)}
        files |= {f"big/{library}/{n}.c": source(f"{library}{n}", headers, statements) for n in range(count)}
    files |= {"big/first/README": "", "big/second/README": ""}
    for number in range(round(UNREAD_FILES * scale)):
        files[f"unread/{number // 10}/{number}.txt"] = f"{number:10}\n" * (UNREAD_BYTES // 11)
    changed = "big/runtime/0.c"
    return {
        "clean build": commit(upstream.url, "Grow", files),
        "one changed file": commit(upstream.url, "Edit", {changed: files[changed].replace("x + SEED", "x + 1")}),
        "one removed file": commit(upstream.url, "Remove", {"big/runtime/1.c": None}),
    }


def build(project, revision):
    """Its CPU seconds and its wall time, with what ccache said."""
    workflows.lock(project / "m.yaml", revisions=[revision])  # Fetching is no part of a build.
    before, started = sum(os.times()[:4]), time.monotonic()
    (cell,) = workflows.matrix(project / "m.yaml", revisions=[revision], out=project / "out").cells
    on_host, wall = sum(os.times()[:4]) - before, time.monotonic() - started
    if cell.status != "passed":
        sys.exit(f"the stand-in did not pass: {cell.reason}")
    log = Path(cell.runner.path).with_name("build.log").read_text()
    in_container = float(re.search(r"took (\S+) CPU seconds", log)[1])
    return on_host + in_container, wall, re.search(r"ccache had (.*?)\.", log)[1]


def prepare(upstream, project):
    """Makes the images, by building the stand-in before it has grown."""
    project.mkdir()
    shutil.copy(REPO / "manifests/sme2.lock", project / "m.lock")
    toy = runpy.run_path(FILES / "executorch/exir/_serialize/toy.py")
    (project / "model.pte").write_bytes(toy["pte"]("format-two;3", delegated=False))
    experiment = {"preset": NATIVE, "target": "container", "runs": 1, "cmake": {"EXECUTORCH_BUILD_XNNPACK": "OFF"}}
    manifest = {"source": str(upstream.url), "models": {"toy": "model.pte"}, "experiments": {"host": experiment}}
    (project / "m.yaml").write_text(json.dumps(manifest))
    build(project, git(upstream.url, "rev-parse", "HEAD"))
    shutil.rmtree(places.home() / "store/ccache")


def main(scale=1):
    # The engine is the usual one, with the images that it has. The store is new.
    with connect(places.home()) as engine, tempfile.TemporaryDirectory(dir=places.home()) as scratch, listeners.shown():
        os.environ |= {"DOCKER_HOST": engine.address.url, "ORCHESTRATOR_HOME": f"{scratch}/home"}
        upstream = Upstream(Path(scratch))
        prepare(upstream, project := Path(scratch, "project"))
        taken = {name: build(project, revision) for name, revision in generate(upstream, float(scale)).items()}
    clean = taken["clean build"][0]
    rows = [[name, f"{cpu:.1f}", f"{clean / cpu:.1f}", f"{wall:.0f}", had] for name, (cpu, wall, had) in taken.items()]
    print(*columns([["", "CPU seconds", "times less", "wall seconds", "ccache had"], *rows], "<>>><"), sep="\n")
    return 0 if clean / taken["one changed file"][0] >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
