"""Describes a cell's model for an app's team, and writes the shipped folder."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import jinja2

from orchestrator import digests, files
from orchestrator.errors import InputError, Location
from orchestrator.evaluate.cell import CellRun
from orchestrator.formats import shipment
from orchestrator.formats.shipment import Shipment
from orchestrator.manifest.assets import TOKENIZER
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.pins.releases import Release
from orchestrator.shipping import published
from orchestrator.shipping.seeding import Tests

Contents = Mapping[str, bytes | Path]  # By each file's name in the folder: its bytes, or a file that has them.

_ANOTHER = "Choose a new or an empty folder as --out."


def describe(cell: CellRun, tests: Tests, has_tokenizer: bool, has_source: bool) -> Shipment:
    """It names no file of the user's. Nor does it have the cell's id, whose revision may be a path or an address."""
    model = cell.model
    assert model and cell.result.check != "none"
    release = _release(cell.setup.revision, has_source)
    stem = re.sub(r"[^\w.-]+", "_", cell.result.model, flags=re.ASCII).strip("_.-") or "model"
    weaknesses = (*cell.result.weaknesses, *tests.weaknesses)
    return Shipment(
        model=cell.result.model,
        export=cell.result.export,
        release=release,
        commit=cell.plan.commit,
        packages=published.packages(release, model.program.backends),
        pte=f"{stem}.pte",
        weights=f"{stem}.ptd" if model.weights else None,
        tokenizer=f"{stem}.{TOKENIZER}" if has_tokenizer else None,
        backends=tuple(model.program.backends),
        operators=tuple(model.program.operators),
        methods=tuple(shipment.Method.model_validate(dataclasses.asdict(method)) for method in model.program.methods),
        dynamic=cell.setup.extras.request.get("dynamic", {}),
        stateful=model.stateful or any(case.follows_state for case in model.cases),
        shares_state=bool(model.shared_state),
        target=cell.setup.target.kind,
        check=cell.result.check,
        weaknesses=weaknesses,
        tests=tuple(tests.tests),
    )


def _release(revision: Release | Ref | Checkout, has_source: bool) -> str | None:
    """A release's tag counts as the release, unless the manifest `has_source`: another repository's may be anything."""
    if isinstance(revision, Release):
        return revision.revision
    if has_source or not isinstance(revision, Ref) or revision != Ref(revision.name):
        return None
    tag = re.fullmatch(r"(?:refs/)?tags/(v[0-9]+\.[0-9]+\.[0-9]+)", revision.name)
    return tag[1] if tag else None


def readme(shipped: Shipment, is_signed: bool) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.shipping", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("README.md.j2").render(shipped=shipped, is_signed=is_signed).encode()


def hashes(contents: Contents) -> dict[str, str]:
    return {
        name: digests.of_file(content) if isinstance(content, Path) else digests.of_bytes(content)
        for name, content in contents.items()
    }


def require_usable(folder: Path) -> None:
    """It is handed over whole, so it must be new, empty, or an earlier shipment that nobody has edited."""
    at = Location(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is no folder that can be written to", _ANOTHER, at)
    if nearest != folder:
        return
    earlier = _earlier(folder)
    for name, sha256 in earlier.items():
        path = folder / name
        if os.path.lexists(path) and not (path.is_file() and digests.of_file(path) == sha256):
            raise _foreign(path)
    strangers = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if strangers and not earlier:
        raise InputError(f"it holds other files, such as {strangers[0]}, which would be handed over too", _ANOTHER, at)


def _earlier(folder: Path) -> dict[str, str]:
    """The files that `ship` wrote there. Anybody's folder may have a SHA256SUMS, and anybody may add files to ours."""
    listed = shipment.listed(folder)
    if not {shipment.DOCUMENT, shipment.PROVENANCE} <= listed.keys():
        return {}
    described = {name: listed[name] for name in listed.keys() - {shipment.PROVENANCE, shipment.ENVELOPE}}
    # An interrupted shipment has no provenance yet.
    if os.path.lexists(folder / shipment.PROVENANCE) and described != shipment.attested(folder):
        raise _foreign(folder / shipment.SUMS)
    return listed


def _foreign(path: Path) -> InputError:
    message = "this would be replaced, and orchestrator did not write it as it is now"
    return InputError(message, "Move it away, or choose another --out.", Location(path))


def write(folder: Path, contents: Contents, sums: Mapping[str, str]) -> None:
    """In the place of an earlier shipment. The list of files comes first, so that an interrupted one is known."""
    require_usable(folder)
    earlier = _earlier(folder)
    for name in contents.keys() - earlier.keys():
        if os.path.lexists(folder / name):
            raise _foreign(folder / name)
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    for parent in {(folder / name).parent for name in earlier if "/" in name}:
        if parent.is_dir() and not any(parent.iterdir()):
            parent.rmdir()
    files.write_text(folder / shipment.SUMS, shipment.sums_text(sums))
    for name, content in contents.items():
        with files.replacing(folder / name) as partial:
            if isinstance(content, Path):
                shutil.copyfile(content, partial)
            else:
                partial.write_bytes(content)
