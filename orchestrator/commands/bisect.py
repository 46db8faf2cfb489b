"""`bisect`: finds the first revision that behaves like the bad one."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator import digests, files, progress, urls
from orchestrator.bisection import options, project_range, questions, ranges
from orchestrator.bisection.bisector import Bisector, Invocation, conclude
from orchestrator.bisection.checkpoint import Checkpoint
from orchestrator.bisection.prober import Prober
from orchestrator.bisection.questions import Question
from orchestrator.bisection.subject import Subject, check_one_revision, chosen, for_commits, for_releases
from orchestrator.errors import InputError, Location
from orchestrator.evaluate.output_folders import own_folder
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.manifest.models import GivenModel
from orchestrator.manifest.schema import revision_name
from orchestrator.pins import lockfile
from orchestrator.places import PathLike
from orchestrator.report import bisection
from orchestrator.results.bisection import Bisection
from orchestrator.steps import pairing
from orchestrator.store import address
from orchestrator.store.local import Store

_RESULTS, _LOCK = "bisect.json", "bisect.lock"


def bisect(
    manifest: PathLike | None = None,
    *,
    good: str | None = None,
    bad: str | None = None,
    from_results: PathLike | None = None,
    baseline: PathLike | None = None,
    releases: bool = False,
    project: bool = False,
    revision: str | None = None,
    metric: str | None = None,
    run: str | None = None,
    skip: Sequence[str] = (),
    only: Sequence[str] = (),
    out: PathLike | None = None,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    accept_eula: bool = False,
) -> Bisection:
    """Gives a culprit or suspects. Ends that allow neither raise InputError. The manifest's lock is not changed.

    With `project`, the ends are commits of the manifest's own repository, and ExecuTorch stays at one `revision`.
    """
    Question.asked(metric, run)  # A misspelt metric must not pass for one that did not regress.
    shared = address.parse(cache, cache_read_only, offline)
    presets = [presets] if isinstance(presets, str | os.PathLike) else presets
    given = options.Given(manifest, good, bad, metric, only)
    if project and releases:
        raise InputError("--project and --releases search different things", "Leave out one of them.")
    if revision is not None and not project:
        raise InputError("--revision goes with --project", "Name ExecuTorch's revisions with --good and --bad.")
    if project:
        asked, revision = options.resolve_for_project(given, from_results, baseline, run, revision, presets, shared)
    else:
        asked = options.resolve(given, from_results, baseline, run, releases, presets, shared)
    question = Question.asked(asked.metric, run)
    slots = limits.jobs(jobs)
    limits.memory()
    invocation = Invocation(os.fspath(asked.manifest), [os.fspath(file) for file in presets], releases, project)
    names = [name if project else revision_name(name) for name in (asked.good, asked.bad)]
    subject = _subject(invocation, question, names, revision, asked.only, accept_eula)
    with open_project(subject.selection, locked, offline, shared) as opened:
        if not project:
            _check_origin(subject, question, opened.store)
        folder = own_folder(out, subject.selection, "bisect")
        with _alone_in(folder, opened.store), opened.store.scratch() as scratch:
            identity = [str(Path(asked.manifest).resolve()), subject.name, names, releases, asked.metric, run, project]
            checkpoint = Checkpoint(folder, identity)
            if not locked:
                path = _own_lock(opened.resolver.lock, folder, keep_commits=checkpoint.is_resumed or offline)
                opened = Project(subject.selection, opened.machine, locked, offline, path)
            history: ranges.Range
            if project:
                used = project_range.used_files(subject, opened, question, folder, slots)
                history = project_range.ProjectRange(subject, opened, names, presets, used, scratch)
            else:
                history = (ranges.ReleaseRange if releases else ranges.CommitRange)(subject, opened, *names)
            questions.check_related(history.ancestry, [history.good, history.bad], names)
            skipped = ranges.skipped(history, [skip] if isinstance(skip, str) else skip)
            _begin(subject, checkpoint, folder)
            if isinstance(history, project_range.ProjectRange):
                history.complete_ends(question, folder, slots)
            prober = Prober(question, opened, history.plan, checkpoint, folder, slots)
            bisector = Bisector(question, history, prober, checkpoint)
            found = conclude(bisector, bisector.run(names, skipped), subject, invocation, folder)
            _save(found, subject)
            checkpoint.discard()
    return found


def _subject(
    invocation: Invocation,
    question: Question,
    ends: Sequence[str],
    revision: str | None,
    only: Sequence[str],
    accept_eula: bool,
) -> Subject:
    revisions = ends
    if invocation.project:
        revisions = [] if revision is None else [revision]
        check_one_revision(invocation.manifest, revisions, only, invocation.presets)
        project_range.check_ends(Path(invocation.manifest), ends)
    subject = chosen(invocation.manifest, revisions, only, invocation.presets, question.needs, accept_eula)
    if question.is_cost and subject.setup.target.holds_one_program:
        raise InputError(
            "a bisect cannot time a board beside one of its ends, since the board holds one program at a time",
            "Ask target vela, fvp or qemu-cortex-m, or give a --run command that judges the cell's cycles.",
        )
    if invocation.project:
        return subject
    return for_releases(subject, question, *ends) if invocation.releases else for_commits(subject, question)


def _begin(subject: Subject, checkpoint: Checkpoint, folder: Path) -> None:
    if subject.note:
        progress.notice(subject.note)
    if checkpoint.is_resumed:
        progress.notice("This bisect was interrupted, and goes on from there.")
    for name in (_RESULTS, bisection.REPORT_FILE, bisection.PLOT_FILE):  # They would pass for this bisect's.
        (folder / name).unlink(missing_ok=True)


@contextmanager
def _alone_in(folder: Path, store: Store) -> Iterator[None]:
    lock = store.folder / "locks" / digests.of_bytes(bytes(folder))
    lock.parent.mkdir(exist_ok=True)
    if files.is_held(lock):
        raise InputError("another bisect is writing here", "Wait for it, or choose another --out.", Location(folder))
    with files.exclusively(lock):
        yield


def _own_lock(users: lockfile.Lock, folder: Path, keep_commits: bool) -> Path:
    """The user's lock, over what earlier bisects here added. A branch stays put until its bisect is finished."""
    earlier = lockfile.read(path := folder / _LOCK)
    keep_commits = keep_commits and earlier.source == users.source
    commits = {name: commit for name, commit in earlier.commits.items() if keep_commits or earlier.is_release(name)}
    merged = dataclasses.replace(users, commits=commits | users.commits, sections=earlier.sections | users.sections)
    lockfile.write(path, merged)
    return path


def _check_origin(subject: Subject, question: Question, store: Store) -> None:
    """Every revision but its own would be refused, which would pass for the fault."""
    setup = subject.setup
    if not isinstance(setup.model, GivenModel) or question.needs != "run" or setup.experiment.allow_mismatch:
        return
    if origins := pairing.origins(setup.model, digests.of_file(setup.model.path), store):
        raise InputError(
            f"{setup.model.path.name} was exported at commit {origins[0][:12]}, and a bisect runs it on others",
            "Set `allow_mismatch: true` in the experiment.",
        )


def _save(found: Bisection, subject: Subject) -> None:
    """The report is meant for a public tracker, so it quotes the manifest and not the model."""
    folder = Path(found.directory)
    manifest = subject.selection.manifest.path
    quoted = {manifest.name: urls.without_secrets(manifest.read_text(errors="replace"))}
    if picture := bisection.plot(found):
        files.write_text(folder / bisection.PLOT_FILE, picture)
    files.write_text(folder / bisection.REPORT_FILE, bisection.bug_report(found, quoted))
    files.write_text(folder / _RESULTS, json.dumps(found.to_json(), indent=1) + "\n")
