"""Imports the user's files from /model, looking at no more of that folder than is needed."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from orchestrator.guest.export import torchvision_ops

ROOT = Path("/model")
WEIGHTS = Path("/in/weights")
_LONGEST_SUMMARY = 600


class _SourceLoader(importlib.machinery.SourceFileLoader):
    """Ignores `__pycache__`, which the host's own Python may have left there."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    """Asks for each name in turn. Python's own finder lists the folder, so that any new file would be a miss."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder).absolute()
        if not self.folder.is_relative_to(ROOT) or self.folder.is_file():
            raise ImportError(folder)

    def find_spec(self, name: str, target: ModuleType | None = None) -> importlib.machinery.ModuleSpec | None:
        stem = self.folder / name.rpartition(".")[2]
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return importlib.util.spec_from_file_location(name, file, loader=_SourceLoader(name, str(file)))
        # `datasets` may be a link to data outside the root, and a library's name too. That look-up is no failure.
        if not (os.access(stem, os.X_OK) and stem.is_dir()):
            return None
        namespace = importlib.machinery.ModuleSpec(name, None)
        namespace.submodule_search_locations = [str(stem)]
        return namespace

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        """For `pkgutil`. Here the listing really is an input."""
        files = importlib.machinery.FileFinder(str(self.folder))
        yield from pkgutil.iter_importer_modules(files, prefix)  # type: ignore[attr-defined]


def prepare(file: str) -> None:
    """As `python FILE` run from the root would see things, with the root importable too.

    No guest module can be imported afterwards.
    """
    torchvision_ops.allow_import()
    os.chdir(ROOT)
    sys.path_hooks.insert(0, _Finder)
    sys.path[:] = dict.fromkeys([str((ROOT / file).parent), str(ROOT), *sys.path])
    for name in list(sys.modules):  # The user may have a module of our package's name.
        if name.partition(".")[0] == "orchestrator":
            del sys.modules[name]
    sys.argv[:] = [file]
    importlib.metadata.DistributionFinder.Context.path = property(_installed_in)  # type: ignore[method-assign,assignment]


def _installed_in(context: Any) -> list[str]:
    """Where packages' versions are looked up. Listing the model's folder for that would make any new file a miss."""
    outside = [folder for folder in sys.path if not Path(folder).absolute().is_relative_to(ROOT)]
    return vars(context).get("path") or outside


def function(file: str, name: str) -> Callable[..., Any]:
    """One that has a parameter `weights` is given the model's. A .pt2 is a function that returns its program."""
    if file.endswith(".pt2"):
        return functools.partial(_archived, ROOT / file)
    found = _imported(file, name)
    if WEIGHTS.is_dir() and takes_weights(found):
        return functools.update_wrapper(functools.partial(found, weights=WEIGHTS), found)
    return found


def takes_weights(found: Any) -> bool:
    try:
        return not inspect.isclass(found) and "weights" in inspect.signature(found).parameters
    except (TypeError, ValueError):
        return False


def _archived(path: Path) -> tuple[Any, tuple[Any, ...]]:
    import torch

    program = torch.export.load(path)
    if not program.example_inputs:
        raise ValueError(f"{path.name} was saved without example inputs")
    # Its guards are of the sizes that it was traced with, and the export that follows makes its own.
    module = program.module(check_guards=False)
    (positional, named) = program.example_inputs
    if not named:
        return module, tuple(positional)

    class Positional(torch.nn.Module):  # type: ignore[misc]
        """A runner has no keyword arguments, so they follow the others."""

        def __init__(self) -> None:
            super().__init__()
            self.program = module

        def forward(self, *inputs: Any) -> Any:
            count = len(positional)
            return self.program(*inputs[:count], **dict(zip(named, inputs[count:], strict=True)))

    return Positional(), (*positional, *named.values())


def _imported(file: str, name: str) -> Callable[..., Any]:
    """The file is loaded as a member of its folders' package, so relative imports work."""
    package = "_model"
    if package not in sys.modules:
        spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(ROOT)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
    path = Path(file)
    if path.is_absolute() or any("." in part for part in path.with_suffix("").parts):  # It has no module name.
        module_name = f"{package}.{file.replace('.', '_').replace('/', '_')}"
        if module_name not in sys.modules:
            loader = _SourceLoader(module_name, str(ROOT / file))
            found = importlib.util.spec_from_file_location(module_name, ROOT / file, loader=loader)
            assert found
            sys.modules[module_name] = importlib.util.module_from_spec(found)
            loader.exec_module(sys.modules[module_name])
    else:
        module_name = ".".join([package, *path.with_suffix("").parts])
    called: Callable[..., Any] = getattr(importlib.import_module(module_name), name)
    return called


def describe(error: BaseException) -> str:
    """One line: the error, and the last line of the user's that it passed through."""
    error = unwrapped(error)
    text = summary(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(f"{ROOT}/")]
    return f"{Path(frames[-1].filename).relative_to(ROOT)}:{frames[-1].lineno}: {text}" if frames else text


def unwrapped(error: BaseException) -> BaseException:
    """A failed graph pass wraps the real error in a bare one."""
    while type(error) is Exception and error.__cause__:
        error = error.__cause__
    return error


def summary(error: BaseException) -> str:
    """Its class, and the start of its message in whole sentences. The log has the rest."""
    first, *later = re.split(r"\n\s*\n", str(error).strip())
    if first.endswith(":") and later:  # It announces the next paragraph.
        first += f"\n{later[0]}"
    # A line that is indented, or that starts as a sentence or an item does, does not continue the one before.
    sentences = [" ".join(part.split()) for part in re.split(r"(?<=[.!?])\s+|\n(?=[\s*A-Z-])", first)]
    kept = sentences[:1]
    for sentence in filter(None, sentences[1:]):
        if len(" ".join([*kept, sentence])) > _LONGEST_SUMMARY and not kept[-1].endswith(":"):
            break
        kept.append(sentence)
    while len(kept) > 1 and kept[-1].endswith(":"):
        kept.pop()
    return f"{type(error).__name__}: {' '.join(kept)}".rstrip(": ")
