"""Where wheels come from, as pip itself would see it."""

from __future__ import annotations

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass

from orchestrator import places
from orchestrator.errors import InfrastructureError
from orchestrator.pins.transport import Transport

TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


@dataclass(frozen=True)
class PipSettings:
    """`indexes` ends with the main one. `torch_index` is asked only for a CPU torch that the others lack."""

    indexes: list[str]
    find_links: list[str]
    torch_index: str | None
    transport: Transport


def discover() -> PipSettings:
    listed = dict(re.findall(r"^(\S+?)=(['\"].*['\"])$", _pip("config", "list"), re.MULTILINE))

    def setting(name: str) -> str:
        values = (listed.get(f"{section}.{name}") for section in (":env:", "download", "install", "global"))
        return str(ast.literal_eval(next(filter(None, values), "''")))

    indexes = []
    if setting("no-index").lower() not in ("1", "true", "yes", "on"):
        indexes = [*setting("extra-index-url").split(), setting("index-url") or _default_index()]
    torch_index = os.environ.get("ORCHESTRATOR_TORCH_INDEX", TORCH_INDEX)
    return PipSettings(
        indexes=[_as_url(each) for each in indexes],
        find_links=[_as_url(each) for each in setting("find-links").split()],
        torch_index=None if torch_index.lower() in ("", "off") or not indexes else torch_index,
        transport=Transport(setting("cert") or None, setting("proxy") or None),
    )


def _default_index() -> str:
    if found := re.search(r"\(default\s+(https://\S+?)\)", _pip("download", "--help")):
        return found[1]
    raise InfrastructureError("pip does not say what its default index is", "Set PIP_INDEX_URL.")


def _as_url(place: str) -> str:
    return place if re.match(r"\w+:", place) else places.expanded(place).resolve().as_uri()


def _pip(*arguments: str) -> str:
    plain = {"COLUMNS": "1000", "NO_COLOR": "1", "PIP_QUIET": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pip", *arguments], capture_output=True, text=True, env=os.environ | plain
    )
    if done.returncode:
        said = (done.stderr or done.stdout).strip()
        raise InfrastructureError(f"pip cannot read its settings: {said}", "Mend what `pip config debug` shows.")
    return done.stdout
