"""Holds cells against a baseline's. It compares only like with like, and says what it left out."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis import comparison, coverage, tables, tradeoffs
from orchestrator.analysis.coverage import Named as Named
from orchestrator.analysis.coverage import without_revision as without_revision
from orchestrator.results import CellResult
from orchestrator.results.gate import Check, Gated, Standing, Thresholds


@dataclass(frozen=True)
class Figure:
    """One that is `of_device` was read off real hardware: it holds there alone, and it varies."""

    value: float
    unit: str
    of_device: bool = False


def counterparts(cells: Iterable[Named], baseline: Sequence[CellResult]) -> dict[str, CellResult]:
    """By id, the baseline's cell for each that has one.

    It is the one with the same id. Failing that, it is the one that differs only in its revision, if there is no
    doubt which: the baseline has just one, or just one that this run lacks.
    """
    ours = {cell.id: cell for cell in cells}
    found = {cell.id: cell for cell in baseline if cell.id in ours}
    kin: dict[str, list[CellResult]] = defaultdict(list)
    replaced: dict[str, list[CellResult]] = defaultdict(list)
    for cell in baseline:
        kin[without_revision(cell)].append(cell)
        if cell.id not in ours:
            replaced[without_revision(cell)].append(cell)
    for name, each in ours.items():
        likely = replaced[without_revision(each)] or kin[without_revision(each)]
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
    if coverage.has_result(before) and after.status == "skipped":
        yield f"it is skipped now ({after.reason})"
    if not coverage.has_result(before) or after.status != "passed":
        return
    yield from coverage.weakenings(before, after)
    if score := before.score:
        was_judged = thresholds.score is not None or score.minimum is not None
        if was_judged and not (after.score and after.score.name == score.name):
            yield f"its metric {score.name} is no longer computed"
    if before.status != "passed":
        return
    for metric, old, new in _gated(before, after, thresholds):
        if old and new and old.unit != new.unit:
            yield f"its {metric} was in {old.unit}, and is in {new.unit} now"
        # A program may plan no memory at all, and the loss of the output check has been told.
        elif old and not new and metric not in ("planned_memory", "max_error"):
            yield f"its {metric} is no longer known"


def _outcome(before: CellResult, after: CellResult, is_checked_less: bool) -> tuple[Standing, str | None]:
    for cell, where in ((after, "this run"), (before, "the baseline")):
        if not coverage.has_result(cell):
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
    old, new, threshold = before.score, after.score, thresholds.score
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
    """Each figure that may not rise freely, as the two cells have it."""
    # Results from before libraries were counted have only the program's size.
    has_libraries = all(each.runner and each.runner.libraries_size is not None for each in (before, after))
    # A runner from source keeps its symbols for our sake, and nobody ships those.
    is_stripped = all(
        each.runner and each.runner.route == "source" and each.runner.stripped_size for each in (before, after)
    )
    readers: dict[Gated, Callable[[CellResult], Figure | None]] = {
        "pte_size": lambda cell: Figure(tradeoffs.size(cell), "bytes") if cell.pte else None,
        "runner_size": lambda cell: _runner_size(cell, has_libraries, is_stripped),
        "planned_memory": planned_memory,
        "memory": memory,
        "max_error": lambda cell: None if cell.max_error is None else Figure(cell.max_error, ""),
        "cost": _cost,
    }
    for metric, read in readers.items():
        if getattr(thresholds, metric) is not None:
            yield metric, read(before), read(after)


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
        yield dataclasses.replace(
            check, verdict=verdict, before=old.value, after=new.value, unit=new.unit, reason=reason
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
            each > 0 for cost in (before.cost, after.cost) for each in (cost.median, *cost.process_medians)
        )
        bounds = comparison.confidence(before.cost, after.cost) if is_positive else None
        if bounds and bounds[0] <= 1 <= bounds[1]:  # One process shows no spread, so the threshold alone decides.
            return "its processes are too few or differ too much to tell: raise `runs`"
    return None


def _bytes_run(cell: CellResult) -> object:
    """An image's tag covers the libraries beside the program."""
    model = [each and each.sha256 for each in (cell.pte, cell.weights)]
    return model, cell.runner and (cell.runner.sha256, cell.runner.image or cell.runner.commit)


def _runner_size(cell: CellResult, with_libraries: bool, stripped: bool) -> Figure | None:
    if not (runner := cell.runner) or not runner.size:
        return None
    if runner.footprint:
        return Figure(runner.footprint.flash, "bytes of flash")
    if stripped and runner.stripped_size:
        return Figure(runner.stripped_size, "bytes")
    return Figure(runner.size + ((runner.libraries_size or 0) if with_libraries else 0), "bytes")


def planned_memory(cell: CellResult) -> Figure | None:
    """Of the method that plans the most."""
    methods: Counter[str] = Counter()
    for arena in cell.arenas:
        methods[arena.method] += arena.size
    return Figure(max(methods.values()), "bytes") if methods else None


def memory(cell: CellResult) -> Figure | None:
    if used := cell.footprint:
        return Figure(used.ram + used.dram, f"{used.kind} bytes")
    return Figure(cell.peak_memory, "measured bytes", of_device=True) if cell.peak_memory else None


def _cost(cell: CellResult) -> Figure | None:
    cost = cell.cost
    return Figure(cost.median, tables.measure(cost), of_device=cost.kind == "measured") if cost else None


def _place(cell: CellResult) -> str:
    return cell.host or (cell.device.name if cell.device else "an unknown device")
