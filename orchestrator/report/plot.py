"""A metric over the revisions that a bisect tested: as bars of text, and as a picture."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources

from orchestrator.report.charts import percent
from orchestrator.report.text import printable
from orchestrator.results.bisection import Bisection, Tested

FILE = "plot.svg"
_BAR = 20
_ROW, _TOP, _LEFT, _WIDTH = 22, 56, 130, 330


def in_order(found: Bisection) -> list[Tested]:
    return sorted(found.tested, key=lambda each: each.position)


def bars(tested: Sequence[Tested]) -> list[str]:
    """They run from the least value to the greatest, and are empty if there is no metric."""
    if not (places := _places(tested)):
        return [""] * len(tested)
    return [" " if at is None else "█" * (1 + round(at * (_BAR - 1) / 100)) for at in places]


def svg(found: Bisection) -> str | None:
    """One row a revision, oldest first, so that names and figures need no turning."""
    import jinja2

    if not (places := _places(tested := in_order(found))):
        return None
    blamed = {each.revision for each in found.blamed}
    rows = [
        {
            "test": each,
            "x": None if at is None else round(_LEFT + at * _WIDTH / 100, 1),
            "y": _TOP + index * _ROW,
            "is_blamed": each.revision in blamed,
        }
        for index, (each, at) in enumerate(zip(tested, places, strict=True))
    ]
    template = resources.files("orchestrator.report").joinpath("assets/plot.svg.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    layout = {"left": _LEFT, "right": _LEFT + _WIDTH, "height": _TOP + len(rows) * _ROW, "row": _ROW}
    return environment.from_string(template).render(found=found, rows=rows, **layout) + "\n"


def _places(tested: Sequence[Tested]) -> list[float | None]:
    if not (values := [each.value for each in tested if each.value is not None]):
        return []
    low, span = min(values), max(values) - min(values)
    return [None if each.value is None else percent(each.value - low, span) for each in tested]
