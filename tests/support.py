"""Drives the product as a user does: in a folder, from the command line."""

import json
import math
import os
import platform
import subprocess
import sys
import textwrap
import time
from pathlib import Path

REPO = Path(__file__).resolve().parents[1]
MODELS = REPO / "tests/models"
V151 = "3b60683923245cf472b7323426920e15623ba361"
V160 = "4776f71b6f0daa5dfc7d758d5836fc1cc0d40154"

NATIVE = "linux-x86_64" if platform.machine() == "x86_64" else "linux-arm64"

MANIFEST = """\
revisions: [v1.5.1]
models:
  net: net.py:build
exports:
  fp32: {backend: xnnpack}
experiments:
  on: {preset: linux-arm64, target: qemu}
  off: {preset: linux-arm64-sme2-off, target: qemu}
compare:
  - {baseline: off, candidate: on}
"""


class Outcome:
    """A matrix's JSON and exit status."""

    def __init__(self, done):
        assert "Traceback" not in done.stderr, done.stderr
        self.status, self.stderr, self.document = done.returncode, done.stderr, json.loads(done.stdout)
        assert "cells" in self.document, self.document
        self.cells = {cell["id"]: cell for cell in self.document["cells"]}
        self.comparisons, self.steps = self.document["comparisons"], self.document["steps"]

    def cell(self, *parts):
        (found,) = [cell for name, cell in self.cells.items() if set(parts) <= set(name.split("/"))]
        return found

    def passed(self, *parts):
        cell = self.cell(*parts)
        assert cell["status"] == "passed", (cell["reason"], cell["remedy"])
        return cell

    def failed(self, *parts):
        cell = self.cell(*parts)
        assert (cell["status"], cell["cost"]) == ("failed", None), cell
        return cell

    @property
    def ran(self):
        """Without the optional cells whose device is absent."""
        return {name: cell for name, cell in self.cells.items() if cell["status"] != "skipped"}

    @property
    def executed(self):
        return sorted((step["kind"], step["label"]) for step in self.steps if not step["cached"])


class Project:
    def __init__(self, folder, home, **environment):
        self.folder, self.home, self.environment = folder, home, environment
        self.command = [sys.executable, "-m", "orchestrator"]
        folder.mkdir(parents=True)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def manifest(self, text=MANIFEST):
        """For commands that never run the model."""
        self.write("net.py", "def build(): ...\n")
        return self.write("m.yaml", text)

    def start(self, *arguments, env=None, **options):
        environment = os.environ | {"ORCHESTRATOR_HOME": str(self.home)} | self.environment | (env or {})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [*self.command, *map(str, arguments)], cwd=self.folder, env=environment, **pipes | options
        )

    def run(self, *arguments, env=None, input=""):
        process = self.start(*arguments, env=env)
        try:
            output = process.communicate(input, timeout=1200)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def json(self, *arguments, status=0, env=None):
        done = self.run(*arguments, "--json", env=env)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def matrix(self, *arguments, manifest="m.yaml", env=None):
        return Outcome(self.run("matrix", manifest, "--json", *arguments, env=env))


def findings(outcome):
    """What a matrix found, without its paths."""
    fields = ("status", "commit", "max_error", "sme_instructions", "operators")
    cells = {
        name: [*map(cell.get, fields), cell["cost"]["samples"], cell["pte"]["sha256"], cell["runner"]["sha256"]]
        for name, cell in outcome.ran.items()
    }
    return cells, outcome.comparisons


def line_of(comment):
    """As a message names the line of models/foreign.py that ends in this comment."""
    lines = (MODELS / "foreign.py").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}")]
    return f"foreign.py:{number}"


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def fingerprint(folder):
    """Every file's bytes and time, those of .git included."""
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def assert_attributed(cell):
    """At least 95% of the operators' cost has one module and one line, and the modules add up to the cell's cost."""
    rows = [row for row in cell["operators"] if row["category"] != "Overhead"]
    named = [row for row in rows if row["module"] and row["source"]]
    assert sum(row["cost"] for row in named) >= 0.95 * sum(row["cost"] for row in rows), cell["id"]
    total = sum(module["cost"] for module in cell["modules"] if "." not in module["name"])
    assert math.isclose(total, cell["cost"]["median"]), cell["id"]
