"""Completes the cell of a model of the hub, once the lock says which task that model has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from orchestrator.errors import InputError
from orchestrator.manifest import hub_models
from orchestrator.manifest.assets import Hub
from orchestrator.manifest.hub_tasks import Choice
from orchestrator.manifest.models import Function, SourceModel
from orchestrator.targets.target import Setup


def completed(setup: Setup, choice_of: Callable[[Hub], Choice]) -> Setup:
    """Any other cell stays as it is."""
    model = setup.model
    if not isinstance(model, SourceModel) or not model.of_hub or model.of_hub.choice:
        return setup
    of_hub = dataclasses.replace(model.of_hub, choice=choice_of(model.of_hub.hub))
    of_hub.check()
    task = of_hub.task
    if setup.experiment.prompt and not task.generates:
        raise InputError(
            f"experiment '{setup.cell.experiment}' has a `prompt`, and the task of this model is {task.name}",
            "Leave the model out with the experiment's `models`.",
            of_hub.at,
        )
    extras = setup.extras
    if extras.metric and extras.metric.file == hub_models.SCORES:
        metric = None if task.generates else Function(hub_models.SCORES, task.metric)
        extras = dataclasses.replace(extras, metric=metric, token_metric=task.metric if task.generates else None)
    # A sample starts from an empty cache, so it says little about a language model.
    if task.generates and extras.request["evaluation"].get("file") == hub_models.MODEL:
        request = {key: value for key, value in extras.request.items() if key != "evaluation"}
        extras = dataclasses.replace(extras, request=request)
    return dataclasses.replace(setup, model=dataclasses.replace(model, of_hub=of_hub), extras=extras)


def notes(setup: Setup) -> Iterator[str]:
    """For a cell that is `completed`."""
    of_hub = setup.model.of_hub if isinstance(setup.model, SourceModel) else None
    if not of_hub or not of_hub.choice:
        return
    if of_hub.choice.is_encoder_only:
        yield "Only the model's encoder was exported, and not its decoder."
    if not setup.target.runs_cases:
        return
    if of_hub.task.generates:
        if not setup.experiment.prompt and not setup.extras.metric:
            yield "A language model gets a score only in an experiment with a `prompt`."
    elif not of_hub.data and setup.extras.request["evaluation"].get("file") == hub_models.MODEL:
        yield "The score is only indicative, since its samples are built in. Give the model your own `data`."
