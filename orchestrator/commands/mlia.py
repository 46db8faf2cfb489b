"""`mlia`: MLIA's analysis of a measured run, with no manifest. The ETRecord is opened only in the container."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from orchestrator import files, places
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import Failure, InputError, from_os_error
from orchestrator.evaluate.evaluator import SPARE_THREADS, summarise
from orchestrator.executors.local import LocalExecutor
from orchestrator.formats import identify
from orchestrator.formats import mlia as report
from orchestrator.graph.scheduler import Scheduler, Slots, drive
from orchestrator.graph.step import Job, Step, StepFailure
from orchestrator.imaging.contents import host_architecture
from orchestrator.pins import eula, lockfile, requirements
from orchestrator.plan.layout import made_folder
from orchestrator.plan.selection import PathLike
from orchestrator.resolver import Resolver
from orchestrator.results import Advised, StepResult
from orchestrator.store import address
from orchestrator.store.local import Store, open_store
from orchestrator.store.records import Record
from orchestrator.workflows.embedded import verdicts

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
    folder, journal = made_folder(Path("out/mlia"), out, "mlia"), list[StepResult]()
    try:
        with (
            open_store(places.home(), cache=address.parse(cache, cache_read_only, offline)) as store,
            OnDemand(places.home()) as engine,
        ):
            resolver = Resolver(host_architecture(), _lock(store), store, engine, locked, offline)
            return _saved(resolver, given, arguments, folder, journal)
    except OSError as error:
        raise from_os_error(error) from error


def _lock(store: Store) -> Path:
    """Earlier versions kept it beside the store, where a file of that name may be the user's. That one is only read."""
    path, earlier = store.folder / "mlia.lock", store.folder.parent / "mlia.lock"
    if not path.exists() and earlier.is_file():
        with suppress(InputError):
            lockfile.write(path, lockfile.read(earlier))
    return path


def _saved(
    resolver: Resolver, given: dict[str, Path], arguments: list[str], folder: Path, journal: list[StepResult]
) -> Advised:
    requirement, blobs, log, document = (
        requirements.image("mlia-measured", resolver.host),
        resolver.store.blobs,
        folder / "mlia.log",
        folder / "mlia-0.json",
    )

    async def run() -> Record:
        inputs = {name: resolver.input_files.file(path) for name, path in given.items()} | resolver.input_files.guests(
            "advise.py"
        )
        image, command = resolver.catalogue.recipe(requirement).tag, ("python3", "/in/guest/advise.py")
        step = Step(kind="run", image=image, command=command, request={"checks": [arguments]}, inputs=inputs)
        scheduler = Scheduler(resolver.store, LocalExecutor(resolver, slots := Slots(1), journal), slots, journal)
        return await scheduler.resolve(Job(step=step, label="mlia", commit="", timeout=_TIMEOUT))

    document.unlink(missing_ok=True)
    files.remove(folder / "model-explorer-0")
    try:
        record = resolver.renewing(lambda: [requirement], lambda: drive(run, 1 + SPARE_THREADS))
    except StepFailure as failure:
        blobs.copy(failure.log.sha256, log)
        raise Failure(failure.message, f"{failure.remedy} Its log is {log}.".strip()) from None
    resolver.store.mark_used(record, None)
    for name, blob in record.outputs.items():
        if name != "result.json":
            blobs.copy(blob.sha256, log if name == "log" else folder / name)
    advice = report.read(document.read_bytes())
    try:
        verdicts.require(advice, ["ok"])
    except Failure as failure:
        raise Failure(failure.message, f"Its log is {log}.") from None
    if other := [each for each in advice if each.kind != "measured"]:
        raise Failure(
            f"MLIA's {other[0].topic} result is {other[0].kind}, and not measured",
            f"Check that the ETDump is of this ETRecord. Its log is {log}.",
        )
    return Advised(advice=tuple(advice), directory=str(folder), steps=summarise(journal))
