"""What is tuned: one model on one experiment. Each candidate is that cell with another export."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from orchestrator import backends
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.manifest.models import SourceModel
from orchestrator.manifest.schema import Budgets, ExportSpec
from orchestrator.plan.selection import Selection
from orchestrator.results.tuning import Aim
from orchestrator.targets.target import Setup
from orchestrator.tuning.candidates import DYNAMIC, FP16, FP32, INT4, PER_TENSOR, STATIC, Candidate, Scheme

# The search chooses the first five. A tolerance was set for another precision, and the score decides in its place.
_NOT_KEPT = {"precision", "granularity", "group_size", "modules", "operators", "tolerance", "models"}
_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class Subject:
    """`setup` is one of the manifest's own cells."""

    setup: Setup
    min_score: float
    aim: Aim

    @property
    def spec(self) -> ExportSpec:
        assert self.setup.export
        return self.setup.export

    @property
    def schemes(self) -> tuple[Scheme, ...]:
        """Those that its backends have."""
        names = [backend.name for backend in self.spec.known_backends] or self.spec.backends
        schemes = [FP32, FP16, DYNAMIC, STATIC, *INT4]
        if not self.spec.backend_lacking("granularity"):
            schemes.append(PER_TENSOR)
        return tuple(
            scheme for scheme in schemes if all(scheme.precision in backends.precisions(name) for name in names)
        )

    @property
    def can_mix(self) -> bool:
        return STATIC in self.schemes and not self.spec.backend_lacking("modules")

    @property
    def budgets(self) -> dict[str, int]:
        """All candidates share one whole runner, whose size says nothing about a selective one."""
        is_selective = self.setup.experiment.selective
        return {key: size for key, size in self.setup.budgets.items() if not (is_selective and key == "runner_size")}

    def export(self, candidate: Candidate) -> dict[str, Any]:
        """As a manifest has it."""
        kept = _kept(self.spec)
        return {"backend": kept.pop("backend"), **candidate.keys, **kept}

    def cell(self, name: str, candidate: Candidate) -> Setup:
        """Its score and its budgets cannot fail it, so that a miss has a cost too. `verdicts` applies both."""
        return dataclasses.replace(
            self.setup,
            cell=dataclasses.replace(self.setup.cell, export=name),
            export=ExportSpec.model_validate(self.export(candidate) | {"budgets": {}}),
            experiment=self.setup.experiment.model_copy(update={"budgets": Budgets(), "selective": False}),
            extras=dataclasses.replace(self.setup.extras, min_score=-math.inf),
        )


def subject(selection: Selection, min_score: float | None, minimize: str | None) -> Subject:
    """Raises InputError unless the selected cells differ only in what the search chooses, and can have a score."""
    setup = _only_cell(selection)
    model = setup.cell.model
    at = selection.manifest.at("models", model)
    if not setup.export:
        raise InputError(f"model '{model}' is a .pte, which cannot be exported again", "Give its Python source.", at)
    if isinstance(setup.model, SourceModel) and setup.model.llm_config:
        raise InputError(f"model '{model}' is a config of export_llm, which has no metric", "Give it as Python.", at)
    if not setup.extras.metric:
        remedy = "Add `metric: FILE.py:FUNCTION`, and samples as `evaluation`."
        raise InputError(f"model '{model}' has no `metric`, so there is no score to reach", remedy, at)
    if min_score is None:
        min_score = setup.extras.min_score
    if min_score is None:
        raise InputError(f"model '{model}' has no `min_score`", "Add one, or pass --min-score.", at)
    if not math.isfinite(min_score):
        raise InputError(f"--min-score is {min_score}", "Give a finite number.")
    _require_a_score(selection, setup)
    return Subject(setup=setup, min_score=min_score, aim=_aim(setup, minimize))


def _kept(spec: ExportSpec) -> dict[str, Any]:
    kept = spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=_NOT_KEPT)
    return kept | {"backend": spec.backends[0] if len(spec.backends) == 1 else list(spec.backends)}


def _only_cell(selection: Selection) -> Setup:
    if error := next(iter(selection.errors.values()), None):
        raise error
    if not selection.setups:
        reason = next(iter(selection.skipped.values()))
        raise InfrastructureError(f"no selected cell can run: {reason}", "Select another with --only.")
    kinds: dict[object, Setup] = {}
    for cell, setup in selection.setups.items():
        kinds.setdefault((dataclasses.replace(cell, export=""), repr(setup.export and _kept(setup.export))), setup)
    first, *others = kinds.values()
    if others:
        ids = [setup.cell.id for setup in kinds.values()]
        listed = ", ".join(ids[:_SHOWN]) + f" and {len(ids) - _SHOWN} more" * (len(ids) > _SHOWN)
        raise InputError(
            f"`tune` works on one model and experiment, and these differ in more than precision: {listed}",
            f"Choose one, as in --only '{first.cell.id}'.",
        )
    return first


def _require_a_score(selection: Selection, setup: Setup) -> None:
    experiment = setup.experiment
    if experiment.prompt:
        why = "has a `prompt`"
    elif experiment.program and "outputs" not in experiment.program.writes:
        why = "has a program that writes no outputs"
    elif not setup.target.runs_cases:
        why = f"has target '{setup.target.kind}'"
    else:
        return
    raise InputError(
        f"experiment '{setup.cell.experiment}' {why}, so the model's samples get no score there",
        "Tune on a plain experiment with a target such as container, qemu, adb or tosa-reference.",
        selection.manifest.at("experiments", setup.cell.experiment),
    )


def _aim(setup: Setup, minimize: str | None) -> Aim:
    has_cost = setup.has_plain_runner and setup.experiment.mode == "timing"
    if minimize is None:
        return "cost" if has_cost and setup.target.unit != "instructions" else "size"
    if minimize == "size":
        return "size"
    if minimize != "cost":
        raise InputError(f"--minimize cannot be '{minimize}'", "Use cost or size.")
    if not has_cost:
        raise InputError(f"experiment '{setup.cell.experiment}' gives no cost to minimize", "Use --minimize size.")
    return "cost"
