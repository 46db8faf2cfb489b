"""Shipped folders for tests of `check`, made with no export; and what an app's team would do to one."""

import hashlib
import json
import subprocess

from orchestrator.formats import shipment
from orchestrator.shipping import published, signing
from tests.support import V151

PTE = b"\x1c\0\0\0ET12" + bytes(range(200))


def make(folder, release="v1.5.1", backends=("XnnpackBackend",), operators=("aten::add.out",), key=None):
    described = shipment.Shipment(
        **dict.fromkeys(("weights", "tokenizer")),
        **dict.fromkeys(("methods", "weaknesses", "tests"), ()),
        **dict.fromkeys(("stateful", "shares_state"), False),
        model="net",
        export="fp32",
        release=release,
        commit=V151,
        packages=published.packages(release, backends),
        pte="net.pte",
        backends=backends,
        operators=operators,
        dynamic={},
        target="qemu",
        check="full",
    )
    folder.mkdir(parents=True)
    (folder / "net.pte").write_bytes(PTE)
    (folder / "README.md").write_text("# net.pte\n")
    (folder / "shipment.json").write_text(described.model_dump_json(indent=1))
    return rehash(folder, key)


def rehash(folder, key=None):
    """Makes the hashes agree with the files, as anybody can. Without a `key`, an old signature stays."""

    def hashes(*left_out):
        paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.name not in left_out]
        return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}

    own = hashes(shipment.SUMS, shipment.PROVENANCE, shipment.ENVELOPE)
    subjects = [{"name": name, "digest": {"sha256": sha256}} for name, sha256 in own.items()]
    statement = json.dumps({"subject": subjects}, indent=1).encode()
    (folder / shipment.PROVENANCE).write_bytes(statement)
    if key:
        (folder / shipment.ENVELOPE).write_bytes(signing.envelope(statement, signing.signer(key)))
    (folder / shipment.SUMS).write_text(shipment.sums_text(hashes(shipment.SUMS)))
    return folder


def openssl(*arguments):
    return subprocess.run(["openssl", *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def key_pair(folder, name="key", algorithm=("ed25519",)):
    private = folder / f"{name}.pem"
    public = folder / f"{name}.pub"
    openssl("genpkey", "-algorithm", *algorithm, "-out", private)
    openssl("pkey", "-in", private, "-pubout", "-out", public)
    return private, public
