"""What an ETRecord says each instruction was exported from.

Only its JSON members are read. The others are pickles, and loading a stranger's pickle runs their code.
"""

from __future__ import annotations

import json
import math
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.formats.flatbuffer import Damaged
from orchestrator.results import Origin, SourceOperator

TOP = "(model)"  # The module of the code in the model's own `forward`.

_GRAPH = "edge_dialect_exported_program"
_AFTER_PASSES = "edge_after_transform"
_LARGEST_MEMBER = 1 << 30
_FRAME = re.compile(r'^ *File "([^"]+)", line (\d+)', re.MULTILINE)
_LIBRARY = re.compile(r"(?!/model/).*/torch(ao)?/|<|/in/guest/")
_ROOT = re.compile(r"^/model/|^/in/|^.*/(site|dist)-packages/")
_REFUSAL = re.compile(r"^Not delegated: (.*)", re.MULTILINE)  # See guest/export/places.py.
_DIALECT = re.compile(r"^(executorch\.exir\.dialects\.\w+|torch)\.ops\.")
_OPERATOR = re.compile(r"(\w+)\.(\w+)\.\w+")
_ANCESTOR = re.compile(r'"target": "([^"]*)"')
# A later start stays in the name, since a ModuleList counts anew from there and a Sequential does not.
_FIRST_LAYERS = re.compile(r"(?<![^.])slice\((None|0), [-\w]+, (None|1)\)(\.|$)")
_QUANTIZING = re.compile(r"(quantized_decomposed|torchao|quant)::((de)?quantize|choose_qparams)")


@dataclass(frozen=True, kw_only=True)
class Node:
    """An operator of the graph that was lowered, such as `aten::addmm`. Its `origin` is what the model wrote.

    Nodes that came of one operator share its `handle`. `follows` is the handle of the node whose result is this one's
    first input, and no other's. `refusal` is the partitioner's reason for leaving it. `elements` counts those of its
    result, unless its shape is dynamic.
    """

    kind: str
    handle: int
    origin: Origin
    follows: int | None
    refusal: str | None
    elements: int | None


@dataclass(frozen=True)
class Instruction:
    """`nodes` are all that have one of its `handles`, without those that only quantize.

    They are in the order in which the delegate finishes each handle. It may start in another, with the weights.
    """

    backend: str | None
    sources: tuple[SourceOperator, ...]
    handles: frozenset[int]
    nodes: tuple[Node, ...]


def quantizes(kind: str) -> bool:
    """Whether the operator only converts to or from a quantized type."""
    return bool(_QUANTIZING.match(kind))


def parse(path: Path) -> dict[str, dict[int, Instruction]]:
    """Each method's instructions, by number."""
    try:
        with zipfile.ZipFile(path) as archive:
            delegates = _member(archive, "delegate_map")
            return {
                method: _instructions(handles, delegates.get(method, {}), _graph(archive, method))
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


def _instructions(handles: dict[str, Any], delegates: dict[str, Any], graph: dict[str, Any]) -> dict[int, Instruction]:
    sources = defaultdict(list)
    nodes = defaultdict(list)
    for entry, follows in zip(graph["nodes"], _predecessors(graph["nodes"]), strict=True):
        if (handle := _handle(entry)) is None or entry["target"].endswith("getitem"):
            continue
        facts = entry["metadata"]
        trace = facts.get("stack_trace") or ""
        lines = [f"{file}:{line}" for file, line in _FRAME.findall(trace) if not _LIBRARY.match(file)]
        line = lines[-1] if lines else None
        module = _module(facts.get("nn_module_stack") or "")
        name = _DIALECT.sub("", entry["target"])
        sources[handle].append(SourceOperator(name=name, module=None if module == TOP else module, line=line))
        kind = _kind(entry)
        if not quantizes(kind):
            origin = Origin(op=_written(facts) or kind, module=module, source=line and _ROOT.sub("", line))
            refusal = refused[1] if (refused := _REFUSAL.search(trace)) else None
            elements = _elements(entry, graph.get("tensor_values", {}))
            nodes[handle].append(
                Node(kind=kind, handle=handle, origin=origin, follows=follows, refusal=refusal, elements=elements)
            )
    found = {}
    for number, own in handles.items():
        in_order = own if isinstance(own, list) else [own]
        distinct = dict.fromkeys(in_order)
        as_finished = reversed(dict.fromkeys(reversed(in_order)))
        found[int(number)] = Instruction(
            str(delegates[number]["name"]) if number in delegates else None,
            tuple(source for handle in distinct for source in sources.get(handle, ())),
            frozenset(distinct),
            tuple(node for handle in as_finished for node in nodes.get(handle, ())),
        )
    return found


def _graph(archive: zipfile.ZipFile, method: str) -> dict[str, Any]:
    """As the partitioner got it. Older releases keep one graph, under the bare name."""
    names = (f"{_AFTER_PASSES}/{method}", f"{_GRAPH}/{method}")
    name = next((name for name in names if name in archive.namelist()), _GRAPH)
    return dict(_member(archive, name)["graph_module"]["graph"])


def _elements(entry: dict[str, Any], tensors: dict[str, Any]) -> int | None:
    result = tensors.get(next(_tensor_names(entry["outputs"]), ""))
    if not result or not all("as_int" in size for size in result["sizes"]):
        return None
    return math.prod(int(size["as_int"]) for size in result["sizes"])


def _handle(entry: dict[str, Any]) -> int | None:
    handle = entry["metadata"].get("debug_handle")
    return int(handle) if str(handle).isdecimal() else None


def _kind(entry: dict[str, Any]) -> str:
    name = _DIALECT.sub("", entry["target"])
    return _OPERATOR.sub(r"\1::\2", name, count=1)


def _written(facts: dict[str, str]) -> str | None:
    """The operator that the node was first traced as. `from_node` is nested JSON, with the oldest ancestor last."""
    history = facts.get("from_node") or ""
    oldest = _ANCESTOR.match(history, max(history.rfind('"target": '), 0))
    operator = oldest and _OPERATOR.fullmatch(oldest[1])
    return f"{operator[1]}::{operator[2]}" if operator else None


def _module(stack: str) -> str | None:
    """From the last of `key,path,class;key,path,class`. A slice of a list puts commas into both key and path."""
    names, _, kind = stack.rpartition(";")[2].rpartition(",")
    if not names or kind.startswith("torch.export."):  # Export's own wrapper holds what had no module.
        return None
    parts = names.split(",")
    path = ",".join(parts[len(parts) // 2 :]).partition("@")[0]
    return _FIRST_LAYERS.sub("", path).rstrip(".") or TOP


def _predecessors(graph: list[dict[str, Any]]) -> Iterator[int | None]:
    """Each node's `follows`. It looks through the nodes that only pick or quantize a result."""
    inputs = [list(_tensor_names([argument["arg"] for argument in entry["inputs"]])) for entry in graph]
    uses = Counter(name for names in inputs for name in set(names))
    makers: dict[str, int | None] = {}
    for entry, names in zip(graph, inputs, strict=True):
        follows = makers.get(names[0]) if names and uses[names[0]] == 1 else None
        yield follows
        for name in _tensor_names(entry["outputs"]):
            if not entry["target"].endswith("getitem"):
                makers[name] = follows if quantizes(_kind(entry)) else _handle(entry)


def _tensor_names(arguments: list[dict[str, Any]]) -> Iterator[str]:
    for argument in arguments:
        if tensor := argument.get("as_tensor"):
            yield tensor["name"]
        yield from (tensor["name"] for tensor in argument.get("as_tensors") or ())
