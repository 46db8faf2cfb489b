"""An archive that a server generates from a commit is held to its files, since its bytes drift."""

import dataclasses
import hashlib
import shutil

import pytest

from orchestrator import digests
from orchestrator.errors import InfrastructureError
from orchestrator.imaging.contents import host_architecture
from orchestrator.pins import lockfile, requirements, vendors
from orchestrator.pins.registries import Gone
from orchestrator.resolver import Resolver
from orchestrator.store.local import open_store
from tests.mirror import serving
from tests.stand_in import archive, commit, git

FILES = {"kai/kai.c": "int kai;\n", "CMakeLists.txt": "project(KleidiAI)\n"}
ORIGINAL = archive({f"kleidiai/{name}": text for name, text in FILES.items()})
DRIFTED = archive({f"kleidiai-again/{name}": text for name, text in reversed(FILES.items())})
TAMPERED = archive({f"kleidiai/{name}": text for name, text in (FILES | {"kai/kai.c": "int evil;\n"}).items()})


class Vendor:
    """A server of one archive, and its repository."""

    def __init__(self, folder, mirror, address):
        self.folder, self.mirror = folder, mirror
        self.repository = folder / "kleidiai"
        path = address.format(commit(self.repository, "Start", FILES))
        git(self.repository, "tag", "v1.21.0")
        self.path = f"/kleidi.invalid/arm/kleidiai/{path}"
        pinned = hashlib.sha256(ORIGINAL).hexdigest()
        self.requirement = requirements.download(
            requirements.Download("kleidiai", "1.21.0", f"https:/{self.path}", pinned)
        )

    def fetch(self, served, locked=False):
        """Locks it if need be, and gives it as a build would get it. The store starts empty."""
        self.mirror.files[self.path] = served
        shutil.rmtree(self.folder / "store", ignore_errors=True)
        with open_store(self.folder / "store") as store:
            resolver = Resolver(host_architecture(), self.folder / "m.lock", store, None, locked, offline=False)

            def provide():
                (package,) = resolver.catalogue.packages(self.requirement)
                resolver.input_files.provide([package.sha256], "a test")
                return store.blobs.path(package.sha256).read_bytes()

            return resolver.renewing(lambda: [self.requirement], provide)

    def lock_the_zips_own_bytes(self):
        self.fetch(ORIGINAL)
        lock = lockfile.read(self.folder / "m.lock")
        section = lock.sections[self.requirement.name]
        package = dataclasses.replace(section.packages[0], sha256=digests.of_bytes(ORIGINAL), size=0)
        lock.sections[self.requirement.name] = dataclasses.replace(section, packages=(package,))
        lockfile.write(self.folder / "m.lock", lock)


@pytest.fixture
def vendor(request, tmp_path, monkeypatch):
    with serving() as mirror:
        monkeypatch.setenv("ORCHESTRATOR_VENDOR_MIRROR", mirror.url)
        monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
        monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{tmp_path}/.insteadOf")
        monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://kleidi.invalid/arm/")
        yield Vendor(tmp_path, mirror, getattr(request, "param", "-/archive/{0}/kleidiai-{0}.zip"))


PACKED = vendors.packed({name: text.encode() for name, text in FILES.items()})
BY_TAG = "archive/refs/tags/v1.21.0.zip"


def test_the_form_that_locks_hold_the_hash_of_never_changes():
    assert (
        digests.of_bytes(vendors.packed({"a" * 120: b"long", "é": b""}))
        == "b56513c73a39836fde6825e4a732b95517c7d46ba336a450bc98d7d889ece90f"
    )


@pytest.mark.parametrize("vendor", ["-/archive/{0}/kleidiai-{0}.zip", "archive/{0}.zip", BY_TAG], indirect=True)
def test_an_archive_that_has_drifted_from_the_revisions_checksum_is_verified_by_its_commit(vendor):
    assert vendor.fetch(DRIFTED) == PACKED


def test_a_lock_outlives_a_drift_and_needs_no_repository(vendor):
    shutil.rmtree(vendor.repository)
    assert vendor.fetch(ORIGINAL) == vendor.fetch(DRIFTED, locked=True) == PACKED


@pytest.mark.parametrize("served", [TAMPERED, b"junk"], ids=["tampered", "no zip"])
def test_other_files_than_the_commits_are_refused_before_and_after_locking(vendor, served):
    with pytest.raises(InfrastructureError, match=r"differs from commit \w{12} in "):
        vendor.fetch(served)
    vendor.fetch(ORIGINAL)
    with pytest.raises(InfrastructureError, match="differs from commit"):
        vendor.fetch(served)


def test_a_drift_that_cannot_be_checked_is_refused_and_says_so(vendor):
    shutil.rmtree(vendor.repository)
    with pytest.raises(InfrastructureError, match="its commit is not available"):
        vendor.fetch(DRIFTED)


@pytest.mark.parametrize("vendor", [BY_TAG], indirect=True)
def test_a_tag_that_moves_never_moves_the_lock(vendor):
    vendor.fetch(ORIGINAL)
    git(vendor.repository, "tag", "-f", "v1.21.0", commit(vendor.repository, "Move", {"kai/kai.c": "int evil;\n"}))
    with pytest.raises(InfrastructureError, match="or its tag moved"):
        vendor.fetch(TAMPERED)


def test_a_lock_of_the_zips_own_bytes_works_until_they_drift_and_is_then_renewed(vendor):
    vendor.lock_the_zips_own_bytes()
    assert vendor.fetch(ORIGINAL, locked=True) == ORIGINAL
    with pytest.raises(Gone):
        vendor.fetch(DRIFTED, locked=True)
    assert vendor.fetch(DRIFTED) == PACKED
