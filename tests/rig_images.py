"""The images that the device tests need, made from Debian's mirror by the product's own code."""

import platformdirs

from orchestrator.engine import images
from orchestrator.imaging import builder
from orchestrator.imaging.contents import host_architecture
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import lockfile, locking
from orchestrator.pins.catalogue import Catalogue, InputFiles, requirements_of
from orchestrator.pins.registries import Registries
from orchestrator.pins.requirements import Requirement
from orchestrator.store.local import open_store
from tests.support import REPO

# Android's own shell and tools are mksh and toybox.
_DEBS = ("adb", "adbd", "mksh", "openssh-server", "socat", "time", "toybox")

# Unpacked is enough for these programs, and takes a fraction of the time of installing them.
_DOCKERFILE = """\
FROM scratch
ADD rootfs.tar /
RUN cp /usr/share/base-passwd/passwd.master /etc/passwd && cp /usr/share/base-passwd/group.master /etc/group \\
 && echo 'sshd:*:100:65534::/run/sshd:/bin/false' >> /etc/passwd \\
 && echo 'board:*:1000:100::/home/board:/bin/sh' >> /etc/passwd \\
 && mkdir -p /run/sshd /system/bin && ln -s /usr/bin/mksh /system/bin/sh \\
 && for tool in $(toybox); do [ -e "/system/bin/$tool" ] || ln -s "$(command -v toybox)" "/system/bin/$tool"; done
"""


def _build(engine, recipe_of):
    with open_store(platformdirs.user_cache_path("orchestrator-tests") / "rigs") as store:
        registries = Registries(store, lambda: engine, offline=False)
        input_files = InputFiles(store.blobs, registries)
        recipe = recipe_of(registries, input_files)
        for each in recipe.lineage():
            if not images.exists(engine, each.tag):
                registries.fetch(each.packages, each.name)
                builder.build(each, engine, store)
        return recipe.tag


def devices(engine):
    def recipe(registries, _):
        architecture = host_architecture()
        packages = tuple(registries.resolve(Requirement("rig", architecture, "trixie", debs=_DEBS)))
        return Recipe("test-rig", architecture, _DOCKERFILE, packages, files={}, parents=(), bootstrap=True)

    return _build(engine, recipe)


def adb_client(engine):
    """The product's `adb` image, on the base that the shipped lock names."""

    def recipe(registries, input_files):
        lock, host = lockfile.read(REPO / "manifests/sme2.lock"), host_architecture()
        locking.fill(lock, requirements_of("adb", host), registries)
        return Catalogue(lock, host, input_files).image("adb")

    return _build(engine, recipe)
