from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted, size


@click.group("bundle")
def command() -> None:
    """Carry a matched pair, or all that an offline machine needs, in one file."""


@command.command()
@options.manifest
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--pair", is_flag=True, help="Only each .pte, its weights and its runner, with their provenance.")
@click.option("--with-samples", is_flag=True, help="With --pair: also inputs, labels, reference outputs and .bpte.")
@click.option("--with-etrecord", is_flag=True, help="With --pair: also the ETRecord, with source lines and an input.")
@click.option(
    "--include",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Also this file or folder, even if it is hidden or a key. Repeatable.",
)
@click.option("--restricted", is_flag=True, help="Also the images that may not be passed on, for your own machines.")
@options.jobs
@options.accept_eula
def create(as_json: bool, **arguments: Any) -> None:
    """Write FILE, such as offline.tar.zst, building first what is missing.

    Without --pair it holds the whole project: the model's source, and the samples that the manifest names or an
    export reads. Hidden files and keys stay out unless the manifest or --include names them.
    """
    from orchestrator import workflows

    bundle = workflows.create_bundle(**arguments)
    if as_json:
        emit(bundle)
        return
    contents = f"{counted(bundle.steps, 'step')} and {counted(len(bundle.files), 'file')}"
    say("\n".join([*bundle.files, f"Wrote {bundle.path}: {contents} in {size(bundle.size)}."]))
    if bundle.manifest:
        say("It holds the model's source and samples. To hand over only the .pte and its runner, use --pair.")
    if bundle.left_out:
        say(f"Left out, as hidden files or keys: {', '.join(bundle.left_out)}.")
        say("Offline, a step that uses them runs again and does not find them. Copy them by hand, or use --include.")


@command.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="For its plain files [FILE's name].")
@options.as_json
def load(file: Path, out: Path | None, as_json: bool) -> None:
    """Check a bundle, and add it to the store."""
    from orchestrator import workflows

    bundle = workflows.load_bundle(file, out=out)
    if as_json:
        emit(bundle)
        return
    say("\n".join([*bundle.files, f"Stored {counted(bundle.steps, 'step')}."]))
    if bundle.left_out:
        say(f"The project also uses these hidden files or keys. Copy them by hand: {', '.join(bundle.left_out)}.")
    if bundle.manifest:
        say(f"Run it with: {shlex.join(['orchestrator', 'matrix', bundle.manifest, '--offline'])}")
