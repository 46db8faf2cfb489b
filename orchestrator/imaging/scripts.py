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

# Their stage `install` changes nothing outside /new and /tmp, so it can run on the image that it is added to.
_INSTALLED_IN_PLACE = (
    "torch", "export", "export-source", "packages", "mlia", "mlia-explorer", "source", "wheel", "ndk"
)  # fmt: skip
_ADD_NEW = ("COPY", "--from=install /new /")
_PROOF = "python3 -B -c "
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
    only_adds = False
    if later:
        if recipe.name not in _INSTALLED_IN_PLACE or later[-1].instructions[:1] != [_ADD_NEW] or later[1:]:
            return None
        rest = later[0].instructions[1:]
        instructions += [("RUN", "cp -al --remove-destination /new/. /"), *rest]
        only_adds = all(word == "LABEL" or (word == "RUN" and text.startswith(_PROOF)) for word, text in rest)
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
