"""How GitHub Actions and GitLab CI fold a log, and what else they read in one."""

from __future__ import annotations

import itertools
import os
import re
import time
from typing import Protocol

from orchestrator.report.text import printable


class Service(Protocol):
    def start(self, title: str) -> str: ...

    def end(self) -> str: ...


class GitHub:
    def start(self, title: str) -> str:
        return f"::group::{_data(title)}"

    def end(self) -> str:
        return "::endgroup::"

    def error(self, title: str, text: str) -> str:
        return f"::error title={title}::{_data(text)}"


class GitLab:
    _numbers = itertools.count(1)

    def start(self, title: str) -> str:
        self._name = f"orchestrator_{os.getpid()}_{next(self._numbers)}"
        header = " ".join(printable(title).splitlines())
        return f"\x1b[0Ksection_start:{time.time():.0f}:{self._name}[collapsed=true]\r\x1b[0K{header}"

    def end(self) -> str:
        return f"\x1b[0Ksection_end:{time.time():.0f}:{self._name}\r\x1b[0K"


def service() -> Service | None:
    if os.environ.get("GITHUB_ACTIONS") == "true":
        return GitHub()
    return GitLab() if os.environ.get("GITLAB_CI") == "true" else None


def inert(text: str) -> str:
    """GitHub obeys commands in whatever a job prints, and a model's messages and logs are printed."""
    if not isinstance(service(), GitHub):
        return text
    return re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", text).replace("##[", "## [")


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")
