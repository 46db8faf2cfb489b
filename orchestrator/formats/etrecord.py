"""What an ETRecord says each instruction was exported from.

Only its JSON members are read. The others are pickles, and loading a stranger's pickle runs their code.
"""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.formats.flatbuffer import Damaged
from orchestrator.results import SourceOperator

_GRAPH = "edge_dialect_exported_program"
_LARGEST_MEMBER = 1 << 30
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_LIBRARY = re.compile(r"/torch(ao)?/|^<")
_MODULE = re.compile(r",([^,;]*),[^,;]*$")  # The last of `key,path,class;key,path,class`.


@dataclass(frozen=True)
class Instruction:
    backend: str | None
    sources: tuple[SourceOperator, ...]


def parse(path: Path) -> dict[str, dict[int, Instruction]]:
    """Each method's instructions, by number."""
    try:
        with zipfile.ZipFile(path) as archive:
            delegates = _member(archive, "delegate_map")
            return {
                method: _instructions(handles, delegates.get(method, {}), _sources(archive, method))
                for method, handles in _member(archive, "debug_handle_map").items()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise Damaged("the archive cannot be unpacked") from error
    except Damaged:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged("its JSON members are not as ExecuTorch writes them") from error


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    if name not in archive.namelist():
        raise Damaged(f"it has no {name}")
    if archive.getinfo(name).file_size > _LARGEST_MEMBER:
        raise Damaged(f"its {name} is too large to be one")
    return json.loads(archive.read(name))


def _instructions(
    handles: dict[str, Any], delegates: dict[str, Any], sources: dict[int, list[SourceOperator]]
) -> dict[int, Instruction]:
    return {
        int(number): Instruction(
            str(delegates[number]["name"]) if number in delegates else None,
            tuple(
                source
                for handle in dict.fromkeys(own if isinstance(own, list) else [own])
                for source in sources.get(handle, ())
            ),
        )
        for number, own in handles.items()
    }


def _sources(archive: zipfile.ZipFile, method: str) -> dict[int, list[SourceOperator]]:
    """By debug handle. Older releases keep one graph, under the bare name."""
    name = f"{_GRAPH}/{method}"
    graph = _member(archive, name if name in archive.namelist() else _GRAPH)["graph_module"]["graph"]
    found = defaultdict(list)
    for node in graph["nodes"]:
        facts = node["metadata"]
        if "debug_handle" in facts and not node["target"].endswith("getitem"):
            module = _MODULE.search(facts.get("nn_module_stack") or "")
            frames = _FRAME.findall(facts.get("stack_trace") or "")
            own = [f"{file}:{line}" for file, line in frames if not _LIBRARY.search(file)]
            found[int(facts["debug_handle"])].append(
                SourceOperator(
                    name=re.sub(r"^(executorch\.exir\.dialects\.\w+|torch)\.ops\.", "", node["target"]),
                    module=(module[1] or None) if module else None,
                    line=own[-1] if own else None,
                )
            )
    return found
