"""What changed between two runs, and what that did. Figures are compared by the gate's rules, with no allowance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

from orchestrator.analysis import movement, regressions
from orchestrator.history import entries
from orchestrator.results import CellResult, Results
from orchestrator.results.gate import Check, Thresholds
from orchestrator.results.history import CellChange, ChangeKind, ComparedRun, Diff, FigureChange, InputChange
from orchestrator.results.inputs import InputGroup, InputKind, RunInputs

_Change = tuple[ChangeKind, str, str | None, str | None]
_Groups = tuple[int, ...]

_KINDS: tuple[ChangeKind, ...] = ("file", "setting", "revision", "pin", "device")
_WITHHELD = {"file": "the model's other files, such as data", "setting": "other settings, such as a prompt"}
_EXACT = Thresholds(pte_size=0, runner_size=0, planned_memory=0, cost=0, score=0, max_error=0.1)
# For a cost that varies. It must also be outside the interval of both runs' processes, if they have several.
_VARYING = Thresholds(pte_size=0, runner_size=0, planned_memory=0, score=0, max_error=0.1)


def between(first: Results, second: Results) -> Diff:
    before = entries.reduced(first)
    after = entries.reduced(second)
    earlier = regressions.counterparts(after.cells, before.cells)
    pairs = [(earlier[cell.id], cell) for cell in after.cells if cell.id in earlier]
    met = {cell.id for cell in earlier.values()}
    notes = []
    if not pairs:
        notes.append("The runs have no cell in common.")
    elif not (before.inputs and after.inputs):
        notes.append("Files, settings and pins are not compared, since one of the runs did not record them.")
    cells: list[CellChange] = []
    for old, new in pairs:
        checks = _checks(old, new)
        notes += [f"A {check.metric} is not compared, since {check.reason}." for check in checks if _is_unlike(check)]
        cells += filter(None, [_cell_change(old, new, checks)])
    cells += [
        CellChange(id=cell.id, baseline=None, before=None, after=cell.status)
        for cell in after.cells
        if cell.id not in earlier
    ]
    cells += [
        CellChange(id=cell.id, baseline=cell.id, before=cell.status, after=None)
        for cell in before.cells
        if cell.id not in met
    ]
    return Diff(
        before=_named(before),
        after=_named(after),
        inputs=_input_changes(pairs, before.inputs, after.inputs),
        cells=tuple(cells),
        notes=tuple(dict.fromkeys(notes)),
    )


def _named(results: Results) -> ComparedRun:
    return ComparedRun(run=results.run, project_commit=results.project_commit, project_dirty=results.project_dirty)


def _checks(old: CellResult, new: CellResult) -> list[Check]:
    varies = new.threads > 1 or bool(new.cost and new.cost.kind == "measured")
    return list(regressions.checks([new], {new.id: old}, {new.experiment: _VARYING if varies else _EXACT}))


def _is_unlike(check: Check) -> bool:
    return check.metric == "cost" and check.verdict == "not compared"


def _cell_change(old: CellResult, new: CellResult, checks: Sequence[Check]) -> CellChange | None:
    figures = [
        FigureChange(metric=check.metric, before=check.before, after=check.after, unit=check.unit)
        for check in checks
        if check.verdict in ("regressed", "improved") and check.before is not None and check.after is not None
    ]
    figures.sort(key=lambda figure: figure.metric != "cost")
    notes = [check.reason for check in checks if check.metric == "coverage" and check.reason]
    if new.status != old.status and new.reason:
        notes.insert(0, new.reason)
    # Counts may move from one module to another and leave the total as it was. Timings always do.
    is_counted = bool(new.cost and new.cost.kind != "measured")
    modules = movement.moved(old, new) if is_counted or any(figure.metric == "cost" for figure in figures) else ()
    if not (figures or modules or notes or old.status != new.status):
        return None
    return CellChange(
        id=new.id,
        baseline=old.id,
        before=old.status,
        after=new.status,
        figures=tuple(figures),
        modules=modules,
        notes=tuple(notes),
    )


def _input_changes(
    pairs: Sequence[tuple[CellResult, CellResult]], before: RunInputs | None, after: RunInputs | None
) -> tuple[InputChange, ...]:
    """Cell by cell, so that what only one of the runs selected is no change."""
    affected: dict[_Change, list[str]] = defaultdict(list)
    known: dict[tuple[_Groups, _Groups], list[_Change]] = {}
    for old, new in pairs:
        changes = list(_of_results(old, new))
        if before and after and old.id in before.cells and new.id in after.cells:
            sides = before.cells[old.id], after.cells[new.id]
            if sides not in known:
                known[sides] = list(_of_groups(_groups(before, sides[0]), _groups(after, sides[1])))
            changes += known[sides]
        for change in changes:
            affected[change].append(new.id)
    found = [
        InputChange(kind=kind, input=name, before=old_value, after=new_value, cells=tuple(cells))
        for (kind, name, old_value, new_value), cells in affected.items()
    ]
    return tuple(sorted(found, key=lambda change: (_KINDS.index(change.kind), change.input)))


def _of_results(old: CellResult, new: CellResult) -> Iterator[_Change]:
    if old.commit and new.commit and old.commit != new.commit:
        yield "revision", "ExecuTorch", f"{old.revision} ({old.commit[:12]})", f"{new.revision} ({new.commit[:12]})"
    devices = entries.device_of(old), entries.device_of(new)
    if all(devices) and devices[0] != devices[1]:
        yield "device", "measured on", *devices


def _groups(inputs: RunInputs, indices: _Groups) -> list[InputGroup]:
    return [inputs.groups[index] for index in indices if 0 <= index < len(inputs.groups)]


@dataclass
class _Side:
    """A package may be in two of a cell's images, at two versions."""

    is_partial: bool
    values: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def of(cls, groups: Sequence[InputGroup], kind: InputKind, names_private: bool) -> _Side:
        own = [group for group in groups if group.kind == kind]
        side = cls(any(group.partial for group in own))
        for group in own:
            private: Mapping[str, str] = group.private
            if not names_private:
                private = {_WITHHELD.get(kind, kind): group.withheld} if group.withheld and not group.partial else {}
            for name, value in {**group.values, **private}.items():
                side.values[name].add(value)
        return side

    def value(self, name: str) -> str | None:
        return ", ".join(sorted(self.values[name])) if name in self.values else None


def _of_groups(before: Sequence[InputGroup], after: Sequence[InputGroup]) -> Iterator[_Change]:
    names_private = all(group.private for group in (*before, *after) if group.withheld)
    for kind in get_args(InputKind):
        old = _Side.of(before, kind, names_private)
        new = _Side.of(after, kind, names_private)
        for name in {**old.values, **new.values}:
            is_unknown = any(side.is_partial and name not in side.values for side in (old, new))
            if old.value(name) != new.value(name) and not is_unknown:
                yield kind, name, old.value(name), new.value(name)
