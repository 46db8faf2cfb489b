"""What a recipe's Dockerfile says of the finished image. Engines each add settings of their own, so none is asked."""

from __future__ import annotations

import json
import re
from typing import Any

from orchestrator.imaging.recipes import Recipe

_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SETTINGS = ("CMD", "ENTRYPOINT", "ENV", "LABEL")
_FLATTENING = re.compile(r"^FROM scratch\nCOPY --from=install / /\n", re.MULTILINE)
_STAGE = re.compile(r"^FROM (\S+)(?: AS (\S+))?\n", re.MULTILINE)

TAG_LABEL = "orchestrator.tag"


def to_build(recipe: Recipe) -> str:
    """Without what repacking does anyway: it leaves the downloads out, and writes the settings itself."""
    return re.sub(r"(?m)^(CMD|LABEL) .*\n", "", _FLATTENING.sub("", recipe.dockerfile))


def lower(recipe: Recipe) -> Recipe | None:
    """The image that this one adds a layer to. Its other parents only help to build it."""
    start, _ = _last_stage(recipe)
    return next((ancestor for ancestor in recipe.lineage() if ancestor.tag == start), None)


def stack(recipe: Recipe) -> list[Recipe]:
    """One for each of its layers, from the bottom."""
    return [*(stack(below) if (below := lower(recipe)) else ()), recipe]


def only_copies(recipe: Recipe) -> bool:
    """Whether it is just its context's `root` folder, which takes no engine to assemble."""
    start, instructions = _last_stage(recipe)
    return start == "scratch" and [instruction for instruction in instructions if instruction[0] not in _SETTINGS] == [
        ("COPY", "root /")
    ]


def settings(recipe: Recipe) -> dict[str, Any]:
    """As an image's configuration has them."""
    found: dict[str, Any] = settings(below) if (below := lower(recipe)) else {"Env": [_PATH], "Labels": {}}
    for word, rest in _last_stage(recipe)[1]:
        name, _, value = rest.partition("=")
        if word == "LABEL":
            found["Labels"][name] = re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith('"') else value
        elif word == "ENV":
            found["Env"] = [*(setting for setting in found["Env"] if not setting.startswith(f"{name}=")), rest]
        elif word in _SETTINGS:
            found[word.capitalize()] = json.loads(rest)
    found["Labels"][TAG_LABEL] = recipe.tag
    return found


def may_be_passed_on(recipe: Recipe) -> bool:
    return bool(settings(recipe)["Labels"].get("orchestrator.redistributable") != "no")


def _last_stage(recipe: Recipe) -> tuple[str, list[tuple[str, str]]]:
    """The image that it starts from, and its instructions, after those of the stages that it goes on from."""
    _, *parts = _STAGE.split(_FLATTENING.sub("", recipe.dockerfile).replace("\\\n", ""))
    stages: dict[str | None, tuple[str, list[tuple[str, str]]]] = {}
    for start, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        image, earlier = stages.get(start, (start, []))
        stages[name] = last = image, [*earlier, *re.findall(r"(?m)^([A-Z]+) (.*)$", body)]
    return last
