"""A device held for measuring: stage a runner and a model on it, and start one process at a time."""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator import cancellation, digests, progress
from orchestrator.devices import launcher, locks, probes
from orchestrator.devices.launcher import LOG, OUTPUT, TRACE, Launch, Staged
from orchestrator.devices.link import Completed, Dropped, Full, Link
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.results import Conditions, Device

T = TypeVar("T")

ATTEMPTS = 4
COOLING_SECONDS = 120.0
_FILES_A_COMMAND = 200
_SHELL_SECONDS = 300

_HASH = 'if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi 2>/dev/null'
# Android forbids hard links to the shell's user. Folders of processes that a killed run left go too.
_ARRANGE = """
find runs -mindepth 1 -maxdepth 1 -mtime +1 -exec rm -rf {} + 2>/dev/null
while [ $# -gt 0 ]; do
  cmp -s "$1" "$2" || { mkdir -p "${2%/*}" && rm -f "$2" && { ln "$1" "$2" 2>/dev/null || cp "$1" "$2"; }; } || exit
  chmod 755 "$2" || exit
  shift 2
done
"""


@dataclass(frozen=True)
class File:
    """One that `is_private`, as the user's samples are, is removed from the device afterwards."""

    path: Path
    sha256: str
    is_private: bool = False


@dataclass(frozen=True, kw_only=True)
class Ran:
    """A process that ended on the device, well or not. Only one that ended well has a trace or outputs.

    `log` starts with the command, and on Android ends with the process's lines from logcat. `peak_memory` is in bytes.
    """

    status: int
    timed_out: bool
    log: Path
    trace: Path | None
    outputs: Mapping[int, Path]
    peak_memory: int | None
    conditions: Conditions


def retrying(work: Callable[[], T]) -> T:
    """Repeats `work` while its link drops, a few times over some seconds, and then lets Dropped through."""
    from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

    return Retrying(
        retry=retry_if_exception_type(Dropped),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(),
        sleep=cancellation.sleep,
        before_sleep=lambda state: progress.notice(
            f"Trying again, since {state.outcome and state.outcome.exception()}."
        ),
        reraise=True,
    )(work)


class Bench:
    """For one thread at a time. Every method retries a dropped link. The link stays the caller's to close."""

    def __init__(
        self, link: Link, kind: str, hold: Callable[[str, str], AbstractContextManager[None]] = locks.held
    ) -> None:
        self._link = link
        self._hold = hold
        self.device: Device = retrying(lambda: probes.identify(link, kind))
        self.fingerprint = retrying(lambda: probes.fingerprint(link))
        self._cooling = probes.Cooling(link.name)
        self._folders: list[str] = []
        self._masks: set[int] = set()
        self._checked: set[str] = set()
        self._private: set[str] = set()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Stage and run inside this. It waits until no other run on this host has the device."""
        with self._hold(self.fingerprint, self._link.name):
            try:
                yield
            finally:
                self._checked.clear()
            with suppress(Dropped):  # The results are already here.
                self._shell(launcher.FORGET, *self._folders)
                self._folders.clear()
                self._remove_private_files()

    def stage(self, runner: Mapping[str, File], program: str, pte: File, inputs: Sequence[File] = ()) -> Staged:
        """`runner` maps relative paths to files, and `program` is one of them. What the device has is not sent."""
        if built := probes.built_for(runner[program].path):
            probes.require_fit(self.device, *built)
        tree = f"runners/{digests.of_json({name: file.sha256 for name, file in runner.items()})[:32]}"
        self._private |= {_blob(file) for file in inputs if file.is_private}
        retrying(lambda: self._provide([*runner.values(), pte, *inputs]))
        pairs = [path for name, file in runner.items() for path in (_blob(file), f"{tree}/{name}")]
        if (done := retrying(lambda: self._shell(_ARRANGE, *pairs))).status:
            raise self._error("lay out the runner", done.text, full="No space left" in done.text)
        return launcher.staged(tree, runner, program, self.device.system, _blob(pte), [*map(_blob, inputs)])

    def run(self, files: Staged, launch: Launch, into: Path, cooling: float = COOLING_SECONDS) -> Ran:
        """Waits up to `cooling` seconds for the device to cool, runs one process, and brings its files into `into`."""
        self.check_affinity(launch.affinity)
        return retrying(lambda: self._attempt(files, launch, into, cooling))

    def check_affinity(self, mask: int | None) -> None:
        """Refuses a mask that this device cannot keep to."""
        if mask is None or mask in self._masks:
            return
        name = self.device.name
        cpus = int(self.device.identity.get("cpus") or 0)
        if self.device.system == "darwin":
            raise InputError(f"{name} is a Mac, which cannot tie a process to CPUs", "Remove the CPU affinity.")
        if mask <= 0 or (cpus and mask >> cpus):
            raise InputError(
                f"the CPU affinity {mask:#x} does not fit {name}, which has {cpus} CPUs",
                f"Use a mask from 0x1 to {(1 << cpus) - 1:#x}, in which bit n stands for CPU n.",
            )
        if (done := retrying(lambda: self._shell('"$@" true', *launcher.pinned(mask)))).status:
            raise InfrastructureError(
                f"{name} refused the CPU affinity {mask:#x}: {done.text.strip()}",
                "Check that it has `taskset`, and that those CPUs are online.",
            )
        self._masks.add(mask)

    def _provide(self, files: Sequence[File]) -> None:
        wanted = {file.sha256: file for file in files if file.sha256 not in self._checked}
        # One question for all of them saves a round trip a file.
        listed = self._shell(_HASH, *map(_blob, wanted.values())).text if wanted else ""
        there = {tuple(line.split()) for line in listed.splitlines()}
        for file in wanted.values():
            if (file.sha256, _blob(file)) not in there:
                self._link.push(file.path, f"{self._link.workspace()}/{_blob(file)}", file.sha256)
            self._checked.add(file.sha256)

    def _remove_private_files(self) -> None:
        while batch := sorted(self._private)[:_FILES_A_COMMAND]:
            self._shell('rm -f "$@"', *batch)
            self._private.difference_update(batch)

    def _attempt(self, files: Staged, launch: Launch, into: Path, cooling: float) -> Ran:
        link = self._link
        system = self.device.system
        for old in (into / TRACE, into / LOG, *into.glob(f"{OUTPUT}-*.bin")):
            old.unlink(missing_ok=True)
        before = self._cooling.wait(lambda: probes.read_conditions(link, system, launch.affinity), cooling)

        # A folder that never existed before cannot hold an old trace.
        earlier = list(self._folders)
        folder = secrets.token_hex(8)
        self._folders.append(folder)
        command = launcher.runner_command(files, launch, folder)
        watched = launcher.watched(command, system, launch.kernels, folder, earlier)
        done = link.run(watched, timeout=launch.timeout, folder=link.workspace())
        self._folders = [folder]
        report = launcher.report(done.text)
        if report.status is None and not done.timed_out:
            raise self._error("start the runner", done.text, report.full)
        status = done.status if done.timed_out or report.status is None else report.status
        if report.full and (status or not report.traced):
            raise self._error("write the runner's files", "no space is left", full=True)

        def fetch(name: str) -> Path:
            link.pull(f"{link.workspace()}/runs/{folder}/{name}", into / name)
            return into / name

        # A time limit may strike before the log is even made.
        if done.timed_out:
            self._shell('mkdir -p "$1" && : >>"$1/$2"', f"runs/{folder}", LOG)
        log = fetch(LOG)
        log.write_bytes(f"$ {shlex.join(command)}\n".encode(errors="replace") + log.read_bytes())
        return Ran(
            status=status,
            timed_out=done.timed_out,
            log=log,
            trace=fetch(TRACE) if report.traced and not status else None,
            outputs={index: fetch(f"{OUTPUT}-{index}.bin") for index in report.outputs if not status},
            peak_memory=report.peak_memory,
            conditions=before,
        )

    def _shell(self, script: str, *arguments: str) -> Completed:
        command = ["sh", "-c", script, "sh", *arguments]
        return self._link.run(command, timeout=_SHELL_SECONDS, folder=self._link.workspace())

    def _error(self, doing: str, said: str, full: bool) -> InfrastructureError:
        name = self.device.name
        workspace = self._link.workspace()
        if full:
            remedy = f"Free some space on it. Everything in {workspace} can be deleted between runs."
            return Full(f"{name} is full, and could not {doing}", remedy)
        return InfrastructureError(f"{name} could not {doing}: {said.strip()[-300:]}", f"Check {workspace} on it.")


def _blob(file: File) -> str:
    return f"blobs/{file.sha256}"
