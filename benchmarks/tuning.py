"""The time of `tune`, as a share of the time to try each module in turn. Exits 1 if it misses the goal.

The baseline is one `matrix` whose exports each keep another module in fp32. Both sides take one step at a time, start
with the images and the runner, and must find the same module.
"""

import json
import shutil
import tempfile
import time
import uuid
from pathlib import Path

from orchestrator import places
from tests.support import NATIVE, REPO, Project

GOAL = 0.1
LAYERS, FRAGILE = 36, "20"  # As in deep.py, which imports torch.
MODEL = {
    "source": "deep.py:build",
    "evaluation": "deep.py:evaluation",
    "metric": "deep.py:cosine",
    "min_score": 0.997,
}


def write(project, exports):
    host = {"preset": NATIVE, "target": "container", "runs": 1, "warmup": 0}
    manifest = {"revisions": "v1.5.1", "models": {"deep": MODEL}, "exports": exports, "experiments": {"host": host}}
    project.write("m.yaml", json.dumps(manifest))
    # A new comment makes every step that reads the model miss the cache.
    project.write("deep.py", f"{(REPO / 'benchmarks/deep.py').read_text()}# {uuid.uuid4()}\n")


def timed(project, *arguments, status):
    started = time.monotonic()
    document = project.json(*arguments, "m.yaml", "--jobs", 1, status=status)
    return time.monotonic() - started, document


def main():
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch, "project"), places.home())
        shutil.copy(REPO / "manifests/sme2.lock", project.folder / "m.lock")
        write(project, {"fp32": {"backend": "xnnpack"}})
        project.json("matrix", "m.yaml")

        write(project, {"fp32": {"backend": "xnnpack"}})
        ours, tuned = timed(project, "tune", "--minimize", "size", status=0)
        assert [layer["name"] for layer in tuned["in_float"]] == [FRAGILE], tuned["best"]["export"]

        dynamic = {"backend": "xnnpack", "precision": "int8-dynamic"}
        write(project, {f"keep-{index}": dynamic | {"modules": {str(index): "fp32"}} for index in range(LAYERS)})
        baseline, results = timed(project, "matrix", status=1)
        assert [cell["export"] for cell in results["cells"] if cell["status"] == "passed"] == [f"keep-{FRAGILE}"]
    print(
        f"tune {ours:.1f} s ({len(tuned['tried'])} exports), each module in turn {baseline:.1f} s ({LAYERS} exports): "
        f"{ours / baseline:.2f}, against {GOAL}"
    )
    return int(ours / baseline > GOAL)


if __name__ == "__main__":
    raise SystemExit(main())
