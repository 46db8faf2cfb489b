"""Reads an experiment config of Arm's SME2 profiling kit as a manifest."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from orchestrator import places, progress
from orchestrator.errors import InputError, Location
from orchestrator.manifest.document import Document, Key
from orchestrator.manifest.presets import Presets, UnknownPreset
from orchestrator.manifest.schema import PathText

_FOLDER = "model_profiling"
_PRESETS = "assets/cmake_presets.json"
_COMMENTS = ("description", "comment", "notes")
_PLACEHOLDER = re.compile(r"<[\w -]+>|\{\{.*?\}\}|\$\{\w+\}")
_LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class _Experiment(BaseModel, defer_build=True):
    name: str
    runner_path: str | None = None
    quiet_runner: str | None = None
    mode: str = "timing"
    runs: str = "100"
    warmup: str = "10"
    threads: Annotated[list[str], _LISTED] = Field(default=["1"])
    extra_args: Annotated[list[str] | None, _LISTED] = None
    cpu_affinity: str | None = None


class _PairSide(BaseModel, defer_build=True):
    experiment: str
    threads: str | None = None


class _Pair(BaseModel, defer_build=True):
    baseline: _PairSide
    candidate: _PairSide


class _Analysis(BaseModel, defer_build=True):
    compare_pairs: list[_Pair] | None = None


class _Config(BaseModel, defer_build=True):
    model: PathText
    output_root: Annotated[PathText | None, BeforeValidator(lambda text: text or None)] = None
    experiments: Annotated[list[_Experiment], Field(min_length=1)]
    analysis: _Analysis | None = None


@dataclass(frozen=True)
class Translated:
    """`document` has a manifest's keys, at the config's own lines."""

    document: Document
    presets: Presets
    out: Path | None


def is_config(data: Any) -> bool:
    return (
        isinstance(data, dict)
        and "models" not in data
        and ("model" in data or isinstance(data.get("experiments"), list))
    )


def translate(original: Document, preset_files: Sequence[Path]) -> Translated:
    for keys, text in _texts(original.data, ()):
        is_used = keys[0] in ("model", "output_root", "experiments") and keys[-1] not in _COMMENTS
        if is_used and not str(keys[-1]).startswith("_") and (found := _PLACEHOLDER.search(text)):
            raise InputError(
                f"the placeholder {found[0]} is still in `{keys[-1]}`",
                "Put your own value in its place.",
                original.at(*keys),
            )
    config = original.validated(_Config)
    folder = original.path.resolve().parent
    model, kit = _locate(config.model, folder, original.at("model"))
    own_presets = [
        candidate
        for candidate in (kit / _PRESETS, *(up / _PRESETS for up in (folder, *folder.parents)))
        if candidate.is_file()
    ]
    presets = Presets([*own_presets[:1], *preset_files])

    lines: dict[tuple[Key, ...], int] = {(): 1, ("models",): original.lines["model",]}
    experiments: dict[str, dict[str, Any]] = {}
    for index, experiment in enumerate(config.experiments):
        at = original.at("experiments", index, "name")
        if experiment.name in experiments:
            raise InputError(f"two experiments are named '{experiment.name}'", "Rename one.", at)
        experiments[experiment.name] = _experiment(experiment, presets, at)
        theirs = {"preset": "runner_path", "target": "runner_path", "args": "extra_args", "affinity": "cpu_affinity"}
        lines["experiments", experiment.name] = at.line or 1
        lines |= {
            ("experiments", experiment.name, key): original.at("experiments", index, theirs.get(key, key)).line or 1
            for key in experiments[experiment.name]
        }

    pairs = (config.analysis and config.analysis.compare_pairs) or []
    for index in range(len(pairs)):
        lines["compare", index] = original.at("analysis", "compare_pairs", index).line or 1
    compare = [_compare(pair) for pair in pairs] or list(_on_and_off(experiments))
    data = {"models": {model.stem: str(model)}, "experiments": experiments, "compare": compare}
    out = _in_kit(config.output_root, kit) if config.output_root else None
    return Translated(Document(original.path, data, lines), presets, out)


def _texts(value: Any, keys: tuple[Key, ...]) -> Iterator[tuple[tuple[Key, ...], str]]:
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*keys, key))


def _in_kit(typed: str, kit: Path) -> Path:
    return kit / places.expanded(typed.strip().removeprefix("./").removeprefix(f"{_FOLDER}/"))


def _locate(typed: str, folder: Path, at: Location) -> tuple[Path, Path]:
    """The model, and the kit's own folder. Paths are relative to that, which lies somewhere above the config."""
    for root in (folder, *folder.parents, Path.cwd()):
        for kit in (root / _FOLDER, root):
            if os.path.isfile(model := _in_kit(typed, kit)) and (kit.is_dir() or model.is_absolute()):  # noqa: PTH113
                above = [parent for parent in (folder, *folder.parents) if parent.name == _FOLDER]
                return model, (above or [folder])[0] if places.expanded(typed).is_absolute() else kit
    raise InputError(f"no such model file: {typed}", "Write the path of a .pte, from the kit's folder.", at)


def _experiment(each: _Experiment, presets: Presets, at: Location) -> dict[str, Any]:
    """The folder of its runner names the preset, and the preset says where it runs."""
    runner = PurePosixPath((each.runner_path or each.quiet_runner or "").replace("\\", "/"))
    if not (preset := runner.parent.name):
        remedy = 'Add "runner_path": "executorch/cmake-out/PRESET/executor_runner".'
        raise InputError(f"experiment '{each.name}' names no runner", remedy, at)
    try:
        platform = presets.resolve(preset, {}, at).platform("")
    except UnknownPreset as unknown:
        raise InputError(unknown.cause, f"{unknown.remedy} `--presets FILE` adds a file of them.", unknown.at) from None
    target = {"android": "adb", "darwin": "mac"}.get(platform.system) or (
        "qemu" if platform.machine == "aarch64" else "container"
    )
    mask = (each.cpu_affinity or "").strip().lower()
    if mask and target in ("mac", "qemu"):
        progress.notice(
            f"The cpu_affinity of {each.name} is not applied: target '{target}' cannot tie a process to CPUs."
        )
    return {
        "preset": preset,
        "target": target,
        "mode": each.mode,
        "runs": each.runs,
        "warmup": each.warmup,
        "threads": each.threads,
        "args": each.extra_args,
        "affinity": re.sub(r"^(?=[0-9a-f]+$)", "0x", mask) if mask and target in ("adb", "container") else None,
    }


def _compare(pair: _Pair) -> dict[str, Any]:
    threads = [pair.baseline.threads or "1", pair.candidate.threads or "1"]
    named = pair.baseline.threads or pair.candidate.threads
    return {
        "baseline": pair.baseline.experiment,
        "candidate": pair.candidate.experiment,
        "threads": threads if named else None,
    }


def _on_and_off(experiments: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each timing of a preset with `-sme2-off` in its name, against the most similar one of that preset without it."""
    timed = {
        name: experiment for name, experiment in experiments.items() if experiment["mode"].strip().lower() == "timing"
    }
    for name, off in timed.items():
        threads = {count.strip() for count in off["threads"]}
        others = [
            other
            for other, on in timed.items()
            if on["preset"] == off["preset"].replace("-sme2-off", "") != off["preset"]
            and threads & {*map(str.strip, on["threads"])}
        ]
        alike = [other for other in others if all(timed[other][key] == off[key] for key in ("affinity", "args"))]
        yield from ({"baseline": name, "candidate": other} for other in alike or others)
