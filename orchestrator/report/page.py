"""Results as one HTML page that needs no network. Its script only sorts tables, zooms charts and shows source text."""

from __future__ import annotations

import base64
import functools
import hashlib
from importlib import resources
from typing import TYPE_CHECKING

from orchestrator import __version__
from orchestrator.analysis import tables
from orchestrator.report import (
    answer,
    charts,
    exports,
    gate,
    hotspots,
    icicle,
    locations,
    margins,
    perfetto,
    shipping,
    studies,
    text,
    wording,
)
from orchestrator.results import Results

if TYPE_CHECKING:
    import jinja2

_SCRIPTS = ("sort.js", "icicle.js", "source.js")


def render(results: Results, with_source: bool = False) -> str:
    """It holds no source text, unless `with_source` asks for that."""
    script = "\n".join(map(_asset, _SCRIPTS))
    studied = list(studies.of_results(results, margins.read(results.cells)))
    return _template().render(
        results=results,
        models=studies.models(results.cells),
        numbers={cell.id: number for number, cell in enumerate(results.cells)},
        texts={cell.id: facts for cell in results.cells if (facts := wording.generation(cell))},
        embedded={cell.id: facts for cell in results.cells if (facts := wording.embedded(cell))},
        exports=exports.all_of(results.cells),
        studies=studied,
        study_of={study.cells[-1].id: number for number, study in enumerate(studied)},
        with_source=with_source,
        axis=charts.RatioAxis.around(results.comparisons),
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def source_script(results: Results) -> str | None:
    """The source text that the page leaves out, for `margins.SCRIPT`. None if there is none."""
    found = studies.of_results(results, margins.read(results.cells))
    return margins.script(listing for study in found for listing in study.listings)


def _asset(name: str) -> str:
    return resources.files("orchestrator.report").joinpath("assets", name).read_text(encoding="utf-8")


@functools.cache
def _template() -> jinja2.Template:
    import jinja2

    from orchestrator.formats import templates

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        bytecode_cache=templates.bytecode_cache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.globals.update(gate=gate, tables=tables, text=text, wording=wording, version=__version__)
    environment.globals.update(answer=answer, hotspots=hotspots, icicle=icicle, locations=locations, shipping=shipping)
    environment.globals.update(distributions=charts.distributions, percent=charts.percent)
    environment.globals.update(source_script=margins.SCRIPT, perfetto_file=perfetto.FILE)
    return environment.get_template("page.html.j2")
