"""Lays out a job's inputs, has it run, takes its outputs, and says what went wrong if it fails."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator import progress
from orchestrator.engine.seal import Exit, Seal
from orchestrator.errors import Failure, InfrastructureError
from orchestrator.executors import limits
from orchestrator.formats import logs
from orchestrator.graph.cache import Readable
from orchestrator.graph.model_folder import OUTSIDE, UNREACHABLE
from orchestrator.graph.slots import Forecast
from orchestrator.graph.step import MODEL, FailureKind, Job, Step, StepFailure
from orchestrator.sources.git import Mirror
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store
from orchestrator.store.records import Record

_ATTEMPTS = 3
_ABOUT = ("reads.json", "usage.json")  # What a watcher leaves beside the outputs.
# Podman never says that it killed for memory, so a bare SIGKILL is taken for that too.
_KILLED = (FailureKind.OUT_OF_MEMORY, FailureKind.KILLED)
_HOST_FAULTS = {
    r"No space left on device|Disk quota exceeded": (
        "the disk filled up",
        "Free some space, run `orchestrator store gc`, or move ORCHESTRATOR_HOME.",
    ),
    r"strace: .*(PTRACE_\w+|ptrace).*not permitted": (
        "the engine forbids a step to watch its own system calls",
        "Allow ptrace of child processes: kernel.yama.ptrace_scope must be 0 or 1.",
    ),
    r"exec format error": (
        "the engine cannot run this image's architecture",
        "Turn on the engine's emulation of amd64 (Rosetta or binfmt).",
    ),
}


@contextmanager
def staged(job: Job, store: Store, compilers: int = 1) -> Iterator[Seal]:
    """The job's inputs laid out, and an empty folder for its outputs. `compilers` is how many it may start at once."""
    step = job.step
    with store.scratch() as scratch:
        (scratch / "in").mkdir()
        (scratch / "out").mkdir()
        (scratch / "in/request.json").write_text(json.dumps(step.request, indent=1))
        for name, sha256 in step.inputs.items():
            store.blobs.link(sha256, scratch / "in" / name)
        sources = lay_out_sources(step, store, scratch)
        writable = {path: scratch / "writable" / str(index) for index, path in enumerate(step.writable)}
        environment = dict(step.environment)
        if job.tree:
            environment["OWN_FOLDER"] = MODEL
        if job.compiles:  # None of this can change what is compiled, so none of it is in the key.
            writable["/ccache"] = store.folder / "ccache"
            environment |= {"CCACHE_DIR": "/ccache", "CCACHE_NAMESPACE": step.image, "BUILD_JOBS": str(compilers)}
        for folder in writable.values():
            folder.mkdir(parents=True, exist_ok=True)
        yield Seal(
            image=step.image,
            command=step.command,
            environment=environment,
            inputs={"/in": scratch / "in", **sources, **(job.tree.mounts(MODEL) if job.tree else {})},
            outputs=scratch / "out",
            timeout=job.timeout,
            memory=limits.memory(),
            writable=writable,
        )


def lay_out_sources(step: Step, store: Store, root: Path) -> dict[str, Path]:
    """Writes them under `root`, and returns the mounts that show them. `/src` then holds no other revision."""
    mirror = Mirror(store)
    root = root.resolve()

    def inside(path: str) -> Path:
        if (place := root / path.lstrip("/")).resolve() != place:
            raise Failure(f"the revision has a link where {path} should be", "Make it a folder.")
        return place

    for path, commit in sorted(step.sources.items()):
        mirror.extract(commit, inside(path))
    tops = {path.split("/")[1] for path in step.sources}
    for path in step.writable:  # A read-only mount cannot get a mount point later.
        if path.split("/")[1] in tops:
            inside(path).mkdir(parents=True, exist_ok=True)
    return {f"/{top}": root / top for top in sorted(tops)}


def execute(job: Job, start: Callable[[Seal], Exit], store: Store, compilers: int = 1) -> Record:
    with progress.activity(f"{job.step.kind} {job.label}"):
        for _ in range(_ATTEMPTS):
            if record := _attempt(job, start, store, compilers):
                return record
            progress.notice(f"A file changed while {job.label} was reading it, so the step starts again.")
        raise InfrastructureError(f"the files of {job.label} keep changing", "Run it again once they are saved.")


def _attempt(job: Job, start: Callable[[Seal], Exit], store: Store, compilers: int) -> Record | None:
    with staged(job, store, compilers) as seal:
        started = time.monotonic()
        started_ns = time.time_ns()
        ended = start(seal)
        log = store.blobs.add([ended.log])
        result = _json(seal.outputs / "result.json")
        seen = _json(seal.outputs / "reads.json")
        reads = Readable(store, job).settle(seen, started_ns)
        if reads is None and not ended.timed_out:  # A failure, too, may be that of a half-saved file.
            return None
        unreachable = [name for name, state in (reads or {}).items() if state == UNREACHABLE]
        if job.tree and unreachable:  # Whatever the step made, it made it without that file.
            cause, remedy = job.tree.why_unreachable(unreachable[0])
            result = {"failure": f"the {job.step.kind} {cause}", "remedy": remedy}
        if ended.status or result is None or "failure" in result or (job.tree and seen is None):
            kind = _kind(ended, result or {})
            message, remedy = _diagnose(job, ended, kind, result or {}, reads or {})
            if job.step.image:
                _remember(job, store, log)
                remedy += f" `orchestrator shell {job.step.key[:12]}` opens its container."
            killed = kind in _KILLED
            crash = logs.compiler_crash(ended.log.decode(errors="replace"))
            if crash and not killed and (job.compiles or job.step.kind == "runner"):
                raise InfrastructureError(
                    f"the compiler crashed: {crash}",
                    f"{logs.COMPILER_CRASH_REMEDY}{remedy} Its log is {store.blobs.path(log.sha256)}.",
                )
            reads = None if ended.timed_out or killed or (job.tree and not seen) else reads
            raise StepFailure(message, remedy.strip(), job.step.kind, log, kind, reads)
        outputs = {name: store.blobs.add_file(path) for name, path in _files(seal.outputs) if name not in _ABOUT}
        peak = (_json(seal.outputs / "usage.json") or {}).get("peak_memory", 0)
        Forecast(store).learn(job, time.monotonic() - started, peak)
    return Record(
        kind=job.step.kind,
        label=job.label,
        declared=job.step.declared,
        reads=reads or {},
        outputs=outputs | {"log": log},
        needs=tuple(job.step.inputs.values()),
        seconds=time.monotonic() - started,
    )


def _kind(ended: Exit, result: dict[str, Any]) -> FailureKind:
    if ended.timed_out:
        return FailureKind.TIMEOUT
    if ended.out_of_memory:
        return FailureKind.OUT_OF_MEMORY
    if ended.status == 128 + signal.SIGKILL:
        return FailureKind.KILLED
    return next((kind for kind in FailureKind if kind == result.get("kind")), FailureKind.ERROR)


def _diagnose(
    job: Job, ended: Exit, kind: FailureKind, result: dict[str, Any], reads: dict[str, str]
) -> tuple[str, str]:
    what = f"the {job.step.kind}"
    log = ended.log.decode(errors="replace")
    if ended.timed_out:
        return (
            f"{what} went over its time limit of {job.timeout:g} s",
            "" if job.compiles else "Raise `timeout` in the manifest.",
        )
    for pattern, (message, remedy) in _HOST_FAULTS.items():
        if re.search(pattern, log):
            raise InfrastructureError(f"{message} during {what} of {job.label}", remedy)
    cause = str(result.get("failure") or f"{what} ended with status {ended.status} and no result")
    if ended.memory and kind in _KILLED:
        certainly = "" if ended.out_of_memory else "was killed, most likely as it "
        message = f"{what} {certainly}went over its memory limit of {ended.memory / 2**30:.3g} GiB"
        return message, limits.memory_remedy()
    if job.step.kind == "run" and (detail := logs.cause(log)):
        cause += f": {detail}"
    if job.tree and kind == FailureKind.NOT_FOUND:
        return cause, _what_it_sees(job, reads)
    return cause, str(result.get("remedy") or "")


def _what_it_sees(job: Job, reads: dict[str, str]) -> str:
    assert job.tree
    if job.tree.visible:
        return "A model in your home folder sees only its own file: give it a folder of its own."
    links = "".join(f" {name} is {OUTSIDE}." for name, state in reads.items() if state.startswith(OUTSIDE))
    sees = f"torch, executorch, the model's `packages` and the folder {job.tree.root}"
    return f"An export sees {sees}, which `root` can widen.{links}"


def _remember(job: Job, store: Store, log: Blob) -> None:
    tree = job.tree and {"root": str(job.tree.root), "visible": job.tree.visible}
    details = {"step": dataclasses.asdict(job.step), "label": job.label, "commit": job.commit, "tree": tree}
    store.add_failure(job.step.key, details | {"needs": [*job.step.inputs.values(), log.sha256]})


def _json(path: Path) -> dict[str, Any] | None:
    try:
        value = json.loads(path.read_bytes()) if stat.S_ISREG(path.lstat().st_mode) else None
    except (OSError, ValueError):
        return None
    return value if isinstance(value, dict) else None


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    """A link among a step's outputs would be followed on the host, so only plain files are accepted."""
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in sorted([*folders, *names])):
            mode = path.lstat().st_mode
            name = path.relative_to(folder).as_posix()
            if stat.S_ISREG(mode):
                yield name, path
            elif not stat.S_ISDIR(mode):
                raise Failure(f"the step left {name!r}, which is no plain file", "Write nothing to /out.")
