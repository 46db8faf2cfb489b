"""Saves the files that a program's operators were traced from, so that a report can show their cost beside them."""

from __future__ import annotations

import importlib.util
import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.guest.export import nodes

_FRAME = re.compile(r'File "([^"]+)", line (\d+), in .*\n +(?!File ")(\S.*)')
_NAME = re.compile(r"(?:/model|.*/(?:site|dist)-packages)/(?!torch(?:ao)?/)(.+)")


def write(program: Any, path: Path) -> None:
    """As JSON: each file's text, by its name in the model's folder or among the packages."""
    quoted: dict[str, dict[int, str]] = defaultdict(dict)
    for _, node in nodes.walk(program.graph_module):
        for file, number, line in _FRAME.findall((node and node.meta.get("stack_trace")) or ""):
            quoted[file][int(number)] = line.strip()
    texts = {}
    for file, lines in quoted.items():
        if (name := _NAME.fullmatch(file)) and (text := _text(Path(file), lines)):
            texts[name[1]] = text
    path.write_text(json.dumps(texts, sort_keys=True))


def _text(file: Path, quoted: dict[int, str]) -> str | None:
    """None unless it has the lines that the graph quotes. A .pt2 was traced elsewhere, from other files."""
    with suppress(OSError, SyntaxError, UnicodeError, IndexError):
        text = importlib.util.decode_source(file.read_bytes())
        lines = text.split("\n")
        if all(lines[number - 1].strip() == line for number, line in quoted.items()):
            return text
    return None
