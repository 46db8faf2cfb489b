"""Compares cells with a baseline's: figures that got worse, cells that are gone, and checks that are weaker.

It compares only like with like, and says what it left out.
"""

from __future__ import annotations

import dataclasses
import fnmatch
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from orchestrator.analysis import comparison, movement
from orchestrator.analysis.metrics import METRICS, Figure
from orchestrator.results import CellResult
from orchestrator.results.gate import Check, Gated, Scope, Standing, Thresholds

# Saved baselines carry this as their only mark of such a cell, so it is stored data: do not reword it.
UNRECORDED = "An earlier version checked its outputs, and did not record how strong the check was."


class Named(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def revision(self) -> str: ...


def without_revision(cell: Named) -> str:
    return cell.id.removeprefix(f"{cell.revision}/")


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in globs)


def has_result(cell: CellResult) -> bool:
    return cell.status in ("passed", "failed")


def left_out(baseline: Sequence[CellResult], scope: Scope) -> list[CellResult]:
    """The baseline's cells that `--only` or `--revision` kept out of the run."""
    known = {cell.revision for cell in baseline}
    new_revisions = [revision for revision in scope.revisions if revision not in known]
    declared = set(scope.declared)

    def is_left_out(cell: CellResult) -> bool:
        names = [cell.id]
        if cell.revision not in scope.revisions:
            if without_revision(cell) in declared:
                return True
            # A glob may name the revision that has taken this one's place.
            names += [f"{revision}/{without_revision(cell)}" for revision in new_revisions]
        return bool(scope.only) and not any(matches(name, scope.only) for name in names)

    return [cell for cell in baseline if is_left_out(cell)]


def gone(baseline: Sequence[CellResult], met: Iterable[CellResult], scope: Scope) -> list[CellResult]:
    """The baseline's results that the run should have had a cell for. It has one for each of `met`."""
    excused = {cell.id for cell in (*met, *left_out(baseline, scope))}
    return [cell for cell in baseline if has_result(cell) and cell.id not in excused]


def weakenings(before: CellResult, after: CellResult) -> Iterator[str]:
    """Each way in which a cell that passes now had less to prove than in the baseline."""
    if after.check == "none" and before.check != "none":
        yield "its outputs are no longer checked"
        return
    if _is_looser(before, after):
        assert after.raised_tolerance is not None
        yield f"its `tolerance` was raised to {after.raised_tolerance:g}"
    elif (before.check, after.check) == ("full", "weak"):
        yield "its output check was full, and is weak now"
    if (count := max(len(after.cases), 1)) < len(before.cases):
        yield f"its checked cases fell from {len(before.cases):,} to {count:,}"
    old, new = before.score, after.score
    if old and new and old.name == new.name and old.minimum is not None:
        if new.minimum is None:
            yield f"its `min_score` of {old.minimum:g} was removed"
        elif new.minimum < old.minimum:
            yield f"its `min_score` was lowered from {old.minimum:g} to {new.minimum:g}"


def _is_looser(before: CellResult, after: CellResult) -> bool:
    """False where the baseline does not tell what its tolerance was."""
    if after.raised_tolerance is None or before.check == "none" or UNRECORDED in before.weaknesses:
        return False
    return after.raised_tolerance > (before.raised_tolerance or 0)


def upgraded(cell: CellResult) -> CellResult:
    """A cell of results that were written before `check` existed. It was checked if it has an error."""
    if cell.max_error is None:
        return cell
    return dataclasses.replace(cell, check="weak", weaknesses=(UNRECORDED,))


def counterparts(cells: Iterable[Named], baseline: Sequence[CellResult]) -> dict[str, CellResult]:
    """By id, the baseline's cell for each that has one.

    It is the one with the same id. Failing that, it is the one that differs only in its revision, if there is no
    doubt which: the baseline has just one, or just one that this run lacks.
    """
    ours = {cell.id: cell for cell in cells}
    found = {cell.id: cell for cell in baseline if cell.id in ours}
    similar: dict[str, list[CellResult]] = defaultdict(list)
    replaced: dict[str, list[CellResult]] = defaultdict(list)
    for cell in baseline:
        similar[without_revision(cell)].append(cell)
        if cell.id not in ours:
            replaced[without_revision(cell)].append(cell)
    for name, own in ours.items():
        likely = replaced[without_revision(own)] or similar[without_revision(own)]
        if name not in found and len(likely) == 1:
            found[name] = likely[0]
    return found


def checks(
    cells: Iterable[CellResult], baseline: Mapping[str, CellResult], thresholds: Mapping[str, Thresholds]
) -> Iterator[Check]:
    """`baseline` holds the cells' counterparts, and `thresholds` are by experiment."""
    for cell in cells:
        before = baseline.get(cell.id)
        if before is None:
            reason = "the baseline has no such cell, or has it at several other revisions"
            yield Check(cell=cell.id, baseline=None, metric="outcome", verdict="not compared", reason=reason)
        else:
            yield from _of_cell(before, cell, thresholds[cell.experiment])


def of_gone(cell: CellResult) -> Check:
    return _lost(cell, cell, "the manifest no longer has this cell")


def _of_cell(before: CellResult, after: CellResult, thresholds: Thresholds) -> Iterator[Check]:
    losses = "; ".join(_losses(before, after, thresholds))
    verdict, reason = _outcome(before, after, bool(losses))
    yield Check(cell=after.id, baseline=before.id, metric="outcome", verdict=verdict, reason=reason)
    if losses:
        yield _lost(before, after, losses)
    yield from _score(before, after, thresholds)
    if before.status == after.status == "passed":
        yield from _figures(before, after, thresholds)


def _lost(before: CellResult, after: CellResult, reason: str) -> Check:
    return Check(cell=after.id, baseline=before.id, metric="coverage", verdict="regressed", reason=reason)


def _losses(before: CellResult, after: CellResult, thresholds: Thresholds) -> Iterator[str]:
    """A cell that fails or meets an error has none, since it decides the exit status by itself."""
    if has_result(before) and after.status == "skipped":
        yield f"it is skipped now ({after.reason})"
    if not has_result(before) or after.status != "passed":
        return
    yield from weakenings(before, after)
    if score := before.score:
        was_judged = thresholds.score is not None or score.minimum is not None
        if was_judged and not (after.score and after.score.name == score.name):
            yield f"its metric {score.name} is no longer computed"
    if before.status != "passed":
        return
    for metric, old, new in _gated(before, after, thresholds):
        if old and new and old.unit != new.unit:
            yield f"its {metric} was in {old.unit}, and is in {new.unit} now"
        elif old and not new and not METRICS[metric].is_optional:
            yield f"its {metric} is no longer known"


def _outcome(before: CellResult, after: CellResult, is_checked_less: bool) -> tuple[Standing, str | None]:
    for cell, where in ((after, "this run"), (before, "the baseline")):
        if not has_result(cell):
            return "not compared", f"{'it was skipped' if cell.status == 'skipped' else 'it met an error'} in {where}"
    if before.status == after.status:
        return "held", None
    if after.status == "failed":
        return "regressed", after.reason
    if is_checked_less or after.check != "full":
        return "not compared", "it failed in the baseline, and its check is now a weak or a looser one"
    if after.pte and _bytes_run(before) == _bytes_run(after):
        return "not compared", "it failed in the baseline, and the very same .pte and runner pass now"
    return "improved", None


def _score(before: CellResult, after: CellResult, thresholds: Thresholds) -> Iterator[Check]:
    """A cell that failed may have a score too."""
    old = before.score
    new = after.score
    threshold = thresholds.score
    if threshold is None or new is None:
        return
    check = Check(cell=after.id, baseline=before.id, metric="score", verdict="not compared", threshold=threshold)
    if old is None or old.name != new.name:
        yield dataclasses.replace(check, reason="the baseline has no such figure")
        return
    # A score may be negative, or so near to zero that a fraction of it is only rounding.
    allowed = max(abs(old.value) * threshold, thresholds.error_floor)
    fall = old.value - new.value
    verdict: Standing = "held"
    if abs(fall) > allowed and not math.isclose(abs(fall), allowed):
        verdict = "regressed" if fall > 0 else "improved"
    yield dataclasses.replace(check, verdict=verdict, before=old.value, after=new.value)


def _gated(
    before: CellResult, after: CellResult, thresholds: Thresholds
) -> Iterator[tuple[Gated, Figure | None, Figure | None]]:
    """Each figure that may not rise freely, as the two cells have it. The score has rules of its own."""
    cells = _with_shared_sizes(before, after), _with_shared_sizes(after, before)
    for metric in METRICS.values():
        if metric.gate and metric.gate != "score" and getattr(thresholds, metric.gate) is not None:
            yield metric.gate, metric.read(cells[0]), metric.read(cells[1])


def _with_shared_sizes(cell: CellResult, other: CellResult) -> CellResult:
    """Drops the runner's sizes that `other` cannot match, as results from before libraries were counted cannot."""
    if not (runner := cell.runner):
        return cell
    if not (other.runner and other.runner.libraries_size is not None):
        runner = dataclasses.replace(runner, libraries_size=None)
    if not (other.runner and other.runner.route == "source" and other.runner.stripped_size):
        runner = dataclasses.replace(runner, stripped_size=None)
    return dataclasses.replace(cell, runner=runner)


def _figures(before: CellResult, after: CellResult, thresholds: Thresholds) -> Iterator[Check]:
    for metric, old, new in _gated(before, after, thresholds):
        if not (old or new):
            continue
        threshold = getattr(thresholds, metric)
        check = Check(cell=after.id, baseline=before.id, metric=metric, verdict="not compared", threshold=threshold)
        if reason := _unlike(old, new, before, after):
            yield dataclasses.replace(check, reason=reason)
            continue
        assert old and new
        floor = thresholds.error_floor if metric == "max_error" else 0
        verdict = _movement(old.value, new.value, threshold, floor)
        if verdict != "held" and (reason := _noise(metric, new, before, after)):
            verdict = "held"
        moved = movement.moved(before, after) if metric == "cost" and verdict != "held" else ()
        yield dataclasses.replace(
            check, verdict=verdict, before=old.value, after=new.value, unit=new.unit, reason=reason, modules=moved
        )


def _movement(before: float, after: float, threshold: float, floor: float) -> Standing:
    if max(before, after) <= floor or abs(after - before) <= min(before, after) * threshold:
        return "held"
    return "regressed" if after > before else "improved"


def _unlike(old: Figure | None, new: Figure | None, before: CellResult, after: CellResult) -> str | None:
    if not (old and new):
        return f"{'this run' if old else 'the baseline'} has no such figure"
    if old.unit != new.unit:
        return f"the baseline is in {old.unit}, and this run in {new.unit}"
    if new.of_device and not (before.device or before.host):
        return "the baseline does not say where it was measured"
    if new.of_device and (before.device, before.host) != (after.device, after.host):
        old_place, new_place = _place(before), _place(after)
        if old_place == new_place:
            return f"{new_place} has changed its system or hardware since the baseline"
        return f"the baseline was measured on {old_place}, and this run on {new_place}"
    return None


def _noise(metric: Gated, figure: Figure, before: CellResult, after: CellResult) -> str | None:
    """Why a difference past the threshold shows no change in what is under test, if it does not."""
    if metric == "cost" and before.cost and after.cost:
        varies = after.cost.unit == "ms" or (after.cost.unit == "instructions" and after.threads > 1)
    else:
        varies = figure.of_device
    if varies and _bytes_run(before) == _bytes_run(after):
        return "the very same .pte and runner ran, so the difference is noise"
    if varies and metric == "cost" and before.cost and after.cost:
        is_positive = all(
            median > 0 for cost in (before.cost, after.cost) for median in (cost.median, *cost.process_medians)
        )
        bounds = comparison.confidence(before.cost, after.cost) if is_positive else None
        if bounds and bounds[0] <= 1 <= bounds[1]:  # One process shows no spread, so the threshold alone decides.
            return "its processes are too few or differ too much to tell: raise `runs`"
    return None


def _bytes_run(cell: CellResult) -> object:
    """An image's tag covers the libraries beside the program."""
    model = [file and file.sha256 for file in (cell.pte, cell.weights)]
    return model, cell.runner and (cell.runner.sha256, cell.runner.image or cell.runner.commit)


def _place(cell: CellResult) -> str:
    return cell.host or (cell.device.name if cell.device else "an unknown device")
