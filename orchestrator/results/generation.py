"""What a language model made of a prompt."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Generation:
    """Costs are medians, in the unit of the cell's own. Only a measured one gives `tokens_per_second`.

    `agreeing` counts the eager model's tokens that this one chooses too, when it is fed those before.
    """

    prompt: str
    prompt_tokens: int
    text: str
    tokens: tuple[int, ...]
    tokenizer: str
    eager_text: str | None = None
    eager_tokens: tuple[int, ...] | None = None
    agreeing: int | None = None
    first_token: float | None = None
    per_token: float | None = None
    tokens_per_second: float | None = None
