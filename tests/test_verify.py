"""`verify`, and where it says that two builds differ."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from orchestrator import places
from orchestrator.commands.verify import SecondBuild
from orchestrator.engine import images
from orchestrator.evaluate.project import open_project
from orchestrator.graph.slots import Slots
from orchestrator.imaging import builder
from orchestrator.imaging.recipes import Recipe
from orchestrator.plan.selection import select
from orchestrator.sharing import differences

DATED = """
import time, torch

def build():
    layer = torch.nn.Linear(4, 2)
    layer.bias.data[1] = time.time()  # In float32 it moves only every two minutes.
    return layer.eval(), (torch.ones(1, 4),)
"""


def places_of(folder, first, second):
    (folder / "first").write_bytes(first)
    (folder / "second").write_bytes(second)
    return differences.places(folder / "first", folder / "second")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("first", "second", "where"),
    [
        (b'{"a": {"b": [1, 2]}}', b'{"a": {"b": [1, 3]}}', ["field a.b[1]: 2 became 3"]),
        (b"same\nMonday\n", b"same\nTuesday\n", ["line 2: Monday became Tuesday"]),
        (b"\0abc", b"\0abd!", ["from byte 3 of 4, which became 5 bytes"]),
        (b"", b"\0", ["from byte 0 of 0, which became 1 bytes"]),
        (b"\x7fELF\2\1 cut", b"\x7fELF\2\1 cup", ["from byte 9 of 10"]),
        (b"same", b"same", []),
    ],
)
def test_a_difference_is_placed_as_closely_as_the_format_allows(tmp_path, first, second, where):
    assert places_of(tmp_path, first, second) == where


def test_a_difference_in_a_runner_or_a_pte_is_placed_in_its_section(sme2, tmp_path):
    cell = sme2.first.cell("cnn", "fp32", "sme2-on")
    runner, program = (Path(cell[each]["path"]).read_bytes() for each in ("runner", "pte"))
    (where,) = places_of(tmp_path, runner, flipped(runner, runner.index(b"GCC: (")))
    assert where.startswith("section .comment: from byte 0 ")
    (where,) = places_of(tmp_path, program, flipped(program, program.index(b"XH00") + 40))
    assert where.startswith("method forward, delegates[0], the data of XnnpackBackend: from byte 44 ")


def test_the_second_export_meets_another_date_by_any_of_pythons_clocks(tmp_path):
    (tmp_path / "sitecustomize.py").symlink_to(places.guest("export/other_time.py"))
    years = "date.today().year, datetime.now().year, datetime.utcnow().year, time.gmtime()[0], int(time.strftime('%Y'))"
    script = f"import time; from datetime import date, datetime; print(min({years}))"
    printed = subprocess.check_output([sys.executable, "-Bc", script], env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert int(printed) > time.gmtime().tm_year


@pytest.mark.long
def test_a_model_that_puts_the_clock_into_its_weights_is_caught_and_its_runner_is_not_blamed(sme2, new_project):
    project = new_project("dated")
    project.manifest()
    project.write("net.py", DATED)
    found = project.json("verify", "m.yaml", "--only", "*/on/*", "--no-images", status=1)
    export, runner = found["steps"]
    assert [(each["kind"], each["reproducible"]) for each in found["steps"]] == [("export", False), ("runner", True)]
    where = {each["file"]: each["where"] for each in export["differences"]}
    assert any("a delegate's weights: from byte" in each for each in where["model.pte"]), where
    assert "model.etrecord" in export["unrepeatable"].keys() - where.keys()
    kept = [path.read_bytes() for path in Path(found["directory"]).glob("differences/export-*/*/model.pte")]
    assert len(set(kept)) == 2 and runner["differences"] == []
    assert json.loads(Path(found["directory"], "verify.json").read_text()) == found


def test_an_image_that_does_not_repeat_is_told_by_its_file(engine, sme2, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    with open_project(select(sme2.folder / "sme2.yaml")) as project:
        base = project.resolver.catalogue.image("base")
        steps = "mkdir /new && echo same > /new/same && { echo built; date +%N; } > /new/stamp"
        text = f"FROM {base.tag} AS stamp\nRUN {steps}\nFROM scratch\nCOPY --from=stamp /new /\n"
        recipe = Recipe("test-stamped", base.architecture, text, (), {}, (base,))
        builder.build(recipe, engine, project.store)
        try:
            found = asyncio.run(SecondBuild(project, Slots(1), tmp_path / "kept").image(recipe))
        finally:
            images.remove(engine, recipe.tag)
    assert not found.reproducible
    assert [(each.file, each.where[0].partition(":")[0]) for each in found.differences] == [("/stamp", "line 2")]


@pytest.mark.long
def test_every_image_pte_and_runner_of_the_shipped_manifest_repeats(sme2):
    steps = sme2.json("verify", "sme2.yaml")["steps"]
    assert all(each["reproducible"] for each in steps)
    assert [each["kind"] for each in steps] == ["image"] * 7 + ["export"] * 4 + ["runner"] * 2
