"""Usage: moving.py FOLDER BYTES. Takes a file that large into a store, through a cache, and onto a device's link."""

import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from orchestrator.devices.shell import LocalLink
from orchestrator.store import address
from orchestrator.store.local import open_store
from orchestrator.store.remote import Remote


def move(folder, size):
    with (model := folder / "model.pte").open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(size >> 20))
    cache = address.parse(str(folder / "cache"))
    with open_store(folder / "one") as store, closing(Remote(cache, store.blobs)) as remote:
        blob = store.blobs.add_file(model)
        assert remote.offer_blob(blob.sha256).result()
    shutil.rmtree(folder / "one")
    model.unlink()
    with open_store(folder / "other") as store, closing(Remote(cache, store.blobs)) as remote:
        assert remote.pull({blob.sha256: blob.size})
        shutil.rmtree(folder / "cache")
        store.blobs.copy(blob.sha256, model)
    shutil.rmtree(folder / "other")
    with closing(LocalLink(folder / "device")) as link:
        link.push(model, f"{link.workspace()}/model.pte", blob.sha256)
    assert (folder / "device/model.pte").stat().st_size == size


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        move(Path(scratch), int(sys.argv[2]))
