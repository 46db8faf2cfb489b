"""Reads a file that a person wrote, keeping every scalar as text and remembering its line."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from orchestrator.errors import InputError, Location, suggest

_EXPECTED = {
    "dict_type": "a mapping of `key: value` lines",
    "model_type": "a mapping of `key: value` lines",
    "list_type": "a list",
    "string_type": "one piece of text",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # Counted with aliases expanded.

Key = str | int
Model = TypeVar("Model", bound=BaseModel)

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


class Refusal(ValueError):
    """Raised by a validator that knows the remedy."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


def first_complaint(error: ValidationError, model: type[BaseModel]) -> tuple[list[str | int], str, str]:
    """The keys that lead to the fault, its cause and its remedy."""
    # A misspelt key also makes the right one missing. The misspelling is the news.
    detail = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    keys = [key for key in detail["loc"] if key != "[key]"]
    kind, given, context = detail["type"], detail["input"], detail.get("ctx", {})
    subject = ".".join(map(str, keys)) or "the file"
    parent = ".".join(map(str, keys[:-1])) or "the file"

    if kind == "extra_forbidden":
        known = _keys_under(model.model_json_schema(), keys[:-1])
        return keys, f"unknown key '{keys[-1]}' in {parent}", suggest(str(keys[-1]), known)
    if kind == "missing":
        return keys, f"{parent} has no '{keys[-1]}'", f"Add `{keys[-1]}:`."
    if isinstance(refusal := context.get("error"), Refusal):
        return keys, f"{subject}: {refusal}", refusal.remedy
    if given is None or kind == "too_short":
        return keys, f"{subject} is empty", "Give it a value, or remove it."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return keys, f"{subject} cannot be '{given}'", suggest(str(given), choices)
    shown = f"'{given[:60]}'" if isinstance(given, str) else f"a {'list' if type(given) is list else 'mapping'}"
    remedy = f"Write {_EXPECTED[kind]}." if kind in _EXPECTED else detail["msg"].replace("Input", "It") + "."
    return keys, f"{subject} cannot be {shown}", remedy


def _keys_under(schema: dict[str, Any], keys: Sequence[str | int]) -> list[str]:
    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return resolve(schema["$defs"][node["$ref"].rpartition("/")[2]])
        return resolve(node["anyOf"][0]) if "anyOf" in node else node

    node = resolve(schema)
    for key in keys:
        node = resolve(node.get("properties", {}).get(key) or node.get("items") or node["additionalProperties"])
    return list(node["properties"])


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    lines: dict[tuple[Key, ...], int]

    def at(self, *keys: Key) -> Location:
        """The line of `keys`, or of the nearest thing around it that is in the file."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return Location(self.path, self.lines.get(keys, 1))

    def validated(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            keys, message, remedy = first_complaint(error, model)
            raise InputError(message, remedy, self.at(*keys)) from None


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, or in UTF-16 or -32 with its mark, with any line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "Check the path.", Location(path)) from error
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES >> 20} MiB", "Check the path.", Location(path))
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        at = Location(path, data.count(b"\n", 0, error.start) + 1)
        raise InputError("not UTF-8 text", "Save the file as UTF-8.", at) from error
    # Text pasted from a web page has no-break spaces where its indentation and its `: ` were.
    text = re.sub(r"^[ \xa0]+|(?<=[:,-])\xa0", lambda found: " " * len(found[0]), text, flags=re.MULTILINE)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path) -> Document:
    try:
        _check_size(text, path)
        node = yaml.compose(text, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from error
    except yaml.reader.ReaderError as error:
        at = Location(path, text.count("\n", 0, text.find(chr(error.character))) + 1)
        raise InputError(
            f"holds the control character {error.character:#04x}", "Save the file as UTF-8 text.", at
        ) from error
    if node is None:
        raise InputError("the file is empty", "`orchestrator init` writes an example.", Location(path, 1))
    builder = _Builder(path)
    return Document(path, builder.build(node, ()), builder.lines)


def _check_size(text: str, path: Path) -> None:
    """Before libyaml composes it all, by a recursion that deep nesting would overflow."""
    depth = values = 0
    for event in yaml.parse(text, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        if depth > MAX_DEPTH or values > 2 * MAX_VALUES:  # Each value may have a key.
            at = Location(path, event.start_mark.line + 1 if event.start_mark else None)
            if depth > MAX_DEPTH:
                raise InputError(f"nested more than {MAX_DEPTH} deep", "Flatten it.", at)
            raise InputError("too many values", "Use fewer.", at)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: Path) -> InputError:
    index = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[index : index + 1])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return InputError("indented with a tab", "Indent with spaces.", Location(path, index + 1))
    if line.lstrip().startswith("```"):
        return InputError("a Markdown fence is no YAML", "Remove the ``` lines.", Location(path, index + 1))
    remedy = "Check the indentation, brackets and quotes here"
    if error.context_mark and error.context_mark.line != index:
        remedy += f" and from line {error.context_mark.line + 1}"
    return InputError(f"not valid YAML: {error.problem}", remedy + ".", Location(path, index + 1))


class _Builder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[tuple[Key, ...], int] = {}
        self.count = 0

    def build(self, node: yaml.Node, keys: tuple[Key, ...]) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or len(keys) > MAX_DEPTH:
            raise InputError("too many values, once aliases are expanded", "Use fewer.", self._at(node))
        self.lines.setdefault(keys, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*keys, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for name, (key, value) in self._entries(node, len(keys)).items():
                self.lines[*keys, name] = key.start_mark.line + 1
                mapping[name] = self.build(value, (*keys, name))
            return mapping
        absent = isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")
        return None if absent else node.value

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own entries, over those that `<<` merges in."""
        self.count += 1
        if not isinstance(node, yaml.MappingNode) or depth > MAX_DEPTH or self.count > MAX_VALUES:
            raise InputError("`<<` cannot merge this", "Give it the alias of a mapping.", self._at(node))
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError("a key must be plain text", "Put it in quotes.", self._at(key))
            if key.value == "<<":
                sources: Sequence[yaml.Node] = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in sources:
                    merged = self._entries(source, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise InputError(
                    f"duplicate key '{key.value}', first given on line {first}",
                    "Rename or remove one of them.",
                    self._at(key),
                )
            else:
                own[key.value] = (key, value)
        return merged | own

    def _at(self, node: yaml.Node) -> Location:
        return Location(self.path, node.start_mark.line + 1)
