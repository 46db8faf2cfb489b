"""What the reports say of a generated text."""

from __future__ import annotations

import json

from orchestrator.analysis import tables
from orchestrator.report import wording
from orchestrator.report.text import counted, printable, size
from orchestrator.results import CellResult
from orchestrator.results.exports import Generation


def facts(cell: CellResult) -> list[tuple[str, str]]:
    if not (said := cell.generation):
        return []
    lines = [
        ("Prompt", f"{_quoted(said.prompt)} ({counted(said.prompt_tokens, 'token')})"),
        ("Text", f"{_quoted(said.text)} ({counted(len(said.tokens), 'token')})"),
        *_against_eager(said),
    ]
    if cell.pte:
        error = "" if cell.max_error is None else f", with logits off by {cell.max_error:.2g} at most"
        lines.append(("Program", size(cell.pte.size) + error + f" (SQNR {cell.sqnr or 0:.1f} dB)" * bool(cell.sqnr)))
    if cost := cell.cost:
        rate = f", or {said.tokens_per_second:,.1f} tokens per second" if said.tokens_per_second else ""
        for name, value, more in (("First token", said.first_token, ""), ("Each further one", said.per_token, rate)):
            if value is not None:
                lines.append((name, f"{tables.amount(value, cost.unit)} {wording.label(cost)}{more}"))
    return lines


def _against_eager(said: Generation) -> list[tuple[str, str]]:
    if said.eager_tokens is None or said.eager_text is None:
        return []
    if said.tokens == said.eager_tokens:
        return [("Eager model", "chose the very same tokens")]
    same = next((n for n, (a, b) in enumerate(zip(said.tokens, said.eager_tokens, strict=False)) if a != b), 0)
    lines = [("Eager model", f"{_quoted(said.eager_text)}, which parts from it at token {same + 1}")]
    if said.agreeing is not None:
        lines.append(("Fed those tokens", f"it chooses {said.agreeing} of the {len(said.eager_tokens)} too"))
    return lines


def _quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))
