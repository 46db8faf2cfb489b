"""What lies between the ends of `bisect --project`: the commits of the user's own repository."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator import progress
from orchestrator.bisection.project_trees import ProjectTrees
from orchestrator.bisection.questions import Question
from orchestrator.bisection.ranges import Changes, Untestable, changes_between
from orchestrator.bisection.search import Ancestry, ReadPaths
from orchestrator.bisection.subject import Subject
from orchestrator.errors import Failure, InputError, Location
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.project import Project
from orchestrator.graph.model_folder import ABSENT
from orchestrator.history import identity, inputs
from orchestrator.manifest.models import SourceModel
from orchestrator.pins.lockfile import Lock, NotLocked
from orchestrator.places import PathLike
from orchestrator.plan.graph import Plan
from orchestrator.plan.selection import Selection
from orchestrator.results.bisection import Revision
from orchestrator.sources import git, repository
from orchestrator.sources.refs import Lineage
from orchestrator.sources.repository import Repository
from orchestrator.steps.export import ExportNode, PteNode
from orchestrator.store.records import Record
from orchestrator.targets.target import Setup

_MOST_NAMED = 3


def check_ends(manifest: Path, ends: Sequence[str]) -> None:
    """Before any work is done."""
    own = _repository_of(manifest)
    good, bad = (_commit_in(own, end) for end in ends)
    # A commit whose parents were cut off would be blamed for all that they did.
    if own.is_shallow() and own.text("rev-list", "--max-parents=0", f"{good}...{bad}", "--"):
        message = f"{own.top} is a shallow clone, and lacks commits that may lie between the ends"
        raise InputError(message, "Run `git fetch --unshallow`.")


def _repository_of(manifest: Path) -> Repository:
    if not (top := repository.top_of(manifest.parent.resolve())):
        remedy = "Commit the project, or leave out --project to search ExecuTorch's commits."
        raise InputError("--project searches your commits, and this is in no repository", remedy, Location(manifest))
    try:
        git.text(top, "rev-parse", "--git-dir")
    except git.GitFailed as failure:
        raise InputError(f"git cannot read {top}: {failure.said}", "Fix what `git status` shows there.") from failure
    return Repository(top)


def _commit_in(own: Repository, typed: str) -> str:
    if "\0" not in typed and (commit := own.commit(typed)):
        return commit
    remedy = "With --project, name your own commits, as in HEAD~20. If this is a shallow clone, deepen it."
    raise InputError(f"{own.top} has no commit '{typed}'", remedy)


def used_files(subject: Subject, project: Project, question: Question, folder: Path, slots: int) -> set[Path]:
    """The files that the cell uses in the working tree. It takes one export to know them, which is often cached."""
    setup = subject.setup
    reads: Mapping[str, str] = {}
    if _needs_export(setup, question):
        reads, _ = _exported(project, lambda: project.plan.export(setup), folder, slots)
    return _files_of(subject.selection, setup, reads)


def _needs_export(setup: Setup, question: Question) -> bool:
    return isinstance(setup.model, SourceModel) and (question.needs != "runner" or not setup.has_plain_runner)


def _exported(
    project: Project, make_node: Callable[[], PteNode], folder: Path, slots: int
) -> tuple[Mapping[str, str], bool]:
    """What the export read, and whether it passed."""

    async def export(evaluator: Evaluator) -> tuple[Mapping[str, str], bool]:
        node = make_node()
        with suppress(Failure):
            await evaluator.result(node)
            return evaluator.finished[node].record.reads, True
        failure = evaluator.failed.get(node)
        return (failure.reads if failure else None) or {}, False

    with progress.activity("find the files that the model reads"):
        return project.evaluate(export, folder, slots, lambda _: [make_node()])


def _missed(root: Path, reads: Mapping[str, str]) -> Iterator[Path]:
    """The files under today's `root` that an export looked for in vain, or that are in a folder that it asked for."""
    for name, state in reads.items():
        is_an_import = f"{name}/__init__.py" in reads  # A folder of data may be named like a library.
        if name.startswith("/") or is_an_import or not state.startswith((ABSENT, "listing")):
            continue
        path = (root / name).resolve()
        found = (path, *path.glob("*" if name == "." else "**/*"))
        yield from (file for file in found if ".git" not in file.parts)


def _files_of(selection: Selection, setup: Setup, reads: Collection[str]) -> set[Path]:
    manifest = selection.manifest
    found = [*inputs.data_files(setup).values(), *inputs.runner_files(setup).values()]
    found += [manifest.path.parent / name for name in manifest.spec.presets]
    if isinstance(model := setup.model, SourceModel):
        functions = [function.file for function in (model.source, model.inputs) if function]
        read = [name for name in reads if not name.startswith("/")]
        found += [model.root / name for name in (*functions, *setup.extras.files, *read)]
    return {identity.place_of(manifest.path), *(path.resolve() for path in found if path.is_file())}


class ProjectRange:
    """Each commit has its own manifest, and so its own plan. ExecuTorch and the lock are the subject's throughout."""

    def __init__(
        self,
        subject: Subject,
        project: Project,
        ends: Sequence[str],
        presets: Sequence[PathLike],
        used: Collection[Path],
        scratch: Path,
    ) -> None:
        own = _repository_of(subject.selection.manifest.path)
        self._repository = own
        self._project = project
        self.good, self.bad = map(self.member, ends)
        self._lineage = Lineage(own.text, [self.good, self.bad])
        self.ancestry = Ancestry(self._lineage.parents())
        self._used = _names(used, own.top)
        self._trees = ProjectTrees(own, subject, presets, used, scratch)
        self._selections: dict[str, Selection | Untestable] = {}
        self._plans: dict[str, tuple[Lock, Plan]] = {}
        self._changes: dict[str, dict[str, bool]] = {}
        self._scratch = scratch

    def complete_ends(self, question: Question, folder: Path, slots: int) -> None:
        """An end may need files that git does not track, and that today's model does not use or fails to reach."""
        for end in (self.good, self.bad):
            with suppress(Untestable, InputError):  # The test of the ends tells of these.
                self._complete(self.setup(end), self._trees.folder(end), question, folder, slots)

    def _complete(self, setup: Setup, tree: Path, question: Question, folder: Path, slots: int) -> None:
        model = setup.model
        if not (isinstance(model, SourceModel) and _needs_export(setup, question) and model.root.is_relative_to(tree)):
            return
        todays_root = self._repository.top / model.root.relative_to(tree)
        while True:
            reads, passed = _exported(self._project, lambda: self.plan(setup).export(setup), folder, slots)
            if passed or not self._trees.lend(_missed(todays_root, reads)):
                return

    def member(self, typed: str) -> str:
        return _commit_in(self._repository, typed)

    def as_typed(self, member: str) -> str:
        return member

    def setup(self, member: str) -> Setup:
        (setup,) = self._selection(member).setups.values()
        return setup

    def plan(self, setup: Setup) -> Plan:
        commit = setup.manifest_folder.relative_to(self._scratch).parts[0]
        lock = self._project.resolver.lock
        if commit not in self._plans or self._plans[commit][0] is not lock:
            self._plans[commit] = lock, self._project.new_plan(self._selection(commit), Path(f"project-{commit[:12]}"))
        return self._plans[commit][1]

    def describe(self, member: str) -> Revision:
        about = self._lineage.describe(member)
        return Revision(revision=member, commit=member, title=about.title, author=about.author, date=about.date)

    def may_be_cached(self, member: str) -> bool:
        """Only its files would tell, and writing those out for each candidate costs more than it saves."""
        return False

    def relevant(self, members: Sequence[str], records: Collection[Record]) -> set[str]:
        plain = {member: parents[0] for member in members if len(parents := self.ancestry.parents[member]) == 1}
        self._changes |= self._lineage.changes([pair for pair in plain.items() if pair[0] not in self._changes])
        used = ReadPaths((), self._used)
        return {member for member in plain if used.among(self._changes.get(member, {}))}

    def changes(self, before: str, after: str, records: Collection[Record]) -> Changes:
        used = ReadPaths((), [*self._used, *self._used_at(before), *self._used_at(after)])
        old, new = (inputs.settings(self._selection(side).manifest, self.setup(side)) for side in (before, after))
        changed = self._lineage.changes([(after, before)])[after]
        return Changes(files=tuple(used.among(changed)), settings=changes_between(old, new))

    def notes(self) -> Iterator[str]:
        if names := sorted(str(path.relative_to(self._repository.top)) for path in self._trees.borrowed):
            more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
            yield f"A commit that lacks {', '.join(names[:_MOST_NAMED])}{more} was given your working tree's."

    def _used_at(self, member: str) -> set[str]:
        setup = self.setup(member)
        reads: Mapping[str, str] = {}
        with suppress(NotLocked):
            node = self.plan(setup).export(setup)
            step = self._project.lookup().step(node) if isinstance(node, ExportNode) else None
            reads = step.record.reads if step and step.record else {}
        return _names(_files_of(self._selection(member), setup, reads), self._trees.folder(member))

    def _selection(self, member: str) -> Selection:
        if member not in self._selections:
            try:
                self._selections[member] = self._trees.selection(member)
            except InputError as error:
                self._selections[member] = Untestable(error.cause.replace(f"{self._trees.folder(member)}/", ""))
        if isinstance(found := self._selections[member], Untestable):
            raise found
        return found


def _names(paths: Collection[Path], top: Path) -> set[str]:
    """As git has them. A file in a submodule goes by the submodule's name too."""
    inside = [path for path in paths if path.is_relative_to(top)]
    submodules = {repository.top_of(path.parent) for path in inside}
    inside += [folder for folder in submodules if folder and top in folder.parents]
    return {path.relative_to(top).as_posix() for path in inside}
