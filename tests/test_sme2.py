"""The main job: manifests/sme2.yaml, on real ExecuTorch under real emulation."""

import contextlib
import csv
import json
import os
import pty
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import digests
from orchestrator.formats import etdump, pte
from orchestrator.formats.flatbuffer import Damaged
from tests.support import REPO, V151

CASES = [("cnn", "fp32"), ("cnn", "fp16"), ("cnn", "int8"), ("mobilenet_v2", "fp32")]


def table(cell, name):
    with Path(cell["directory"], name).open() as file:
        return list(csv.DictReader(file))


def test_every_cell_passes_a_check_that_means_something(sme2):
    assert (sme2.first.status, len(sme2.first.ran), len(sme2.first.cells)) == (0, 8, 12)
    for cell in sme2.first.ran.values():
        assert (cell["status"], cell["notes"], cell["commit"], cell["torch"]) == ("passed", [], V151, "2.13.0+cpu")
        assert cell["check"] == "full"
        assert 0 < cell["max_error"] < {"fp32": 1e-4, "fp16": 1e-2, "int8": 1e-1}[cell["export"]]
        assert (cell["cost"]["unit"], cell["cost"]["kind"], cell["cost"]["cached"]) == (
            "instructions",
            "emulated",
            False,
        )
        assert cell["delegated_share"] > 0.99


@pytest.mark.parametrize("case", CASES)
def test_the_stored_tensors_explain_the_size_of_each_file(sme2, case):
    """They are counted before XNNPACK folds the norms into the convolutions, so they may come to a little more."""
    cell = sme2.first.cell(*case, "sme2-on")
    assert 0.75 < sum(cell["stored"]["by_precision"].values()) / cell["pte"]["size"] < 1.02


def test_the_committed_lock_was_current(sme2):
    assert (sme2.folder / "sme2.lock").read_text() == (REPO / "manifests/sme2.lock").read_text()


@pytest.mark.parametrize("case", CASES)
def test_sme2_kernels_run_when_it_is_on_and_no_sme_instruction_when_it_is_off(sme2, case):
    on, off = sme2.first.cell(*case, "sme2-on"), sme2.first.cell(*case, "sme2-off")
    assert on["sme_instructions"] > 0 and any(name.endswith("_sme2_mopa") for name in on["kernels"])
    assert off["sme_instructions"] == 0 and not any("_sme" in name for name in off["kernels"])
    assert sum(each["sme_instructions"] or 0 for each in on["operators"]) == on["sme_instructions"]
    assert on["pte"] == off["pte"]
    (comparison,) = [each for each in sme2.first.comparisons if each["candidate"] == on["id"]]
    assert comparison["ratio"] == off["cost"]["median"] / on["cost"]["median"]
    assert (comparison["verdict"], comparison["differences"], comparison["notes"]) == ("better", ["SME2"], [])
    assert {pair["baseline"] == pair["candidate"] for pair in comparison["operators"]} == {True}


@pytest.mark.parametrize(("side", "count"), [("sme2-on", 26_005_136), ("sme2-off", 114_547_628)])
def test_mobilenet_costs_what_an_independent_harness_counted(sme2, side, count):
    assert sme2.first.cell("mobilenet_v2", side)["cost"]["median"] == pytest.approx(count, rel=0.01)


def test_the_output_folder_has_the_kits_layout_and_tables_that_add_up(sme2):
    out = sme2.folder / "out/sme2"
    assert json.loads((out / "results.json").read_text()) == sme2.first.document
    for cell in sme2.first.ran.values():
        folder, model = Path(cell["directory"]), out / f"v1.5.1-{V151[:12]}/out_{cell['model']}"
        assert folder.parent == model / "runs/qemu"
        assert {path.name for path in folder.iterdir()} == {
            *("etdump.etdp", "etdump.json", "executor_runner.log"),
            *("operator_stats.csv", "category_stats.csv", "comparison_report.txt", "perfetto.json"),
        }
        program = Path(cell["pte"]["path"])
        assert (program.parent, digests.of_file(program)) == (model / "artifacts", cell["pte"]["sha256"])
        assert program.with_suffix(".etrecord").is_file()
        for name in ("operator_stats.csv", "category_stats.csv"):
            assert sum(int(row["cost"]) for row in table(cell, name)) == cell["cost"]["median"]
            assert {(row["unit"], row["kind"]) for row in table(cell, name)} == {("instructions", "emulated")}


def test_a_second_run_executes_nothing_and_needs_no_engine_or_network(sme2):
    nowhere = {"DOCKER_HOST": "unix:///nonexistent", "PATH": ""}
    again = sme2.matrix("--offline", "--locked", "--out", "again", manifest="sme2.yaml", env=nowhere)
    assert (again.status, again.executed, again.stderr) == (0, [], "")
    assert {step["key"] for step in again.steps} == {step["key"] for step in sme2.first.steps}
    assert again.comparisons == sme2.first.comparisons
    assert all(cell["cost"]["cached"] for cell in again.ran.values())
    planned = sme2.json("plan", "sme2.yaml", env=nowhere)["cells"]
    assert [cell["id"] for cell in planned if cell["cached"]] == list(again.ran)


def test_a_copy_that_was_edited_in_place_is_written_again(sme2):
    arguments = ("--only", "*/cnn/fp32/sme2-on/*", "--out", "edited-copy")
    pte = Path(sme2.matrix(*arguments, manifest="sme2.yaml").passed("cnn")["pte"]["path"])
    whole = pte.read_bytes()
    for edited in (whole[:-1] + bytes([whole[-1] ^ 1]), whole + b"\0", whole[: 1 << 16]):
        before = pte.stat()
        pte.write_bytes(edited)
        os.utime(pte, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert sme2.matrix(*arguments, manifest="sme2.yaml").executed == []
        assert pte.read_bytes() == whole


def test_moving_the_project_and_renaming_things_executes_nothing(sme2, new_project):
    moved = new_project("ünï code, 'elsewhere'")
    shutil.copytree(sme2.folder / "models", moved.folder / "models")
    text = (sme2.folder / "sme2.yaml").read_text()
    moved.write(
        "m.yaml",
        text.replace("sme2-on", "=$(new) [name]")
        .replace("  int8:", "  small:")
        .replace(": =$(new) [name]}", ": '=$(new) [name]'}"),
    )
    outcome = moved.matrix()
    assert (outcome.status, outcome.executed) == (0, [])
    assert (
        outcome.cell("small", "=$(new) [name]")["cost"]["median"]
        == sme2.first.cell("int8", "sme2-on")["cost"]["median"]
    )


@pytest.mark.long
def test_two_empty_stores_give_the_same_bytes_and_counts(sme2, new_project, tmp_path):
    other = new_project("other", home=tmp_path / "a second home")
    shutil.copytree(REPO / "manifests", other.folder, dirs_exist_ok=True)
    outcome = other.matrix("--only", "*/int8/*", manifest="sme2.yaml")
    assert [kind for kind, _ in outcome.executed] == ["export", "run", "run", "runner", "runner"]
    for name, cell in outcome.cells.items():
        first = sme2.first.cells[name]
        assert (cell["pte"]["sha256"], cell["runner"]["sha256"]) == (first["pte"]["sha256"], first["runner"]["sha256"])
        assert cell["cost"] == first["cost"]


def test_a_pipe_gets_plain_lines_that_label_what_is_emulated_or_cached(sme2):
    text = sme2.run("matrix", "sme2.yaml", "--out", "piped").stdout
    cost = sme2.first.cell("int8", "sme2-on")["cost"]["median"]
    assert "\x1b" not in text
    for expected in ("emulated instructions", f"{cost:,} (cached)", "not latency", "_sme2_mopa", V151):
        assert expected in text


def test_a_terminal_gets_live_progress_and_then_the_table(sme2):
    sme2.write("longer.yaml", (sme2.folder / "sme2.yaml").read_text().replace("qemu}", "qemu, runs: 2}"))
    shutil.copy(sme2.folder / "sme2.lock", sme2.folder / "longer.lock")
    ours, theirs = pty.openpty()
    process = sme2.start(
        "matrix", "longer.yaml", "--only", "*/int8/*", env={"TERM": "xterm"}, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError):  # How a terminal says that the other end closed.
        while data := os.read(ours, 65536):
            screen += data
    assert process.wait() == 0
    assert b"\x1b[?25l" in screen and b"start " not in screen
    assert screen.rindex(b"\x1b[?25h") < screen.index(b"vs sme2-off")


def test_inspect_reads_each_file_that_a_run_leaves(sme2):
    cell = sme2.first.cell("cnn", "fp16", "sme2-on")
    program = sme2.json("inspect", cell["pte"]["path"])
    assert (program["format"], program["backends"], program["commits"]) == ("pte", ["XnnpackBackend"], [V151])
    assert (program["methods"][0]["inputs"], program["methods"][0]["outputs"]) == (
        ["float16[1, 3, 32, 32]"],
        ["float16[1, 10]"],
    )
    trace = sme2.json("inspect", Path(cell["directory"], "etdump.etdp"))
    assert (trace["format"], trace["inferences"]) == ("etdump", 2)
    assert sum(trace["last_inference"].values()) == 1000 * cell["cost"]["median"]
    assert sme2.json("inspect", Path(cell["pte"]["path"]).with_suffix(".etrecord"))["format"] == "etrecord"
    assert "backends: XnnpackBackend" in sme2.run("inspect", cell["pte"]["path"]).stdout


def test_a_short_copy_of_a_pte_is_named_as_such(sme2):
    sme2.write("short.pte", Path(sme2.first.cell("int8", "sme2-on")["pte"]["path"]).read_bytes()[:-1])
    assert "cut short" in sme2.json("inspect", "short.pte", status=2)["error"]["message"]


@pytest.mark.parametrize("reader", [pte, etdump])
def test_the_readers_meet_any_damage_with_an_answer_or_a_refusal(sme2, reader):
    cell = sme2.first.cell("int8", "sme2-on")
    original = Path(cell["pte"]["path"] if reader is pte else f"{cell['directory']}/etdump.etdp").read_bytes()
    refused = []

    @settings(max_examples=300)
    @given(st.dictionaries(st.integers(0, 1500), st.integers(0, 255), min_size=1, max_size=20))
    def damage(changes):
        try:
            reader.parse(bytes(changes.get(at, byte) for at, byte in enumerate(original[:1501])) + original[1501:])
        except Damaged:
            refused.append(changes)

    damage()
    assert 0 < len(refused) < 300
