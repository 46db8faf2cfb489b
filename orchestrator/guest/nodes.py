"""What an exported graph's node says of its origin."""

from __future__ import annotations

import re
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
