"""The buffers in which a model keeps state from one call to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def kept(module: Any) -> Iterator[Callable[[], set[str]]]:
    """Puts the state back afterwards. It yields a function that names the buffers written so far."""
    before = [
        (prefix, owner, name, buffer, buffer._version, buffer.clone())
        for prefix, owner in module.named_modules()
        for name, buffer in owner._buffers.items()
        if buffer is not None
    ]

    def written() -> set[str]:
        return {
            f"{prefix}.{name}".removeprefix(".")
            for prefix, owner, name, buffer, version, _ in before
            if owner._buffers[name] is not buffer or buffer._version != version
        }

    try:
        yield written
    finally:
        for _, owner, name, buffer, _, values in before:
            owner._buffers[name] = buffer
            buffer.data.copy_(values)


def rename_clashing_inputs(exported: Any, buffers: Collection[str]) -> None:
    """ExecuTorch writes a buffer's new value to the input of the same name, if there is one, and not to the buffer."""
    signature = exported.graph_signature
    for node in exported.graph.find_nodes(op="placeholder"):
        if node.name in buffers and node.name in signature.user_inputs:
            name = f"{node.name}_argument"
            signature.replace_all_uses(node.name, name)
            node.name = node.target = name
    exported.graph_module.recompile()


def keep_variable(exported: Any, buffers: Collection[str]) -> None:
    """For a method that only reads `buffers`. Unless it seems to write them, a delegate takes them for constants."""
    graph = exported.graph
    names = exported.graph_signature.inputs_to_buffers
    for node in [node for node in graph.nodes if names.get(node.name) in buffers and node.users]:
        with graph.inserting_before(graph.output_node()):
            copy = graph.call_function(torch.ops.aten.clone.default, (node,))
            write = graph.call_function(torch.ops.aten.copy_.default, (node, copy))
        copy.meta["val"] = write.meta["val"] = node.meta["val"]
    exported.graph_module.recompile()


def used_by_several(methods: Iterable[Any], buffers: Collection[str]) -> list[str]:
    """Those of `buffers` that more than one of these exported methods uses."""
    users = Counter(
        exported.graph_signature.inputs_to_buffers.get(node.name)
        for exported in methods
        for node in exported.graph.nodes
        if node.users
    )
    return sorted(buffer for buffer in buffers if users[buffer] > 1)
