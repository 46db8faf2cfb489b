"""One set of files makes one image, whatever engine, time or order it came from."""

import dataclasses
import importlib.util
import io
import json
import marshal
import struct
import tarfile

import pytest

from orchestrator import digests, workflows
from orchestrator.engine import images
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.imaging import builder, recipes, repack, transfer
from orchestrator.imaging.contents import host_architecture
from orchestrator.imaging.recipes import Recipe
from orchestrator.store import address
from orchestrator.store.local import open_store
from tests.servers import free_ports, oci_registry
from tests.support import NATIVE


def exported(path, members, time=0):
    """As an engine exports a container. Bytes are a file's, None is a folder, and text is a hard link's target."""
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.mtime, member.uname = time, f"user{time}"
            if isinstance(content, bytes):
                member.size = len(content)
            else:
                member.type, member.linkname = (tarfile.LNKTYPE, content) if content else (tarfile.DIRTYPE, "")
            tar.addfile(member, io.BytesIO(content) if member.size else None)
    return repack.of_archive(path)


def contents(files, below):
    with tarfile.open(fileobj=io.BytesIO(b"".join(repack.layer(files, below)))) as tar:
        return {each.name: tar.extractfile(each).read() if each.isfile() else None for each in tar}


def bytecode(time):
    return importlib.util.MAGIC_NUMBER + struct.pack("<III", 0, time, 4) + marshal.dumps(compile("pass", "a", "exec"))


def test_times_order_hard_links_logs_and_an_engines_own_files_leave_no_trace_in_a_layer(tmp_path):
    folders, pyc = {"lib": None, "lib/__pycache__": None}, "lib/__pycache__/a.pyc"
    docker = {**folders, "lib/a": b"x", "lib/b": "lib/a", pyc: bytecode(1), ".dockerenv": b"", "etc": None}
    docker |= {"etc/hostname": b"one", "var/log/dpkg.log": b"Monday"}
    podman = {f"./{pyc}": bytecode(2), "./lib/b": b"x", "./lib/a": b"x", **folders, "run": None}
    podman |= {"run/.containerenv": b"", "dev": None}
    first, second = exported(tmp_path / "1", docker, time=1), exported(tmp_path / "2", podman, time=2)
    assert b"".join(repack.layer(first, {})) == b"".join(repack.layer(second, {}))
    assert contents(first, {}) == {**folders, "lib/a": b"x", "lib/b": b"x", pyc: bytecode(repack.EPOCH)}


def test_a_layer_holds_only_what_was_added_changed_or_removed(tmp_path):
    lower = {"a": None, "a/same": b"1", "a/changed": b"1", "gone": None, "gone/x": b"1", "b": None, "b/x": b"1"}
    upper = {"a": None, "a/same": b"1", "a/changed": b"2", "b": b"now a file"}
    found = contents(exported(tmp_path / "upper", upper), exported(tmp_path / "lower", lower).listing)
    assert found == {".wh.gone": b"", "a": None, "a/changed": b"2", "b": b"now a file"}


def recipe_of(name, text, files=None, parents=()):
    return Recipe(name, host_architecture(), text, (), files or {}, parents)


def test_a_label_is_read_back_as_the_text_that_it_was():
    preset = 'a "b" \\ $HOME\\'
    runner = recipe_of("runner", recipes.render("runner", commit="c" * 40, preset=preset, toolchain=None))
    assert recipes.settings(runner)["Labels"]["orchestrator.preset"] == preset
    assert recipes.only_copies(runner)


def two_layers(store, mark, label=""):
    """They need no shell, and so take a moment to build."""
    files = {name: store.blobs.add([f"{name} {mark}".encode()]).sha256 for name in ("root/a/one", "two")}
    lower = recipe_of("test-lower", f"FROM scratch\nCOPY root /\n{label}", {"root/a/one": files["root/a/one"]})
    return lower, recipe_of("test-upper", f"FROM {lower.tag}\nCOPY two /a/\n", {"two": files["two"]}, (lower,))


def remove(engine, *recipes):
    for each in recipes:
        images.remove(engine, each.tag)


@pytest.mark.parametrize("reuses_layers", [True, False])
def test_an_image_has_one_id_whether_built_again_or_taken_from_the_cache(engine, tmp_path, monkeypatch, reuses_layers):
    if not reuses_layers:  # As Podman, and Docker on containerd's store.
        monkeypatch.setattr(images, "reuses_layers", lambda _: False)
    ids, cache = [], address.parse(tmp_path / "cache")
    for home, shared in (("first", cache), ("second", None)):
        with open_store(tmp_path / home, cache=shared) as store:
            made = lower, upper = two_layers(store, tmp_path)
            ids.append([repack.id_of(builder.build(each, engine, store)) for each in made])
        remove(engine, upper, lower)
    assert ids[0] == ids[1]
    with open_store(tmp_path / "third", cache=cache) as store:
        assert not transfer.restore(upper, transfer.stocked(upper, store), engine, store)
        assert all(transfer.restore(each, transfer.stocked(each, store), engine, store) for each in made)
    with open_store(tmp_path / "fourth") as store:
        assert repack.id_of(transfer.adopt(upper, engine, store)) == ids[0][1]
        assert transfer.layer(upper, engine, store) == transfer.hashes_in(engine, upper)[-1]
    if engine.name == "Podman" or images.reuses_layers(engine):  # containerd's store shows another digest as the id.
        assert images.describe(engine, upper.tag)["Id"] == ids[0][1]
    assert images.read_file(engine, upper.tag, "/a/one") == f"root/a/one {tmp_path}".encode()
    remove(engine, upper, lower)


def test_an_image_of_the_other_architecture_is_loaded_and_built_upon(engine, tmp_path):
    other = "arm64" if host_architecture() == "amd64" else "amd64"
    with open_store(tmp_path / "store") as store:
        lower, upper = two_layers(store, tmp_path)
        lower = dataclasses.replace(lower, architecture=other)
        upper = Recipe("test-upper", other, f"FROM {lower.tag}\nCOPY two /a/\n", (), upper.files, (lower,))
        builder.build(lower, engine, store)
        builder.build(upper, engine, store)
    assert images.describe(engine, upper.tag)["Architecture"] == other
    assert images.read_file(engine, upper.tag, "/a/two") == f"two {tmp_path}".encode()
    remove(engine, upper, lower)


def test_what_is_built_on_an_image_that_may_not_be_passed_on_stays_out_of_the_cache(engine, tmp_path):
    cache = address.parse(tmp_path / "cache")
    with open_store(tmp_path / "first", cache=cache) as store:
        made = two_layers(store, tmp_path, 'LABEL orchestrator.redistributable="no"\n')
        for each in made:
            builder.build(each, engine, store)
    remove(engine, *made[::-1])
    with open_store(tmp_path / "second", cache=cache) as store:
        assert [(bool(store.find(each.declared)), transfer.stocked(each, store)) for each in made] == [(True, None)] * 2


@pytest.fixture(scope="module")
def registry(engine):
    with oci_registry(engine) as place:
        yield place


def test_an_image_is_pulled_by_its_digest_and_gets_its_name_back(engine, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    with open_store(tmp_path / "first") as store:
        lower, upper = two_layers(store, tmp_path)
        builder.build(lower, engine, store)
        pushed_id = repack.id_of(builder.build(upper, engine, store))
    before = images.describe(engine, upper.tag)["Id"]
    with pytest.raises(InfrastructureError, match=r"failed to push.*refused"):
        images.push(engine, upper.tag, f"127.0.0.1:{free_ports(1)[0]}/nobody/listens")
    reference = f"{registry}/team/upper@{images.push(engine, upper.tag, f'{registry}/team/upper')}"
    remove(engine, upper, lower)
    assert not images.exists(engine, before)
    (pulled,) = workflows.pull_images([reference])
    assert (pulled.tag, pulled.id) == (upper.tag, pushed_id)
    engine.api.remove_image(images.describe(engine, upper.tag)["Id"], force=True)
    with pytest.raises(InfrastructureError, match="failed to pull"):
        workflows.pull_images([f"{registry}/team/upper@sha256:{digests.of_bytes(b'')}"])
    with pytest.raises(InputError, match="by digest"):
        workflows.pull_images([f"{registry}/team/upper:latest"])


@pytest.mark.parametrize("typed", ["team", "user:hush@127.0.0.1:1/team", "127.0.0.1:1/Team", ""])
def test_a_registry_must_name_its_host_and_hold_no_password(typed):
    with pytest.raises(InputError, match="no HOST/PATH") as refusal:
        workflows.push_images("absent.yaml", typed)
    assert "hush" not in refusal.value.message


@pytest.mark.long
def test_a_manifests_images_are_pushed_and_another_engine_pulls_them_and_builds_none(
    sme2, new_project, registry, project
):
    first = new_project("pushing")
    experiments = f"experiments: {{e: {{preset: {NATIVE}, target: container}}}}"
    for each in (first, project):
        each.write("x.pte", (sme2.folder / sme2.first.cell("cnn", "fp32", "sme2-on")["pte"]["path"]).read_bytes())
        each.write("m.yaml", f"revisions: [v1.5.1]\nmodels: {{x: x.pte}}\n{experiments}")
    pushed = first.json("images", "push", "m.yaml", f"{registry}/team")["images"]
    assert [each["tag"].split("/")[2].split(":")[0].split("-")[0] for each in pushed] == ["base", "runner", "toolchain"]
    project.write("m.lock", (first.folder / "m.lock").read_bytes())
    project.environment["DOCKER_HOST"] = ""
    assert project.json("images", "pull", *(each["reference"] for each in pushed))["images"] == pushed
    outcome = project.matrix()
    assert outcome.passed("x") and "image" not in dict(outcome.executed)
    statements = [json.loads(path.read_text()) for path in project.folder.glob("out/m/images/*")]
    assert {f"sha256:{each['subject'][0]['digest']['sha256']}" for each in statements} == {e["id"] for e in pushed}
