"""Asks a machine many questions in one round trip, any of which may go unanswered."""

from __future__ import annotations

import secrets
from collections.abc import Mapping

from orchestrator.devices.link import Link

_SECONDS = 60


def ask(link: Link, questions: Mapping[str, str]) -> dict[str, str]:
    """Each question is shell text of our own. Its answer is what it prints, or empty."""
    mark = secrets.token_hex(8)
    script = "".join(f"{{ {text}; }} 2>/dev/null; echo {mark}\n" for text in questions.values())
    answers = link.run(["sh", "-c", script], timeout=_SECONDS).text.split(f"{mark}\n")[:-1]
    return dict.fromkeys(questions, "") | dict(zip(questions, map(str.strip, answers), strict=False))
