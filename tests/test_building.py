"""Building an image in one container: its files are those of the engine's builder, and its downloads do not pile up."""

import contextlib
import dataclasses
import subprocess

import pytest

from orchestrator import digests
from orchestrator.engine import images
from orchestrator.errors import Failure
from orchestrator.evaluate.project import open_project
from orchestrator.graph.node import walk
from orchestrator.imaging import builder, contexts, recipes, repack, scripts, transfer
from orchestrator.imaging.recipes import Recipe
from orchestrator.plan.selection import select
from orchestrator.store.local import open_store
from tests.test_compilers import write_manifest

WHEELS = 'COPY wheels /tmp/wheels\nRUN for wheel in /tmp/wheels/*; do python3 -m zipfile -e "$wheel" /new/opt; done\n'
ODD_FILES = (
    "RUN mkdir -p /new/usr/local/bin /new/srv/empty && cd /new/srv && env | sort | grep -v HOSTNAME > environment \\\n"
    ' && ln environment hard && ln -s hard soft && chown 12:34 hard && chmod 4711 empty && umask > "it\'s"\n'
)


@pytest.fixture
def opened(engine, sme2, monkeypatch):
    """Opens the shipped manifest on the test's own store. The engine has its images."""
    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    return lambda: open_project(select(sme2.folder / "sme2.yaml"))


def on_the_base(project, body, *names):
    """`names` are locked packages of the export image."""
    catalogue = project.resolver.catalogue
    base = catalogue.image("base")
    locked = {package for requirement in project.requirements() for package in catalogue.packages(requirement)}
    packages = tuple(package for package in locked if package.name in names)
    assert len(packages) == len(names)
    text = f"# {project.store.folder}\n" + body.replace("BASE", base.tag)
    return Recipe("test", base.architecture, text, packages, {}, (base,))


def layer_of(files, recipe, engine, store):
    return digests.of_chunks(repack.layer(files, transfer.listing(recipes.lower(recipe), engine, store)))


def layer_of_a_plain_build(folder, recipe, engine, store):
    tag = "localhost/orchestrator/test:plain"
    client = ["podman", "--url"] if engine.name == "Podman" else ["docker", "--host"]
    subprocess.run([*client, engine.address.url, "build", "--network=none", "--tag", tag, folder], check=True)
    try:
        with transfer.files_of(tag, engine, store) as files:
            return layer_of(files, recipe, engine, store)
    finally:
        images.remove(engine, tag)


@pytest.mark.parametrize(
    ("name", "last"),
    [("packages", "RUN test -f /srv/soft"), ("wheel", "RUN rm -r /usr/share/lintian && echo a > /etc/issue")],
)
def test_one_container_makes_the_layer_that_a_plain_build_does(engine, opened, tmp_path, name, last):
    with opened() as project:
        body = f"FROM BASE AS install\n{WHEELS}{ODD_FILES}FROM BASE\nCOPY --from=install /new /\n{last}\n"
        recipe = dataclasses.replace(on_the_base(project, body, "idna"), name=name)
        assert scripts.of(recipe).only_adds == (name == "packages")
        project.resolver.input_files.provide(recipe.context.values(), "a test")
        contexts.write_folder(recipe, project.store.blobs, tmp_path / "context")
        with builder.afresh(recipe, engine, project.store) as files:
            assert files.listing["srv/hard"].owner == (12, 34) and "opt/idna/core.py" in files.listing
            ours = layer_of(files, recipe, engine, project.store)
        assert ours == layer_of_a_plain_build(tmp_path / "context", recipe, engine, project.store)


@pytest.mark.long
@pytest.mark.parametrize("name", ["base", "torch", "export", "toolchain"])
def test_a_plain_build_of_each_rendered_folder_gives_our_layer(engine, sme2, opened, name):
    (image,) = [each for each in sme2.json("render", "sme2.yaml")["images"] if each["name"] == name]
    with opened() as project:
        catalogue = project.resolver.catalogue
        known = [part for node in walk(project.plan.nodes) for top in node.images(catalogue) for part in top.lineage()]
        recipe = next(each for each in known if each.tag == image["tag"])
        plain = layer_of_a_plain_build(image["directory"], recipe, engine, project.store)
    assert plain == transfer.hashes_in(engine, recipe)[-1]


@pytest.mark.long
def test_a_plain_build_gives_our_layers_for_building_from_source(engine, source_project, upstream, monkeypatch):
    project = source_project("rendered")
    write_manifest(project, upstream, "{a: {preset: linux-arm64, target: none}}")
    project.json("build", "m.yaml")
    folders = {each["tag"]: each["directory"] for each in project.json("render", "m.yaml")["images"]}
    monkeypatch.setenv("DOCKER_HOST", engine.address.url)
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(project.home))
    with open_project(select(project.folder / "m.yaml")) as opened:
        (step,) = opened.lookup().steps(opened.plan.nodes)
        *_, source, compiler = recipes.stack(opened.resolver.catalogue.by_tag(step.job.step.image))
        assert (source.name, compiler.name) == ("source", "compiler")
        for recipe in (source, compiler):
            plain = layer_of_a_plain_build(folders[recipe.tag], recipe, engine, opened.store)
            assert plain == transfer.hashes_in(engine, recipe)[-1], recipe.name


def test_a_command_that_fails_is_quoted_and_leaves_no_image(engine, opened):
    with opened() as project:
        base = project.resolver.catalogue.image("base")
        text = "FROM scratch\nADD rootfs.tar /\nRUN echo 'OddError: no'; false\nRUN touch /after\n"
        recipe = dataclasses.replace(base, name="test-failing", dockerfile=text)
        project.resolver.input_files.provide(recipe.context.values(), "a test")
        with pytest.raises(Failure, match="did not build: OddError: no"):
            builder.build(recipe, engine, project.store)
    assert [tag for image in engine.api.images() for tag in image["RepoTags"] or () if "test-failing" in tag] == []


def test_a_build_has_no_network_and_cannot_change_the_stores_files(engine, opened):
    with opened() as project:
        checks = 'RUN test "$(ls /sys/class/net)" = lo && ! sh -c "echo >> $(ls /tmp/wheels/*)" && touch /checked\n'
        recipe = on_the_base(project, f"FROM BASE\nCOPY wheels /tmp/wheels\n{checks}", "idna")
        project.resolver.input_files.provide(recipe.context.values(), "a test")
        with builder.afresh(recipe, engine, project.store) as files:
            assert "checked" in files.listing


@pytest.mark.parametrize(
    ("why", "stays"),
    [("built", {"strace"}), ("in use", {"strace"}), *((why, {"strace", "idna"}) for why in ("had", "asked", "failed"))],
)
def test_a_wheel_that_was_downloaded_for_an_image_alone_is_dropped(engine, opened, tmp_path, why, stays):
    def provide(project):
        project.resolver.input_files.provide(recipe.context.values(), "a test")

    def stored():
        return {each.name for each in recipe.packages if project.store.blobs.location(each.sha256).exists()}

    async def build(evaluator):
        await evaluator.executor.image(recipe)

    with opened() as project:
        body = f"FROM BASE\n{WHEELS}RUN python3 -c \"assert '{why}' != 'failed', 'no'\"\n"
        recipe = on_the_base(project, body, "idna", "strace")
        if why == "had":
            provide(project)
    with open_store(tmp_path / "home") if why == "in use" else contextlib.nullcontext():
        with opened() as project, pytest.raises(Failure) if why == "failed" else contextlib.nullcontext():
            on_the_base(project, "", "idna", "strace")  # So that it knows where they come from.
            project.evaluate(build, tmp_path, 1)
            if why == "asked":
                provide(project)
        assert ("idna" in stored()) == (why != "built")
    assert images.exists(engine, recipe.tag) == (why != "failed")
    images.remove(engine, recipe.tag)
    assert stored() == stays
