"""Takes cells through their runs. Wall times come after all other work, with a comparison's sides in turns."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack

from orchestrator import progress
from orchestrator.analysis import comparison, sequential
from orchestrator.devices.address import DeviceAddress
from orchestrator.devices.bench import Bench
from orchestrator.errors import OrchestratorError
from orchestrator.evaluate.cell import CellRun
from orchestrator.executors import Executor
from orchestrator.steps.runner import SME2

Sides = tuple[CellRun, CellRun]
IsOpen = Callable[[Sides], bool]


async def run_cells(
    cells: Sequence[CellRun], executor: Executor, pairs: Sequence[Sides] = (), alone: bool = True
) -> None:
    """Takes them to their results. Runs whose times do not matter need not be `alone` on this host."""

    async def all_but_timing(cell: CellRun) -> None:
        if not cell.is_prepared:
            await cell.prepare()
        if not cell.setup.target.is_timed:
            await cell.take()
            cell.finish()

    await asyncio.gather(*map(all_but_timing, cells))
    await time_all(cells, pairs, executor, _is_inconclusive, alone)
    await asyncio.gather(*(cell.score() for cell in cells))


async def time_all(
    cells: Sequence[CellRun], pairs: Sequence[Sides], executor: Executor, is_open: IsOpen, alone: bool = True
) -> None:
    """For prepared cells. Kernel traces come first, each by itself. A pair is sampled while it `is_open`."""
    compared = [sides for sides in pairs if all(cell.setup.experiment.mode == "timing" for cell in sides)]
    groups = sorted(_groups(cells, compared), key=lambda found: found[0][0].setup.experiment.mode == "timing")
    with ExitStack() as links:
        benches: dict[DeviceAddress, Bench] = {}
        for group, own_pairs in groups:
            for cell in group:
                await asyncio.to_thread(_connect, cell, benches, links, executor)
            with ExitStack() as held:
                await asyncio.to_thread(_hold, [cell for cell in group if cell.is_active], held, alone, executor)
                await _sample(group, own_pairs, is_open)
            for cell in group:
                cell.finish()


def lacks_sme2(sides: Sides) -> bool:
    """Whether they compare SME2 on with off where there is none, which would show as a speed-up of 1."""
    on = [cell for cell in sides if cell.plan.runner and SME2 not in cell.plan.runner.build.features_off]
    return len(on) == 1 and any(run.has_sme2 is False for run in on[0].runs)


def _is_inconclusive(sides: Sides) -> bool:
    if lacks_sme2(sides) or not all(cell.is_active and cell.times.samples for cell in sides):
        return False
    return comparison.verdict(sequential.interval(sides[0].times, sides[1].times)) == "inconclusive"


def _groups(cells: Iterable[CellRun], pairs: Sequence[Sides]) -> Iterator[tuple[list[CellRun], list[Sides]]]:
    """The cells that comparisons join, with those comparisons."""
    groups = {cell: [cell] for cell in cells if cell.is_active}
    usable = [sides for sides in pairs if all(cell in groups for cell in sides)]
    for baseline, candidate in usable:
        if groups[baseline] is not groups[candidate]:
            joined = groups[baseline] + groups[candidate]
            groups |= dict.fromkeys(joined, joined)
    for group in {id(group): group for group in groups.values()}.values():
        yield group, [sides for sides in usable if groups[sides[0]] is group]


def _connect(cell: CellRun, benches: dict[DeviceAddress, Bench], links: ExitStack, executor: Executor) -> None:
    if device := cell.setup.target.device(cell.setup):
        with cell.catching_faults():
            if device not in benches:
                benches[device] = links.enter_context(executor.bench(device))
            cell.bench = benches[device]
            cell.result = dataclasses.replace(cell.result, device=cell.bench.device)


def _hold(cells: Sequence[CellRun], held: ExitStack, alone: bool, executor: Executor) -> None:
    """Every process takes these locks in one order, so that no two wait for each other."""
    devices = {cell: cell.setup.target.device(cell.setup) for cell in cells}
    here = [cell for cell, device in devices.items() if device is None or device.is_this_host]
    if here:
        try:
            held.enter_context(executor.timing(None in devices.values(), alone))
        except OrchestratorError as error:
            for cell in here:
                with cell.catching_faults():
                    raise error
    taken: set[str] = set()
    for cell in sorted(cells, key=lambda cell: cell.bench.fingerprint if cell.bench else ""):
        if cell.bench and cell.bench.fingerprint not in taken:
            with cell.catching_faults():
                held.enter_context(cell.bench.held())
                taken.add(cell.bench.fingerprint)


async def _sample(group: list[CellRun], pairs: list[Sides], is_open: IsOpen) -> None:
    if not any(cell.is_active for cell in group):
        return
    with progress.activity(f"run {' and '.join(cell.result.id for cell in group)}"), progress.quietly():
        if not pairs:
            await group[0].take()
            return
        budget = max(cell.setup.experiment.budget for cell in group)
        for number, cell in sequential.turns(group, budget, lambda: any(map(is_open, pairs))):
            runs = cell.setup.settings.spread(sequential.MIN_ROUNDS)
            await cell.take([runs[number % len(runs)]])
