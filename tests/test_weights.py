"""Locking a model's weights and packages, against stand-ins for the hub and the mirrors."""

import hashlib
import re
import zipfile

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from orchestrator.pins import lockfile
from tests.hub import serving
from tests.support import NATIVE

TOKEN = "hf_KeepThisToYourself"
FILES = {"model.safetensors": b"weights", "config.json": b"{}", "model.bin": b"again", "onnx/config.json": b"[]"}


def write(project, model):
    project.write("net.py", "def build(weights): ...\ndef plain(): ...\n")
    return project.write(
        "m.yaml",
        f"""\
        revisions: [v1.5.1]
        models:
          net: {{{model}}}
        exports: {{fp32: {{backend: xnnpack}}}}
        experiments: {{native: {{preset: {NATIVE}, target: container}}}}
        """,
    )


def section(project, part):
    (found,) = [each for name, each in lockfile.read(project.folder / "m.lock").sections.items() if part in name]
    return found


@pytest.fixture
def hub(project, registries, tmp_path):
    with serving() as served:
        project.environment |= served.environment(tmp_path / "hf")
        yield served


def test_the_lock_holds_the_hubs_commit_and_hashes_until_it_is_updated(project, hub):
    first = hub.publish("acme/net", FILES)
    write(project, "source: net.py:build, weights: hf:acme/net")
    project.json("lock", "m.yaml")
    assert [(each.version, each.file, each.sha256) for each in section(project, "/hub/").packages] == [
        (first, name, hashlib.sha256(FILES[name]).hexdigest()) for name in ("config.json", "model.safetensors")
    ]
    assert hub.downloads == ["config.json"], "the hub knows a large file's hash"
    assert "127.0.0.1" not in (project.folder / "m.lock").read_text()

    second = hub.publish("acme/net", FILES | {"model.safetensors": b"retrained"})
    assert not workflows.lock(project.folder / "m.yaml", locked=True, offline=True).changed
    assert f"acme/net {first} -> {second}" in project.run("lock", "m.yaml", "--update").stderr


@pytest.mark.parametrize(
    ("weights", "token", "status", "said"),
    [
        ("hf:acme/private", "hf_Wrong", 2, r"m.yaml:3: the hub has no model acme/private, or denies.*HF_TOKEN"),
        ("hf:acme/private", "hf_Wrong\x7fé", 3, r"could not ask the hub about acme/private.*HF_TOKEN"),
        *(
            pytest.param(weights, "", 2, said, marks=pytest.mark.long)
            for weights, said in {
                "hf:acme/net@v2": "m.yaml:3: acme/net has no revision 'v2'",
                "{hub: acme/net, files: '*.pth'}": r"'\*.pth' matches no file of acme/net.*model.bin",
                "hf:acme/old": "acme/old has no .safetensors file.*`files`.*model.bin",
                "{hub: acme/old, files: '*.pt'}": "cannot hold the file name 'a b.pt'",
            }.items()
        ),
    ],
)
def test_what_the_hub_cannot_give_is_refused_without_quoting_the_token(project, hub, weights, token, status, said):
    hub.publish("acme/net", FILES)
    hub.publish("acme/old", {"model.bin": b"pickles", "a b.pt": b""})
    hub.publish("acme/private", FILES)
    hub.tokens["acme/private"] = TOKEN
    write(project, f"source: net.py:build, weights: {weights}")
    done = project.run("lock", "m.yaml", env={"HF_TOKEN": token})
    assert done.returncode == status and re.search(said, done.stderr, re.DOTALL), done.stderr
    assert "Traceback" not in done.stderr and "hf_Wrong" not in done.stdout + done.stderr


def test_a_folders_hashes_are_locked_and_an_edit_makes_the_lock_stale(project, registries):
    project.write("my weights/part/a.pt", b"first")
    project.write("my weights/.DS_Store", b"")
    workflows.lock(path := write(project, "source: net.py:build, weights: my weights"))
    assert section(project, "/folder/").wants == (f"file part/a.pt {hashlib.sha256(b'first').hexdigest()}",)
    project.write("my weights/part/a.pt", b"other")
    with pytest.raises(InputError, match="stale: it has no current any/folder/my weights"):
        workflows.plan(path, locked=True)
    assert "since part/a.pt did" in project.run("lock", "m.yaml", "--offline").stderr
    assert not workflows.lock(path, locked=True).changed


def test_packages_are_locked_on_the_export_images_own_versions(project, registries):
    registries.publish_wheel("vision", "1", requires=["torch==2.13.0", "executorch", "helper"])
    registries.publish_wheel("vision", "2", requires=["torch==2.14.0"])
    registries.publish_wheel("torch", "2.14.0")
    registries.publish_wheel("helper", "3")
    workflows.lock(write(project, "source: net.py:plain, packages: Vision"))
    locked = {each.name: each.version for each in section(project, "/packages/").packages}
    assert locked == {"vision": "1", "helper": "3", "uv": "1"}
    with pytest.raises(InputError, match=r"`packages` are not available.*torch"):
        workflows.lock(write(project, "source: net.py:plain, packages: vision==2"))


def test_a_lock_cannot_put_a_hubs_file_outside_the_weights(project):
    package = f'{{registry: hub, name: a/b, version: "1", file: "https://a/../../b", sha256: "{"0" * 64}"}}'
    path = project.write("m.lock", f"version: 3\nrevisions: {{}}\nsections:\n  s: {{wants: [], packages: [{package}]}}")
    with pytest.raises(InputError, match="is no file of the hub"):
        lockfile.read(path)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("source: net.py:plain, weights: hf:acme/net", r"plain\(\) takes no weights"),
        ("source: net.py:build, weights: acme/net", "'acme/net' is not a folder"),
        ("source: net.py:build, weights: 'hf:acme/net/tree/main'", "not the name of a model on the hub"),
        ("source: net.py:build, weights: {hub: a/b, folder: c}", "either `hub` or `folder`"),
        ("source: net.py:build, weights: {folder: cloned, revision: main}", "a folder has no `revision`"),
        ("source: net.py:build, weights: cloned", "Git LFS pointer"),
        ("source: net.py:build, weights: {folder: cloned, files: '*.bin'}", "matches no file of cloned"),
        ("source: net.py:build, weights: {folder: ., files: '*.yaml'}", "holds the manifest itself"),
        ("source: net.py:plain, packages: 'two words'", "names no package"),
        ("source: net.py:plain, packages: Torch>=2", "torch comes with the revision"),
        ("source: net.py:plain, packages: 'x @ file:///x.whl'", "x is given by address"),
        ("source: cloned/a.pt2", "no whole .pt2 archive"),
        ("source: checkpoint.pt2", "holds no exported program"),
    ],
)
def test_bad_weights_packages_and_archives_are_refused_at_their_line(project, model, said):
    project.write("cloned/a.pt2", "version https://git-lfs.github.com/spec/v1\n")
    with zipfile.ZipFile(project.folder / "checkpoint.pt2", "w") as archive:
        archive.writestr("archive/data.pkl", "")
    with pytest.raises(InputError, match=rf"m\.yaml:3: .*{said}"):
        workflows.plan(write(project, model))
