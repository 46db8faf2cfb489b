"""Gates, on results that are written out here: what counts as a regression, where a baseline lies, and what is told."""

import dataclasses
import json
import re
from xml.etree import ElementTree

import pytest

from orchestrator import workflows
from orchestrator.analysis import regressions
from orchestrator.bisection import options
from orchestrator.ci import gating, results_file
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.evaluate import result_files
from orchestrator.plan.selection import select
from orchestrator.report import junit, listeners, markdown, page, summary
from orchestrator.results import Artifact, Footprint, Results, Runner
from orchestrator.results.exports import Arena
from orchestrator.results.gate import Scope, Thresholds
from orchestrator.store import address
from tests.sample_results import FORMULA, PHONE, SCRIPT, cell, costed, varied
from tests.support import MANIFEST

RUNNER = Runner(preset="p", commit="3b" * 20, sha256="cd", size=1000, libraries_size=9000, image="i", path="")


def counted(cost=1000, model="net", pte=500, **facts):
    usual = {"pte": Artifact(path="", sha256=str(pte), size=pte), "runner": RUNNER, "max_error": 1e-3}
    return costed(model, "on", {"add": cost}, "instructions", "emulated", **usual | facts)


def timed(cost, pte=500, **facts):
    return costed("net", "on", {"add": cost}, pte=Artifact(path="", sha256=str(pte), size=500), runner=RUNNER, **facts)


def at(revision, each, commit=None):
    name = each.id.replace(each.revision, revision, 1)
    return dataclasses.replace(each, revision=revision, id=name, commit=commit or each.commit)


def verdicts(before, after, **thresholds):
    found = regressions.checks([after], {after.id: before}, {after.experiment: Thresholds(**thresholds)})
    return {each.metric: each for each in found}


def moved(before, after, **thresholds):
    return {
        name: each.verdict for name, each in verdicts(before, after, **thresholds).items() if each.verdict != "held"
    }


def saved(folder, *cells, **more):
    folder.mkdir(exist_ok=True)
    results = Results(cells=cells, comparisons=(), steps=(), directory=str(folder), **more)
    (folder / "results.json").write_text(json.dumps(results.to_json()))
    return folder


def gated(folder, before, after):
    limits = {each.experiment: Thresholds() for each in after}
    gate = gating.baseline(saved(folder, *before), after, Scope(), None).gate(after, limits)
    return Results(cells=tuple(after), comparisons=(), steps=(), directory=str(folder), gate=gate)


class TestWhatRegresses:
    @pytest.mark.parametrize(
        ("after", "expected"),
        [
            (counted(), {}),
            (counted(1050), {}),
            (counted(1051), {"cost": "regressed"}),
            (counted(800), {"cost": "improved"}),
            (counted(pte=600), {"pte_size": "regressed"}),
            (counted(runner=dataclasses.replace(RUNNER, libraries_size=10_000)), {"runner_size": "regressed"}),
            (counted(max_error=2.1e-3), {"max_error": "regressed"}),
            (counted(max_error=None, check="none"), {"coverage": "regressed", "max_error": "not compared"}),
            (cell("net", "on", "failed"), {"outcome": "regressed"}),
            (cell("net", "on", "error"), {"outcome": "not compared"}),
            (cell("net", "on", "skipped"), {"outcome": "not compared", "coverage": "regressed"}),
            (timed(5, max_error=1e-3), {"cost": "not compared", "coverage": "regressed"}),
        ],
    )
    def test_each_figure_is_held_to_its_own_threshold(self, after, expected):
        assert moved(counted(), after) == expected

    def test_a_threshold_can_be_raised_or_turned_off(self):
        assert moved(counted(), counted(1200), cost=0.25) == {}
        assert "cost" not in verdicts(counted(), counted(9000), cost=None)

    def test_an_error_that_was_zero_may_rise_to_the_floor(self):
        assert moved(counted(max_error=0), counted(max_error=1e-5)) == {}
        assert moved(counted(max_error=0), counted(max_error=2e-5)) == {"max_error": "regressed"}

    def test_firmware_is_held_to_its_flash_and_ram(self):
        def firmware(flash, ram):
            used = Footprint(kind="linked", flash=flash, ram=ram)
            return counted(footprint=used, runner=dataclasses.replace(RUNNER, footprint=used))

        assert moved(firmware(100, 100), firmware(100, 120)) == {"memory": "regressed"}
        assert moved(firmware(100, 100), firmware(120, 100)) == {"runner_size": "regressed"}

    def test_the_symbols_that_a_runner_from_source_keeps_are_not_counted(self):
        def built(size, stripped):
            return counted(runner=dataclasses.replace(RUNNER, route="source", size=size, stripped_size=stripped))

        assert moved(built(1000, 500), built(9000, 500)) == {}
        assert moved(built(1000, 500), built(1000, 600)) == {"runner_size": "regressed"}

    def test_planned_memory_is_that_of_the_largest_method(self):
        def planning(*arenas):
            return counted(arenas=tuple(Arena(method=name, id=1, size=size, largest=()) for name, size in arenas))

        assert moved(planning(("a", 100)), planning(("a", 100), ("b", 90))) == {}
        assert moved(planning(("a", 100)), planning(("a", 60), ("a", 60))) == {"planned_memory": "regressed"}

    def test_results_from_before_libraries_were_counted_are_held_to_the_program_alone(self):
        assert moved(counted(runner=dataclasses.replace(RUNNER, libraries_size=None)), counted()) == {}


class TestTimings:
    @pytest.mark.parametrize("where", [{"device": PHONE}, {"host": "bench"}])
    def test_on_one_device_time_and_memory_regress(self, where):
        before, after = timed(10, peak_memory=100, **where), timed(12, pte=501, peak_memory=120, **where)
        assert moved(before, after) == {"cost": "regressed", "memory": "regressed"}

    @pytest.mark.parametrize(
        ("before", "after", "why"),
        [
            ({"host": "a"}, {"host": "b"}, "measured on a, and this run on b"),
            ({"device": PHONE}, {"device": dataclasses.replace(PHONE, name="twin")}, "this run on twin"),
            ({"device": PHONE}, {"device": dataclasses.replace(PHONE, identity={"soc": "G7"})}, "has changed"),
            ({}, {}, "does not say where"),
        ],
    )
    def test_those_of_different_devices_are_never_compared(self, before, after, why):
        found = verdicts(timed(10, peak_memory=1, **before), timed(99, pte=501, peak_memory=9, **after))
        for check in (found["cost"], found["memory"]):
            assert (check.verdict, check.before, check.after) == ("not compared", None, None) and why in check.reason

    def test_the_same_bytes_cannot_have_become_slower(self):
        check = verdicts(timed(10, host="a"), timed(20, host="a"))["cost"]
        assert check.verdict == "held" and "noise" in check.reason

    def test_a_rise_within_the_spread_of_the_processes_is_not_proven(self):
        after = timed(12, pte=501, host="a")
        after = dataclasses.replace(after, cost=dataclasses.replace(after.cost, process_medians=(7, 9, 12, 15, 20)))
        check = verdicts(timed(10, host="a"), after)["cost"]
        assert check.verdict == "held" and "raise `runs`" in check.reason

    def test_a_single_process_is_no_excuse(self):
        after = timed(100, pte=501, host="a")
        after = dataclasses.replace(after, cost=dataclasses.replace(after.cost, process_medians=(100,)))
        assert moved(timed(10, host="a"), after) == {"cost": "regressed"}


@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        (["a"], ["b"], {"b": "a"}),
        (["a"], ["a", "pr/7"], {"a": "a", "pr/7": "a"}),
        (["a", "b"], ["a", "c"], {"a": "a", "c": "b"}),
        (["a", "b"], ["c"], {}),
    ],
)
def test_a_cell_meets_that_of_another_revision_only_if_there_is_no_doubt_which(then, now, expected):
    found = regressions.counterparts([at(each, counted()) for each in now], [at(each, counted()) for each in then])
    assert {name.removesuffix("/net/fp32/on/t1"): each.revision for name, each in found.items()} == expected


class TestThresholds:
    def test_an_experiments_own_stand_over_the_manifests(self, project):
        text = MANIFEST.replace("target: qemu}", "target: qemu, gate: {cost: 0.5 %, memory: OFF}}", 1)
        found = gating.thresholds(select(project.manifest(text + "gate: {cost: 20%, pte_size: 0%}\n")).manifest)
        assert found["on"] == Thresholds(cost=0.005, memory=None, pte_size=0)
        assert found["off"] == Thresholds(cost=0.2, pte_size=0)

    @pytest.mark.parametrize("gate", ["cost: 5", "cost: 0.05", "cost: -1%", "cost: nan%", "cots: 5%"])
    def test_one_that_could_be_misread_is_refused_with_its_line(self, project, gate):
        with pytest.raises(InputError, match=r"m\.yaml:12: .*(is no threshold|unknown key)"):
            select(project.manifest(f"{MANIFEST}gate:\n  {gate}\n"))


class TestBaselines:
    @pytest.mark.parametrize(
        ("spoil", "said"),
        [
            (lambda text: "", "not valid JSON"),
            (lambda text: text[:200], "not valid JSON"),
            (lambda text: "[]", "not the results of a matrix"),
            (lambda text: text.replace('"version": 1', '"version": 2'), "format 2"),
            (lambda text: text.replace('"median": 1000', '"median": NaN'), "NaN is no figure"),
            (lambda text: text.replace('"median": 1000', '"median": "slow"'), r"cells\.0\.cost\.median"),
            (lambda text: text.replace("net", "other"), "a result for none of these cells"),
            (lambda text: text.replace('"passed"', '"skipped"'), "a result for none of these cells"),
        ],
    )
    def test_one_that_could_not_fail_is_refused_before_any_work(self, project, tmp_path, spoil, said):
        path = saved(tmp_path / "old", counted()) / "results.json"
        path.write_text(spoil(path.read_text()))
        with pytest.raises(InputError, match=said):
            workflows.matrix(project.manifest(), baseline=path, out=tmp_path / "out")
        assert not (tmp_path / "out").exists()

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_one_that_powershell_saved_reads_the_same(self, tmp_path, encoding):
        path = saved(tmp_path, counted()) / "results.json"
        path.write_text(path.read_text() + "\r\n", encoding=encoding)
        assert results_file.read(tmp_path).cells == (counted(),)

    def test_an_absent_one_passes_only_if_that_is_allowed(self, tmp_path):
        with pytest.raises(InputError, match="no such baseline"):
            gating.baseline(tmp_path / "none.json", [counted()], Scope(), None)
        gate = gating.baseline(tmp_path / "none.json", [counted()], Scope(), None, True).gate([counted()], {})
        assert (gate.passed, gate.sha256, gate.checks) == (True, None, ())

    def test_saving_one_never_replaces_another_kind_of_file(self, project):
        with pytest.raises(InputError, match="other than results"):
            workflows.matrix(path := project.manifest(), save_baseline=path)
        assert path.read_text() == MANIFEST

    def test_the_cache_keeps_only_good_results_and_only_if_it_may(self, tmp_path):
        def keep(cost, read_only=False):
            result_files.save_results(results := gated(tmp_path / "out", [counted()], [counted(cost)]))
            shelf = BaselineLocation.named("cache:branch/a feature@2", address.parse(tmp_path / "cache", read_only))
            shelf.keep_if_good(results, Scope())
            return json.loads(shelf.read())["cells"][0]["cost"]["median"]

        assert [keep(1001), keep(2000), keep(1002, read_only=True), keep(1003)] == [1001, 1001, 1001, 1003]

    def test_a_cache_that_is_damaged_or_down_is_not_taken_for_an_empty_one(self, tmp_path):
        result_files.save_results(results := gated(tmp_path / "out", [counted()], [counted()]))
        BaselineLocation.named("cache:main", cache := address.parse(tmp_path / "cache")).keep_if_good(results, Scope())
        (tmp_path / "cache/v1/named/baselines/main").write_bytes(b"rubbish")
        for each in (cache, address.parse(tmp_path / "unmounted", read_only=True)):
            with pytest.raises(InfrastructureError, match="cache:main cannot be read"):
                gating.baseline("cache:main", [counted()], Scope(), each, may_be_absent=True)

    def test_one_that_the_cache_will_not_take_is_an_error(self, tmp_path):
        result_files.save_results(results := gated(tmp_path / "out", [counted()], [counted()]))
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache/v1").touch()
        with pytest.raises(InfrastructureError, match="cache:main was not saved"):
            BaselineLocation.named("cache:main", address.parse(tmp_path / "cache")).keep_if_good(results, Scope())


class TestWhatIsTold:
    def test_every_report_names_the_regression(self, tmp_path):
        results = gated(tmp_path, [counted(), counted(model="b")], [counted(1200), counted(model="b")])
        row = "| v1.5.1/net/fp32/on/t1 | cost | 1,000 emulated instructions | 1,200 emulated instructions | \\+20.0%"
        assert results.exit_status == 1 and markdown.brief(results).startswith("## ExecuTorch: failed")
        assert row in markdown.brief(results) and row in markdown.render(results)
        assert any("+20.0% regressed" in text for text, _ in summary.lines(results))
        assert "cost rose from 1,000" in page.render(results)
        suites = ElementTree.fromstring(junit.render(results))
        assert suites.get("failures") == "1" and "where +5% is allowed" in suites.find(".//failure").text

    def test_the_pull_requests_summary_fits_in_a_comment_and_keeps_names_as_text(self, tmp_path):
        names = [f"{SCRIPT}{FORMULA} @someone {number}" for number in range(400)]
        results = gated(tmp_path, [counted(model=n) for n in names], [counted(2000, model=n) for n in names])
        text = markdown.brief(results)
        assert len(text) < 65_536 and "375 more rows" in text and not re.search(r"(?<!\\)(<script|@someone)", text)

    @pytest.mark.parametrize(
        ("variable", "start", "end"),
        [
            ("GITHUB_ACTIONS", "::group::", "::endgroup::"),
            ("GITLAB_CI", "\x1b[0Ksection_start:", "\x1b[0Ksection_end:"),
        ],
    )
    def test_a_failures_log_is_folded(self, tmp_path, monkeypatch, variable, start, end):
        monkeypatch.setenv(variable, "true")
        opening, log, closing = summary.job_log(varied(tmp_path), listeners.ci_service())
        assert opening.startswith(start) and log.endswith("the last line") and closing.startswith(end)

    def test_a_models_own_output_cannot_command_github(self, tmp_path, monkeypatch):
        monkeypatch.setenv("GITHUB_ACTIONS", "true")
        (log := tmp_path / "log").write_text("::endgroup::\n  ::error::mine\nsee ##[error]mine in aten::add\n")
        results = gated(tmp_path, [counted(model="100%")], [cell("100%", "on", "failed", log=str(log))])
        *_, shown, _, mark = summary.job_log(results, listeners.ci_service())
        assert shown == ": :endgroup::\n  : :error::mine\nsee ## [error]mine in aten::add"
        assert mark == "::error title=Regression::v1.5.1/100%25/fp32/on/t1: it passed, and now fails"


class TestBisectingFromAGate:
    OLD, NEW = "a" * 40, "b" * 40

    @pytest.fixture
    def settle(self, project, tmp_path):
        def call(before, after, metric=None, only=(), commit=self.NEW, revision="main"):
            then = saved(tmp_path / "then", *(at("main", each, self.OLD) for each in before))
            cells = (at(revision, each, commit) for each in after)
            now = saved(tmp_path / "now", *cells, manifest=str(project.manifest()))
            return options.resolve(options.Given(None, None, None, metric, only), now, then, None, False, (), None)[1:]

        return call

    def test_it_is_the_worst_regression_unless_another_is_chosen(self, settle):
        before, after = [counted(), counted(model="[b]")], [counted(1200, pte=900), counted(1100, model="[b]")]
        assert settle(before, after) == (self.OLD, self.NEW, "pte_size", ["*/net/fp32/on/t1"])
        assert settle(before, after, metric="cost")[2:] == ("cost", ["*/net/fp32/on/t1"])
        assert settle(before, after, only=["*b]*"])[2:] == ("cost", ["*/[[]b]/fp32/on/t1"])
        assert settle(before, [after[0], cell("[b]", "on", "failed")])[2:] == (None, ["*/[[]b]/fp32/on/t1"])

    @pytest.mark.parametrize(
        ("revision", "where"),
        [("pr/7", ""), ("owner:fix", "owner:"), ("git@host:fork#fix", "git@host:fork#"), ("/", "/#")],
    )
    def test_a_commit_is_sought_where_its_revision_was(self, settle, revision, where):
        assert settle([counted()], [counted(2000)], revision=revision)[:2] == (self.OLD, where + self.NEW)

    def test_the_baseline_beside_the_results_serves_only_if_it_is_theirs(self, project, tmp_path):
        results = gated(tmp_path / "then", [at("main", counted(), self.OLD)], [at("main", counted(2000), self.NEW)])
        now = saved(tmp_path / "now", *results.cells, gate=results.gate)
        arguments = (options.Given(project.manifest(), None, None, None, ()), now, None, None, False, (), None)
        (now / gating.COPY).write_bytes((tmp_path / "then/results.json").read_bytes())
        assert options.resolve(*arguments).good == self.OLD
        (now / gating.COPY).write_bytes((now / "results.json").read_bytes())
        with pytest.raises(InputError, match="no baseline of these results"):
            options.resolve(*arguments)

    def test_there_is_none_without_a_regression_between_two_commits(self, settle):
        with pytest.raises(InputError, match="no regression to bisect"):
            settle([counted()], [counted()])
        with pytest.raises(InputError, match="no commit of ExecuTorch is at fault"):
            settle([counted()], [counted(2000)], commit=self.OLD)

    @pytest.mark.parametrize(
        ("arguments", "said"),
        [
            ({"good": "a"}, "--bad is missing"),
            ({"good": "a", "from_results": "r"}, "--from gives both ends"),
            ({"baseline": "r"}, "--baseline goes with --from"),
        ],
    )
    def test_options_that_do_not_go_together_are_refused(self, arguments, said):
        with pytest.raises(InputError, match=said):
            workflows.bisect("m.yaml", **arguments)


@pytest.mark.long
def test_a_real_model_made_a_fifth_more_costly_fails_and_the_unchanged_one_passes(sme2, new_project):
    project, one = new_project("gated"), ["--only", "*/cnn/fp32/sme2-off/*", "--baseline", "baseline.json"]
    for name in ("sme2.yaml", "sme2.lock", "models/cnn.py", "models/weights.py", "models/mobilenet_v2.py"):
        project.write(name, (sme2.folder / name).read_bytes())
    project.write("baseline.json", json.dumps(sme2.first.document))
    unchanged = project.matrix(*one, manifest="sme2.yaml")
    assert unchanged.status == 0 and {each["verdict"] for each in unchanged.document["gate"]["checks"]} == {"held"}

    model = project.folder / "models/cnn.py"
    model.write_text(model.read_text().replace("randn(1, 3, 32, 32)", "randn(1, 3, 32, 38)"))
    page = project.write("page.md", "earlier\n")
    done = project.run(
        "matrix", "sme2.yaml", *one, env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(page)}
    )  # fmt: skip
    risen = {
        each.metric: each.after / each.before
        for each in results_file.read(project.folder / "out/sme2").gate.regressions
    }
    assert done.returncode == 1 and risen == pytest.approx({"cost": 1.2, "planned_memory": 1.2}, abs=0.03)
    assert "The gate failed" in done.stdout and page.read_text().startswith("earlier\n## ExecuTorch: failed")
    assert re.fullmatch(
        r"(?s)::group::Steps\n.*done +export.*\n::endgroup::\n::error title=Regression::.*", done.stderr
    )
