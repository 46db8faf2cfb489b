"""The shape of the package: its layers, its public surface and what `--help` loads."""

import ast
import dataclasses
import inspect
import subprocess
import sys

from orchestrator import results, workflows
from orchestrator.results import bisection
from tests.support import REPO

LAYERS = [
    "__main__", "cli", "workflows", "report", "steps", "targets", "devices", "bisection", "analysis", "graph",
    "sources", "pins", "imaging", "store", "engine", "manifest", "formats", "results", "costs", "files", "ownership",
    "places", "digests", "cancellation", "progress", "errors", "urls", "__init__", "__version__",
]  # fmt: skip


def imports():
    """Each part of the package, with each module that one of its files imports."""
    for path in (REPO / "orchestrator").rglob("*.py"):
        part = path.relative_to(REPO / "orchestrator").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


def test_imports_point_down_the_layers():
    ours = {(part, name[1]) for part, name in imports() if name[0] == "orchestrator" and "guest" not in (part, name[1])}
    assert len(ours) > 40
    assert [(part, other) for part, other in ours if LAYERS.index(other) < LAYERS.index(part)] == []


def test_guest_and_host_never_import_each_other_and_only_the_guest_imports_torch():
    crossing = [
        name for part, name in imports() if name[0] == "orchestrator" and (part == "guest") != (name[1] == "guest")
    ]
    assert crossing == []
    assert {part for part, name in imports() if name[0] in ("torch", "torchao", "executorch")} == {"guest"}


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "orchestrator", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matrix" in done.stdout and "click" in loaded
    assert loaded.isdisjoint({"docker", "pydantic", "numpy", "requests", "rich", "jinja2"})


def test_the_public_functions_keep_their_arguments():
    common = {"manifest", "only", "revisions"}
    promised = {
        "matrix": {"out", "jobs", "locked", "offline"},
        "build": {"out", "jobs", "locked", "offline"},
        "render": {"out", "locked", "offline"},
        "lock": {"update", "locked", "offline"},
        "compat": {"out", "jobs", "locked", "offline"},
        "debug": {"out", "jobs", "locked", "offline"},
        "verify": {"out", "jobs", "locked", "offline", "cache"},
        "create_bundle": {"file", "pair", "locked", "offline", "cache"},
        "push_images": {"registry", "locked", "cache"},
        "plan": {"locked"},
        "explain": {"locked"},
    }
    assert set(workflows.__all__) == {
        *promised,
        "load_bundle",
        "pull_images",
        "analyze",
        "bisect",
        "merge",
        "mlia",
        "pins",
    }
    asked = {"manifest", "good", "bad", "releases", "metric", "run", "skip", "only", "out", "jobs", "locked", "offline"}
    assert asked <= set(inspect.signature(workflows.bisect).parameters)
    assert {"path", "candidate", "etrecord", "out"} <= set(inspect.signature(workflows.analyze).parameters)
    for name, arguments in promised.items():
        assert common | arguments <= set(inspect.signature(getattr(workflows, name)).parameters), name


def test_every_field_of_the_results_is_in_the_manual():
    manual = (REPO / "docs/results.md").read_text()
    kinds = (results.CellResult, results.Cost, results.Operator, results.Comparison, results.StepResult)
    assert [f.name for kind in kinds for f in dataclasses.fields(kind) if f"`{f.name}`" not in manual] == []


def test_every_field_of_a_bisect_is_in_the_manual():
    manual = (REPO / "docs/bisect.md").read_text()
    kinds = (bisection.Bisection, bisection.Tested, bisection.Crossing, bisection.Pairing)
    assert [f.name for kind in kinds for f in dataclasses.fields(kind) if f"`{f.name}`" not in manual] == []
