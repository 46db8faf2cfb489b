"""Makes a mounted tree importable as `executorch`, as an install would, and then exports with it."""

from __future__ import annotations

import os
import sys
import zipfile
from pathlib import Path
from typing import Any

from orchestrator.guest import protocol
from orchestrator.guest.export import user_code

TREE = Path("/src/executorch")
PACKAGE = Path("/tmp/site/executorch")
_kept: list[Any] = []


def _opened(name: str) -> Path:
    """The package's folder `name`, turned from a link into a folder of links, so that a file can be added."""
    folder = PACKAGE
    for part in ("", *Path(name).parts):
        if (folder := folder / part).is_symlink():
            target = folder.resolve()
            folder.unlink()
            folder.mkdir()
            for entry in target.iterdir() if target.is_dir() else ():
                (folder / entry.name).symlink_to(entry)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _assemble() -> None:
    if not (TREE / "src/executorch").is_dir():
        protocol.report({"failure": "this commit has no src/executorch, so it is not a tree that can export"})
    PACKAGE.parent.mkdir()
    PACKAGE.symlink_to(TREE / "src/executorch")
    for name in ("program.fbs", "scalar_type.fbs"):
        if not os.path.lexists(link := _opened("exir/_serialize") / name):
            link.symlink_to(TREE / "schema" / name)
    (PACKAGE / "version.py").unlink(missing_ok=True)
    version = (TREE / "version.txt").read_text().strip() if (TREE / "version.txt").is_file() else "0"
    (PACKAGE / "version.py").write_text(f"__version__ = {version!r}\ngit_version = None\n")
    with zipfile.ZipFile(protocol.IN / "flatc.whl") as wheel:
        Path(flatc := wheel.extract("executorch/data/bin/flatc", "/tmp/flatc")).chmod(0o755)
    os.environ["FLATC_EXECUTABLE"] = flatc
    sys.path.insert(0, str(PACKAGE.parent))


def _declare_quantized_operators() -> None:
    """An install compiles a library for this. An export needs only the schemas, which the tree has as text."""
    import torch
    import yaml

    if (table := TREE / "kernels/quantized/quantized.yaml").is_file():
        for entry in yaml.safe_load(table.read_bytes()):
            namespace, _, schema = entry["func"].partition("::")
            name, _, overload = schema.partition("(")[0].partition(".")
            if overload not in (
                known.overload_name for known in torch._C._jit_get_schemas_for_operator(f"{namespace}::{name}")
            ):
                _kept.append(torch.library.Library(namespace, "FRAGMENT"))
                _kept[-1].define(schema)


def load() -> None:
    _assemble()
    try:
        from orchestrator.guest import backends  # noqa: F401

        _declare_quantized_operators()
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        protocol.report({"failure": f"this commit's Python code does not load: {user_code.summary(error)}"})


def main() -> None:
    from orchestrator.guest.export import program

    program.main()


if __name__ == "__main__":
    load()
    main()
