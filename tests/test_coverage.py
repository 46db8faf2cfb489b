"""A gate on scores and on coverage, and what `--save-baseline` keeps. The results are written out here."""

import dataclasses
import json
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from orchestrator import workflows
from orchestrator.bisection import options, questions
from orchestrator.bisection.questions import Question
from orchestrator.ci import gating, results_file, sharding
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InputError
from orchestrator.evaluate import result_files
from orchestrator.plan.selection import select
from orchestrator.report import junit, markdown, page, summary
from orchestrator.results import Results
from orchestrator.results.exports import CheckedCase, Score
from orchestrator.results.gate import Scope
from orchestrator.store import address
from tests.sample_results import cell
from tests.test_gates import at, counted, gated, moved, saved, verdicts

QEMU = {"preset": "linux-arm64", "target": "qemu"}
CASE = CheckedCase(name="", method="forward", is_sample=True, max_error=0, fault=None)


def scored(value, minimum=None, name="accuracy", **facts):
    return counted(score=Score(name=name, value=value, eager=0.98, samples=8, minimum=minimum), **facts)


def raised(tolerance, **facts):
    return counted(check="weak", raised_tolerance=tolerance, **facts)


def failed(passing):
    return dataclasses.replace(passing, status="failed", reason="it is off", cost=None)


class TestScores:
    @pytest.mark.parametrize(
        ("before", "after", "verdict"),
        [
            (0.97, 0.03, "regressed"),
            (0.97, 0, "regressed"),
            (1, 0.99, "held"),
            (1, 0.989, "regressed"),
            (0.5, 0.9, "improved"),
            (-10, -10.05, "held"),
            (-10, -11, "regressed"),
            (-10, -9, "improved"),
            (0, -0.1, "regressed"),
            (0, 0, "held"),
            (-1e-13, -9e-13, "held"),
        ],
    )
    def test_one_may_fall_by_a_hundredth_of_its_magnitude(self, before, after, verdict):
        assert verdicts(scored(before), scored(after))["score"].verdict == verdict

    def test_the_manifest_sets_the_threshold(self, project):
        for typed, expected in (("50%", {}), ("off", {}), ("1%", {"score": "regressed"})):
            limits = gating.thresholds(select(manifest(project, gate={"score": typed})).manifest)
            assert moved(scored(0.9), scored(0.5), score=limits["on"].score) == expected

    def test_a_fall_is_told_as_one(self, tmp_path):
        results = gated(tmp_path, [scored(-10)], [scored(-12)])
        assert "score fell from -10 to -12 (-20.0%, where -1% is allowed)" in junit.render(results)


class TestACellThatIsCheckedLess:
    @pytest.mark.parametrize(
        ("before", "after", "reason"),
        [
            (counted(), counted(check="none", max_error=None), "no longer checked"),
            (counted(check="weak"), counted(check="none", max_error=None), "no longer checked"),
            (counted(), counted(check="weak"), "is weak now"),
            (counted(), raised(0.5), "raised to 0.5"),
            (raised(0.2), raised(0.5), "raised to 0.5"),
            (scored(0.9), counted(), "accuracy is no longer computed"),
            (scored(0.9), scored(0.9, name="other"), "accuracy is no longer computed"),
            (scored(0.9, 0.8), scored(0.9, 0), "lowered from 0.8 to 0"),
            (scored(0.9, 0), scored(0.9), "`min_score` of 0 was removed"),
            (counted(cases=(CASE,) * 8), counted(), "cases fell from 8 to 1"),
            (counted(), dataclasses.replace(counted(), cost=None), "its cost is no longer known"),
            (counted(), cell("net", "on", "skipped", reason="no phone"), "skipped now (no phone)"),
            (failed(counted()), cell("net", "on", "skipped", reason="no phone"), "skipped now"),
        ],
    )
    def test_it_regresses(self, tmp_path, before, after, reason):
        (check,) = gated(tmp_path, [before], [after]).gate.regressions
        assert check.metric == "coverage" and reason in check.reason

    @pytest.mark.parametrize(
        ("before", "after"),
        [
            (raised(0.5), raised(0.5)),
            (raised(0.5), raised(0.2)),
            (counted(check="none", max_error=None), raised(0.5)),
            (counted(), scored(0.9, 0.8)),
            (scored(0.9, 0.5), scored(0.9, 0.8)),
        ],
    )
    def test_one_that_is_checked_no_less_passes(self, tmp_path, before, after):
        assert gated(tmp_path, [before], [after]).gate.passed

    @pytest.mark.parametrize(
        ("before", "after"),
        [
            (counted(), raised(0.9, pte=501)),
            (scored(0.5, 0.8), scored(0.5, 0.4, pte=501)),
            (counted(), counted(check="none", max_error=None, pte=501)),
            (cell("net", "on", "failed"), counted(check="none", max_error=None)),
            (counted(), counted()),
        ],
    )
    def test_a_failure_that_was_only_let_through_is_no_improvement(self, before, after):
        assert "improved" not in moved(failed(before), after).values()

    def test_a_failure_that_was_fixed_is_one(self):
        assert moved(failed(counted()), counted(pte=501)) == {"outcome": "improved"}


class TestResultsThatHaveNoCheckField:
    def old(self, folder, *cells):
        path = saved(folder, *cells) / "results.json"
        document = json.loads(path.read_text())
        for written in document["cells"]:
            for key in ("check", "weaknesses", "raised_tolerance"):
                del written[key]
        path.write_text(json.dumps(document))
        return results_file.read(path).cells

    def test_a_cell_with_an_error_was_checked(self, tmp_path):
        checked, unchecked = self.old(tmp_path, counted(), counted(model="b", max_error=None))
        assert (checked.check, unchecked.check) == ("weak", "none")

    def test_only_what_is_surely_lost_regresses(self, tmp_path):
        (before,) = self.old(tmp_path, counted())
        assert moved(before, counted()) == moved(before, raised(0.5)) == {}
        assert moved(before, counted(check="none", max_error=None))["coverage"] == "regressed"


def manifest(project, models="ab", revisions=("main",), **more):
    document = {
        "revisions": revisions,
        "models": dict.fromkeys(models, "net.py:build"),
        "exports": {"fp32": {"backend": "xnnpack"}},
        "experiments": {"on": QEMU},
    }
    return project.manifest(json.dumps(document | more))


@pytest.fixture
def run(project, tmp_path):
    """Two shards of a selection, as `matrix` would leave them, and their merge."""

    def merged(models="ab", *, listed=("main",), only=(), revisions=(), cost=1000, more=None, **options):
        whole = select(manifest(project, models, listed, **more or {}), only, revisions)
        for index in (1, 2):
            part = sharding.part(whole, f"{index}/2", only)
            folder = tmp_path / "shards" / str(index)
            folder.mkdir(parents=True, exist_ok=True)
            cells = []
            for name in part.selection.cells:
                (own := folder / "r" / name.id).mkdir(parents=True, exist_ok=True)
                made = counted(cost, name.model)
                cells.append(dataclasses.replace(made, **vars(name), id=name.id, directory=str(own)))
            results = Results(cells=(*cells,), comparisons=(), steps=(), directory=str(folder), shard=part.record(()))
            (folder / result_files.RESULTS).write_text(json.dumps(results.to_json()))
        return workflows.merge(tmp_path / "shards", out=tmp_path / "all", cache=tmp_path / "cache", **options)

    return merged


def short(name):
    return name.removesuffix("/fp32/on/t1")


class TestACellThatIsGone:
    @pytest.mark.parametrize(
        ("then", "now", "gone"),
        [
            ({}, {"models": "a"}, ["main/b"]),
            ({}, {"models": "c"}, ["main/a", "main/b"]),
            ({}, {"only": ["*/a/*"]}, []),
            ({}, {"models": "a", "only": ["*/a/*"]}, []),
            ({}, {"models": "a", "only": ["*/fp32/*"]}, ["main/b"]),
            ({}, {"listed": ["next"]}, []),
            ({}, {"models": "a", "listed": ["next"], "only": ["next/*"]}, ["main/b"]),
            ({}, {"revisions": ["pr/7"]}, []),
            ({}, {"models": "a", "revisions": ["pr/7"]}, ["main/b"]),
            ({"listed": ["main", "next"]}, {}, ["next/a", "next/b"]),
            ({"listed": ["main", "next"]}, {"listed": ["main", "next"], "revisions": ["main"]}, []),
            ({"listed": ["main", "next"]}, {"listed": ["main", "next"], "only": ["main/*"]}, []),
            ({}, {"models": "a", "more": {"gate": {"waive_coverage": "*/b/*"}}}, []),
            ({}, {"models": "a", "more": {"gate": {"waive_coverage": "*/a/*"}}}, ["main/b"]),
        ],
    )
    def test_it_regresses_unless_it_was_left_out_or_waived(self, run, tmp_path, then, now, gone):
        run(**then, save_baseline=tmp_path / "good.json")
        results = run(**now, baseline=tmp_path / "good.json", allow_no_baseline=True)
        assert [(short(check.cell), check.metric) for check in results.gate.regressions] == [
            (name, "coverage") for name in gone
        ]
        assert results.exit_status == bool(gone)

    def test_an_experiment_that_is_kept_to_another_revision_was_left_out(self, run, tmp_path):
        more = {"experiments": {"on": QEMU, "pinned": QEMU | {"revisions": ["main"]}}}
        run(more=more, save_baseline=tmp_path / "good.json")
        assert run(more=more, revisions=["pr/7"], baseline=tmp_path / "good.json").gate.passed

    def test_shards_that_are_gated_apart_tell_of_it_once(self, project, tmp_path):
        skipped = [at("v1.5.1", cell(name, "on", "skipped")) for name in "ab"]
        good = saved(tmp_path / "good", *skipped, counted(model="c"))
        path = manifest(project, revisions="v1.5.1", experiments={"on": QEMU | {"target": "none"}})
        shards = [
            workflows.matrix(path, shard=f"{index}/2", out=tmp_path / str(index), baseline=good, allow_no_baseline=True)
            for index in (1, 2)
        ]
        assert [shard.exit_status for shard in shards] == [1, 0]
        merged = workflows.merge([shard.directory for shard in shards], out=tmp_path / "all")
        assert [short(check.cell) for check in merged.gate.regressions] == ["v1.5.1/c"]

    def test_every_report_names_it(self, tmp_path):
        results = gated(tmp_path, [counted(), counted(model="b")], [counted()])
        terminal = "\n".join(text for text, _ in summary.lines(results))
        failure = ElementTree.fromstring(junit.render(results)).find(".//failure").text
        for text in (terminal, failure, markdown.brief(results), markdown.render(results), page.render(results)):
            assert "v1.5.1/b/fp32/on/t1: the manifest no longer has this cell" in text


def test_a_regression_does_not_pass_by_being_run_again(run, tmp_path):
    run()
    assert run(cost=2000, baseline=tmp_path / "all").exit_status == 1
    with pytest.raises(InputError, match="would accept its regression"):
        run(cost=2000, baseline=tmp_path / "all")
    assert run(cost=2000, baseline=tmp_path / "all" / gating.COPY).exit_status == 1


class TestSaving:
    @pytest.fixture(params=["file", "cache"])
    def name(self, request, tmp_path):
        return tmp_path / "good.json" if request.param == "file" else "cache:good"

    @pytest.mark.parametrize(
        ("now", "expected"),
        [
            ({"only": ["*/a/*"]}, {"main/a": 900, "main/b": 1000}),
            ({"models": "a", "only": ["*/fp32/*"]}, {"main/a": 900}),
            ({"models": "a"}, {"main/a": 900}),
            ({"only": ["*/a/*"], "revisions": ["next"]}, {"next/a": 900, "main/b": 1000}),
            ({"revisions": ["next"]}, {"next/a": 900, "next/b": 900}),
            ({"listed": ["main", "next"], "only": ["next/a/*"]}, {"next/a": 900, "main/a": 1000, "main/b": 1000}),
        ],
    )
    def test_what_was_left_out_stays(self, run, tmp_path, name, now, expected):
        run(save_baseline=name)
        results = run(**now, cost=900, save_baseline=name)
        kept = results_file.parse(BaselineLocation.named(name, address.parse(tmp_path / "cache")).read(), tmp_path)
        assert {short(cell.id): cell.cost.median for cell in kept.cells} == expected
        assert {cell.cost.median for cell in results_file.read(results.directory).cells} == {900}

    @pytest.mark.parametrize("target", ["all", "all/results.json", "all/summary.md"])
    def test_the_runs_own_files_cannot_keep_it(self, run, tmp_path, target):
        with pytest.raises(InputError, match=r"cannot keep a baseline|other than results"):
            run(save_baseline=tmp_path / target)

    def test_the_cache_keeps_what_a_gate_needs_and_no_samples_name(self, tmp_path):
        before = scored(0.9, 0.8, cases=(dataclasses.replace(CASE, name="patient-7.npy"),) * 2)
        shelf = BaselineLocation.named("cache:good", address.parse(tmp_path / "cache"))
        shelf.keep_if_good(Results(cells=(before,), comparisons=(), steps=(), directory="."), Scope())
        assert b"patient" not in shelf.read()
        (kept,) = results_file.parse(shelf.read(), tmp_path).cells
        assert verdicts(kept, scored(0.5)) == verdicts(before, scored(0.5))

    def test_a_link_is_followed(self, run, tmp_path):
        (link := tmp_path / "link.json").symlink_to("good.json")
        run(save_baseline=link)
        assert link.is_symlink() and len(results_file.read(tmp_path / "good.json").cells) == 2


class TestBisecting:
    def settle(self, project, tmp_path, before, after):
        then = saved(tmp_path / "then", *(at("main", made, "a" * 40) for made in before))
        now = saved(tmp_path / "now", *(at("main", made, "b" * 40) for made in after))
        return options.resolve(
            options.Given(project.manifest(), None, None, None, ()), now, then, None, False, (), None
        )

    def test_it_follows_a_score_and_passes_over_lost_coverage(self, project, tmp_path):
        before, after = [scored(0.9), counted(model="b")], [scored(0.2, cost=2000), raised(0.5, model="b")]
        assert self.settle(project, tmp_path, before, after)[3:] == ("score", ["*/net/fp32/on/t1"])

    def test_a_revision_is_judged_by_its_score_even_if_that_fails_it(self):
        model = SimpleNamespace(program=SimpleNamespace(main=SimpleNamespace(operators=(), delegates=())))
        question = Question.asked("score", None)
        cells = (scored(0.9), failed(scored(0)), counted())
        assert [questions.of_cell(question, made, model).value for made in cells] == [0.9, 0, None]

    def test_lost_coverage_alone_is_no_commits_doing(self, project, tmp_path):
        with pytest.raises(InputError, match=r"lost coverage cannot be bisected: .* raised to 0\.5"):
            self.settle(project, tmp_path, [counted()], [raised(0.5)])
