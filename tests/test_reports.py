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

from orchestrator.analysis import tradeoffs
from orchestrator.evaluate import result_files
from orchestrator.report import junit, listings, margins, markdown, page, sheets, summary
from orchestrator.report.text import printable
from orchestrator.results import Artifact, Results
from orchestrator.results.bisection import Compatibility, Pairing
from orchestrator.results.exports import Score
from tests import sample_results
from tests.sample_results import FORMULA, NEON, SCRIPT, SME2

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    made = sample_results.varied(tmp_path_factory.mktemp("out"))
    result_files.save_results(made)
    return made


def read(results, name):
    return Path(results.directory, name).read_text()


def only(*cells):
    return Results(cells=cells, comparisons=(), steps=(), directory=".")


def test_the_result_files_are_all_that_is_written_beside_the_cells(results):
    assert {each.name for each in os.scandir(results.directory) if each.is_file()} == {
        *result_files.RESULT_FILES,
        "run.log",
    } - {margins.SCRIPT}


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
    assert "4.33x faster (3.90 to 4.80)" in cases[1].findtext("system-out")
    assert "1,000 emulated instructions, cached" in cases[2].findtext("system-out")


def test_markdown_labels_each_figure_and_keeps_a_log_inside_its_fence(results):
    text = read(results, "summary.md")
    for expected in (
        "| 4.33x faster (3.90 to 4.80) | measured ms |",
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
    result_files.save_results(results)
    for name in ("report.html", "summary.md", "junit.xml", "comparison_report.txt"):
        assert "3.00x faster" in read(results, name)
    assert any(line.split() == ["total", "30.000", "10.000", "3.00x", "faster"] for line, _ in summary.lines(results))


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


def every_report(tmp_path, cells, comparisons=()):
    cells = tuple(dataclasses.replace(cell, directory=str(tmp_path)) for cell in cells)
    results = Results(cells=tradeoffs.marked(cells), comparisons=comparisons, steps=(), directory=str(tmp_path))
    result_files.save_results(results)
    texts = {path.name: path.read_text() for path in tmp_path.iterdir() if path.suffix != ".json"}
    return texts | {"terminal": "\n".join(line for line, _ in summary.lines(results))}


@pytest.mark.parametrize(
    ("unit", "kind", "after", "interval", "said"),
    [
        ("instructions", "emulated", 100, (18.2, 18.2), "18.2x fewer instructions"),
        ("instructions", "emulated", 3640, (0.4, 0.625), "2.00x more instructions (1.60 to 2.50)"),
        ("instructions", "emulated", 1820, (1, 1), "about as many instructions"),
        ("cycles", "estimated", 910, (2, 2), "2.00x fewer cycles"),
        ("ms", "measured", 3640, (0.4, 0.625), "2.00x slower (1.60 to 2.50)"),
        ("ms", "measured", 910, None, "inconclusive: 2.00x faster"),
    ],
)
def test_a_ratio_says_what_was_counted_and_only_time_is_speed(tmp_path, unit, kind, after, interval, said):
    cells = [sample_results.costed("net", name, {"add": n}, unit, kind) for name, n in (("off", 1820), ("on", after))]
    texts = every_report(tmp_path, cells, (sample_results.compared(*cells, interval),))
    assert len(texts) == 7
    for name, text in texts.items():
        assert said in text, name
        assert not re.search(r"\dx (better|worse)" if unit == "ms" else r"\dx (better|worse|faster|slower)", text), name


@pytest.mark.parametrize(("unit", "kind"), [("instructions", "emulated"), ("ms", "measured")])
def test_precisions_are_not_ranked_by_counts_without_saying_so(tmp_path, unit, kind):
    facts = {"pte": Artifact(path="", sha256="", size=1), "max_error": 0}
    fp32, int8 = (sample_results.costed("net", "on", {"add": cost}, unit, kind, **facts) for cost in (20, 10))
    int8 = dataclasses.replace(int8, export="int8", id=int8.id.replace("fp32", "int8"))
    pair = dataclasses.replace(sample_results.compared(fp32, int8, (2, 2)), differences=("precision",))
    texts = every_report(tmp_path, [fp32, int8], (pair,))
    assert f"size, error and {kind} {unit}" in texts.pop("results.csv")
    for name, text in texts.items():
        assert ("do not say which precision is faster" in text) == (unit == "instructions"), name
    for name in ("terminal", "report.html"):
        assert ("best trade-off, by emulated instructions" in texts[name]) == (unit == "instructions")


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"check": "none"}, "unchecked"),
        ({"check": "weak"}, "weak check"),
        ({"check": "weak", "raised_tolerance": 0.5}, "weak check, tolerance 0.5"),
    ],
)
def test_less_than_a_full_check_shows_on_the_cell_in_every_report(tmp_path, facts, said):
    cell = sample_results.cell("net", "on", weaknesses=("Here is why.",), **facts)
    texts = every_report(tmp_path, [cell])
    assert re.search(rf"{cell.id} +passed, {said} \[1\]", texts["terminal"]) and "[1] Here is why." in texts["terminal"]
    assert [colour for line, colour in summary.table([cell], ()) if cell.id in line] == ["yellow"]
    assert f"| {cell.id} | passed, {said} |" in texts["summary.md"] and "Here is why." in texts["summary.md"]
    unfolded = texts["pull-request.md"].partition("<details>")[0]
    assert "passed, but 1 cell had no full check" in unfolded and f"{cell.id} passed, {said}" in unfolded
    assert f">passed, {said}<" in texts["report.html"] and not re.search(r'class="[^"]*passed', texts["report.html"])
    assert ElementTree.fromstring(texts["junit.xml"]).find(".//testcase").get("classname") == f"net ({said})"
    (row,) = csv.DictReader(texts["results.csv"].splitlines())
    assert (row["status"], row["check"], row["weaknesses"]) == ("passed", cell.check, "Here is why.")
    assert row["raised_tolerance"] == str(cell.raised_tolerance or "")
    assert said in compat_grid(cell) and "Here is why." in compat_grid(cell)


def compat_grid(cell):
    pairing = Pairing(cell="net", exported_by="a", run_by="a", mismatch=False, result=cell)
    return "\n".join(
        line for line, _ in listings.of_compat(Compatibility(pairings=(pairing,), steps=(), directory="."))
    )


@pytest.mark.parametrize("status", ["passed", "failed"])
def test_a_lone_exports_metric_is_in_every_report(tmp_path, status):
    score = Score(name="detections", value=0.025, eager=1, samples=4, minimum=0.01)
    cell = sample_results.cell("net", "on", status, score=score)
    texts = every_report(tmp_path, [cell]) | {"compat": compat_grid(cell)}
    (row,) = csv.DictReader(texts.pop("results.csv").splitlines())
    assert [row[key] for key in ("metric", "score", "eager_score", "min_score")] == ["detections", "0.025", "1", "0.01"]
    for name, text in texts.items():
        assert "detections 0.025 (eager 1, minimum 0.01)" in text, name


def test_a_weakness_that_is_a_note_too_is_told_once():
    cell = sample_results.cell("net", "on", check="weak", weaknesses=("Why.",), notes=("Why.",))
    assert markdown.render(only(cell)).count("Why.") == 1
