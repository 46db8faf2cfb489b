"""Spares torch and ExecuTorch work that changes no result. A revision may lack what these replace."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def quick_yaml() -> Iterator[None]:
    """For the import of `exir`. Its table of operators takes a second to parse in Python, and a tenth in libyaml."""
    try:
        from ruamel.yaml import YAML  # type: ignore[import-not-found,unused-ignore]
        from yaml import CSafeLoader, load
    except ImportError:
        yield
        return
    original = YAML.load
    YAML.load = lambda _, stream: load(stream, CSafeLoader)
    try:
        yield
    finally:
        YAML.load = original


def install() -> None:
    import torch._export.utils
    import torch.fx.traceback

    # Each pass copies every node's whole history, which never changes. That is a tenth of a transformer's export.
    torch.fx.traceback.NodeSource.__deepcopy__ = lambda source, _: source
    # An export evaluates the annotation `Callable[P, T]` 75,000 times there, and this one remembers its answers.
    torch._ops.Callable = typing.Callable
    if materialize := getattr(torch._export.utils, "_materialize_cpp_cia_ops", None):
        torch._export.utils._materialize_cpp_cia_ops = _only_for_new_operators(materialize)


def _only_for_new_operators(materialize: Callable[[], None]) -> Callable[[], None]:
    """torch gives each composite operator its Python object 200 times an export, in case there is a new one."""
    import torch

    done: list[str] = []

    def if_needed() -> None:
        registered = torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd")
        if registered != done:
            materialize()
            done[:] = registered

    return if_needed


def drop_batch_norm_patterns(quantizer: Any, model: Any) -> None:
    """Call it before XNNPACK's quantizer annotates `model` for static int8.

    It traces twelve patterns of a convolution and a batch norm, which takes longer than the rest of a small export.
    """
    patterns = getattr(quantizer, "SUPPORTED_PATTERNS", ())
    others = [pattern for pattern in patterns if "_bn" not in pattern.name]
    if len(others) < len(patterns) and not any("batch_norm" in str(node.target) for node in model.graph.nodes):
        quantizer.SUPPORTED_PATTERNS = others
        model.graph.eliminate_dead_code()  # As the search for those patterns would have.
