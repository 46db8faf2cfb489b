"""A cell whose experiment has a prompt: what it needs, and what its runs then say."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path

from orchestrator.analysis.profile import TICKS_PER_UNIT
from orchestrator.errors import Failure
from orchestrator.evaluate.project import Workspace
from orchestrator.formats import step_logs
from orchestrator.graph.step import Job
from orchestrator.plan.selection import Setup
from orchestrator.results import CellResult
from orchestrator.results.exports import Generation
from orchestrator.steps import prompt, weights
from orchestrator.steps.export import Exported
from orchestrator.steps.run import Sample
from orchestrator.store.records import Record


class Prompt:
    """Making one may download the tokenizer."""

    def __init__(self, setup: Setup, workspace: Workspace) -> None:
        assert setup.experiment.prompt
        self._setup, self._workspace, self._blobs = setup, workspace, workspace.store.blobs
        self._text, self._count = setup.experiment.prompt, setup.experiment.new_tokens
        if not (sha256 := weights.tokenizer(setup.model.assets, workspace.catalogue)):
            raise Failure("the model's `weights` hold no tokenizer.json", "Add it to `files`, or name a `tokenizer`.")
        workspace.input_files.provide([sha256], setup.cell.model)
        self._tokenizer = prompt.Tokenizer(self._blobs.path(sha256))
        self._tokens = self._tokenizer.encode(self._text)
        self._eager: prompt.EagerAnswer | None = None

    def reference_job(self) -> Job | None:
        """None for a given .pte."""
        exporting = self._workspace.export_job(self._setup)
        return exporting and prompt.reference_job(exporting, self._tokens, self._count)

    def learn(self, reference: Record) -> None:
        self._eager = prompt.answer(reference, self._blobs)

    def applied_to(self, model: Exported) -> Exported:
        return prompt.prompted(model, self._tokens, self._count, self._eager, self._blobs)

    def answered(self, cell: CellResult, samples: Sequence[Sample], tokenizer: Path) -> CellResult:
        """With its text, and if it has a cost with its speed."""
        import numpy as np

        written = {index: self._blobs.path(blob.sha256) for index, blob in samples[0].outputs.items()}
        if prompt.TOKENS not in written:
            return cell
        tokens = tuple(map(int, np.fromfile(written[prompt.TOKENS], "<i8")))
        said = Generation(
            prompt=self._text,
            prompt_tokens=len(self._tokens),
            text=self._tokenizer.decode(tokens),
            tokens=tokens,
            tokenizer=str(tokenizer),
        )
        if eager := self._eager:
            said = dataclasses.replace(said, eager_text=self._tokenizer.decode(eager.tokens), eager_tokens=eager.tokens)
            if cell.max_error is not None:  # So the logits are whole.
                chosen = np.fromfile(written[prompt.LOGITS], "<f4").reshape(self._count, -1).argmax(1)
                said = dataclasses.replace(said, agreeing=int((chosen == eager.tokens).sum()))
        return dataclasses.replace(cell, generation=self._timed(said, cell, samples))

    def _timed(self, said: Generation, cell: CellResult, samples: Sequence[Sample]) -> Generation:
        # A process's log starts with its warm-up, and the first one's with the checking process.
        logged = (step_logs.generations(each.log.decode(errors="replace"))[-each.runs :] for each in samples)
        if not cell.cost or not (times := [each for process in logged for each in process]):
            return said
        scale = TICKS_PER_UNIT["ms"] / TICKS_PER_UNIT[cell.cost.unit]
        first, others = (statistics.median(each) * scale for each in zip(*times, strict=True))
        per_token = others / (self._count - 1) if self._count > 1 else None
        return dataclasses.replace(
            said,
            first_token=round(first, 3),
            per_token=per_token and round(per_token, 3),
            tokens_per_second=round(1000 / per_token, 2) if per_token and cell.cost.unit == "ms" else None,
        )
