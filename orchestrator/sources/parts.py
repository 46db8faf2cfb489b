"""What a build from source must be given, so that it needs no network: submodules, other trees and downloads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from orchestrator.errors import InputError, suggest
from orchestrator.manifest.macros import ROOT, SOURCE
from orchestrator.manifest.presets import Platform, Preset, switch
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.pins.releases import upstream
from orchestrator.pins.requirements import Download
from orchestrator.sources import pinned, refs
from orchestrator.sources.git import Tree
from orchestrator.sources.history import History

TREE = SOURCE.removeprefix(ROOT)

# A pin of the manifest's as it was typed, and what that means.
Replacement = tuple[str, Ref | Checkout]


@dataclass
class Parts:
    """`sources` maps paths to commits. `variables` tells CMake where things are that it would download."""

    sources: dict[str, str]
    downloads: list[Download] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    replaced: dict[str, str] = field(default_factory=dict)


def options(tree: Tree, preset: Preset) -> dict[str, str]:
    """A stock preset's real options are in the .cmake file that it names."""
    file = preset.variables.get("EXECUTORCH_BUILD_PRESET_FILE", "").removeprefix(f"{SOURCE}/")
    return (pinned.options(tree, file) if file else {}) | dict(preset.variables)


def uses_kleidiai(settings: Mapping[str, str], platform: Platform) -> bool:
    switches = ("EXECUTORCH_XNNPACK_ENABLE_KLEIDI", "XNNPACK_ENABLE_KLEIDIAI")
    is_wanted = all(switch(settings.get(name, "ON")) for name in switches) and _on(settings, "EXECUTORCH_BUILD_XNNPACK")
    return is_wanted and platform.machine == "aarch64" and "KLEIDIAI_SOURCE_DIR" not in settings


def needed(
    history: History,
    tree: Tree,
    preset: Preset,
    platform: Platform,
    extra: Iterable[str],
    pins: Mapping[str, Replacement],
) -> Parts:
    settings = options(tree, preset)
    table = upstream()
    patterns = [
        *table.submodules,
        *(pattern for name, some in table.submodules_by_option.items() if _on(settings, name) for pattern in some),
    ]
    # A toolchain file may lie in one, as Apple's does.
    patterns += [path for path in tree.links if any(f"{SOURCE}/{path}/" in value for value in settings.values())]
    for path in extra:
        if not any(fnmatchcase(link, path.rstrip("/")) for link in tree.links):
            raise InputError(f"commit {tree.commit[:12]} has no submodule '{path}'", suggest(path, tree.links))
        patterns.append(f"{path.rstrip('/')}/**")

    parts = Parts({TREE: tree.commit})
    trees = {}
    if "xnnpack" in pins and pinned.XNNPACK in patterns:
        patterns = [pattern for pattern in patterns if pattern != pinned.XNNPACK]
        trees[pinned.XNNPACK] = _replacement(history, "xnnpack", pins["xnnpack"], tree.url_of(pinned.XNNPACK))
        parts.replaced["xnnpack"] = trees[pinned.XNNPACK].commit
    trees = dict(tree.submodules(patterns)) | trees
    parts.sources |= {f"{TREE}/{path}": subtree.commit for path, subtree in trees.items()}

    if uses_kleidiai(settings, platform) and pinned.XNNPACK in trees:
        download = pinned.kleidiai(trees[pinned.XNNPACK])
        if "kleidiai" in pins:
            home = re.split(r"(?:/-)?/(?:archive|releases)/", download.url)[0] if download else None
            parts.replaced["kleidiai"] = parts.sources["/src/kleidiai"] = _replacement(
                history, "kleidiai", pins["kleidiai"], home
            ).commit
            parts.variables["KLEIDIAI_SOURCE_DIR"] = f"{ROOT}/src/kleidiai"
        elif download:
            parts.downloads.append(download)
    if _on(settings, "EXECUTORCH_BUILD_ANDROID_JNI") and (fbjni := pinned.fbjni(tree, settings.get("FBJNI_VERSION"))):
        parts.downloads.append(fbjni)
    if _on(settings, "EXECUTORCH_BUILD_CORTEX_M") and "CMSIS_NN_LOCAL_PATH" not in settings:
        version = settings.get("CMSIS_NN_VERSION") or pinned.pin(tree, "cmsis-nn")
        url = pinned.cmsis_nn_url(tree)
        if version and url:
            parts.sources["/src/cmsis-nn"] = _replacement(history, "cmsis-nn", (version, Ref(version)), url).commit
            parts.variables["CMSIS_NN_LOCAL_PATH"] = f"{ROOT}/src/cmsis-nn"
    return parts


def everything(tree: Tree) -> Parts:
    """For the revision's own packaging scripts, whose needs are theirs to know."""
    parts = Parts(
        {TREE: tree.commit} | {f"{TREE}/{path}": subtree.commit for path, subtree in tree.submodules(["*/**"])}
    )
    if pinned.XNNPACK in tree.links and (download := pinned.kleidiai(tree.submodule(pinned.XNNPACK))):
        parts.downloads.append(download)
    return parts


def _on(settings: Mapping[str, str], name: str) -> bool:
    return bool(switch(settings.get(name, "")))


def _replacement(history: History, name: str, pin: Replacement, home: str | None) -> Tree:
    typed, meant = pin
    if isinstance(meant, Checkout):
        return history.tree(history.snapshot(meant.path, plain_too=True).commit, str(meant.path), name)
    if not (home or meant.url):
        raise InputError(f"the revision does not say where {name} comes from", f"Write the pin as URL#{meant.name}.")
    commit = history.commit(f"{name} {typed}", meant, home or "")
    return history.tree(commit, refs.url_of(meant, home or ""), f"{name} {typed}")
