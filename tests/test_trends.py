"""Series, their steps and their page, and the difference between two runs, on results that are written out."""

import dataclasses
import random
import re

import pytest

from orchestrator import workflows
from orchestrator.history import differences
from orchestrator.report import diff, history
from orchestrator.results import Results
from orchestrator.results.exports import Score
from orchestrator.results.inputs import InputGroup, RunInputs
from tests.histories import folder_project, measured, write_history
from tests.sample_results import PHONE, cell


@pytest.fixture
def shown(tmp_path):
    """The history of these runs, each a list of cells, and their ids."""

    def call(runs):
        manifest = folder_project(tmp_path / "project")
        ids = write_history(tmp_path / "home", manifest, runs)
        return workflows.history(manifest, out=tmp_path / "page"), ids

    return call


def timed(value, program, device=PHONE):
    return measured({"body": value}, "ms", "measured", program=program, device=device)


def costs(found):
    return [series for series in found.series if series.metric == "cost"]


def at(revision, result):
    return dataclasses.replace(result, revision=revision, id=result.id.replace("v1.5.1", revision))


def test_a_count_a_size_and_a_score_step_where_they_move_by_over_one_percent(shown):
    def scored(cost, score):
        return [measured({"body": cost}, score=Score(name="top1", value=score, eager=1, samples=9))]

    found, ids = shown(
        [scored(1000, 0.9), scored(1005, 0.9), [cell("net", "on", "failed")], scored(1200, 0.9), scored(1200, 0.8)]
    )
    steps = {series.metric: [dataclasses.astuple(step) for step in series.steps] for series in found.series}
    assert steps == {"cost": [(ids[3], ids[1], 1005, 1200)], "pte_size": [], "score": [(ids[4], ids[3], 0.9, 0.8)]}
    table = "\n".join(text for text, _ in history.lines(found))
    assert re.search(rf"{ids[3]} .* 1,200 emulated instructions +\* \+19.4%", table) and "not latency" in table


def test_a_timing_steps_where_its_level_moves_and_not_with_noise_or_one_slow_run(shown):
    chance = random.Random(0)
    values = [(10 if number < 120 else 12) * chance.gauss(1, 0.02) for number in range(200)]
    values[50] *= 1.5
    found, ids = shown([[timed(value, f"{number:03x}")] for number, value in enumerate(values)])
    ((step,),) = [series.steps for series in costs(found)]
    assert step.run == ids[120] and step.after / step.before == pytest.approx(1.2, 0.05)
    assert f"{ids[120]}" in (table := "\n".join(text for text, _ in history.lines(found))) and "... 119 runs" in table


def test_the_same_bytes_make_no_step_however_their_time_moves_and_the_next_change_is_not_blamed(shown):
    runs = [(10, "a"), (10, "a"), (10, "a"), (20, "a"), (20, "b"), (20, "b"), (20, "b")]
    found, _ = shown([[timed(*run)] for run in runs])
    assert [series.steps for series in costs(found)] == [()]


def test_timings_of_different_devices_are_never_one_line(shown):
    updated = dataclasses.replace(PHONE, identity={"soc": "G6", "build": "2"})
    runs = [[timed(10, "a")], [timed(30, "b", updated)], [timed(10, "c")]]
    runs += [[dataclasses.replace(timed(value, "d", None), host=host)] for value, host in ((5, "one"), (50, "two"))]
    found, _ = shown(runs)
    assert [(series.values, series.steps) for series in costs(found)] == [
        (values, ()) for values in ((10, 10), (30,), (5,), (50,))
    ]
    assert [len(series.values) for series in found.series if series.metric == "pte_size"] == [5]


def test_a_line_goes_on_to_the_next_revision_but_two_that_run_side_by_side_stay_apart(shown):
    old, new, main = (at(name, measured({"body": cost})) for name, cost in (("v1.4.1", 9), ("v1.5.1", 8), ("main", 7)))
    found, _ = shown([[old], [new], [main], [new], [main]])
    assert {series.cell.split("/")[0]: series.values for series in costs(found)} == {
        "v1.5.1": (9, 8, 8),
        "main": (7, 7),
    }


def results(*cells, **groups):
    """`groups` gives the inputs of each cell, by its model."""
    listed = [group for own in groups.values() for group in own]
    places = {one.id: tuple(map(listed.index, groups[one.model])) for one in cells if groups}
    inputs = RunInputs(groups=tuple(listed), cells=places) if groups else None
    return Results(cells=cells, comparisons=(), steps=(), directory="", inputs=inputs)


def files(partial=False, **values):
    return InputGroup(kind="file", values={f"{name}.py": value for name, value in values.items()}, partial=partial)


def changed(found):
    return [(change.kind, change.input, change.before, change.after) for change in found.inputs]


def test_a_diff_names_the_inputs_and_for_each_cell_the_figures_and_the_modules():
    same = measured({"a": 5}, model="same")
    pins = [InputGroup(kind="pin", values={"timm": version}) for version in ("1.0", "1.1")]
    before = results(measured({"stem": 100, "head": 50}), same, net=[files(net="1", old="2"), pins[0]], same=[pins[0]])
    slower = dataclasses.replace(at("v1.6.0", measured({"stem": 100, "head": 200})), commit="47" * 20)
    found = differences.between(before, results(slower, same, net=[files(net="3"), pins[1]], same=[pins[0]]))
    assert changed(found) == [
        ("file", "net.py", "1", "3"),
        ("file", "old.py", "2", None),
        ("revision", "ExecuTorch", "v1.5.1 (3b3b3b3b3b3b)", "v1.6.0 (474747474747)"),
        ("pin", "timm", "1.0", "1.1"),
    ]
    assert {change.cells for change in found.inputs} == {(slower.id,)}
    (change,) = found.cells
    assert [dataclasses.astuple(figure) for figure in change.figures] == [("cost", 150, 300, "emulated instructions")]
    assert [(moved.module, moved.change) for moved in change.modules] == [("head", 150)]
    assert re.search(r"(?s)\+100.0%, worse.*head \(linear\) +\+150", "\n".join(text for text, _ in diff.lines(found)))


def test_what_only_one_run_selected_or_had_yet_to_read_is_no_change():
    net = measured({"a": 5})
    before = results(net, measured({"a": 5}, model="b"), net=[files(net="1", layers="2")], b=[files(b="3")])
    broken = cell("net", "on", "failed", reason="SyntaxError")
    found = differences.between(before, results(broken, net=[files(partial=True, net="4")]))
    assert changed(found) == [("file", "net.py", "1", "4")]
    assert [(one.before, one.after, one.notes) for one in found.cells] == [
        ("passed", "failed", ("SyntaxError",)),
        ("passed", None, ()),
    ]


def test_a_diff_takes_neither_noise_nor_another_device_for_a_change():
    assert differences.between(results(timed(10, "a")), results(timed(13, "a"))).cells == ()
    assert differences.between(results(timed(10, "a")), results(timed(13, "b"))).cells[0].modules[0].module == "body"
    found = differences.between(results(timed(10, "a")), results(timed(30, "b", dataclasses.replace(PHONE, name="B"))))
    assert found.cells == () and [change.kind for change in found.inputs] == ["device"]
    assert "did not record them" in found.notes[0] and "measured on Pixel 11" in found.notes[1]
