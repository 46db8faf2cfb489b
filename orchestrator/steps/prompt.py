"""A prompt: its tokens, the step in which the eager model answers it, and the program as a run then sees it."""

from __future__ import annotations

import dataclasses
import io
import itertools
import statistics
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.analysis.profile import TICKS_PER_UNIT
from orchestrator.errors import Failure
from orchestrator.formats import logs
from orchestrator.formats.pte import Method, MethodValue
from orchestrator.graph.node import FinishedStep, HostNode, Inputs, Node, StepNode
from orchestrator.graph.step import Job, is_backend_guest
from orchestrator.manifest.assets import Assets
from orchestrator.pins.requirements import Requirement
from orchestrator.results import CellResult
from orchestrator.results.exports import Generation
from orchestrator.steps import products, weights
from orchestrator.steps.export import Exported, ExportNode, PteNode
from orchestrator.steps.run import Run, Sample
from orchestrator.store.blobs import Blob, Blobs

# The outputs of guest/build/generation.h.
TOKENS = 0
LOGITS = 1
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
class Tokens:
    ids: tuple[int, ...]
    tokenizer: Tokenizer


@dataclass(frozen=True)
class EagerAnswer:
    """The eager model's. `logits` has a row of `vocabulary` for each of `tokens`."""

    tokens: tuple[int, ...]
    logits: Blob
    vocabulary: int


@dataclass(frozen=True, kw_only=True, eq=False)
class TokensNode(HostNode[Tokens]):
    """It may download the tokenizer."""

    text: str
    assets: Assets
    label: str

    def compute(self, inputs: Inputs) -> Tokens:
        if not (sha256 := weights.tokenizer(self.assets, inputs.catalogue)):
            raise Failure("the model's `weights` hold no tokenizer.json", "Add it to `files`, or name a `tokenizer`.")
        inputs.catalogue.input_files.provide([sha256], self.label)
        tokenizer = Tokenizer(inputs.blobs.path(sha256))
        return Tokens(tokenizer.encode(self.text), tokenizer)


@dataclass(frozen=True, kw_only=True, eq=False)
class EagerAnswerNode(StepNode[EagerAnswer]):
    """It runs where the model is exported, but apart: a new prompt repeats no export, and exports share an answer."""

    tokens: TokensNode
    count: int
    export: ExportNode

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return [self.tokens]

    @property
    def requirements(self) -> Sequence[Requirement]:
        return self.export.requirements

    def job(self, inputs: Inputs) -> Job:
        exporting = self.export.job(inputs)
        model = {key: value for key, value in exporting.step.request.items() if key in _OF_THE_MODEL}
        request = model | {"prompt": list(inputs[self.tokens].ids), "new_tokens": self.count}
        files = {name: sha256 for name, sha256 in exporting.step.inputs.items() if not is_backend_guest(name)}
        step = dataclasses.replace(exporting.step, kind="reference", request=request, inputs=files)
        return dataclasses.replace(exporting, step=step, label=f"{exporting.label.rpartition('/')[0]}/{step.key[:8]}")

    def read(self, step: FinishedStep, inputs: Inputs) -> EagerAnswer:
        result = products.result(step.record, inputs.blobs)
        return EagerAnswer(tuple(result["tokens"]), step.record.outputs["logits.npy"], result["vocabulary"])


@dataclass(frozen=True, kw_only=True, eq=False)
class PromptNode(HostNode[Exported]):
    """The export, as a run that generates `count` tokens sees it. A given .pte has no `eager` answer."""

    export: PteNode
    tokens: TokensNode
    count: int
    eager: EagerAnswerNode | None

    @property
    def dependencies(self) -> Sequence[Node[Any]]:
        return [self.export, self.tokens, *filter(None, [self.eager])]

    def compute(self, inputs: Inputs) -> Exported:
        eager = inputs[self.eager] if self.eager else None
        return _prompted(inputs[self.export], inputs[self.tokens].ids, self.count, eager, inputs.blobs)

    def generation(self, cell: CellResult, runs: Sequence[Run], inputs: Inputs, tokenizer: Path) -> Generation | None:
        """The text, and for a cell with a cost the speed. None if the runner wrote no tokens."""
        import numpy as np

        written = {index: inputs.blobs.path(blob.sha256) for index, blob in runs[0].outputs[0].items()}
        if TOKENS not in written:
            return None
        prompt = inputs[self.tokens]
        tokens = tuple(map(int, np.fromfile(written[TOKENS], "<i8")))
        generation = Generation(
            prompt=self.tokens.text,
            prompt_tokens=len(prompt.ids),
            text=prompt.tokenizer.decode(tokens),
            tokens=tokens,
            tokenizer=str(tokenizer),
        )
        if self.eager:
            eager = inputs[self.eager].tokens
            generation = dataclasses.replace(generation, eager_text=prompt.tokenizer.decode(eager), eager_tokens=eager)
            if cell.max_error is not None:  # So the logits are whole.
                chosen = np.fromfile(written[LOGITS], "<f4").reshape(self.count, -1).argmax(1)
                generation = dataclasses.replace(generation, agreeing=int((chosen == eager).sum()))
        return self._with_speed(generation, cell, [sample for run in runs for sample in run.samples])

    def _with_speed(self, generation: Generation, cell: CellResult, samples: Sequence[Sample]) -> Generation:
        # A process's log starts with its warm-up, and the first one's with the checking process.
        logged = (logs.generations(sample.log.decode(errors="replace"))[-sample.runs :] for sample in samples)
        if not cell.cost or not (times := [pair for process in logged for pair in process]):
            return generation
        scale = TICKS_PER_UNIT["ms"] / TICKS_PER_UNIT[cell.cost.unit]
        first, others = (statistics.median(column) * scale for column in zip(*times, strict=True))
        per_token = others / (self.count - 1) if self.count > 1 else None
        return dataclasses.replace(
            generation,
            first_token=round(first, 3),
            per_token=per_token and round(per_token, 3),
            tokens_per_second=round(1000 / per_token, 2) if per_token and cell.cost.unit == "ms" else None,
        )


def _prompted(model: Exported, prompt: Sequence[int], count: int, eager: EagerAnswer | None, blobs: Blobs) -> Exported:
    """The inputs and outputs of a whole generation, in the place of those of one call."""
    main = model.program.main
    _check_signature(main, len(prompt) + count, is_static=bool(model.cases) and not model.cases[0].shapes)
    outputs = [MethodValue("tensor", "int64", (count,), (0,))]
    outputs += [MethodValue("tensor", "float32", (count, eager.vocabulary), (0, 1))] if eager else []
    methods = [
        dataclasses.replace(method, outputs=tuple(outputs)) if method is main else method
        for method in model.program.methods
    ]
    files = [struct.pack(f"<{len(tokens)}q", *tokens) for tokens in (prompt, *([eager.tokens] if eager else []))]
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
    takes_tokens = len(method.inputs) in (1, 2) and all(value.dtype in ("int32", "int64") for value in method.inputs)
    if not takes_tokens or [value.dtype in ("float32", "float16", "bfloat16") for value in method.outputs] != [True]:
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
