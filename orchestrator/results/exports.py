"""What a cell's result says of its export: its checks, its delegates and its memory."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class CheckedCase:
    """One method on one set of inputs. It may be one of the evaluation set. `fault` is None if it was right."""

    name: str
    method: str
    is_sample: bool
    max_error: float | None
    fault: str | None


@dataclass(frozen=True, kw_only=True)
class Score:
    """The user's own metric, of which more is better: on the runner's outputs, and on the `eager` model's.

    `minimum` is the model's `min_score`.
    """

    name: str
    value: float
    eager: float | None
    samples: int
    minimum: float | None = None


@dataclass(frozen=True, kw_only=True)
class Share:
    """The operators that a backend took, with how often each occurs. Those that fell back have no `backend`."""

    backend: str | None
    partitions: int
    operators: dict[str, int] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class PlannedTensor:
    """`origin` is the input that it is, or the operator or delegate that first uses it."""

    size: int
    offset: int
    dtype: str
    shape: tuple[int, ...]
    origin: str


@dataclass(frozen=True, kw_only=True)
class Arena:
    """One buffer of a method's memory plan, in bytes. What a delegate allocates for itself is in none."""

    method: str
    id: int
    size: int
    largest: tuple[PlannedTensor, ...]


@dataclass(frozen=True, kw_only=True)
class StoredTensor:
    """`size` is in bytes, and includes its scales."""

    name: str
    precision: str
    shape: tuple[int, ...]
    size: int


@dataclass(frozen=True, kw_only=True)
class Stored:
    """What holds a program's bytes: all its constants `by_precision`, and the largest `tensors`.

    Those of a delegate are counted as XNNPACK packs them. For any other delegate, that is an estimate.
    """

    by_precision: dict[str, int] = field(hash=False)
    tensors: tuple[StoredTensor, ...]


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
