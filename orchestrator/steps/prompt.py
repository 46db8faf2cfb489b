"""A prompt: its tokens, the step in which the eager model answers it, and the program as a run then sees it."""

from __future__ import annotations

import dataclasses
import io
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import Failure
from orchestrator.formats.pte import Method, Value
from orchestrator.graph.step import Job
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record

TOKENS, LOGITS = 0, 1  # The outputs of guest/generation.h.
_OF_THE_MODEL = ("source", "export_llm")
_ENOUGH_STEPS = 4
_ONLY_THE_PROMPT = "Only the prompt is checked here, and no evaluation sample or further method."


class Tokenizer:
    def __init__(self, path: Path) -> None:
        import tokenizers

        try:
            self._own = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig")).compile()
        except Exception as error:  # It raises nothing narrower.
            remedy = "Name a tokenizer.json of Hugging Face's `tokenizers` in the model's `tokenizer`."
            raise Failure(f"the tokenizer cannot be read: {str(error)[:200]}", remedy) from error

    def encode(self, prompt: str) -> tuple[int, ...]:
        try:
            tokens = tuple(self._own.encode(prompt, padding=None, truncation=None).ids)
        except Exception as error:
            raise Failure(f"the tokenizer cannot take the prompt: {error}", "Write another `prompt`.") from error
        if not tokens:
            raise Failure("the tokenizer makes no token of the prompt", "Write another `prompt`.")
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        """Up to the first special token, with which a model ends its text."""
        special = {token for token, added in self._own.added_tokens.items() if added.special}
        return self._own.decode([*itertools.takewhile(lambda token: token not in special, tokens)])


@dataclass(frozen=True)
class EagerAnswer:
    """The eager model's. `logits` has a row of `vocabulary` for each of `tokens`."""

    tokens: tuple[int, ...]
    logits: Blob
    vocabulary: int


def reference_job(exporting: Job, prompt: Sequence[int], count: int) -> Job:
    """It runs where the model is exported, but apart: a new prompt repeats no export, and exports share an answer."""
    model = {key: value for key, value in exporting.step.request.items() if key in _OF_THE_MODEL}
    request = model | {"prompt": list(prompt), "new_tokens": count}
    step = dataclasses.replace(exporting.step, kind="reference", request=request)
    return dataclasses.replace(exporting, step=step, label=f"{exporting.label.rpartition('/')[0]}/{step.key[:8]}")


def answer(record: Record, blobs: Blobs) -> EagerAnswer:
    result = products.result(record, blobs)
    return EagerAnswer(tuple(result["tokens"]), record.outputs["logits.npy"], result["vocabulary"])


def prompted(model: Exported, prompt: Sequence[int], count: int, eager: EagerAnswer | None, blobs: Blobs) -> Exported:
    """The inputs and outputs of a whole generation, in the place of those of one call."""
    main = model.program.main
    _check_signature(main, len(prompt) + count, is_static=bool(model.cases) and not model.cases[0].shapes)
    outputs = [Value("tensor", "int64", (count,), (0,))]
    outputs += [Value("tensor", "float32", (count, eager.vocabulary), (0, 1))] if eager else []
    methods = [
        dataclasses.replace(each, outputs=tuple(outputs)) if each is main else each for each in model.program.methods
    ]
    files = [struct.pack(f"<{len(each)}q", *each) for each in (prompt, *([eager.tokens] if eager else []))]
    others = [case for case in model.cases if case.is_scored or case.method is not main]
    return dataclasses.replace(
        model,
        program=dataclasses.replace(model.program, methods=tuple(methods)),
        inputs={index: blobs.add([data]) for index, data in enumerate(files)},
        references={LOGITS: eager.logits} if eager else {},
        variation={LOGITS: _over_the_steps(eager.logits, blobs)} if eager and count >= _ENOUGH_STEPS else {},
        weak={},
        weaknesses=(_ONLY_THE_PROMPT,) if others else (),
        cases=(),
        stateful=True,
    )


def _over_the_steps(logits: Blob, blobs: Blobs) -> Blob:
    """How much each logit varies from one token to the next."""
    import numpy as np

    values = np.nan_to_num(np.load(blobs.path(logits.sha256)), posinf=0, neginf=0)
    np.save(buffer := io.BytesIO(), np.broadcast_to(values.std(axis=0, ddof=1), values.shape))
    return blobs.add([buffer.getvalue()])


def _check_signature(method: Method, length: int, is_static: bool) -> None:
    takes_tokens = len(method.inputs) in (1, 2) and all(each.dtype in ("int32", "int64") for each in method.inputs)
    if not takes_tokens or [each.dtype in ("float32", "float16", "bfloat16") for each in method.outputs] != [True]:
        raise Failure(
            f"a prompt needs a language model, and method {method.name} is none",
            "Its inputs are integer tokens and, with a KV cache, their position. Its one output is the logits.",
        )
    *batch, width = method.inputs[0].shape or (1,)
    if any(size != 1 for size in batch) or (is_static and width > 1):
        raise Failure(
            f"the model takes tokens only in the shape {list(method.inputs[0].shape)}",
            "Give it an example of one token, or make their count `dynamic`.",
        )
    if len(method.inputs) == 1 and width < length:
        raise Failure(
            f"the model has no KV cache and takes {width} tokens at most, but the prompt and the new ones are {length}",
            "Give it a cache, or make the count of its tokens `dynamic` up to that.",
        )
