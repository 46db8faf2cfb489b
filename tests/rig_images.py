"""The images that the device tests need, made from Debian's mirror by the product's own code."""

import platformdirs

from orchestrator.engine import images
from orchestrator.imaging import builder
from orchestrator.imaging.contents import host_architecture
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins.registries import Registries
from orchestrator.pins.requirements import Requirement
from orchestrator.store.local import open_store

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


def devices(engine):
    with open_store(platformdirs.user_cache_path("orchestrator-tests") / "rigs") as store:
        registries = Registries(store, lambda: engine, offline=False)
        architecture = host_architecture()
        packages = tuple(registries.resolve(Requirement("rig", architecture, "trixie", debs=_DEBS)))
        recipe = Recipe("test-rig", architecture, _DOCKERFILE, packages, files={}, parents=(), bootstrap=True)
        if not images.exists(engine, recipe.tag):
            registries.fetch(packages, recipe.name)
            builder.build(recipe, engine, store)
        return recipe.tag
