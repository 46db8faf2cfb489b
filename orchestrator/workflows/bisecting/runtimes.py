"""Gives a bisect one kind of runner that all of its revisions can have, so that like is compared with like."""

from __future__ import annotations

from packaging.version import Version

from orchestrator.bisection.questions import Question
from orchestrator.errors import InputError
from orchestrator.manifest.presets import PYTHON
from orchestrator.pins import releases
from orchestrator.steps import sdk
from orchestrator.workflows.bisecting.spans import published
from orchestrator.workflows.bisecting.subject import Subject

_NATIVE = {"amd64": "linux-x86_64", "arm64": "linux-arm64"}


def for_commits(subject: Subject, question: Question) -> Subject:
    if question.needs != "export" and (preset := subject.setup.preset) and preset.is_wheels:
        return subject.with_preset(_NATIVE[subject.selection.host], "which only a release's wheel has")
    return subject


def for_releases(subject: Subject, question: Question, good: str, bad: str) -> Subject:
    """Nothing of ExecuTorch is compiled."""
    setup = subject.setup
    low, high = sorted(Version(published(subject, each).revision) for each in (good, bad))
    if question.needs == "export" or not setup.experiment.preset:
        return subject
    is_wheels = bool(setup.preset and setup.preset.is_wheels)
    if not is_wheels and (not setup.preset or sdk.obstacle(setup.preset) or setup.replacements):
        raise InputError(
            f"--releases compiles nothing, and preset '{setup.experiment.preset}' is built from source",
            f"Leave out --releases, or use preset '{PYTHON}'.",
        )
    between = [published(subject, each) for each in releases.published() if low <= Version(each) <= high]
    lacking = ", ".join(each.revision for each in between if not each.sdk)
    if question.needs == "runner" and (is_wheels or lacking):
        raise InputError("--releases compiles nothing, and these wheels hold no runner to measure", "Leave it out.")
    if is_wheels or not lacking:
        return subject
    if setup.settings.target.kind != "container" or setup.experiment.cmake:
        raise InputError(
            f"--releases compiles nothing, and experiment '{setup.cell.experiment}' needs a build of {lacking}",
            f"Leave out --releases, or use preset '{PYTHON}' with target 'container'.",
        )
    return subject.with_preset(PYTHON, f"since there is no C++ SDK in {lacking}")
