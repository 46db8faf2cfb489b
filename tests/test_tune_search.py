"""What `tune` decides, on made-up models whose true noise and cost are known; and the export that a matrix picks."""

import dataclasses
import itertools
import random
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis import tradeoffs
from orchestrator.evaluate import output_check
from orchestrator.manifest.schema import ExportSpec
from orchestrator.plan.selection import select
from orchestrator.report import markdown, page, summary, tuning
from orchestrator.results import Artifact, Results
from orchestrator.results.exports import Score
from orchestrator.results.tuning import Tuned
from orchestrator.steps.metric import HalvedScore
from orchestrator.steps.ranking import Effect, Layer, Ranking
from orchestrator.tuning import candidates, verdicts
from orchestrator.tuning.candidates import DYNAMIC, FP16, FP32, INT4, PER_TENSOR, STATIC, Candidate
from orchestrator.tuning.search import Outcome, Search
from orchestrator.tuning.subject import subject
from tests import sample_results

SCHEMES = (FP32, FP16, DYNAMIC, STATIC, PER_TENSOR, *INT4)
# By scheme: bits a weight, noise beside int8-dynamic's, and cost beside fp32's.
TRAITS = {
    "fp32": (32, 0, 1),
    "int8-dynamic": (8.1, 1, 0.6),
    "int8": (8.1, 4, 0.3),
    "int8-per-tensor": (8, 12, 0.3),
    "int4-g32": (4.5, 100, 0.7),
    "int4-g64": (4.25, 120, 0.7),
    "int4-g128": (4.125, 145, 0.7),
}


def layer(name, weights=10_000, noise=1e-5, lacks=()):
    effects = {
        scheme: Effect(noise * factor, int(weights * bits / 8))
        for scheme, (bits, factor, _) in TRAITS.items()
        if scheme not in lacks
    }
    return Layer(key="modules", name=name, work=weights, effects=effects, defaults={name: name for name in effects})


def cosine(noise):
    return (1 + noise) ** -0.5


def searched(layers, min_score, aim="size", off_by=1, metric=cosine, trials=8, breaks=None):
    """The true noise is `off_by` times the estimate. An export that has the precision `breaks` fails."""
    curve = tuple((4.0**-step, metric(4.0**-step)) for step in range(13, -1, -1))
    ranking = Ranking(layers=tuple(layers), curve=curve, eager=metric(0))
    search = Search(ranking=ranking, schemes=SCHEMES, aim=aim, min_score=min_score, trials=trials)
    outcomes = []
    while (candidate := search.next(outcomes)) and len(outcomes) < trials:
        ExportSpec.model_validate({"backend": "xnnpack", **candidate.keys})
        assert candidate not in [outcome.candidate for outcome in outcomes]
        if breaks in candidate.precisions:
            outcomes.append(Outcome(candidate=candidate, verdict="failed"))
            continue
        score = metric(off_by * candidate.noise)
        verdict = "reached" if score >= min_score else "missed"
        cost = sum(one.work * TRAITS[name][2] for one, name in zip(layers, candidate.schemes, strict=True))
        outcomes.append(
            Outcome(candidate=candidate, verdict=verdict, score=score, size=size(layers, candidate), cost=cost)
        )
    return search, outcomes


def size(layers, candidate):
    total = sum(one.effects[name].size for one, name in zip(layers, candidate.schemes, strict=True))
    return 100 + total // (2 if candidate.base == FP16 else 1)


def random_layers(seed, count):
    chance = random.Random(seed)
    return [layer(f"l{index}", int(10 ** chance.uniform(3, 5)), 10 ** chance.uniform(-7, -4)) for index in range(count)]


FRAGILE = [layer(f"l{index}", noise=0.5 if index == 7 else 1e-5) for index in range(20)]


@pytest.mark.parametrize("aim", ["size", "cost"])
@pytest.mark.parametrize("off_by", [0.3, 1, 3])
def test_one_fragile_layer_stays_in_float_alone(aim, off_by):
    search, outcomes = searched(FRAGILE, 0.998, aim, off_by)
    best = search.best(outcomes).candidate
    assert [name for name, precision in best.modules if precision == "fp32"] == ["l7"]
    (kept,) = search.in_float(best)
    assert kept.name == "l7" and "alone would leave an SQNR of" in kept.reason and "needs 24 dB" in kept.reason
    assert best.base == STATIC or aim == "size"


@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from([0.9, 0.99, 0.999, 0.9999]), st.floats(0.4, 4))
def test_the_answer_is_no_larger_than_any_uniform_export_that_reaches_the_score(seed, count, min_score, off_by):
    layers = random_layers(seed, count)
    search, outcomes = searched(layers, min_score, off_by=off_by)
    uniforms = [candidates.uniform(layers, scheme) for scheme in SCHEMES]
    smallest = min(size(layers, found) for found in uniforms if cosine(off_by * found.noise) >= min_score)
    assert search.best(outcomes).size <= smallest


@given(st.integers(0, 999), st.floats(1e-5, 1e-2))
def test_a_mix_keeps_its_limit_and_is_near_the_smallest_that_does(seed, limit):
    layers = random_layers(seed, 5)
    names = ("int4-g32", "int8-dynamic", "fp32")
    every = itertools.product(*([one.effects[name] for name in names] for one in layers))
    least = min(sum(e.size for e in effects) for effects in every if sum(e.noise for e in effects) <= limit)
    made = [
        candidates.mix(layers, base, [other], lambda one, name: one.effects[name].size, limit)
        for base, other in itertools.permutations((INT4[0], DYNAMIC))
    ]
    for found in filter(None, made):
        assert found.noise <= limit and least <= size(layers, found) - 100 <= 1.5 * least


@pytest.mark.parametrize("off_by", [0.02, 1, 50])
def test_a_metric_that_moves_in_steps_and_a_poor_estimate_still_end_near_the_limit(off_by):
    layers = [layer(f"l{index}", noise=1e-5 / off_by * 1.3**index / 30) for index in range(20)]
    search, outcomes = searched(layers, 1, off_by=off_by, metric=lambda noise: 1 if noise < 0.004 else 0.5)
    assert search.best(outcomes).size < 0.8 * size(layers, candidates.uniform(layers, DYNAMIC))


def test_a_precision_that_does_not_export_is_tried_once_alone_and_once_in_a_mix():
    search, outcomes = searched(random_layers(0, 8), 0.99, breaks="int4")
    assert [outcome.verdict for outcome in outcomes].count("failed") in (1, 2)
    assert search.best(outcomes).candidate.base.precision.startswith("int8")


def test_a_score_beyond_the_eager_models_is_shown_by_one_export():
    search, outcomes = searched(FRAGILE, 1.5)
    assert [outcome.candidate.base for outcome in outcomes] == [FP32] and not search.best(outcomes)


def test_the_last_trial_is_a_safe_one_if_none_has_passed():
    search, outcomes = searched(FRAGILE, 0.998, off_by=1e9, trials=3)
    assert len(outcomes) == 3 and search.best(outcomes)


def test_rules_take_out_what_int4_refuses_and_do_not_leak_into_inner_modules():
    layers = [layer("a[0]", noise=1), layer("a[0].inner"), layer("odd", lacks=["int4-g32"])]
    assert candidates.uniform(layers, INT4[0]) is None
    found = candidates.mix(layers, INT4[0], [DYNAMIC], lambda one, name: one.effects[name].size, 0.01)
    assert found.modules == (("a[[]0]", "fp32"), ("odd", "int8-dynamic"), ("a[[]0].inner", "int4"))


@pytest.fixture
def chosen(project):
    project.write("net.py", "def build(): ...\ndef top1(outputs, expected): ...\n")
    manifest = """\
        revisions: [v1.5.1]
        models: {net: {source: net.py:build, metric: net.py:top1, min_score: 0.8}}
        exports:
          a: {backend: xnnpack, weights: external, budgets: {model_size: 500}, tolerance: 0.5}
          b: {backend: xnnpack, weights: external, budgets: {model_size: 500}, precision: int4, group_size: 64}
        experiments: {on: {preset: linux-arm64, target: qemu}}
        """
    return subject(select(project.write("m.yaml", manifest)), None, None)


def ran(first, second, eager=(None, None, None), size=100):
    halves = tuple(
        Score(name="top1", value=v, eager=e, samples=20) for v, e in zip((first, second), eager[1:], strict=True)
    )
    score = HalvedScore(name="top1", value=(first + second) / 2, eager=eager[0], samples=40, halves=halves)
    pte = Artifact(path="", sha256="", size=size)
    return sample_results.costed("net", "on", {"add": 9}, "instructions", "emulated", score=score, pte=pte)


@pytest.mark.parametrize(
    ("cell", "verdict"),
    [
        (ran(0.85, 0.8), "reached"),
        (ran(0.95, 0.75), "not confirmed"),
        (ran(0.75, 0.95), "missed"),
        (ran(0.7, 0.95, eager=(0.85, 0.75, 0.95)), "reached"),  # The first half is harder for the eager model too.
        (ran(0.8, 0.85, eager=(0.85, 0.75, 0.95)), "not confirmed"),
        (ran(0.9, 0.9, size=501), "over budget"),
        (sample_results.cell("net", "on", "failed", reason="no"), "failed"),
    ],
)
def test_an_export_must_reach_the_score_on_each_half(chosen, cell, verdict):
    assert verdicts.judged(chosen, Candidate(base=STATIC), cell)[0].verdict == verdict


def test_the_answer_keeps_the_exports_other_keys_and_reads_back_as_yaml(chosen):
    assert chosen.aim == "size"  # Its cost is an instruction count.
    rules = (("0", "fp32"), ("no", "fp32"), (sample_results.SCRIPT, "fp32"))
    best, _ = verdicts.judged(chosen, Candidate(base=STATIC, modules=rules), ran(0.9, 0.9))
    missed, _ = verdicts.judged(chosen, Candidate(base=STATIC), ran(0.1, 0.2))
    facts = {"minimize": "size", "min_score": 0.8, "notes": (), "steps": (), "directory": ".", "in_float": ()}
    tuned = Tuned(best=best, nearest=None, tried=(missed, best), **facts)
    text = "\n".join(line for line, _ in tuning.lines(tuned))
    kept = {"backend": "xnnpack", "weights": "external", "budgets": {"model_size": 500}}
    assert yaml.safe_load(text.split("\n\n")[1])["exports"]["tuned"] == kept | {
        "precision": "int8",
        "modules": dict(rules),
    }
    points = ElementTree.fromstring(tuning.plot(tuned)).findall("{*}g/{*}circle[@r='4.5']")
    assert float(points[0].get("cy")) > float(points[1].get("cy")) and len(points) == 4

    tuned = Tuned(best=None, nearest=missed, tried=(missed,), **facts)
    lines = [line for line, _ in tuning.lines(tuned)]
    assert tuned.exit_status == 1 and lines[0].startswith("No export") and "top1 0.15, missed" in lines[1]

    large, _ = verdicts.judged(chosen, Candidate(base=FP32), ran(0.9, 0.9, size=501))
    first, _ = next(tuning.lines(Tuned(best=None, nearest=large, tried=(missed, large), **facts)))
    assert first.endswith("reaches a score of 0.8 within its budgets.")


def rival(export, size, cost, score, unit, minimum=0.9):
    kind = "measured" if unit == "ms" else "emulated"
    pte = Artifact(path=export, sha256="", size=size)
    cell = sample_results.costed("net", "on", {"add": cost}, unit, kind, pte=pte, max_error=0.1, sqnr=20)
    cell = dataclasses.replace(cell, export=export, id=cell.id.replace("fp32", export))
    return output_check.scored(cell, Score(name="cosine", value=score, eager=None, samples=9), minimum)


def matrix_reports(cells):
    results = Results(cells=tradeoffs.marked(cells), comparisons=(), steps=(), directory=".")
    return results, [line for line, _ in summary.lines(results)]


@pytest.mark.parametrize(
    ("unit", "fp16_cost", "shipped"), [("instructions", 5, "int8"), ("ms", 5, "fp16"), ("ms", 9.9, "int8")]
)
def test_a_matrix_opens_with_the_export_to_ship(unit, fp16_cost, shipped):
    rows = [("fp32", 400, 20, 1), ("fp16", 200, fp16_cost, 1), ("int8", 100, 10, 0.95), ("int4", 50, 1, 0.3)]
    results, lines = matrix_reports([rival(*row, unit) for row in rows])
    assert [cell.export for cell in results.cells if cell.recommended] == [shipped]
    assert lines[0].startswith(f"Ship {shipped} for v1.5.1/net on on/t1")
    assert all(f"Ship {shipped} for" in text for text in (markdown.render(results)[:400], page.render(results)))
    assert not results.cells[-1].unbeaten and not any("best trade-off" in line for line in lines)


def test_a_matrix_ships_nothing_that_misses_and_chooses_only_with_a_min_score():
    results, lines = matrix_reports([rival("int8", 100, 10, 0.5, "ms"), rival("int4", 50, 1, 0.3, "ms")])
    assert lines[0].startswith("Ship no export") and "int8 has the best cosine 0.5" in lines[0]
    results, lines = matrix_reports([rival(name, 100, 10, 0.5, "ms", minimum=None) for name in ("a", "b")])
    assert [cell.recommended for cell in results.cells] == [None, None] and not lines[0].startswith("Ship")
