"""Takes wall times: after all other work, with the machine held, and the sides of a comparison in turns."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing

from orchestrator import progress
from orchestrator.analysis import comparison, sequential
from orchestrator.devices import locks
from orchestrator.devices.bench import Bench
from orchestrator.errors import OrchestratorError
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.presence import THIS_MAC, Place, place_of
from orchestrator.evaluate.project import Workspace
from orchestrator.steps.runner import SME2

Sides = tuple[CellRun, CellRun]
IsOpen = Callable[[Sides], bool]


async def time_all(
    runs: Sequence[CellRun],
    pairs: Sequence[Sides],
    workspace: Workspace,
    is_open: IsOpen | None = None,
    alone: bool = True,
) -> None:
    """Kernel traces come first, each by itself. A pair is sampled while it `is_open`: by default, inconclusive.

    Runs whose times do not matter need not be `alone` on this host, and so do not wait for others' builds.
    """
    compared = [sides for sides in pairs if all(each.setup.experiment.mode == "timing" for each in sides)]
    with ExitStack() as links:
        benches: dict[Place, Bench] = {}
        for group, own in sorted(
            _groups(runs, compared), key=lambda each: each[0][0].setup.experiment.mode == "timing"
        ):
            for run in group:
                await asyncio.to_thread(_connect, run, benches, links, workspace)
            with ExitStack() as held:
                await asyncio.to_thread(_hold, [run for run in group if run.is_going], held, alone, workspace)
                await _sample(group, own, is_open or _is_open)
            for run in group:
                run.finish()


def lacks_sme2(sides: Sides) -> bool:
    """Whether they compare SME2 on with off where there is none, which would show as a speed-up of 1."""
    on = [each for each in sides if SME2 not in each.build.features_off]
    return len(on) == 1 and on[0].hardware_has_sme2 is False


def _groups(runs: Iterable[CellRun], pairs: Sequence[Sides]) -> Iterator[tuple[list[CellRun], list[Sides]]]:
    """The cells that comparisons join, with those comparisons."""
    groups = {run: [run] for run in runs if run.is_going}
    usable = [sides for sides in pairs if all(each in groups for each in sides)]
    for baseline, candidate in usable:
        if groups[baseline] is not groups[candidate]:
            joined = groups[baseline] + groups[candidate]
            groups |= dict.fromkeys(joined, joined)
    for group in {id(each): each for each in groups.values()}.values():
        yield group, [sides for sides in usable if groups[sides[0]] is group]


def _connect(run: CellRun, benches: dict[Place, Bench], links: ExitStack, workspace: Workspace) -> None:
    if place := place_of(run.setup):
        with run.owning_faults():
            if place not in benches and (cluster := workspace.cluster):
                benches[place] = cluster.bench(links.enter_context(closing(cluster.link(place))), place.kind)
            if place not in benches:
                image = workspace.adb_image(run.setup)
                link = place.link(
                    (lambda: (workspace.engine(), workspace.catalogue.image(image).tag)) if image else None
                )
                benches[place] = Bench(links.enter_context(closing(link)), place.kind)
            run.bench = benches[place]
            run.learn(device=run.bench.device)


def _hold(runs: Sequence[CellRun], held: ExitStack, alone: bool, workspace: Workspace) -> None:
    """Every process takes these locks in one order, so that no two wait for each other."""
    contained = [run for run in runs if not place_of(run.setup)]
    if contained and workspace.cluster:
        try:
            held.enter_context(workspace.cluster.executor.timing())
        except OrchestratorError as error:
            for run in contained:
                with run.owning_faults():
                    raise error
    elif contained or any(place_of(run.setup) == THIS_MAC for run in runs):
        held.enter_context(locks.host_alone() if alone else locks.host_shared())
    taken: set[str] = set()
    for run in sorted(runs, key=lambda each: each.bench.fingerprint if each.bench else ""):
        if run.bench and run.bench.fingerprint not in taken:
            with run.owning_faults():
                held.enter_context(run.bench.held())
                taken.add(run.bench.fingerprint)


async def _sample(group: list[CellRun], pairs: list[Sides], is_open: IsOpen) -> None:
    if not any(run.is_going for run in group):
        return
    with progress.activity(f"run {' and '.join(run.result.id for run in group)}"), progress.quietly():
        if not pairs:
            settings = group[0].setup.settings
            await group[0].take(settings.spread(settings.target.processes(settings.threads)))
            return
        budget = max(run.setup.experiment.budget for run in group)
        for number, run in sequential.turns(group, budget, lambda: any(map(is_open, pairs))):
            runs = run.setup.settings.spread(sequential.MIN_ROUNDS)
            await run.take([runs[number % len(runs)]])


def _is_open(sides: Sides) -> bool:
    if lacks_sme2(sides) or not all(each.is_going and each.times.samples for each in sides):
        return False
    return comparison.verdict(sequential.interval(sides[0].times, sides[1].times)) == "inconclusive"
