"""A password or a token in an address is never shown or stored."""

import re

import pytest

from orchestrator import progress, urls
from orchestrator.errors import InputError
from orchestrator.pins import requirements
from orchestrator.pins.requirements import Download
from orchestrator.pins.vendors import Vendors
from orchestrator.sources.git import Mirror
from orchestrator.store.local import open_store
from tests.mirror import serving
from tests.support import MANIFEST

FORMS = [
    "http://HOST/g/executorch.git?private_token=hush",
    "http://HOST/g/executorch.git?ref=main&X-Amz-Signature=hush",
    "http://HOST/g/executorch.git?hush",
    "http://me:hush@HOST/g/executorch.git",
    "http://hush@HOST/g/executorch.git",
    "http://me:hush/hush@hush@HOST/g/executorch.git",
]


def stored(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("form", FORMS)
def test_a_source_that_cannot_be_fetched_is_named_without_its_secret(project, form):
    with serving() as server:
        host = server.url.partition("://")[2]
        project.manifest(MANIFEST.replace("v1.5.1", "main") + f"source: {form.replace('HOST', host)}\n")
        done = project.run("lock", "m.yaml", env={"GIT_ALLOW_PROTOCOL": "http", "no_proxy": "*"})
    assert f"could not fetch from http://{host}/g/executorch.git:" in done.stderr
    (project.folder / "m.yaml").unlink()
    assert b"hush" not in (done.stdout + done.stderr).encode() + stored(project.folder, project.home)


@pytest.mark.parametrize("form", FORMS[1:4])
def test_a_revision_whose_address_holds_a_secret_is_refused_since_it_would_name_cells(project, form):
    project.manifest(MANIFEST.replace("v1.5.1", f"'{form}#main'"))
    done = project.run("plan", "m.yaml")
    assert "cannot hold credentials" in done.stderr and "hush" not in done.stdout + done.stderr


def test_the_mirror_keeps_no_address_of_a_fetch_that_worked(upstream, tmp_path):
    (tmp_path / "executorch?private_token=hush").symlink_to(str(upstream.url).removeprefix("file://"))
    with open_store(tmp_path / "home") as store:
        assert Mirror(store).fetch(f"file://{tmp_path}/executorch?private_token=hush", upstream.first, "a commit")
    assert b"hush" not in stored(tmp_path / "home")


def test_a_notice_and_a_progress_line_lose_secrets_too():
    heard, listener = [], progress.Listener()
    listener.notice = heard.append
    with progress.reported_to(listener), progress.activity(f"fetch {FORMS[0]}") as activity:
        progress.notice(f"'{FORMS[3]}' and https://HOST/t/hush/channel and url: /simple/?key=hush are slow.")
    assert activity.label == "fetch http://HOST/g/executorch.git"
    assert heard == ["'http://HOST/g/executorch.git' and https://HOST/t/***/channel and url: /simple/ are slow."]


@pytest.mark.parametrize(
    "text",
    ["Did you mean 's3://b'?", "Is it https://h/x?", "http://h:8080/a@b", "hf:a/b@main", "*/net?/int8", "a: x?y"],
)
def test_other_text_stays_as_it_is(text):
    assert urls.without_secrets(text) == text


@pytest.mark.parametrize("pin", ["zephyr", "xnnpack", "kleidiai"])
def test_a_pin_whose_address_holds_a_secret_is_refused(project, pin):
    project.manifest(MANIFEST + f"pins: {{{pin}: '{FORMS[0]}#main'}}\n")
    done = project.run("plan", "m.yaml")
    assert "cannot hold credentials" in done.stderr and "hush" not in done.stdout + done.stderr


def test_a_download_whose_address_holds_a_secret_never_reaches_the_lock(tmp_path):
    download = Download("kleidiai", "1", "https://HOST/archive.zip?private_token=hush", "ab" * 32)
    with open_store(tmp_path) as store, pytest.raises(InputError, match="holds a credential"):
        Vendors(store).resolve(requirements.download(download))


@pytest.mark.parametrize("form", ["http://HOST/?private_token=hush", "http://me:hush@HOST/"])
def test_a_mirror_that_fails_is_named_without_its_secret(tmp_path, monkeypatch, form):
    download = Download("kleidiai", "1", "https://vendor.invalid/archive.zip", None)
    with serving() as server, open_store(tmp_path) as store:
        monkeypatch.setenv("ORCHESTRATOR_VENDOR_MIRROR", form.replace("HOST", server.url.partition("://")[2]))
        with pytest.raises(InputError, match=re.escape(server.url)) as refusal:
            Vendors(store).resolve(requirements.download(download))
    assert "hush" not in str(refusal.value)
