"""A model that is only a name on the hub: the Python that builds it, and its packages.

That Python lies in starter/hub/. An export is given it, and `init --model` writes the same text.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from orchestrator import files, places
from orchestrator.errors import InputError, Location
from orchestrator.manifest.assets import Hub
from orchestrator.manifest.hub_tasks import KINDS, TEXT, Choice, Task

FOLDER = "hub"  # Among a step's inputs.
MODEL = f"/in/{FOLDER}/model.py"
SCORES = f"/in/{FOLDER}/scores.py"
# One set for every task, so that all models of the hub share one image. The Python is written for this transformers.
PACKAGES = ("pillow", "protobuf", "sentencepiece", "soundfile", "soxr", "timm~=1.0.32", "transformers~=5.27.1")
# These take seconds to import, and a warm container does it once.
PRELOAD = ("orchestrator.guest.export.torchvision_ops:allow_import", "transformers.modeling_utils")


@dataclass(frozen=True)
class HubModel:
    """`data` names files from the model's root. `choice` is None until the lock has been asked."""

    hub: Hub
    data: tuple[str, ...] = ()
    length: int | None = None
    choice: Choice | None = None
    at: Location | None = field(default=None, compare=False)

    @property
    def task(self) -> Task:
        assert self.choice
        return self.choice.task

    @property
    def own_data(self) -> list[str]:
        """Without other kinds of file that lie in the same folder."""
        return [name for name in self.data if PurePosixPath(name).suffix.lower() in self.task.kind.suffixes]

    def check(self) -> None:
        """Refuses settings that do not suit its task."""
        kind = self.task.kind
        if self.data and not self.own_data:
            message = f"{self.hub.repository} takes {kind.name} files, and `data` has none"
            raise InputError(message, f"Name files that end in {', '.join(kind.suffixes)}.", self.at)
        if self.length and not self.task.length:
            raise InputError(f"the task {self.task.name} has no `length`", "Remove it.", self.at)

    def inputs(self, hash_of: Callable[[str], str]) -> dict[str, str]:
        """Its Python, as the inputs of a step."""
        return {f"{FOLDER}/{name}": hash_of(text) for name, text in self.python().items()}

    def python(self) -> dict[str, str]:
        """Each file's text, by its name."""
        task = self.task
        settings = {
            "TASK": f'"{task.name}"',
            "LENGTH": str(self.length or task.length),
            "DATA": ascii(self.own_data),
            "REMOTE_CODE": str(self.hub.with_code),
        }
        setting = re.compile(rf"^({'|'.join(settings)}) = \S+", re.MULTILINE)
        model = _shipped("generation.py" if task.generates else f"{task.kind.name}.py")
        others = ["pretrained.py"]
        if task.kind == TEXT:
            others.append("sentences.py")
        if not task.generates:
            others.append("scores.py")
        texts = {"model.py": setting.sub(lambda found: f"{found[1]} = {settings[found[1]]}", model)}
        return texts | {name: _shipped(name) for name in others}


def packages(own: Collection[str]) -> set[str]:
    """The user's `own`, and those of ours that they do not replace."""
    from packaging.requirements import Requirement  # It is slow to import, and few manifests come here.

    named = {Requirement(package).name for package in own}
    return {*own, *(package for package in PACKAGES if Requirement(package).name not in named)}


def data_files(typed: str, folder: Path, root: Path, at: Location) -> tuple[str, ...]:
    """Those of a file, a folder or a glob that any task could take, named from `root`."""
    path = folder / places.expanded(typed)
    matches = [path]
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        names = glob.glob(str(places.expanded(typed)), root_dir=folder, recursive=True)  # noqa: PTH207
        matches = [folder / name for name in names]
    suffixes = [suffix for kind in KINDS for suffix in kind.suffixes]
    try:
        found = {file for match in matches for file in _files_in(match) if file.suffix.lower() in suffixes}
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}", "Check its permissions.", at) from error
    if not found:
        remedy = f"Name a file, folder or glob, relative to the manifest. Its files end in {', '.join(suffixes)}."
        raise InputError(f"'{typed}' has no text, image or audio file", remedy, at)
    return tuple(sorted({inside(root, file.resolve(), at) for file in found}))


def inside(root: Path, path: Path, at: Location) -> str:
    if not path.is_relative_to(root):
        message = f"{path} is not inside {root}, which is all that the model sees"
        raise InputError(message, "Move it there, or widen the model's `root`.", at)
    return path.relative_to(root).as_posix()


def _files_in(path: Path) -> Iterator[Path]:
    """Without hidden ones, such as the `._NAME` that a Mac leaves beside each file that it copies."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in map(Path.resolve, Path(os.path.normpath(path)).parents):
        for entry in files.visible_entries(path):
            if not entry.name.startswith("."):
                yield from _files_in(entry)


def _shipped(name: str) -> str:
    return (places.shipped("starter") / "hub" / name).read_text("utf-8")
