"""What the reports say of modules: the answer, the terminal's table, what moved, the trace, and the source text."""

import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import workflows
from orchestrator.analysis import comparison, modules, movement, regressions
from orchestrator.bisection.bisector import module_changes
from orchestrator.bisection.questions import Reading
from orchestrator.ci import baselines, results_file
from orchestrator.evaluate import result_files
from orchestrator.report import answer, bisection, junit, margins, markdown, page, perfetto, summary
from orchestrator.results import Results
from orchestrator.results.bisection import Bisection
from orchestrator.results.exports import Score, Stored, StoredTensor
from orchestrator.results.gate import Gate, Shard, Thresholds
from tests import sample_modules, sample_results
from tests.sample_modules import SOURCE, cell, layer, row
from tests.sample_results import SME2


@pytest.fixture
def results(tmp_path):
    return sample_modules.attributed(tmp_path)


def only(*cells, **more):
    return Results(cells=cells, comparisons=(), steps=(), directory=".", **more)


def terminal(results):
    return "\n".join(" ".join(line.split()) for line, _ in summary.lines(results))


def moved(before, after):
    return [(each.module, each.before, each.after) for each in movement.moved(before, after)]


def test_the_answer_names_the_commit_the_cost_the_accuracy_and_three_hints(results):
    for text in (page.render(results), markdown.render(results), markdown.brief(results).partition("<details>")[0]):
        opening = text.partition("<nav")[0].partition("## Comparisons")[0]
        for said in (
            "commit c0ffee000000 of your repository, with uncommitted changes",
            "takes 3,000 emulated instructions per inference. That is 2.60x fewer instructions than off.",
            "by at most 1.0e-06. Its size is 52 kB.",
            *("Hint 1", "Hint 2", "Hint 3"),
        ):
            assert said in opening
        assert "Hint 4" not in opening and "Of a baseline" not in opening


@pytest.mark.parametrize(
    ("statuses", "said", "tone"),
    [
        (["passed", "passed", "skipped"], "Both cells that ran passed. 1 was skipped.", "passed"),
        (["passed", "failed", "error"], "Of 3 cells, 1 passed, 1 failed and 1 met an error.", "failed"),
        (["skipped"], "No cell ran. 1 was skipped.", "failed"),
    ],
)
def test_the_verdict_counts_every_cell(statuses, said, tone):
    results = only(*(sample_results.cell("net", str(at), status) for at, status in enumerate(statuses)))
    assert (answer.verdict(results), answer.tone(results)) == (said, tone)


def test_a_timing_speaks_for_its_model_and_a_metric_for_its_accuracy():
    score = Score(name="accuracy", value=0.91, eager=0.93, samples=200)
    timed = cell("phone", layer(0), unit="ms", kind="measured", score=score, device=sample_results.PHONE)
    assert list(answer.sentences(only(sample_results.cell("net", "bad", "failed"), cell("qemu", layer(0)), timed))) == [
        "net as fp32 with phone takes 800.000 measured ms per inference on Pixel 11. "
        "The largest part, 50%, is in module blocks.0.fc1 (linear) at net.py:12. "
        "Its accuracy is 0.91 on 200 samples, and the PyTorch model's is 0.93."
    ]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([row("Add", 900, modules.TOP, "aten::add", 11)], "90%, is in the top module (add) at net.py:11."),
        ([row("Add", 25, "head")], "80%, is in the overhead between operators."),
    ],
)
def test_the_answer_calls_only_a_module_a_module(rows, said):
    (sentence,) = answer.sentences(only(cell("on", rows)))
    assert f"The largest part, {said}" in sentence


def test_advice_that_two_exports_get_is_given_once():
    hint = sample_modules.hint
    fp32 = cell("a", layer(0), hints=(hint("It copies twice.", 0.3), hint("It pads.", 0.1)))
    int8 = cell("b", layer(0), hints=(hint("It copies once.", 0.2),))
    assert [each.hint.share for each in answer.best_hints(only(fp32, int8))] == [0.3, 0.1]


def test_an_export_shows_what_holds_its_bytes_and_whether_to_ship_it(results):
    table = StoredTensor(name="embedding.weight", precision="fp32", shape=(100, 100), size=40_000)
    stored = Stored(by_precision={"int8": 10_000, "fp32": 41_000, "int64": 8}, tensors=(table,))
    shipped = dataclasses.replace(results.cells[1], stored=stored, recommended=True)
    exports = " ".join(page.render(only(shipped)).partition('id="matrix"')[2].partition("</section>")[0].split())
    assert "Weights: 41 kB fp32, 10 kB int8. The largest is embedding.weight, at 40 kB." in exports
    assert "the one to ship" in exports


def test_a_cell_that_failed_after_its_run_gives_no_hint(results):
    over_budget = dataclasses.replace(results.cells[1], status="failed", reason="over its budget", cost=None)
    assert "Hint 1" not in page.render(only(over_budget)) + terminal(only(over_budget))


def test_the_terminal_shows_the_top_modules_what_moved_and_the_hints(results):
    text = terminal(results)
    assert f"blocks.*.fc1 (linear) 6,400 1,600 4.00x fewer net.py:12 {SME2}\nblocks.*.fc2 (linear) 800 800" in text
    assert "Modules that moved, in emulated instructions: blocks.*.fc1 (linear) -4,800.\n" in text
    assert "20% of net as fp32 with on, in module place1 at net.py:11\nHint 1" in text
    assert "blocks.*.fc1 (linear) 1,600 53% net.py:12" in terminal(only(results.cells[1]))


def test_without_modules_many_small_rows_of_one_kind_outrank_a_larger_one():
    rows = {"GELU (NC) #1": 40} | {f"Copy (NC, X32) #{number}": 10 for number in range(6)}
    off, on = (sample_results.costed("net", name, rows, "instructions", "emulated") for name in ("off", "on"))
    results = dataclasses.replace(only(off, on), comparisons=(sample_results.compared(off, on, (1, 1)),))
    assert "copy (6 rows) 60 60 1.00x\ngelu 40 40" in terminal(results)
    assert "The costliest kind of operator is copy, at 60% in 6 rows." in page.render(results)


@given(st.lists(st.tuples(*[st.integers(50, 500)] * 3), min_size=1, max_size=8), st.data())
def test_one_heavier_layer_is_named_and_no_other(costs, data):
    at = data.draw(st.integers(0, len(costs) - 1))
    layers = [layer(number, *own) for number, own in enumerate(costs)]
    attention, fc1, fc2 = costs[at]
    heavier = [*layers[:at], layer(at, attention, fc1 * 3, fc2), *layers[at + 1 :]]
    assert moved(cell("a", *layers), cell("b", *heavier)) == [(f"blocks.{at}.fc1", fc1, fc1 * 3)]


def test_repeats_are_one_row_only_if_they_move_together():
    before = cell("a", *map(layer, range(3)))
    assert moved(before, cell("b", *(layer(n, fc1=500) for n in range(3)))) == [("blocks.*.fc1", 1200, 1500)]
    apart = cell("b", layer(0, fc1=700), layer(1, fc1=200), layer(2))
    assert moved(before, apart) == [("blocks.0.fc1", 400, 700), ("blocks.1.fc1", 400, 200)]


def test_a_module_that_is_new_or_gone_has_one_side():
    before = cell("a", layer(0), [row("Add", 50, "old")])
    after = cell("b", layer(0), [row("Add", 70, "new")])
    assert moved(before, after) == [("new", None, 70), ("old", 50, None)]


def test_noise_other_units_and_cells_without_modules_name_nothing():
    timed = {"unit": "ms", "kind": "measured"}
    slightly = layer(0, fc1=415)
    assert moved(cell("a", layer(0)), cell("b", slightly))
    assert not moved(cell("a", layer(0), **timed), cell("b", slightly, **timed))
    assert not moved(cell("a", layer(0)), cell("b", layer(0, fc1=900), **timed))
    assert not moved(cell("a", [row("Add", 5)]), cell("b", layer(0)))
    same = [cell("a", layer(0), **timed), cell("a", layer(0, fc1=200, fc2=400), **timed)]
    assert moved(*same) and comparison.compare(*same, [{}, {}]).modules == ()


def test_a_gate_says_which_modules_moved_since_a_shared_baseline():
    saved = json.dumps(only(cell("on", layer(0), layer(1))).to_json()).encode()
    (before,) = results_file.parse(baselines.shareable(saved), Path("cache:main")).cells
    after = cell("on", layer(0), layer(1, fc2=600))
    checks = tuple(regressions.checks([after], {after.id: before}, {"on": Thresholds()}))
    results = only(after, gate=Gate(baseline="main", sha256="0", passed=False, checks=checks))
    for text in (terminal(results), page.render(results), markdown.brief(results), junit.render(results)):
        assert "Modules that moved, in emulated instructions: blocks.1.fc2 (linear) +400." in text
    assert answer.verdict(results).endswith("The gate failed, with 1 regression.") and answer.tone(results) == "failed"


def test_a_bisect_names_modules_after_a_checkpoint_and_not_from_timings_taken_apart():
    def reading(rows, **more):
        made = Reading(seen="", modules=movement.own_costs(rows), **more)
        return Reading(**json.loads(json.dumps(dataclasses.asdict(made))))

    (found,) = module_changes(reading(layer(0)), reading(layer(0, fc2=900)), timed_in_turns=False)
    assert (found.module, found.op, found.source, found.change) == ("blocks.0.fc2", "aten::linear", "net.py:13", 700)
    assert module_changes(reading(layer(0)), reading(layer(0, fc2=900), is_timed=True), timed_in_turns=False) == ()
    nothing = {field.name: () for field in dataclasses.fields(Bisection)}
    answered = Bisection(**nothing | {"modules": (found,), "cost_unit": "estimated cycles"})
    assert bisection.changes(answered) == {
        "Modules that moved": [["blocks.0.fc2 (linear) at net.py:13", "200 estimated cycles", "900 estimated cycles"]]
    }


@pytest.mark.parametrize(("unit", "kind", "scale"), [("instructions", "emulated", 1), ("ms", "measured", 1000)])
def test_the_trace_nests_each_row_in_its_modules(unit, kind, scale):
    traced = cell("on", layer(0), layer(1), [row("Add", 0.25, "blocks.0")], unit=unit, kind=kind)
    stack, spent, leaves = [], {}, []
    for event in json.loads(perfetto.render(traced))["traceEvents"]:
        if event["ph"] == "B":
            stack.append(event)
        elif event["ph"] == "E":
            begun = stack.pop()
            if begun["cat"] in ("module", "inference"):
                spent[begun["name"]] = spent.get(begun["name"], 0) + (event["ts"] - begun["ts"]) / scale
            else:
                leaves.append([each["name"] for each in stack[1:]])
    assert stack == [] and spent.pop("inference") == traced.cost.median
    assert spent == {module.name: module.cost for module in traced.modules}
    assert leaves == [modules.lineage(modules.module_of(each)) for each in traced.operators]


def test_a_total_with_no_rows_is_one_slice():
    events = json.loads(perfetto.render(sample_results.costed("net", "on", {}, total=3)))["traceEvents"]
    assert [(event["ph"], event["ts"]) for event in events if "ts" in event] == [("B", 0), ("E", 3000)]


def test_a_merge_never_quotes_the_text_of_an_earlier_one(results, tmp_path):
    shard = tmp_path / "shard"
    inside = shard / f"v1.5.1-{'3b' * 6}"
    inside.mkdir(parents=True)
    sources = (tmp_path / "net.sources").rename(inside / "net.sources")
    pte = dataclasses.replace(results.cells[1].pte, path=str(inside / "net.pte"))
    ran = dataclasses.replace(results.cells[1], pte=pte, directory=str(inside / "on"))
    part = Shard(index=1, count=1, matrix="", total=1, cells=(0,), comparisons=(), thresholds={"on": Thresholds()})
    result_files.save_results(dataclasses.replace(only(ran, shard=part), directory=str(shard)))
    for has_text in (True, False):
        workflows.merge([shard], out=tmp_path / "merged", with_source=True)
        assert ("secret_sauce" in (tmp_path / "merged/report.html").read_text()) == has_text
        sources.unlink(missing_ok=True)


def test_source_text_is_in_no_report_unless_it_is_asked_for(results, tmp_path):
    def holders():
        return {path.name for path in tmp_path.rglob("*.*") if "secret_sauce" in path.read_text()} - {"net.sources"}

    result_files.save_results(results)
    assert holders() == {margins.SCRIPT}
    assert "far_from_any_cost" not in (tmp_path / margins.SCRIPT).read_text()
    result_files.save_results(results, with_source=True)
    assert holders() == {"report.html"}


@pytest.mark.parametrize("content", [None, "", "[1]", '{"net.py": 1}', '{"net.py": "too short"}'])
def test_the_margin_has_its_costs_though_the_text_is_missing_or_damaged(results, tmp_path, content):
    path = tmp_path / f"net{margins.SUFFIX}"
    path.unlink()
    if content is not None:
        path.write_text(content)
    (listing,) = margins.listings(results.cells, margins.read(results.cells))
    assert {line.number: line.costs for line in listing.lines} == {11: [400, 400], 12: [6400, 1600], 13: [900, 900]}


def test_a_side_that_ran_another_text_is_left_out_of_the_margin(results):
    off, on = results.cells
    (listing,) = margins.listings([off, on], {off.id: {"net.py": "\n" + SOURCE}, on.id: {"net.py": SOURCE}})
    assert listing.sides == [on]
    assert [line.number for line in listing.lines] == [4, 9, 10, 11, 12, 13]
