"""Makes an ETRecord's stack traces say where each operator comes from, and why a partitioner refused it.

The host reads them in formats/etrecord.py. Nothing here changes the .pte.
"""

from __future__ import annotations

import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

_OWN_FILE = re.compile(r"/model/|/in/hub/|.*-packages/(?!(torch|torchao|executorch/exir|sympy|typing_extensions)\b)")
_MADE_AT = "_orchestrator_made_at"
_REFUSED = "Not delegated: "

_refusals: dict[tuple[Any, ...], str] = {}


def watch() -> None:
    """Call it once, after ExecuTorch is imported and before the model is built. A revision may lack some of these."""
    _wrap(torch.nn.Module, "__init__", _noting_the_line)
    _wrap(torch.fx.proxy.TracerBase, "_filter_traceback_frames", _keeping_own_frames)
    partitioning = sys.modules.get("executorch.exir.backend.utils")
    _wrap(getattr(partitioning, "WhyNoPartition", None), "__call__", _noting_the_reason)
    _wrap(getattr(partitioning, "WhyNoPartitionReporter", None), "report_reject", _noting_the_reason)


def add_refusals(record: Any) -> None:
    """Ends the stack trace of each refused node of the ETRecord with the partitioner's reason."""
    if not _refusals:
        return
    edge = record.edge_dialect_program
    programs = [*(edge.values() if isinstance(edge, dict) else [edge]), *(record.graph_map or {}).values()]
    for node in (node for program in programs for node in program.graph.nodes):
        if reason := _refusals.get(_identity(node)):
            node.meta["stack_trace"] = f"{node.meta.get('stack_trace') or ''}\n{_REFUSED}{reason}"


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    if owner and (original := getattr(owner, name, None)):

        @functools.wraps(original)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        setattr(owner, name, wrapped)


def _callers() -> Iterator[FrameType]:
    """Innermost first."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()))


def _noting_the_line(original: Any, module: Any, /, *arguments: Any, **keywords: Any) -> None:
    original(module, *arguments, **keywords)
    if frame := next((frame for frame in _callers() if _OWN_FILE.match(frame.f_code.co_filename)), None):
        vars(module)[_MADE_AT] = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def _keeping_own_frames(original: Any, tracer: Any, stack: traceback.StackSummary) -> traceback.StackSummary:
    """torch keeps only the functions named `forward`, which loses the line of an operator in any other.

    A layer that only torch's own containers call has no line of the model's. It gets the one that made it.
    """
    kept = {id(frame) for frame in original(tracer, stack)}
    start = next((index for index, frame in enumerate(stack) if id(frame) in kept), len(stack))
    frames = [frame for frame in stack[start:] if id(frame) in kept or _OWN_FILE.match(frame.filename)]
    if frames and not any(_OWN_FILE.match(frame.filename) for frame in frames):
        layer = next((frame.f_locals.get("self") for frame in _callers() if frame.f_code.co_name == "forward"), None)
        # A traced graph is no layer: its nodes bring their own lines.
        if not isinstance(layer, torch.fx.GraphModule) and (place := getattr(layer, _MADE_AT, None)):
            frames.insert(0, traceback.FrameSummary(*place))
    return traceback.StackSummary.from_list(frames)


def _noting_the_reason(original: Any, reporter: Any, node: Any, reason: str) -> None:
    """The first reason is the most exact."""
    _refusals.setdefault(_identity(node), " ".join(str(reason).split()))
    original(reporter, node, reason)


def _identity(node: Any) -> tuple[Any, ...]:
    """What a node has in common with its copy in the ETRecord."""
    return node.name, node.meta.get("debug_handle"), node.meta.get("stack_trace")
