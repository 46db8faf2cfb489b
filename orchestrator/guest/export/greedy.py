"""What an eager language model makes of a prompt: its greedy tokens, and the logits that it chose each from."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from orchestrator.guest import protocol
from orchestrator.guest.export import user_code

_CONTRACT = "Its inputs are integer tokens and, with a KV cache, their position. Its one output is the logits."


def _like(example: Any, values: list[int]) -> Any:
    shape = [*[1] * (example.dim() - 1), -1] if example.dim() else []
    return torch.tensor(values, dtype=example.dtype).reshape(shape)


def _next_logits(module: Any, example: tuple[Any, ...], tokens: list[int]) -> Any:
    """With a cache, the model has seen all but the last of `tokens`."""
    leaves, structure = pytree.tree_flatten(example)
    values = [tokens[-1:], [len(tokens) - 1]] if len(leaves) == 2 else [tokens]
    outputs = pytree.tree_leaves(module(*pytree.tree_unflatten([*map(_like, leaves, values)], structure)))
    if len(outputs) != 1 or not torch.is_tensor(outputs[0]) or not outputs[0].is_floating_point():
        raise protocol.Failure("a prompt needs a language model, and this one does not return logits alone", _CONTRACT)
    return outputs[0].reshape(-1, outputs[0].shape[-1])[-1].float().clone()


def generate(module: Any, example: tuple[Any, ...], prompt: list[int], count: int) -> dict[str, Any]:
    leaves = pytree.tree_leaves(example)
    if len(leaves) not in (1, 2) or any(getattr(leaf, "dtype", 0) not in (torch.int32, torch.int64) for leaf in leaves):
        raise protocol.Failure("a prompt needs a language model, and this one does not take tokens", _CONTRACT)
    tokens = list(prompt)
    rows = list[Any]()
    # The runner feeds the last new token too, for the call that it traces.
    for seen in range(1, len(prompt) + count + 1):
        try:
            with torch.no_grad():
                logits = _next_logits(module, example, tokens[:seen])
        except protocol.Failure:
            raise
        except Exception as error:
            raise protocol.Failure(
                f"the model raised at token {seen} of the prompt's {len(prompt)} and {count} new ones: "
                + user_code.describe(error),
                "Its context must hold both `prompt` and `max_new_tokens`, and the tokenizer must be its own.",
            ) from error
        if seen >= len(prompt) and len(rows) < count:
            rows.append(logits)
            tokens.append(int(logits.argmax()))
    np.save(protocol.OUT / "logits.npy", torch.stack(rows).numpy())
    return {"tokens": tokens[len(prompt) :], "vocabulary": len(rows[0])}
