from __future__ import annotations

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted, size


@click.group("store")
def command() -> None:
    """List, check and shrink the store."""


@command.command()
@options.as_json
def ls(as_json: bool) -> None:
    """List the stored steps, by commit."""
    from orchestrator.analysis.tables import columns
    from orchestrator.workflows import housekeeping

    entries = housekeeping.listing()
    if as_json:
        emit({"records": entries})
        return
    rows = [
        [
            " ".join(commit[:12] for commit in each.commits) or "-",
            each.kind,
            each.key[:12],
            size(each.size) if each.size else "-",
            each.used[:10],
            each.label,
        ]
        for each in entries
    ]
    say(
        "\n".join(columns([["commit", "kind", "key", "size", "used", "made as"], *rows], "<<<><<"))
        if rows
        else "The store is empty."
    )


@command.command()
@click.option("--repair", is_flag=True, help="Remove what is damaged, so that it is made again when needed.")
@options.as_json
def check(repair: bool, as_json: bool) -> int:
    """Read every stored byte against its hash. Exits 1 if damage remains."""
    from orchestrator.workflows import housekeeping

    problems = housekeeping.check(repair)
    if as_json:
        emit({"problems": [{"path": str(each.path), "what": each.what} for each in problems], "repaired": repair})
    else:
        for problem in problems:
            say(f"{problem.path}: {problem.what}", "red")
        remedy = "They were removed." if repair else "`orchestrator store check --repair` removes them."
        say(f"{counted(len(problems), 'problem')}. {remedy}" if problems else "The store is sound.")
    return 1 if problems and not repair else 0


@command.command()
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="Remove the steps not used for this long. 0 removes them all.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@options.as_json
def gc(days: float, dry_run: bool, as_json: bool) -> None:
    """Remove old steps, their images, and all that nothing needs."""
    from orchestrator.workflows import housekeeping

    garbage = housekeeping.collect(days, dry_run)
    if as_json:
        emit({"removed": [record.key for record in garbage.records], "bytes": garbage.size, "dry_run": dry_run})
    else:
        verb = "Would remove" if dry_run else "Removed"
        say(f"{verb} {counted(len(garbage.records), 'step')} and {size(garbage.size)} of files.")
