"""`images push` and `images pull`: to and from an OCI registry, through the engine and with its credentials."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence

from orchestrator import places, progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InputError, from_os_error
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.graph.scheduler import drive
from orchestrator.imaging import recipes, repack
from orchestrator.imaging.recipes import Recipe
from orchestrator.places import PathLike
from orchestrator.plan.selection import select
from orchestrator.results.sharing import Image
from orchestrator.sharing.collection import collect
from orchestrator.store import address

# An engine takes a name with no dot or port in its first part for one of Docker Hub's.
_PLACE = r"(localhost(:\d+)?|[a-z0-9-]+((\.[a-z0-9-]+)+(:\d+)?|:\d+))(/[a-z0-9]+([._-]+[a-z0-9]+)*)*"
_OUR_TAG = r"localhost/orchestrator/[a-z0-9-]+:[0-9a-f-]+"


def push_images(
    manifest: PathLike,
    registry: str,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
) -> tuple[Image, ...]:
    """Builds what is missing, and pushes each image under `registry`, as in `registry.example/team`."""
    if not re.fullmatch(_PLACE, place := re.sub(r"^(https?|oci|docker)://", "", registry.strip()).rstrip("/")):
        raise InputError(
            "the registry is no HOST/PATH",
            "Name it in lower case, as registry.example/team. Use `docker login` for it.",
        )
    if offline:
        raise InputError("a push needs the network", "Leave out --offline.")
    selection = present(select(manifest, only, revisions, presets), "build")
    slots = limits.jobs(jobs)
    with (
        open_project(selection, locked, offline, address.parse(cache, cache_read_only)) as project,
        project.store.scratch() as scratch,
    ):
        collected = collect(project, scratch, slots, lambda recipe: [*filter(recipes.may_be_passed_on, [recipe])])
        return drive(
            lambda: asyncio.to_thread(tuple, (_push(recipe, place, project) for recipe in collected.images)), threads=1
        )


def pull_images(references: Sequence[str]) -> tuple[Image, ...]:
    """Takes what `push_images` gave, and names each image as the other commands will look for it."""
    names = references.split() if isinstance(references, str) else [reference.strip() for reference in references]
    if not all(re.fullmatch(rf"{_PLACE}@sha256:[0-9a-f]{{64}}", name) for name in names):
        raise InputError(
            "an image is pulled by digest, since a tag can be moved",
            "Give HOST/PATH@sha256:..., as the push printed it.",
        )
    try:
        with OnDemand(places.home()) as engine:
            return drive(lambda: asyncio.to_thread(tuple, (_pull(name, engine) for name in names)), threads=1)
    except OSError as error:
        raise from_os_error(error) from error


def _push(recipe: Recipe, place: str, project: Project) -> Image:
    from orchestrator.engine import images
    from orchestrator.imaging import transfer

    if not recipes.may_be_passed_on(recipe):
        progress.notice(f"The image {recipe.name} is not pushed, since its licence forbids passing it on.")
        return Image(tag=recipe.tag, id=None, reference=None)
    engine = project.machine.engine()
    repository = f"{place}/{recipe.slug}"
    with progress.activity(f"push image {recipe.name}"):
        record = transfer.adopt(recipe, engine, project.store)
        digest = images.push(engine, recipe.tag, repository)
    return Image(tag=recipe.tag, id=repack.id_of(record) if record else None, reference=f"{repository}@{digest}")


def _pull(reference: str, engine: OnDemand) -> Image:
    from orchestrator.engine import images

    with progress.activity(f"pull {reference.partition('@')[0]}"):
        images.pull(engine(), reference)
    found = images.describe(engine(), reference) or {}
    tag = ((found.get("Config") or {}).get("Labels") or {}).get(recipes.TAG_LABEL, "")
    # An image that somebody built on one of ours inherits the label, but not the time.
    if not re.fullmatch(_OUR_TAG, tag) or found["Created"] != repack.CREATED:
        raise InputError(f"{reference} is no image of orchestrator's", "Give a reference that the push printed.")
    images.name(engine(), reference, tag)
    return Image(tag=tag, id=repack.id_of_described(found, images.history(engine(), tag)), reference=reference)
