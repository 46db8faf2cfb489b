"""Presets, locks and kit configs as people save them. test_manifest.py does the same for manifests."""

import json
import runpy

import pytest

from orchestrator.errors import InputError
from orchestrator.pins import lockfile
from orchestrator.plan.selection import select
from tests.support import MANIFEST, REPO

EDITORS = {
    "with a byte order mark": lambda text: text.encode("utf-8-sig"),
    "in UTF-16": lambda text: text.encode("utf-16"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "with trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
}
PRESET = {"name": "mine", "inherits": ["linux-arm64"], "cacheVariables": {"A": "1"}}
EXPERIMENT = {"name": "on", "runner_path": "cmake-out/mac-arm64/executor_runner", "mode": "timing", "threads": [4]}


def plainly(text):
    return text.encode()


def preset(project, save=plainly, **changes):
    project.write("p.json", save(json.dumps({"version": 6, "configurePresets": [PRESET | changes]}, indent=2)))
    setup, _ = select(project.manifest(MANIFEST.replace("linux-arm64,", "mine,") + "presets: p.json\n")).setups.values()
    return setup.preset.variables


def kit_settings(project, save=plainly, **changes):
    toy = runpy.run_path(REPO / "tests/upstream/executorch/exir/_serialize/toy.py")
    project.write("cnn.pte", toy["pte"]("format-two;3"))
    config = {"model": "cnn.pte", "output_root": "runs", "experiments": [EXPERIMENT | changes]}
    selection = select(project.write("run.json", save(json.dumps(config, indent=2))), revisions=["v1.5.1"])
    return {cell.id: each.settings for cell, each in selection.setups.items()}


def lock(project, save=plainly):
    return lockfile.read(project.write("m.lock", save((REPO / "manifests/sme2.lock").read_text())))


@pytest.mark.parametrize("how", EDITORS)
@pytest.mark.parametrize("read", [preset, kit_settings, lock])
def test_a_file_reads_the_same_whatever_saved_it(project, read, how):
    assert read(project, EDITORS[how]) == read(project)


@pytest.mark.parametrize("read", [preset, kit_settings, lock])
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda text: text.replace("\n  ", "\n\xa0\xa0").encode(), r":[24]: holds U\+00A0 NO-BREAK SPACE"),
        (lambda text: text.replace("\n", "\n\xe9", 1).encode("cp1252"), ":2: not UTF-8 text"),
    ],
    ids=["pasted from a web page", "in Windows-1252"],
)
def test_what_cannot_be_read_is_refused_with_its_line_and_cause(project, read, save, cause):
    with pytest.raises(InputError, match=cause):
        read(project, save)


@pytest.mark.parametrize("value", ["C:\\users", "\N{GRINNING FACE}", "a:\xa0b"])
def test_a_presets_text_is_kept_as_typed(project, value):
    assert preset(project, cacheVariables={"A": value})["A"] == value


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_complaint_names_the_same_line_with_any_line_ending(project, ending):
    project.manifest()
    path = project.write("m.yaml", MANIFEST.replace("  net:", "\tnet:").replace("\n", ending).encode())
    with pytest.raises(InputError, match=r"m\.yaml:3: indented with a tab"):
        select(path)


@pytest.mark.parametrize("typed", [{"inherits": "linux-arm64"}, {"cacheVariables": {"A": 1}}], ids=str)
def test_a_preset_takes_a_value_for_a_list_and_a_number_for_text(project, typed):
    assert preset(project, **typed) == preset(project) and preset(project)["A"] == "1"


@pytest.mark.parametrize("typed", [{"threads": 4}, {"threads": ["4"]}, {"mode": "Timing"}], ids=str)
def test_a_kit_config_takes_a_value_for_a_list_text_for_a_number_and_another_case(project, typed):
    assert kit_settings(project, **typed) == kit_settings(project)
    assert list(kit_settings(project)) == ["v1.5.1/cnn/given/on/t4"]
