"""What the nodes of an exported graph say: where each came from, and which delegate took it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any


def operator(node: Any) -> str | None:
    """Such as `aten::conv2d`. None for a node that computes nothing."""
    schema = getattr(node.target, "_schema", None) if node.op == "call_function" else None
    return str(schema.name) if schema else None


def module(node: Any) -> str:
    """The name of the innermost module that it ran in. The model's own is empty."""
    stack = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return str(stack[-1]).partition("@")[0] if stack else ""


def line(node: Any) -> str | None:
    """The innermost line of the user's own, as FILE:NUMBER."""
    frames = re.findall(r'File "/model/([^"]+)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(frames[-1]) if frames else None


def is_training(node: Any) -> bool:
    """Whether it is a dropout that drops, or a norm that updates its running statistics."""
    names = [argument.name for argument in node.target._schema.arguments] if operator(node) else []
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return bool((given.get("training") and given.get("running_mean")) or (given.get("train") and given.get("p")))


def delegated_shares(programs: Iterable[Any]) -> list[dict[str, Any]]:
    """One for each backend, in the order of their first calls. The last has no backend, if anything fell back."""
    partitions = Counter[str | None]()
    operators = dict[str | None, Counter[str]]()
    for program in programs:
        for backend, node in walk(program.graph_module):
            own = operators.setdefault(backend, Counter())
            if node:
                own[operator(node) or ""] += 1
            else:
                partitions[backend] += 1
    return [
        {"backend": backend, "partitions": partitions[backend], "operators": dict(operators[backend])}
        for backend in sorted(operators, key=lambda name: name is None)
    ]


def walk(graph: Any, backend: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Each operator's node with the backend that has it, and with no node the start of each partition."""
    for node in graph.graph.nodes:
        inner: Any = getattr(graph, node.target, None) if node.op == "get_attr" else None
        if operator(node):
            yield backend, node
        elif hasattr(inner, "backend_id"):
            yield inner.backend_id, None
            yield from walk(inner.original_module.graph_module, inner.backend_id)
        elif hasattr(inner, "graph"):  # A condition's branch, or a loop's body.
            yield from walk(inner, backend)
