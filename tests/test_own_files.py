"""No command replaces or removes a file that it did not write, and none takes another run's files for its own."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import files
from orchestrator.errors import InputError
from orchestrator.evaluate import output_folders, result_files

REVISION = "v1.5.1-3b6068392324"
CELL = f"{REVISION}/out_net/runs/qemu/fp32_arm_t1"
RESULTS = json.dumps({"version": 1, "cells": [], "comparisons": [], "steps": [], "directory": "/elsewhere"})


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def opened(folder, command="matrix"):
    return output_folders.made(folder, folder, output_folders.NAMES[command])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("matrix", name) for name in (*result_files.RESULT_FILES, "gate-baseline.json", "images", "junit.xml/inner")),
        *((command, f"{command}.json") for command in ("compat", "debug", "verify", "bisect")),
        *(("bisect", name) for name in ("plot.svg", "bug-report.md", "bisect.lock")),
        ("mlia", "mlia.log"),
    ],
)
def test_a_folder_is_refused_if_the_user_has_a_file_of_a_name_that_the_command_writes(tmp_path, command, name):
    write(tmp_path, {name: '{"version": 1}'})
    with pytest.raises(InputError, match="did not write") as refused:
        opened(tmp_path, command)
    assert refused.value.at.file == tmp_path / name.partition("/")[0]
    assert (tmp_path / name).read_text() == '{"version": 1}' and len(list(tmp_path.iterdir())) == 1
    assert opened(tmp_path, "render") == tmp_path


def test_our_files_are_replaced_in_a_moved_folder_until_the_user_edits_a_report(tmp_path):
    first = opened(tmp_path / "first")
    for name in ("summary.md", f"{CELL}/export.log"):
        files.write_text(first / name, "ours")
    moved = opened(first.rename(tmp_path / "moved"))
    for name in ("summary.md", f"{CELL}/export.log"):
        files.write_text(moved / name, "ours again")
    write(moved, {"summary.md": "ours again, with my notes"})
    with pytest.raises(InputError, match=r"summary\.md"):
        opened(moved)


def test_a_link_in_the_place_of_a_report_is_the_users(tmp_path):
    (tmp_path / "report.html").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"report\.html"):
        opened(tmp_path)


def test_deep_in_our_folders_the_users_files_are_neither_removed_nor_replaced(tmp_path):
    cell = opened(tmp_path) / CELL
    for name in ("output-0.bin", "model-explorer-0/page"):
        files.write_text(cell / name, "ours")
    write(cell, {"output-1.bin": "mine", "model-explorer-0/notes": "mine"})
    result_files.clear_cell(opened(tmp_path) / CELL)
    with pytest.raises(InputError, match=r"output-1\.bin"):
        files.write_text(cell / "output-1.bin", "ours")
    left = {path.relative_to(cell).as_posix(): path.read_text() for path in cell.rglob("*") if path.is_file()}
    assert left == {"output-1.bin": "mine", "model-explorer-0/notes": "mine"}
    write(cell, {"metric.log": "mine"})
    with pytest.raises(InputError, match=r"metric\.log"):
        result_files.clear_cell(cell)


def test_a_lock_beside_the_output_is_no_business_of_the_ledger(tmp_path):
    write(tmp_path, {"m.lock": "old"})
    for name in ("summary.md", "m.lock"):
        files.write_text(opened(tmp_path) / name, "new")
    assert "m.lock" not in (tmp_path / files.LEDGER).read_text()


@pytest.mark.parametrize("mark", [{files.MARK: ""}, {}])
def test_a_folder_from_before_the_ledger_is_ours_by_what_it_holds(tmp_path, mark):
    ours = ("summary.md", f"{CELL}/etdump.json", f"{REVISION}/runners/arm/lib/a.so", "images/base-1.intoto.json")
    write(tmp_path / "run", {**mark, "results.json": RESULTS, **dict.fromkeys(ours, "urn:orchestrator:")})
    for name in ours:
        files.write_text(opened(tmp_path / "run") / name, "new")
    write(tmp_path / "built", {**mark, "summary.md": "mine", f"{REVISION}/runners/arm/executor_runner": ""})
    with pytest.raises(InputError, match=r"summary\.md"):
        opened(tmp_path / "built")


@pytest.fixture
def copy(sme2, new_project):
    project = new_project("copy")
    shutil.copytree(sme2.folder / "models", project.folder / "models")
    shutil.copy(sme2.folder / "sme2.yaml", project.folder / "m.yaml")
    return project


def test_all_that_a_matrix_writes_is_in_its_ledger(sme2):
    folder = opened(Path(sme2.first.document["directory"]))
    written = [path for top in (REVISION, "images") for path in (folder / top).rglob("*") if path.is_file()]
    assert len(written) > 20 and not [*filter(files.is_foreign, written)]


def test_matrix_and_analyze_refuse_before_any_work_and_lose_nothing(sme2, copy):
    mine = dict.fromkeys(("summary.md", "results.csv", "report.html"), "mine")
    write(copy.folder / "docs", mine)
    for command in (("matrix", "m.yaml"), ("analyze", sme2.first.document["directory"])):
        assert "docs/report.html" in copy.json(*command, "--out", "docs", status=2)["error"]["message"]
        assert {path.name: path.read_text() for path in copy.folder.glob("docs/*")} == mine


def test_analyze_leaves_out_the_cells_of_an_earlier_run(copy):
    earlier = copy.matrix("--only", "*/cnn/fp32/sme2-on/*").passed("cnn")
    (latest,) = copy.matrix("--only", "*/cnn/int8/sme2-on/*").cells
    found = copy.json("analyze", "out/m")
    assert [cell["id"] for cell in found["cells"]] == [latest]
    assert [cell["trace"] for cell in found["left_out"]] == [f"{earlier['directory']}/etdump.etdp"]
    assert len(copy.json("analyze", earlier["directory"])["cells"]) == 1


@pytest.mark.long
def test_render_keeps_the_users_package_and_refuses_to_replace_their_dockerfile(copy):
    only = ("--only", "*/cnn/fp32/sme2-on/*", "--out", "images")
    write(copy.folder / "images", {"base/debs/my.deb": "mine", "torch/Dockerfile": "mine"})
    assert "torch/Dockerfile" in copy.json("render", "m.yaml", *only, status=2)["error"]["message"]
    assert not (copy.folder / "images/base/Dockerfile").exists()
    (copy.folder / "images/torch/Dockerfile").unlink()
    assert "my.deb is not in the lock" in copy.run("render", "m.yaml", *only).stderr
    assert (copy.folder / "images/base/debs/my.deb").read_text() == "mine"
