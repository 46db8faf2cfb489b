"""`init`: a manifest and a model that run as they are."""

from __future__ import annotations

import json
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import InputError, Location
from orchestrator.manifest.schema import json_schema


def init(folder: Path) -> list[Path]:
    """The files written, the manifest first. Nothing is written if any of them exists."""
    starter = places.shipped("starter")
    texts = {folder / name: (starter / name).read_text() for name in ("manifest.yaml", "model.py")}
    texts[folder / "manifest.schema.json"] = json.dumps(json_schema(), indent=1) + "\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be a folder: {error.strerror}", "Name another.", Location(folder)) from error
    for path in texts:
        if path.exists():
            raise InputError("already exists, and was left as it is", "Name another folder.", Location(path))
    for path, text in texts.items():
        files.write_text(path, text)
    return list(texts)
