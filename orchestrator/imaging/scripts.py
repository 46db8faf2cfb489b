"""A simple Dockerfile as one shell script, which gives the same files in a single container.

An engine's builder packs and unpacks all that an instruction wrote, and again for each stage. That takes longer than
the instructions do, and repacking throws those layers away.
"""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from orchestrator.imaging import recipes
from orchestrator.imaging.recipes import Recipe

FILES = "files.tar"

# Their stage `install` can run on the image that it is added to. Those of the first kind then only prove /new, and
# nothing else of the container is read. The others go on to install more, so `install` must keep to /new and /tmp.
_ONLY_ADDING = ("export", "export-source", "packages", "mlia", "mlia-explorer", "ndk", "compiler", "shaders")
_ADDING_FIRST = ("torch", "source", "wheel")
_ADD_NEW = ("COPY", "--from=install /new /")
_NOT_THE_IMAGES = ("dev", "in", "new", "out", "proc", "sys", "tmp/*")


@dataclass(frozen=True)
class Script:
    """It finds the context in /in, and leaves `FILES` in /out.

    That holds the image's whole file system, or if it `only_adds`, what it has beyond the image below.
    """

    text: str
    only_adds: bool


def of(recipe: Recipe) -> Script | None:
    """None if it takes the engine's builder."""
    first, *later = recipes.stages(recipe)
    instructions = [*first.instructions]
    only_adds = bool(later) and recipe.name in _ONLY_ADDING
    if later:
        if not (only_adds or recipe.name in _ADDING_FIRST) or later[0].instructions[:1] != [_ADD_NEW] or later[1:]:
            return None
        instructions += [("RUN", "cp -al --remove-destination /new/. /"), *later[0].instructions[1:]]
    if recipe.bootstrap:
        instructions.remove(("ADD", "rootfs.tar /"))
    lines = [_line(word, text) for word, text in instructions if word not in ("CMD", "LABEL")]
    if not all(lines):
        return None
    excluded = " ".join(f"--exclude='./{name}'" for name in _NOT_THE_IMAGES)
    chosen = "-C /new ." if only_adds else f"--anchored {excluded} -C / ."
    archiving = f"tar -c -f /out/{FILES} --blocking-factor=512 --numeric-owner --hard-dereference {chosen}"
    return Script("\n".join(["set -e", "cd /", *lines, archiving]), only_adds)


def _line(word: str, text: str) -> str:
    """Empty for what a script cannot do. Links serve as copies in /tmp, which no image keeps."""
    if word == "RUN" and not text.startswith("["):
        return f"env -i {recipes.PATH} HOME=/root /bin/sh -c {shlex.quote(text)}"
    source, _, destination = text.partition(" ")
    if word == "COPY" and destination.startswith("/tmp/"):
        return shlex.join(["cp", "-rs" if destination.endswith("/") else "-rsT", f"/in/{source}", destination])
    return ""
