"""The commands that keep artifacts, or pass them on."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted, size


@click.group("store")
def store_command() -> None:
    """List, check and shrink the store."""


@store_command.command()
@options.as_json
def ls(as_json: bool) -> None:
    """List the stored steps, by commit."""
    from orchestrator.analysis.tables import columns
    from orchestrator.commands import store

    entries = store.listing()
    if as_json:
        emit({"records": entries})
        return
    rows = [
        [
            " ".join(commit[:12] for commit in entry.commits) or "-",
            entry.kind,
            entry.key[:12],
            size(entry.size) if entry.size else "-",
            entry.used[:10],
            entry.label,
        ]
        for entry in entries
    ]
    say(
        "\n".join(columns([["commit", "kind", "key", "size", "used", "made as"], *rows], "<<<><<"))
        if rows
        else "The store is empty."
    )


@store_command.command()
@click.option("--repair", is_flag=True, help="Remove what is damaged, so that it is made again when needed.")
@options.as_json
def check(repair: bool, as_json: bool) -> int:
    """Read every stored byte against its hash. Exits 1 if damage remains."""
    from orchestrator.commands import store

    problems = store.check(repair)
    if as_json:
        emit(
            {
                "problems": [{"path": str(problem.path), "what": problem.what} for problem in problems],
                "repaired": repair,
            }
        )
    else:
        for problem in problems:
            say(f"{problem.path}: {problem.what}", "red")
        remedy = "They were removed." if repair else "`orchestrator store check --repair` removes them."
        say(f"{counted(len(problems), 'problem')}. {remedy}" if problems else "The store is sound.")
    return 1 if problems and not repair else 0


@store_command.command()
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="Remove the steps not used for this long. 0 removes them all.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@options.as_json
def gc(days: float, dry_run: bool, as_json: bool) -> None:
    """Remove old steps, images, commits and compiled files. The history stays."""
    from orchestrator.commands import store

    garbage = store.collect(days, dry_run)
    if as_json:
        emit({"removed": [record.key for record in garbage.records], "bytes": garbage.size, "dry_run": dry_run})
    else:
        verb = "Would remove" if dry_run else "Removed"
        say(f"{verb} {counted(len(garbage.records), 'step')} and {size(garbage.size)} of files.")


@click.group("bundle")
def bundle_command() -> None:
    """Carry a matched pair, or all that an offline machine needs, in one file."""


@bundle_command.command()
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
    from orchestrator.commands.bundle import create_bundle

    bundle = create_bundle(**arguments)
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


@bundle_command.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="For its plain files [FILE's name].")
@options.as_json
def load(file: Path, out: Path | None, as_json: bool) -> None:
    """Check a bundle, and add it to the store."""
    from orchestrator.commands.bundle import load_bundle

    bundle = load_bundle(file, out=out)
    if as_json:
        emit(bundle)
        return
    say("\n".join([*bundle.files, f"Stored {counted(bundle.steps, 'step')}."]))
    if bundle.left_out:
        say(f"The project also uses these hidden files or keys. Copy them by hand: {', '.join(bundle.left_out)}.")
    if bundle.manifest:
        say(f"Run it with: {shlex.join(['orchestrator', 'matrix', bundle.manifest, '--offline'])}")


@click.group("images")
def images_command() -> None:
    """Push images to an OCI registry, and pull them by digest."""


@images_command.command()
@options.manifest
@click.argument("registry")
@options.jobs
def push(as_json: bool, **arguments: Any) -> None:
    """Push a manifest's images under REGISTRY, as in registry.example/team, and print their references."""
    from orchestrator.commands.images import push_images

    images = push_images(**arguments)
    if as_json:
        emit({"images": images})
    else:
        say("\n".join(image.reference for image in images if image.reference))


@images_command.command()
@click.argument("references", nargs=-1, required=True)
@options.as_json
def pull(references: tuple[str, ...], as_json: bool) -> None:
    """Pull the images that a push printed, so that no command has to build them."""
    from orchestrator.commands.images import pull_images

    images = pull_images(references)
    if as_json:
        emit({"images": images})
    else:
        say("\n".join(image.tag for image in images))


COMMANDS = (store_command, bundle_command, images_command)
