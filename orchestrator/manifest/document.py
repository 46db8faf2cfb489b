"""Reads a file that a person wrote, keeping every scalar as text and remembering its line."""

from __future__ import annotations

import json
import re
import unicodedata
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
# To YAML these are letters, so in place of a space one would become part of a key or a value. `1 kB` may have one.
_ODD_SPACES = r"[\xa0\u2000-\u200b\u202f\u3000]"
_ODD_SPACE = re.compile(rf"(?<!\w){_ODD_SPACES}|{_ODD_SPACES}(?!\w)")


class Refusal(ValueError):
    """Raised by a validator that knows the remedy."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


def first_error(error: ValidationError, model: type[BaseModel]) -> tuple[list[str | int], str, str]:
    """The keys that lead to the fault, its cause and its remedy."""
    # A misspelt key also makes the right one missing. The misspelling is the news.
    detail = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    keys = [key for key in detail["loc"] if key != "[key]"]
    kind = detail["type"]
    given = detail["input"]
    context = detail.get("ctx", {})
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
            keys, message, remedy = first_error(error, model)
            raise InputError(message, remedy, self.at(*keys)) from None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "Check the path.", Location(path)) from error
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES >> 20} MiB", "Check the path.", Location(path))
    return data


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_bytes(path), path)


def parse_yaml(data: bytes, path: Path) -> Document:
    try:
        _check_events(data, path)
        node = yaml.compose(data, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data, path) from error
    except yaml.reader.ReaderError as error:
        raise _encoding_error(error.reason, data[: error.position], path) from error
    if node is None:
        raise InputError("the file is empty", "`orchestrator init` writes an example.", Location(path, 1))
    builder = _Builder(path)
    return Document(path, builder.build(node, ()), builder.lines)


def parse_json(data: bytes, path: Path) -> Document:
    """Every scalar is text, as in a manifest."""
    try:
        values = json.loads(data, parse_int=str, parse_float=str)
    except UnicodeDecodeError as error:
        raise _encoding_error(error.reason, data[: error.start], path) from error
    except json.JSONDecodeError as error:
        at = Location(path, error.lineno)
        _refuse_odd_space(error.doc[error.pos : error.pos + 1], at)
        if not error.doc.strip():
            raise InputError("the file is empty", "Check the path.", at) from error
        remedy = "JSON allows no comment, no Markdown fence, and no comma before a closing bracket."
        raise InputError(f"not valid JSON: {error.msg}", remedy, at) from error
    except RecursionError as error:
        raise InputError("nested too deep", "Flatten it.", Location(path)) from error
    # JSON is YAML but for tabs and surrogate escapes, and the YAML reader knows lines and duplicate keys.
    as_yaml = re.sub(rb"(?<=\\u)[dD]", b"0", data.replace(b"\t", b" "))
    return Document(path, _as_text(values), parse_yaml(as_yaml, path).lines)


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return str(value).upper() if isinstance(value, bool) else value


def _check_events(data: bytes, path: Path) -> None:
    """Runs before libyaml composes the document, by a recursion that deep nesting would overflow."""
    depth = values = 0
    for event in yaml.parse(data, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep", "Flatten it.", _start_of(event, path))
        if values > 2 * MAX_VALUES:  # Each value may have a key.
            raise InputError("too many values", "Use fewer.", _start_of(event, path))
        if isinstance(event, yaml.ScalarEvent) and not (event.style or event.value.isascii()):
            _refuse_odd_space(event.value, _start_of(event, path))


def _start_of(event: yaml.Event, path: Path) -> Location:
    return Location(path, event.start_mark.line + 1 if event.start_mark else None)


def _refuse_odd_space(text: str, at: Location) -> None:
    if found := _ODD_SPACE.search(text):
        raise InputError(
            f"holds U+{ord(found[0]):04X} {unicodedata.name(found[0])}, which looks like a space and is not one",
            "Replace every one with a plain space. Text that is pasted from a web page often has them.",
            at,
        )


def _encoding_error(reason: str, before: bytes, path: Path) -> InputError:
    return InputError(f"not UTF-8 text: {reason}", "Save the file as UTF-8.", Location(path, before.count(b"\n") + 1))


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes, path: Path) -> InputError:
    index = error.problem_mark.line if error.problem_mark else 0
    at = Location(path, index + 1)
    lines = [line.decode(errors="replace") for line in data.splitlines()[: index + 1]]
    for number, line in enumerate(lines, 1):  # The parser often stumbles only on a later line.
        _refuse_odd_space(re.sub(r"""#.*|"[^"]*"|'[^']*'""", "", line), Location(path, number))
    line = "".join(lines[index:])
    if re.match(r" *\t", line):
        return InputError("indented with a tab", "Indent with spaces.", at)
    if line.lstrip().startswith("```"):
        return InputError("a Markdown fence is not YAML", "Remove the ``` lines.", at)
    remedy = "Check the indentation, brackets and quotes here"
    if error.context_mark and error.context_mark.line != index:
        remedy += f" and from line {error.context_mark.line + 1}"
    return InputError(f"not valid YAML: {error.problem}", remedy + ".", at)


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
