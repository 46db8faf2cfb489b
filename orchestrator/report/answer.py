"""The sentences that a report opens with: what was run, what passed, what it costs, and what to change first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from orchestrator.analysis import tables
from orchestrator.analysis.metrics import model_size
from orchestrator.report import hotspots, locations, wording
from orchestrator.report.text import counted, size
from orchestrator.results import CellResult, Hint, Results, Status

MOST_MODELS = 6
_MOST_NAMED = 3
_HINTS = 3
_OUTCOMES: dict[Status, str] = {"failed": "failed", "error": "met an error"}


class CellHint(NamedTuple):
    cell: CellResult
    hint: Hint


def title(cells: Sequence[CellResult]) -> str:
    """Such as `cnn and resnet18 on ExecuTorch v1.5.1`. A trace that is analysed alone names neither."""
    models = _listed((cell.model for cell in cells), "model")
    revisions = _listed((cell.revision for cell in cells), "revision")
    if not (models and revisions):
        return models or "ExecuTorch results"
    return f"{models} on ExecuTorch {revisions}"


def _listed(names: Iterable[str], noun: str) -> str:
    unique = [name for name in dict.fromkeys(names) if name]
    return _joined(unique) if len(unique) <= _MOST_NAMED else counted(len(unique), noun)


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def verdict(results: Results) -> str:
    """What passed, with all that qualifies it."""
    statuses = Counter(cell.status for cell in results.cells)
    ran = len(results.cells) - statuses["skipped"]
    passed = statuses["passed"]
    if not ran:
        sentences = ["No cell ran."]
    elif passed == ran:
        cells = {1: "The one cell", 2: "Both cells"}.get(ran, f"All {ran:,} cells")
        sentences = [f"{cells}{' that ran' * bool(statuses['skipped'])} passed."]
    else:
        others = [f"{statuses[status]:,} {said}" for status, said in _OUTCOMES.items() if statuses[status]]
        sentences = [f"Of {counted(ran, 'cell')}, {_joined([f'{passed:,} passed', *others])}."]
    if qualified := sum(wording.tone(cell) == "qualified" for cell in results.cells):
        sentences.append(f"{counted(qualified, 'cell')} had no full check.")
    if results.gate and not results.gate.passed:
        sentences.append(f"The gate failed, with {counted(len(results.gate.regressions), 'regression')}.")
    if skipped := statuses["skipped"]:
        sentences.append(f"{skipped:,} {'was' if skipped == 1 else 'were'} skipped.")
    return " ".join(sentences)


def tone(results: Results) -> str:
    """As `wording.tone`, for the whole run."""
    if results.exit_status:
        return "failed"
    return "qualified" if any(wording.tone(cell) == "qualified" for cell in results.cells) else "passed"


def project(results: Results) -> str:
    """Which commit of the user's own repository this is. Empty outside one."""
    if not results.project_commit:
        return ""
    changes = ", with uncommitted changes" * results.project_dirty
    return f"This is commit {results.project_commit[:12]} of your repository{changes}."


def leads(results: Results) -> list[CellResult]:
    """For each model, the cell that speaks for it: one that passed, is no baseline, and was timed if any was."""
    baselines = _baselines(results)

    def rank(cell: CellResult) -> tuple[bool, ...]:
        is_measured = cell.cost is not None and cell.cost.kind == "measured"
        is_passed_over = cell.recommended is False
        return cell.status != "passed", cell.cost is None, is_passed_over, cell.id in baselines, not is_measured

    found: dict[str, CellResult] = {}
    for cell in results.cells:
        if cell.status != "skipped":
            name = cell.model or cell.id
            found[name] = min(found.get(name, cell), cell, key=rank)
    return list(found.values())


def _baselines(results: Results) -> set[str]:
    """The cells that are only there to be compared with."""
    return {pair.baseline for pair in results.comparisons} - {pair.candidate for pair in results.comparisons}


def subject(results: Results, cell: CellResult) -> str:
    """Such as `cnn as int8`, with whatever else tells it from the model's other cells."""
    if not cell.model:
        return cell.id
    own = [other for other in results.cells if other.model == cell.model]
    words = [cell.model, f"as {cell.export}" * bool(cell.export)]
    if len({other.revision for other in own}) > 1:
        words.append(f"at {cell.revision}")
    if len({other.experiment for other in own}) > 1:
        words.append(f"with {cell.experiment}")
    if len({other.threads for other in own}) > 1:
        words.append(f"on {counted(cell.threads, 'thread')}")
    return " ".join(filter(None, words))


def predicate(results: Results, cell: CellResult) -> str:
    """What follows `subject` for one of the `leads`: its cost, its accuracy and its size."""
    if cell.status != "passed":
        return f"{_OUTCOMES[cell.status]}."
    return " ".join(
        [_cost(cell), *_compared(results, cell), *_costliest(cell), _accuracy(cell), *_sizes(results, cell)]
    )


def _cost(cell: CellResult) -> str:
    if not (cost := cell.cost):
        return "has no cost, since it was not timed."
    where = f" on {cell.device.name}" if cell.device else ""
    amount = f"{tables.amount(cost.median, cost.unit)} {tables.measure(cost)}"
    return f"takes {amount} per {'token' if cell.generation else 'inference'}{where}{' (cached)' * cost.cached}."


def _compared(results: Results, cell: CellResult) -> Iterator[str]:
    cells = {other.id: other for other in results.cells}
    for pair in results.comparisons:
        if pair.candidate == cell.id and cell.cost:
            other = tables.sides(cells[pair.baseline], cell)[1]
            outcome = tables.outcome(pair, cell.cost.unit)
            if pair.verdict == "inconclusive":
                yield f"The comparison with {other} is {outcome}."
            else:
                yield f"That is {outcome} {'as' if pair.verdict == 'same' else 'than'} {other}."


def _costliest(cell: CellResult) -> Iterator[str]:
    if cell.cost and cell.modules:
        top = hotspots.by_module([cell])[0]
        share = locations.share(top.main.cost / cell.cost.median)
        yield f"The largest part, {share}, is {locations.place(top.name, top.main.source, top.main.op)}."


def _accuracy(cell: CellResult) -> str:
    weak = " The check is a weak one." * (cell.check == "weak")
    if score := cell.score:
        eager = "" if score.eager is None else f", and the PyTorch model's is {score.eager:.4g}"
        return f"Its {score.name} is {score.value:.4g} on {counted(score.samples, 'sample')}{eager}.{weak}"
    if cell.max_error is None:
        return "Its outputs were not checked."
    if cell.max_error == 0:
        return f"Its outputs equal PyTorch's.{weak}"
    return f"Its outputs differ from PyTorch's by at most {wording.max_error(cell)}.{weak}"


def _sizes(results: Results, cell: CellResult) -> Iterator[str]:
    if not cell.pte:
        return
    own = [other for other in results.cells if (other.model, other.revision) == (cell.model, cell.revision)]
    faulty = dict.fromkeys(other.export for other in own if other.status in _OUTCOMES)
    sound = [other for other in own if other.status == "passed" and other.pte and other.export not in faulty]
    smallest = min([cell, *sound], key=model_size)
    beside = f", and {smallest.export} is the smallest at {size(model_size(smallest))}"
    yield f"Its size is {size(model_size(cell))}{beside * (size(model_size(smallest)) != size(model_size(cell)))}."
    if faulty:
        yield f"Not every cell of {_listed(faulty, 'export')} passed."


def best_hints(results: Results) -> list[CellHint]:
    """The largest shares. Advice that several cells of a model get is given once, and a baseline's not at all."""
    baselines = _baselines(results)
    cells = [cell for cell in results.cells if cell.cost and cell.id not in baselines]
    found = [CellHint(cell, hint) for cell in cells for hint in cell.hints]
    best: list[CellHint] = []
    for one in sorted(found, key=lambda one: -one.hint.share):
        if len(best) < _HINTS and not any(_repeats(one, earlier) for earlier in best):
            best.append(one)
    return best


def _repeats(one: CellHint, earlier: CellHint) -> bool:
    if one.cell is earlier.cell or (one.cell.model, one.hint.remedy) != (earlier.cell.model, earlier.hint.remedy):
        return False
    return one.hint.source == earlier.hint.source or one.hint.message == earlier.hint.message


def hint_place(results: Results, cell: CellResult, hint: Hint) -> str:
    """What follows its share, such as `of cnn as int8, in module 7 at model.py:4`."""
    return ", ".join(filter(None, (f"of {subject(results, cell)}", locations.of_hint(hint))))


def sentences(results: Results) -> Iterator[str]:
    """One paragraph for each of the first models."""
    for cell in leads(results)[:MOST_MODELS]:
        yield f"{subject(results, cell)} {predicate(results, cell)}"


def hint_lines(results: Results) -> Iterator[str]:
    for cell, hint in best_hints(results):
        yield f"{locations.share(hint.share)} {hint_place(results, cell, hint)}: {hint.message} {hint.remedy}"
