"""Finds the .pte and the ETRecord of a trace, and names the source of its rows from them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests
from orchestrator.analysis import breakdown
from orchestrator.analysis.attribution import Record
from orchestrator.analysis.operators import family
from orchestrator.errors import InputError, Location
from orchestrator.formats import identify
from orchestrator.formats.etrecord import Instruction
from orchestrator.formats.legend import Legend
from orchestrator.results import AnalyzedCell, Call, Operator, SourceOperator

CELL_DEPTH = 5  # REVISION/out_MODEL/runs/TARGET/RUN


@dataclass(frozen=True)
class Given:
    """The files that the user named. A fault in one of these is refused. In one that was merely found, it is a note."""

    etrecord: Path | None = None
    pte: Path | None = None


def model_folder(trace: Path) -> Path | None:
    return next((folder for folder in trace.parents[:CELL_DEPTH] if folder.name.startswith("out_")), None)


def named(cell: AnalyzedCell, numbers: Sequence[int | None], about: Legend, given: Given) -> AnalyzedCell:
    """With its calls, and given a .pte its rows' origins, its modules and its hints. `numbers` are its instructions."""
    trace = Path(cell.trace)
    program = about.program or (cell.pte.path if cell.pte else None)
    hinted = given.pte.name if given.pte else program
    found = [given.etrecord] if given.etrecord else _nearby(trace, hinted, ".etrecord", given.pte)
    if len(found) > 1:
        return _noted(cell, f"it could be any of {_names(found)}. Choose one with --etrecord.")
    records = None
    if found:
        try:
            records = identify.read_etrecord(found[0])
            cell = _with_calls(cell, numbers, records, found[0])
        except InputError as error:
            if given.etrecord:
                raise
            return _noted(cell, f"{error.message}.")

    ptes = [given.pte] if given.pte else _nearby(trace, program, ".pte", found[0] if found else None)
    if len(ptes) != 1:
        return (
            cell.with_notes("Its rows have no module or line without the .pte. Give it with --pte.") if found else cell
        )
    try:
        return _with_origins(cell, numbers, about, ptes[0], records)
    except InputError as error:
        if given.pte:
            raise
        return cell.with_notes(f"Its rows have no module or line: {error.message}.")


def _nearby(trace: Path, program: str | None, suffix: str, partner: Path | None) -> list[Path]:
    """The files of one kind that may be this trace's. `partner` is its file of the other kind."""
    if partner:
        for name in (_stem(partner) + suffix, partner.name + suffix):
            if partner.with_name(name).is_file():
                return [partner.with_name(name)]
    model = model_folder(trace)
    folders = [trace.parent, *([model / "artifacts"] if model else [])]
    found = {path: _stem(path) for folder in folders for path in sorted(folder.glob(f"*{suffix}"))}
    if program:
        return [path for path, stem in found.items() if stem == Path(program).stem][:1]
    # The kit's traces start with the program's name, and our folders with the export's.
    names = [trace.stem, *([f"{model.name.removeprefix('out_')}_{trace.parent.name}"] if model else [])]
    alike = [path for path, stem in found.items() if any(f"{name}_".startswith(f"{stem}_") for name in names)]
    return [max(alike, key=lambda path: len(found[path]))] if alike else list(found)


def _stem(path: Path) -> str:
    """The kit names an ETRecord `NAME.pte.etrecord`."""
    return path.stem.removesuffix(".pte")


def _names(paths: Iterable[Path]) -> str:
    return ", ".join(path.name for path in paths)


def _noted(cell: AnalyzedCell, why: str) -> AnalyzedCell:
    return cell.with_notes(f"Source operators are not named: {why}")


def _with_origins(
    cell: AnalyzedCell, numbers: Sequence[int | None], about: Legend, pte: Path, records: Mapping[str, Record] | None
) -> AnalyzedCell:
    remedy = "Give the .pte that was traced, and the ETRecord that was saved with it."
    methods = identify.read_instructions(pte)
    traced = about.program_sha256 or (cell.pte.sha256 if cell.pte else None)
    if traced and digests.of_file(pte) != traced:
        raise InputError("this .pte is not the one that was traced", remedy, Location(pte))
    if about.cell or cell.pte:  # A cell times its main method.
        methods = (breakdown.main(methods),)
    assert cell.cost
    try:
        return cell.with_breakdown(breakdown.of(cell.operators, cell.cost.median, numbers, methods, records))
    except breakdown.Mismatch as mismatch:
        raise InputError(str(mismatch), remedy, Location(pte)) from None


def _with_calls(
    cell: AnalyzedCell, numbers: Sequence[int | None], records: Mapping[str, Record], path: Path
) -> AnalyzedCell:
    """A trace does not name its method, so the first that fits is taken."""
    indices: dict[int, list[int]] = defaultdict(list)
    for index, number in enumerate(numbers):
        if number is not None:
            indices[number].append(index)
    for method in records.values():
        if all(_fits(cell.operators[own[0]], method.get(number)) for number, own in indices.items()):
            calls = tuple(
                Call(
                    instruction=number,
                    backend=method[number].backend,
                    operators=tuple(own),
                    sources=_own(cell.operators[own[0]], method[number].sources),
                )
                for number, own in indices.items()
                if number in method
            )
            return dataclasses.replace(cell, etrecord=str(path), calls=calls)
    raise InputError(
        f"this ETRecord is of another program than {cell.trace}",
        "Give the one that was saved with the traced .pte.",
        Location(path),
    )


def _own(row: Operator, sources: tuple[SourceOperator, ...]) -> tuple[SourceOperator, ...]:
    """Operators that came of one share its debug handle. Among them, a kernel's own has its name."""
    if row.delegated:
        return sources
    return tuple(source for source in sources if family(row.name) in map(family, source.name.split("."))) or sources


def _fits(row: Operator, instruction: Instruction | None) -> bool:
    """Lowering adds kernels of its own, which have no entry. A delegate always has one."""
    return row.delegated == bool(instruction and instruction.backend)
