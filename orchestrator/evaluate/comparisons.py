"""The comparisons of a matrix, each with the settings in which its sides differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from orchestrator.analysis import comparison
from orchestrator.evaluate import timing
from orchestrator.evaluate.cell import CellRun
from orchestrator.manifest.schema.fields import Section, effects
from orchestrator.results import Comparison


def compare(cells: Iterable[CellRun], pairs: Sequence[timing.Sides]) -> Iterator[Comparison]:
    """A pair is left out unless both sides have a cost."""
    # A timing cannot say which kernels ran, but the kernel trace of the same program on the same device can.
    traced = {_program(cell) for cell in cells if any("sme2" in name for name in cell.result.kernels)}
    for sides in pairs:
        baseline, candidate = sides
        if not (baseline.result.cost and candidate.result.cost):
            continue
        if timing.lacks_sme2(sides):
            for cell in sides:
                cell.add_notes("The hardware has no SME2, so SME2 on and off are not compared.")
            continue
        yield comparison.compare(
            baseline.result,
            candidate.result,
            [_settings(baseline, candidate), _settings(candidate, baseline)],
            in_turns=baseline.result.cost.unit == "ms",
            sme2_was_traced=any(_program(cell) in traced for cell in sides),
        )


def _program(cell: CellRun) -> object:
    result = cell.result
    features_off = cell.plan.runner.build.features_off if cell.plan.runner else ()
    return result.commit, result.model, result.export, result.target, result.device, features_off


def _settings(cell: CellRun, other: CellRun) -> dict[str, object]:
    """All in which it can differ from the other side. A revision's own pins are part of the revision."""
    setup = cell.setup
    result = cell.result
    is_pinned = setup.pinned.get("torch") or other.setup.pinned.get("torch")
    has_same_family = setup.npu and other.setup.npu and setup.npu.family == other.setup.npu.family
    return {
        "revision": setup.cell.revision,
        "torch": result.torch if is_pinned else None,
        "torchao": setup.pinned.get("torchao"),
        "backend": setup.export and setup.export.backend,
        **_declared(setup.export),
        **_declared(setup.experiment),
        "NPU": setup.npu and setup.npu.name,
        "memory mode": setup.npu and setup.npu.memory_mode,
        "system config": setup.npu.system_config if setup.npu and has_same_family else None,  # Each has its own.
        "cpu": setup.export and setup.export.lowering.get("cpu"),
        **{name: setup.pinned.get(name) for name in setup.tools},
        "target": setup.target.kind,
        "device": result.device.name if result.device and result.target == other.result.target else None,
        **_of_the_runner(cell, other),
        "threads": setup.cell.threads,
        "warmup": setup.settings.warmup,
        "affinity": setup.settings.affinity,
        "args": setup.settings.arguments,
    }


def _declared(section: Section | None) -> dict[str, object]:
    """The keys that are compared as they are written."""
    return {
        effect.shown_as or name: getattr(section, name)
        for name, effect in (effects(section).items() if section else ())
        if effect.compared and effect.stage != "report"
    }


def _of_the_runner(cell: CellRun, other: CellRun) -> dict[str, object]:
    if not cell.plan.runner:
        return {}
    build = cell.plan.runner.build
    settings: dict[str, object] = {"machine": str(build.platform), "SME2": build.features_off}
    if not other.plan.runner or build.route != other.plan.runner.build.route:
        # Prebuilt libraries were made with other compilers and options, which cannot be listed.
        return settings | {"how the runner is built": build.route}
    settings |= build.settings
    if build.route == "source":
        settings |= cell.setup.pins.model_dump(include={"cmake", "ndk"})
    return settings
