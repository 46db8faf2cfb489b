"""`mlia`: MLIA's analysis of a measured run, with no manifest. The ETRecord is opened only in the container."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from orchestrator import files
from orchestrator.errors import Failure, InputError
from orchestrator.evaluate.output_folders import made_folder
from orchestrator.executors.local import LocalExecutor, Machine, open_machine
from orchestrator.formats import identify
from orchestrator.formats import mlia as report
from orchestrator.graph.scheduler import SPARE_THREADS, Scheduler, drive, summarise
from orchestrator.graph.slots import Slots
from orchestrator.graph.step import Job, Step, StepFailure, guest_command
from orchestrator.imaging.contents import host_architecture
from orchestrator.pins import eula, lockfile, requirements
from orchestrator.places import PathLike
from orchestrator.resolver import Resolver
from orchestrator.results import Advised, StepResult
from orchestrator.store import address
from orchestrator.store.local import Store
from orchestrator.store.records import Record

_TIMEOUT = 3600
_PLUGIN = "--neural-technology-profiling-data"


def mlia(
    etrecord: PathLike,
    *,
    profiling_data: PathLike,
    target_profile: str,
    method: str | None = None,
    companion_model: PathLike | None = None,
    explorer: bool = False,
    out: PathLike | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    accept_eula: bool = False,
) -> Advised:
    """Raises Failure unless every result is `ok` and `measured`. The lock is `mlia.lock` in the store's folder."""
    given = {"model.etrecord": Path(etrecord), "run.etdp": Path(profiling_data)}
    given |= {"companion.pte": Path(companion_model)} if companion_model else {}
    for path, check in zip(
        given.values(), (identify.read_etrecord, identify.read_etdump, identify.read_pte), strict=False
    ):
        check(path)
    if os.path.isfile(target_profile):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        given["profile.toml"], target_profile = Path(target_profile), "/in/profile.toml"
    elif not re.fullmatch(r"\w[\w.+-]*", target_profile) or target_profile.endswith(".toml"):
        raise InputError(
            f"{target_profile[:80]!r} is no target profile and no file", "Name one such as neural-technology."
        )
    if method is not None and not re.fullmatch(r"\w[\w.-]*", method):
        raise InputError(f"{method[:80]!r} is no method's name", "Name one such as forward.")
    arguments = [
        *(
            "/in/model.etrecord",
            "--profiling-data",
            "/in/run.etdp",
            "--target-profile",
            target_profile,
            "--performance",
        ),
        *([f"{_PLUGIN}.etrecord-method", method] if method else []),
        *(["--companion-model", "/in/companion.pte"] if companion_model else []),
        *(["--model-explorer", "files"] if explorer else []),
        *([eula.FLAG] if eula.is_accepted(accept_eula) else []),
    ]
    folder = made_folder(Path("out/mlia"), out, "mlia")
    with open_machine(address.parse(cache, cache_read_only, offline)) as machine:
        resolver = Resolver(host_architecture(), _lock(machine.store), machine.store, machine.engine, locked, offline)
        return _analyse(machine, resolver, given, arguments, folder)


def _lock(store: Store) -> Path:
    """Earlier versions kept it beside the store, where a file of that name may be the user's. That one is only read."""
    path, earlier = store.folder / "mlia.lock", store.folder.parent / "mlia.lock"
    if not path.exists() and earlier.is_file():
        with suppress(InputError):
            lockfile.write(path, lockfile.read(earlier))
    return path


def _analyse(
    machine: Machine, resolver: Resolver, given: dict[str, Path], arguments: list[str], folder: Path
) -> Advised:
    requirement = requirements.image("mlia-measured", host_architecture())
    blobs = machine.store.blobs
    log = folder / "mlia.log"
    document = folder / "mlia-0.json"
    journal: list[StepResult] = []

    async def run() -> Record:
        input_files = resolver.input_files
        step = Step(
            kind="run",
            image=resolver.catalogue.recipe(requirement).tag,
            command=guest_command("run/mlia.py"),
            request={"checks": [arguments]},
            inputs={name: input_files.file(path) for name, path in given.items()} | input_files.guests("run/mlia.py"),
        )
        slots = Slots(1)
        scheduler = Scheduler(machine.store, LocalExecutor(machine, resolver.catalogue, slots, journal), slots, journal)
        return await scheduler.resolve(Job(step=step, label="mlia", commit="", timeout=_TIMEOUT))

    document.unlink(missing_ok=True)
    files.remove(folder / "model-explorer-0")
    try:
        record = resolver.renewing(lambda: [requirement], lambda: drive(run, 1 + SPARE_THREADS))
    except StepFailure as failure:
        raise failure.with_log_at(log, blobs) from None
    machine.store.mark_used(record, None)
    for name, blob in record.outputs.items():
        if name != "result.json":
            blobs.copy(blob.sha256, log if name == "log" else folder / name)
    advice = report.read(document.read_bytes())
    try:
        report.require(advice, ["ok"])
    except Failure as failure:
        raise Failure(failure.message, f"Its log is {log}.") from None
    if other := [result for result in advice if result.kind != "measured"]:
        raise Failure(
            f"MLIA's {other[0].topic} result is {other[0].kind}, and not measured",
            f"Check that the ETDump is of this ETRecord. Its log is {log}.",
        )
    return Advised(advice=tuple(advice), directory=str(folder), steps=summarise(journal))
