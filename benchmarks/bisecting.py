"""`bisect` against `git bisect run` with a clean build at each step. Exits 1 if it misses its targets.

The upstream is generated: 1,000 commits on the tests' stand-in, of which 84% change nothing that is built. Both
sides have one image and one compiler, and neither's time includes making that image. The model is a ready .pte, so
neither exports. Each of git's steps is counted at the time of its fastest, so that other load cannot flatter us.
"""

import json
import os
import platform
import random
import re
import runpy
import shutil
import sys
import tempfile
import time
from pathlib import Path

from orchestrator import places, workflows
from orchestrator.analysis.tables import columns
from orchestrator.engine import containers
from orchestrator.engine.connection import connect
from orchestrator.engine.seal import Seal
from orchestrator.pins import compilers
from orchestrator.report import listeners
from orchestrator.store.local import open_store
from tests.stand_in import FILES, Upstream, commit, git
from tests.support import NATIVE, REPO

COMMITS, RELEVANT = 1000, 160
# In ExecuTorch, a change to the core's headers recompiles 18% of the objects. The rest is mostly XNNPACK.
KERNELS, EDITED, STATEMENTS = 50, 9, 3500
MOST_BUILDS, LEAST_RATIO = 11, 3
COMPILER = compilers.Compiler(compilers.DEFAULT, platform.machine())
CLEAN_BUILD = f"""
cmake -S /src/executorch -B /tmp/b -DCMAKE_BUILD_TYPE=Release -DPYTHON_EXECUTABLE=python3 \
  -DCMAKE_C_COMPILER={COMPILER.c} -DCMAKE_CXX_COMPILER={COMPILER.cxx} \
  -DEXECUTORCH_BUILD_EXECUTOR_RUNNER=ON -DEXECUTORCH_BUILD_EXTENSION_EVALUE_UTIL=ON || exit 125
cmake --build /tmp/b -j "$(nproc)" || exit 125
/tmp/b/executor_runner --model_path=/in/model.pte || exit 1
"""


def kernel(number, version):
    steps = "".join(f"  x = x * {2 * line + 3}u + (x >> {line % 13 + 1}) + v[{line}];\n" for line in range(STATEMENTS))
    return f"unsigned kernel{number}(unsigned x, const unsigned* v) {{\n{steps}  return x + {version};\n}}\n"


def generate(folder):
    """The upstream, with the oldest of the commits and the planted one."""
    upstream, lot = Upstream(folder), random.Random(0)
    git(upstream.url, "reset", "-q", "--hard", upstream.first)
    cmake = (upstream.url / "CMakeLists.txt").read_text()
    cmake += "file(GLOB kernels kernels/portable/*.c)\ntarget_sources(executor_runner PRIVATE ${kernels})\n"
    files = {f"kernels/portable/{number}.c": kernel(number, 0) for number in range(KERNELS)}
    start = commit(upstream.url, "Add kernels", files | {"CMakeLists.txt": cmake, "docs/0.md": ""})
    relevant = lot.sample(range(1, COMMITS), RELEVANT)
    planted, stream = lot.choice(relevant), []
    for number in range(1, COMMITS):
        path, text = f"docs/{lot.randrange(100)}.md", f"{number}\n"
        if number == planted:
            path, text = "schema/program.fbs", "format-two\n"
        elif number in relevant:
            path, text = f"kernels/portable/{(which := lot.randrange(EDITED))}.c", kernel(which, number)
        stream.append(
            f"commit refs/heads/generated\ncommitter stand-in <> {1700000000 + number} +0000\ndata <<.\n{number}\n.\n"
            + (f"from {start}\n" if number == 1 else "")
            + f"M 644 inline {path}\ndata {len(text)}\n{text}\n"
        )
    git(upstream.url, "fast-import", "--quiet", given="".join(stream))
    return upstream, start, git(upstream.url, "rev-parse", f"generated~{COMMITS - 1 - planted}")


def clean_build(image, inputs):
    """One step of `git bisect run`, in the checkout."""
    flatcc = Path("third-party/flatcc").resolve()
    with connect(places.home()) as engine, tempfile.TemporaryDirectory(dir=inputs) as scratch:
        writable = {f"/src/executorch/third-party/flatcc/{name}": Path(scratch, name) for name in ("bin", "lib")}
        for path in (*writable.values(), flatcc / "bin", flatcc / "lib", Path(scratch, "out")):
            path.mkdir(exist_ok=True)
        mounts = {"/src/executorch": Path.cwd(), "/in": Path(inputs)}
        seal = Seal(image, ["sh", "-c", CLEAN_BUILD], {}, mounts, Path(scratch, "out"), 3600, writable=writable)
        started, status = time.monotonic(), containers.run(engine, seal).status
    print(f"took {time.monotonic() - started}")
    return status


def with_git(upstream, start, image, project):
    checkout = upstream.clone(project.parent / "executorch")
    git(checkout, "bisect", "start", "origin/generated", start)
    said = git(
        checkout, "bisect", "run", "env", f"PYTHONPATH={REPO}", sys.executable, Path(__file__).resolve(), image, project
    )
    steps = [*map(float, re.findall(r"^took (\S+)", said, re.MULTILINE))]
    return re.search(r"(\w{40}) is the first bad commit", said)[1], len(steps), len(steps) * min(steps)


def with_ours(start, project):
    started = time.monotonic()
    found = workflows.bisect(project / "m.yaml", good=start, bad="generated", out=project / "out")
    builds = sum(step.kind == "runner" and not step.cached for step in found.steps)
    return found.first, builds, time.monotonic() - started


def prepare(upstream, project):
    """Makes the images by building a commit from before the kernels, and forgets all that was compiled."""
    project.mkdir()
    shutil.copy(REPO / "manifests/sme2.lock", project / "m.lock")
    toy = runpy.run_path(FILES / "executorch/exir/_serialize/toy.py")
    (project / "model.pte").write_bytes(toy["pte"]("format-one;3", delegated=False))
    experiment = {"preset": NATIVE, "target": "container", "runs": 1, "cmake": {"EXECUTORCH_BUILD_XNNPACK": "OFF"}}
    manifest = {"source": str(upstream.url), "models": {"toy": "model.pte"}, "experiments": {"host": experiment}}
    (project / "m.yaml").write_text(json.dumps(manifest))
    results = workflows.matrix(project / "m.yaml", revisions=[upstream.first], out=project / "warm")
    if results.exit_status:
        sys.exit(f"the stand-in did not pass: {results.cells[0].reason}")
    with open_store(places.home()) as store:
        shutil.rmtree(store.folder / "ccache")
        return next(record.declared["image"] for record in store.records() if record.kind == "runner")


def main():
    # The engine is the usual one, with the images that it has. The store is new.
    with connect(places.home()) as engine, tempfile.TemporaryDirectory(dir=places.home()) as scratch, listeners.shown():
        os.environ |= {"DOCKER_HOST": engine.address.url, "ORCHESTRATOR_HOME": f"{scratch}/home"}
        upstream, start, planted = generate(Path(scratch))
        image = prepare(upstream, project := Path(scratch, "project"))
        taken = {
            "orchestrator bisect": with_ours(start, project),
            "git bisect run": with_git(upstream, start, image, project),
        }
    rows = [[name, str(first == planted), str(builds), f"{took:.0f}"] for name, (first, builds, took) in taken.items()]
    print(*columns([["", "right", "builds", "seconds"], *rows], "<>>>"), sep="\n")
    (_, builds, ours), (_, _, theirs) = taken.values()
    print(f"{theirs / ours:.1f} times less time. git does not test the ends.")
    is_right = all(first == planted for first, _, _ in taken.values())
    return 0 if is_right and builds <= MOST_BUILDS and theirs / ours >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(clean_build(*sys.argv[1:]) if sys.argv[1:] else main())
