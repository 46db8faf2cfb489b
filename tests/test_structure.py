"""The shape of the package: its layers, its public surface, what `--help` loads, and the manual that describes it."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from orchestrator import results, workflows
from orchestrator.cli import cli
from orchestrator.manifest.schema import ExperimentSpec, ExportSpec, json_schema
from orchestrator.manifest.schema.fields import effects
from orchestrator.targets import TARGETS
from tests.support import REPO


def test_imports_point_down_the_layers_and_form_no_circle():
    """The contracts are in pyproject.toml."""
    done = subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=REPO, capture_output=True, text=True
    )
    assert done.returncode == 0 and "4 kept" in done.stdout, done.stdout


def test_every_key_of_an_export_and_an_experiment_says_what_it_changes():
    for section in (ExportSpec(backend="xnnpack"), ExperimentSpec(target="qemu")):
        assert effects(section).keys() == type(section).model_fields.keys()

    class Forgetful(ExperimentSpec):
        new_key: bool = False

    with pytest.raises(TypeError, match="new_key does not say"):
        effects(Forgetful(target="qemu"))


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
        "tune": {"min_score", "minimize", "trials", "out", "jobs", "locked", "offline"},
        "verify": {"out", "jobs", "locked", "offline", "cache"},
        "create_bundle": {"file", "pair", "locked", "offline", "cache"},
        "push_images": {"registry", "locked", "cache"},
        "ship": {"out", "key", "jobs", "locked", "offline", "cache"},
        "plan": {"locked"},
        "explain": {"locked"},
    }
    assert set(workflows.__all__) == {
        *promised,
        "load_bundle",
        "pull_images",
        "analyze",
        "bisect",
        "check",
        "diff",
        "history",
        "merge",
        "mlia",
        "pins",
    }
    asked = {"manifest", "good", "bad", "releases", "metric", "run", "skip", "only", "out", "jobs", "locked", "offline"}
    assert asked <= set(inspect.signature(workflows.bisect).parameters)
    assert {"path", "candidate", "etrecord", "out"} <= set(inspect.signature(workflows.analyze).parameters)
    for name, arguments in promised.items():
        assert common | arguments <= set(inspect.signature(getattr(workflows, name)).parameters), name


def section(page, heading):
    """The text under a second-level heading."""
    return (REPO / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_every_field_of_the_results_is_in_the_json_reference():
    reference = (REPO / "docs/json.md").read_text() + section("manifest.md", "Gates and budgets")
    names = [module.name for module in pkgutil.iter_modules(results.__path__, "orchestrator.results.")]
    modules = [results, *map(importlib.import_module, names)]
    kinds = {kind for module in modules for kind in vars(module).values() if dataclasses.is_dataclass(kind)}
    fields = {field.name for kind in kinds for field in dataclasses.fields(kind)}
    assert {"median", "suspects", "reproducible"} <= fields
    assert {name for name in fields if f"`{name}`" not in reference} == set()


def test_every_manifest_key_and_target_is_in_its_section_of_the_manifest_reference():
    schema = json_schema()
    keys = {name: set(definition["properties"]) for name, definition in schema["$defs"].items()}
    expected = {
        "Top level": set(schema["properties"]) | keys.pop("CompareSpec"),
        "Models": keys.pop("ModelSpec") | keys.pop("WeightsSpec") | keys.pop("DimensionSpec"),
        "Exports": keys.pop("ExportSpec"),
        "Experiments": keys.pop("ExperimentSpec") | keys.pop("ProgramSpec"),
        "Targets": keys.pop("TargetSpec") | set(TARGETS),
        "Gates and budgets": keys.pop("GateSpec") | keys.pop("ManifestGateSpec") | keys.pop("Budgets"),
        "Pins": keys.pop("Pins"),
    }
    assert keys == {}
    for heading, names in expected.items():
        assert names - set(re.findall(r"`([\w-]+)[`:]", section("manifest.md", heading))) == set(), heading


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_the_command_reference_has_every_command_and_flag_and_no_other():
    table = (REPO / "docs/commands.md").read_text().partition("\n## ")[0]
    usages = [usage for cell in re.findall(r"(?m)^\| (`.*?`) \| ", table) for usage in cell.split("`")[1::2]]
    shared = set(re.findall(r"--\w[\w-]*", section("commands.md", "Shared options")))
    documented = set()
    every_flag = set()
    for name, command in commands(cli):
        own = [usage for usage in usages if f"{usage} ".startswith(f"{name} ")]
        listed = set(re.findall(r"--\w[\w-]*", " ".join(own)))
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts if "--" in flag}
        assert own and listed <= flags <= listed | shared, name
        documented.update(own)
        every_flag |= flags
    assert documented == set(usages) and shared <= every_flag


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_resolves():
    links = [
        (page, link)
        for page in (*REPO.glob("*.md"), *REPO.glob("docs/*.md"))
        for link in re.findall(r"\]\((?!https://)(.*?)\)", prose(page))
    ]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert links and broken == []
