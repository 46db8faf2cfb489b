"""A lock that is a year old: its files come from Debian's archive, played here by a stand-in on loopback."""

# ruff: noqa: F811

import contextlib
import functools
import hashlib
import json
import time
from urllib.parse import quote

import pytest

from orchestrator import workflows
from orchestrator.engine import images
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InfrastructureError
from orchestrator.pins import debian, requirements
from orchestrator.pins.debian import Debian
from orchestrator.pins.registries import Registries
from orchestrator.store.local import open_store
from tests.test_locking import DEBIAN, MANIFEST, mirror, notices, render  # noqa: F401

QUESTION = "/old/mr/binary/libc6/1/binfiles?fileinfo=1"


def keep(server, question, files):
    """As the archive answers: by SHA-1, with every name that each file has had."""
    named = {hashlib.sha1(content).hexdigest(): name for name, content in files.items()}
    fileinfo = {sha1: [{"name": name, "archive_name": "debian", "path": "/pool"}] for sha1, name in named.items()}
    server.files[question] = json.dumps({"result": [{"hash": sha1} for sha1 in named], "fileinfo": fileinfo}).encode()
    server.files |= {f"/old/file/{sha1}": files[name] for sha1, name in named.items()}


@pytest.fixture
def archive(mirror, monkeypatch, tmp_path):
    """The stand-in, which this host's apt names as a newer apt names the real one."""
    setting = f'Acquire::Snapshots::URI::Origin::Debian "{mirror.url}/old/archive/debian/@SNAPSHOTID@/";'
    (tmp_path / "apt-config").write_text(f"#!/bin/sh\necho '{setting}' | grep \"^$2\"\n")
    (tmp_path / "apt-config").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("ORCHESTRATOR_DEBIAN_ARCHIVE", raising=False)
    return mirror


@pytest.fixture
def aged(project, archive):
    """A manifest whose locked libc6 has left the mirror."""
    workflows.lock(manifest := project.manifest(MANIFEST))
    locked = archive.files["/debian/pool/libc6_1.deb"]
    archive.publish_debian(DEBIAN | {"libc6": {"Version": "2"}})
    keep(archive, QUESTION, {"libc6_1_other.deb": b"for another architecture", "libc6_1.deb": locked})
    return manifest


def test_a_dropped_file_comes_from_the_archive_and_the_lock_stays_as_it_is(aged, archive):
    before = aged.with_suffix(".lock").read_bytes()
    render(aged)
    assert aged.with_suffix(".lock").read_bytes() == before
    assert (aged.parent / "rendered/base/debs/libc6_1.deb").exists()
    assert len([path for path in archive.requests if path.startswith("/old/")]) == 2, "it is asked for nothing else"


def test_the_archives_copy_must_be_the_locked_file(aged, archive):
    keep(archive, QUESTION, {"libc6_1.deb": b"tampered"})
    with pytest.raises(InfrastructureError, match="a copy was refused"):
        render(aged, locked=True)


@pytest.mark.parametrize("fault", ["a refusal", "a page"])
def test_without_the_archives_answer_the_lock_is_resolved_again_loudly(aged, archive, notices, fault):
    archive.files[QUESTION] = b"<html>Sign in</html>"
    archive.faults[QUESTION] = [403] if fault == "a refusal" else []
    render(aged)
    assert any("archive could not be asked" in notice for notice in notices)
    assert any("libc6 1 -> 2" in notice for notice in notices)


def test_the_archive_can_be_turned_off(aged, archive, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_DEBIAN_ARCHIVE", "off")
    with pytest.raises(InfrastructureError, match="no mirror has"):
        render(aged, locked=True)
    assert QUESTION not in archive.requests


def test_a_source_package_is_asked_for_as_one(archive, tmp_path):
    (source,) = requirements.image("qemu", "arm64").debian_sources
    question = f"/old/mr/package/qemu/{quote(source.version, safe='+')}/srcfiles?fileinfo=1"
    keep(archive, question, {source.filename: b"other"})
    with open_store(tmp_path / "home") as store, pytest.raises(InfrastructureError, match="a copy was refused"):
        Registries(store, OnDemand(tmp_path), offline=False).fetch([source], "QEMU")


@pytest.fixture
def official_image(mirror, monkeypatch):
    """For a host with no apt. It lists each read of the image, which takes a while, as a pull does."""
    reads = []

    def read_file(engine, image, path):
        reads.append(path)
        time.sleep(0.2)
        comment = f"# {mirror.url}/old/archive/debian/20250520T000000Z"
        return f"Types: deb\n{comment}\nURIs: {mirror.url}/debian\nSuites: bookworm\nComponents: main\n".encode()

    monkeypatch.setattr(images, "read_file", read_file)
    monkeypatch.setattr(debian, "configured_mirrors", lambda root: [])
    monkeypatch.setenv("PATH", "")
    return reads


def test_a_host_with_no_apt_takes_the_archives_address_from_the_official_image(official_image, mirror, tmp_path):
    assert debian.discover_settings(lambda: None, root=tmp_path).archive() == f"{mirror.url}/old"


def test_downloads_that_start_together_read_the_official_image_once(project, mirror, request, monkeypatch):
    with open_store(project.home) as store:
        packages = Registries(store, OnDemand(project.home), offline=False).resolve(
            requirements.base("bookworm", "amd64")
        )
        reads = request.getfixturevalue("official_image")
        # Python 3.11 gives `cached_property` a lock, which later versions have dropped.
        for value in vars(Debian).values():
            if isinstance(value, functools.cached_property):
                monkeypatch.setattr(value, "lock", contextlib.nullcontext(), raising=False)
        Registries(store, lambda: None, offline=False).fetch(packages, "base")
    assert len(packages) > 1 and len(reads) == 1
