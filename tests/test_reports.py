"""results.csv, summary.md and junit.xml, each read back by a parser of its format."""

import csv
import dataclasses
import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator.report import junit, markdown, page, sheets, summary
from orchestrator.report.text import printable
from orchestrator.results import Results
from orchestrator.workflows import saving
from tests import sample_results
from tests.sample_results import FORMULA, NEON, SCRIPT, SME2

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    made = sample_results.varied(tmp_path_factory.mktemp("out"))
    saving.save_results(made)
    return made


def read(results, name):
    return Path(results.directory, name).read_text()


def only(*cells):
    return Results(cells=cells, comparisons=(), steps=(), directory=".")


def test_the_result_files_are_all_that_is_written_beside_the_cells(results):
    assert {each.name for each in os.scandir(results.directory) if each.is_file()} == {*saving.RESULT_FILES, "run.log"}


def test_csv_has_a_row_for_each_cell_with_its_labels_and_its_ratio(results):
    rows = list(csv.DictReader(read(results, "results.csv").splitlines(keepends=True)))
    assert [row["id"] for row in rows] == [cell.id for cell in results.cells]
    expected = {
        "median": "300",
        "unit": "ms",
        "kind": "measured",
        "cached": "False",
        "load": "77.125",
        "baseline": results.cells[0].id,
        "ratio_low": "3.9",
        "ratio_high": "4.8",
        "verdict": "better",
        "device": "Pixel 11",
        "peak_memory": "48000000",
        "sealed": "False",
    }
    assert {name: rows[1][name] for name in expected} == expected
    assert (rows[2]["kind"], rows[2]["cached"], rows[2]["experiment"]) == ("emulated", "True", f"'{FORMULA}")
    assert [row["median"] for row in rows if row["status"] != "passed" or row["mode"] == "xnntrace"] == [""] * 5


def test_junit_has_a_test_for_each_cell_and_the_end_of_a_failures_log(results):
    root = ElementTree.fromstring(read(results, "junit.xml").encode())
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["11", "1", "1", "1"]
    cases = root.findall("testsuite/testcase")
    assert [case.get("name") for case in cases] == [cell.id for cell in results.cells]
    failure = root.find(".//failure").text
    assert "Mend the model." in failure and failure.endswith("the last line") and "the first line" not in failure
    assert root.find(".//error").get("message") == "the link dropped"
    assert "4.33x better (3.90 to 4.80)" in cases[1].findtext("system-out")
    assert "1,000 emulated instructions, cached" in cases[2].findtext("system-out")


def test_markdown_labels_each_figure_and_keeps_a_log_inside_its_fence(results):
    text = read(results, "summary.md")
    for expected in (
        "| 4.33x better (3.90 to 4.80) | measured ms |",
        "emulated instructions, one side cached",
        "| 4,321 | - | - | - | estimated cycles |",
        "not latency",
        "Pixel 11",
    ):
        assert expected in text
    assert f"trace-off/t1 chose {NEON}" in GITHUB.render(text)
    (log,) = [token.content for token in GITHUB.parse(text) if token.type == "fence"]
    assert log.endswith("</pre><b>the last line\n")


def test_the_terminal_shows_timings_devices_and_the_kernels_of_each_side(results):
    text = "\n".join(line for line, _ in summary.lines(results))
    assert re.search(r"net/fp32/on/t1 +77.125 +600.000 +300.000 +315.000 +measured ms +48 MB", text)
    assert "on ran on Pixel 11" in text and f"trace-on/t1 chose 2 kernels\n  {SME2}" in text


def test_a_pair_with_totals_and_no_operators_is_still_compared(tmp_path):
    cells = [sample_results.costed("net", name, {}, total=total) for name, total in (("off", 30), ("on", 10))]
    cells = tuple(dataclasses.replace(cell, directory=str(tmp_path)) for cell in cells)
    pair = sample_results.compared(*cells, (2.9, 3.1))
    results = Results(cells=cells, comparisons=(pair,), steps=(), directory=str(tmp_path))
    saving.save_results(results)
    for name in ("report.html", "summary.md", "junit.xml", "comparison_report.txt"):
        assert "3.00x better" in read(results, name)
    assert any(line.split() == ["total", "30.000", "10.000", "3.00x"] for line, _ in summary.lines(results))


@given(st.text("\\`*_[]()<>|~&$@#:!-+=.,;'\" \t\r\n\x00\x1b\ufffea1é", min_size=1) | st.sampled_from([SCRIPT, FORMULA]))
def test_any_text_stays_text(text):
    results = only(sample_results.cell(text, "x", "failed", reason=text))
    (cell,), shown = results.cells, printable(text)

    assert ElementTree.fromstring(junit.render(results).encode()).find(".//failure").get("message") == shown

    (row,) = csv.DictReader(sheets.matrix(results).splitlines(keepends=True))
    assert row["reason"] in (shown, f"'{shown}") and not row["reason"].lstrip().startswith(tuple("=+-@"))

    lines = [token.children for token in GITHUB.parse(markdown.render(results)) if token.type == "inline"]
    assert {child.type for line in lines for child in line} == {"text", "strong_open", "strong_close"}
    plain = ["".join(child.content for child in line) for line in lines]
    assert printable(cell.id).replace("\n", " ") in plain
    assert shown.replace("\n", " ").strip() in (*plain, "", "-")


@pytest.mark.parametrize("render", [page.render, markdown.render, junit.render, sheets.matrix])
def test_a_report_grows_in_step_with_its_cells(results, render):
    def size(count):
        """Each pair has a model and experiments of its own, which would make a full grid quadratic."""
        cells = [
            dataclasses.replace(cell, id=f"r/m{at:03}/e/{name}/t1", model=f"m{at:03}", experiment=name)
            for at in range(count)
            for cell in results.cells[:2]
            for name in [f"{cell.experiment}{at:03}"]
        ]
        pairs = [sample_results.compared(*cells[at : at + 2], (3.9, 4.8)) for at in range(0, len(cells), 2)]
        return len(render(dataclasses.replace(results, cells=tuple(cells), comparisons=tuple(pairs))))

    assert size(60) - size(40) == pytest.approx(size(40) - size(20), rel=0.02)


def test_a_real_matrix_leaves_the_same_results_in_every_format(sme2):
    out = sme2.folder / "reported"
    cells = sme2.matrix("--out", out, "--only", "*/sme2-o*", manifest="sme2.yaml").cells
    assert json.loads((out / "results.json").read_text())["cells"] == list(cells.values())
    with (out / "results.csv").open() as file:
        medians = {row["id"]: int(row["median"]) for row in csv.DictReader(file)}
    assert medians == {name: cell["cost"]["median"] for name, cell in cells.items()}
    for name in ("report.html", "summary.md", "junit.xml"):
        text = (out / name).read_text()
        assert all(f"{median:,} emulated instructions, cached" in text for median in medians.values()), name
