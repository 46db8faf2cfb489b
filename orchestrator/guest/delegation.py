"""What each delegate took of a finished program, and what fell back to the runtime's own kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import nodes
else:
    import nodes


def shares(programs: Iterable[Any]) -> list[dict[str, Any]]:
    """One for each backend, in the order of their first calls. The last has no backend, if anything fell back."""
    partitions, operators = Counter[str | None](), dict[str | None, Counter[str]]()
    for program in programs:
        for backend, node in walk(program.graph_module):
            own = operators.setdefault(backend, Counter())
            if node:
                own[nodes.operator(node) or ""] += 1
            else:
                partitions[backend] += 1
    return [
        {"backend": backend, "partitions": partitions[backend], "operators": dict(operators[backend])}
        for backend in sorted(operators, key=lambda each: each is None)
    ]


def walk(graph: Any, backend: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Each operator's node with the backend that has it, and with no node the start of each partition."""
    for node in graph.graph.nodes:
        inner: Any = getattr(graph, node.target, None) if node.op == "get_attr" else None
        if nodes.operator(node):
            yield backend, node
        elif hasattr(inner, "backend_id"):
            yield inner.backend_id, None
            yield from walk(inner.original_module.graph_module, inner.backend_id)
        elif hasattr(inner, "graph"):  # A condition's branch, or a loop's body.
            yield from walk(inner, backend)
