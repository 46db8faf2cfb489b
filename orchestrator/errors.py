"""Whose fault it was. Each class has its own exit status and says what to do."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.urls import without_secrets


@dataclass(frozen=True)
class Location:
    """A place in a file that the user wrote."""

    file: Path
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


class OrchestratorError(Exception):
    """A failure with a known cause. It is shown as one message, never as a traceback, and with no URL's secret."""

    exit_status: int

    def __init__(self, message: str, remedy: str, at: Location | None = None) -> None:
        message = without_secrets(message)
        remedy = without_secrets(remedy)
        self.message = f"{at}: {message}" if at else message
        self.cause = message
        self.remedy = remedy
        self.at = at
        super().__init__(self.message)


class Failure(OrchestratorError):
    """Something under test is at fault: the model, its export, a build or a run."""

    exit_status = 1


class InputError(OrchestratorError):
    """What the user typed or supplied cannot be used."""

    exit_status = 2


class SettingError(InputError):
    """It lies in this machine's settings, so it says nothing about a revision."""


class InfrastructureError(OrchestratorError):
    """The engine, the disk or the network failed. It says nothing about the model."""

    exit_status = 3


def suggest(typed: str, known: Iterable[str]) -> str:
    """A remedy for a name that is not one of `known`."""
    names = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(typed.casefold(), names, n=1):
        return f"Did you mean '{names[close[0]]}'?"
    return f"Use one of: {', '.join(names.values())}." if names else "Remove it."


def from_os_error(error: OSError) -> InfrastructureError:
    """The host's own complaint, such as a full disk, as one of ours."""
    where = f"{error.filename}: " if error.filename else ""
    return InfrastructureError(
        f"{where}{error.strerror or error}",
        "Check the folder's permissions and free space. ORCHESTRATOR_HOME moves the store; "
        "`orchestrator store gc` shrinks it.",
    )
