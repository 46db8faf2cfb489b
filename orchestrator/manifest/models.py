"""Finds a model's files on the host, without running any of its code."""

from __future__ import annotations

import ast
import dataclasses
import os
import posixpath
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator import places
from orchestrator.errors import InputError, Location, suggest
from orchestrator.formats.identify import read_pte, weights_of, zip_members
from orchestrator.manifest import assets, hub_models, hub_tasks, llm_configs
from orchestrator.manifest.assets import Assets
from orchestrator.manifest.document import Document
from orchestrator.manifest.hub_models import HubModel
from orchestrator.manifest.llm_configs import LlmConfig
from orchestrator.manifest.schema import ModelSpec

if TYPE_CHECKING:
    from orchestrator.formats.shipment import Shipment


@dataclass(frozen=True)
class Function:
    """`file` is relative to the model's root, so it stays the same when the project moves.

    An absolute one is a file of ours, which the step is given.
    """

    file: str
    name: str


@dataclass(frozen=True)
class SourceModel:
    """An export sees `root`, or only the files `visible` in it when `root` would expose the home folder."""

    root: Path
    source: Function
    inputs: Function | None
    visible: tuple[str, ...] | None
    assets: Assets = field(default_factory=Assets)
    llm_config: LlmConfig | None = None
    of_hub: HubModel | None = None


@dataclass(frozen=True)
class GivenModel:
    """`weights` is the .ptd beside it. `shipment` describes it, if it is in a shipped folder."""

    path: Path
    assets: Assets = field(default_factory=Assets)
    weights: Path | None = None
    shipment: Shipment | None = field(default=None, compare=False)


@dataclass(frozen=True)
class TreeModel:
    """Its files are those of the cell's revision."""

    source: Function
    inputs: Function | None
    assets: Assets = field(default_factory=Assets)


Model = SourceModel | GivenModel | TreeModel

_IN_TREE = "executorch:"
_PT2 = ".pt2"
_SUFFIXES = (".py", ".pte", _PT2, *llm_configs.SUFFIXES)


def locate(name: str, spec: ModelSpec, document: Document) -> Model:
    folder = document.path.parent.resolve()

    def at(key: str) -> Location:
        return document.at("models", name, key)

    if assets.is_on_hub(spec.source):
        return _of_hub(spec, document.path, at)
    model = _code(spec, folder, at)
    return dataclasses.replace(model, assets=_assets(spec, model, folder, at))


def _of_hub(spec: ModelSpec, manifest: Path, at: Callable[[str], Location]) -> SourceModel:
    """Its code is ours. It has a root for the sake of the user's data, metric and passes."""
    folder = manifest.parent.resolve()
    root = _own_root(spec, folder, at) or folder
    repository, revision = assets.hub_name(spec.source)
    hub = assets.Hub(repository, revision, (), at("source"), spec.task or hub_tasks.AUTO, spec.trust_remote_code)
    data = hub_models.data_files(spec.data, folder, root, at("data")) if spec.data else ()
    inputs = None
    if spec.inputs:
        path, name = _function(folder, spec.inputs, at("inputs"))
        inputs = Function(hub_models.inside(root, path, at("inputs")), name)
    visible = None
    if _holds_home(root):  # It must see something, and the manifest is no secret from its own model.
        own = hub_models.inside(root, folder / manifest.name, at("root"))
        visible = tuple(sorted({own, *data, *([inputs.file] if inputs else [])}))
    tokenizer = assets.tokenizer(_path(folder, spec.tokenizer), at("tokenizer")) if spec.tokenizer else None
    needs = Assets(hub, tuple(sorted(hub_models.packages(spec.packages or ()))), tokenizer)
    of_hub = HubModel(hub, data, spec.length, at=at("source"))
    return SourceModel(root, Function(hub_models.MODEL, "build"), inputs, visible, needs, of_hub=of_hub)


def _own_root(spec: ModelSpec, folder: Path, at: Callable[[str], Location]) -> Path | None:
    if spec.root and not os.path.isdir(_path(folder, spec.root)):  # noqa: PTH112
        raise InputError(f"'{spec.root}' is not a folder", "Name one that holds the model.", at("root"))
    return _path(folder, spec.root).resolve() if spec.root else None


def _assets(spec: ModelSpec, model: Model, folder: Path, at: Callable[[str], Location]) -> Assets:
    tokenizer = assets.tokenizer(_path(folder, spec.tokenizer), at("tokenizer")) if spec.tokenizer else None
    if isinstance(model, GivenModel):
        if spec.packages or spec.weights:
            key = "packages" if spec.packages else "weights"
            raise InputError(f"a .pte model takes no `{key}`", "Remove it.", at(key))
        beside = model.path.with_suffix(f".{assets.TOKENIZER}")
        return Assets(tokenizer=tokenizer or (beside if beside.is_file() else None))
    through_export_llm = isinstance(model, SourceModel) and model.llm_config
    weights: assets.Hub | assets.WeightsFolder | None = None
    if named := spec.weights:
        if not through_export_llm:
            _check_takes_weights(model, at("weights"))
        globs = tuple(sorted(named.files or ()))
        if named.hub:
            weights = assets.Hub(named.hub, named.revision or "main", globs, at("weights"))
        elif named.folder:
            weights = assets.folder(_path(folder, named.folder), named.folder, globs, at("weights"))
            if any(weights.path / file == folder / at("weights").file.name for file in weights.files):
                remedy = "Choose the weights in it with `files`."  # Its lock would have to hold its own hash.
                raise InputError(f"'{named.folder}' holds the manifest itself", remedy, at("weights"))
    packages = {*(spec.packages or ()), *(llm_configs.PACKAGES if through_export_llm else ())}
    return Assets(weights, tuple(sorted(packages)), tokenizer)


def _check_takes_weights(model: SourceModel | TreeModel, at: Location) -> None:
    """Else the model would be exported with whatever weights it starts with."""
    file = model.source.file
    name = model.source.name
    if not name or file.endswith(_PT2):
        raise InputError(f"{file} has no function to give the weights to", "Name one: FILE.py:FUNCTION.", at)
    tree = _parsed(model.root / file, at) if isinstance(model, SourceModel) else None
    for node in tree.body if tree else ():
        if not isinstance(node, ast.FunctionDef) or node.name != name:
            continue
        if "weights" not in [argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)]:
            raise InputError(f"{name}() takes no weights", f"Write `def {name}(weights: Path):`.", at)


def _code(spec: ModelSpec, folder: Path, at: Callable[[str], Location]) -> Model:
    if spec.source.startswith(_IN_TREE):
        if spec.root:
            raise InputError("a model of the revision's tree takes no `root`", "Remove it.", at("root"))
        return TreeModel(
            _in_tree(spec.source, at("source")), _in_tree(spec.inputs, at("inputs")) if spec.inputs else None
        )
    if not spec.source.rpartition(":")[0].endswith(".py") and not spec.source.endswith(
        (".py", _PT2, *llm_configs.SUFFIXES)
    ):
        if spec.inputs or spec.root:
            key = "inputs" if spec.inputs else "root"
            raise InputError(f"a .pte model takes no `{key}`", "Remove it.", at(key))
        return _given(folder, spec.source, at("source"))

    config = None
    if spec.source.endswith(llm_configs.SUFFIXES):
        functions = {"source": (path := _existing(folder, spec.source, at("source")), "")}
        config = llm_configs.read(path, spec, at)
    else:
        reader = _archive if spec.source.endswith(_PT2) else _function
        functions = {"source": reader(folder, spec.source, at("source"))}
    if spec.inputs:
        functions["inputs"] = _function(folder, spec.inputs, at("inputs"))
    paths = [path for path, _ in functions.values()]
    root = _own_root(spec, folder, at) or _default_root(folder, paths)
    if outside := [path for path in paths if not path.is_relative_to(root)]:
        raise InputError(f"{outside[0]} is not inside {root}", "Name a folder that holds it.", at("root"))
    found = {key: Function(path.relative_to(root).as_posix(), name) for key, (path, name) in functions.items()}
    visible = tuple(sorted({function.file for function in found.values()})) if _holds_home(root) else None
    return SourceModel(root, found["source"], found.get("inputs"), visible, llm_config=config)


def _in_tree(text: str, at: Location) -> Function:
    found = re.fullmatch(rf"{_IN_TREE}([^/].*\.py)(?::(\w+))?", text)
    if not found or ".." in found[1].split("/"):
        raise InputError(f"'{text}' names no file of the revision", "Write executorch:FILE.py:FUNCTION.", at)
    return Function(posixpath.normpath(found[1]), found[2] or "")


def _given(folder: Path, text: str, at: Location) -> GivenModel:
    """A .pte, or a shipped folder."""
    from orchestrator.formats import shipment

    is_a_folder = shipment.is_shipped(_path(folder, text))
    path = _path(folder, text).resolve() if is_a_folder else _existing(folder, text, at)
    shipped = None
    try:
        if is_a_folder:
            shipped = shipment.read_whole(path)
            path /= shipped.pte
        elif shipment.holds(path):
            shipped = shipment.read_whole(path.parent)
        read_pte(path)
        weights = None if shipped and not shipped.weights else weights_of(path)
    except InputError as error:
        raise InputError(error.message, error.remedy, at) from error
    return GivenModel(path, weights=weights, shipment=shipped)


def _archive(folder: Path, text: str, at: Location) -> tuple[Path, str]:
    """A program that `torch.export.save` wrote. It holds pickles, so the host reads only its members' names."""
    path = _existing(folder, text, at)
    remedy = "Save it again with torch.export.save."
    try:
        members = zip_members(path)
    except InputError as error:
        raise InputError(f"{path} is no whole .pt2 archive", f"{remedy} If it is in Git LFS, pull it.", at) from error
    if not any(re.search(r"(^|/)(models/[^/]+|serialized_exported_program)\.json$", name) for name in members):
        raise InputError(f"{path} holds no exported program", remedy, at)
    return path, "load"


def _parsed(path: Path, at: Location) -> ast.Module | None:
    """None if it does not parse here. The image's Python is the judge of syntax, and fails this model's cells alone."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}", "Check its permissions.", at) from error
    except (SyntaxError, ValueError, RecursionError):
        return None


def _path(folder: Path, text: str) -> Path:
    return folder / places.expanded(text)


def _existing(folder: Path, text: str, at: Location) -> Path:
    path = _path(folder, text)
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        return path.resolve()
    remedy = "Write FILE.py:FUNCTION or FILE.pte, relative to the manifest. A model of the hub is hf:OWNER/NAME."
    if "\\" in text:
        remedy = "Separate folders with '/'."
    elif os.path.isdir(path.parent):  # noqa: PTH112
        neighbours = sorted(file.name for file in path.parent.iterdir() if file.suffix in _SUFFIXES)
        remedy = suggest(path.name, neighbours) if neighbours and path.suffix in _SUFFIXES else remedy
    raise InputError(f"no such model file: {path}", remedy, at)


def _function(folder: Path, text: str, at: Location) -> tuple[Path, str]:
    """Without a function, the file follows Arm's convention: it defines ModelUnderTest and ModelInputs."""
    file, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    if not file.endswith(".py") or not (name.isidentifier() or file == text):
        raise InputError(f"'{text}' names no function", "Write FILE.py:FUNCTION, as in cnn.py:build.", at)
    path = _existing(folder, file, at)
    if not (tree := _parsed(path, at)):
        return path, name
    if not name and not (_top_level_names(tree) & {"ModelUnderTest", "*", "__getattr__"}):
        remedy = "Write FILE.py:FUNCTION, as in cnn.py:build, or define ModelUnderTest and ModelInputs in the file."
        raise InputError(f"'{text}' names no function", remedy, at)
    if name and not _top_level_names(tree) & {name, "*", "__getattr__"}:
        functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        remedy = suggest(name, functions) if functions else f"Add `def {name}():` to it."
        raise InputError(f"{path.name} has no function '{name}'", remedy, at)
    return path, name


def named_function(folder: Path, text: str, at: Location) -> tuple[Path, str]:
    """For FILE.py:NAME where a file alone will not do."""
    if text.endswith(".py"):
        raise InputError(f"'{text}' names no function or class", f"Write {text}:NAME.", at)
    return _function(folder, text, at)


def _top_level_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    return {name for child in ast.iter_child_nodes(node) for name in _top_level_names(child)}


def _default_root(folder: Path, paths: list[Path]) -> Path:
    """The manifest's folder where it can serve; else the files' own, above any package that they are in."""
    if all(path.is_relative_to(folder) for path in paths) and not _holds_home(folder):
        return folder
    root = Path(os.path.commonpath([path.parent for path in paths]))
    while (root / "__init__.py").is_file() and not _holds_home(root.parent):
        root = root.parent
    return root


def _holds_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder)
