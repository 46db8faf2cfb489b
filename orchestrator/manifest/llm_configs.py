"""A config file of ExecuTorch's `export_llm`, and how one of the manifest's exports applies to it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import InputError, Location
from orchestrator.manifest.document import Document, parse_yaml, read_bytes
from orchestrator.manifest.schema import ExportSpec, ModelSpec

SUFFIXES = (".yaml", ".yml")
# What export_llm imports, and an export image leaves out. Earlier versions of OmegaConf need a package with no wheel.
PACKAGES = ("huggingface-hub", "omegaconf>=2.4", "pytorch-tokenizers", "safetensors")
# Their operators are in a library that links libtorch.
NOT_ON_THE_SDK = ("model.use_sdpa_with_kv_cache", "model.quantize_kv_cache")

_REFUSED = {
    "defaults": "Hydra's lists of defaults are not read. Write the settings into this file.",
    "multimethod.methods": "Give each method a config of its own.",
    "export.export_only": "It would write no .pte. Remove it.",
    "export.foundation_weights_file": "The weights stay in the .pte. Remove it.",
    "export.lora_weights_file": "The weights stay in the .pte. Remove it.",
}
_OF_A_MODEL = {"source", "root", "weights", "packages", "tokenizer"}
_OF_AN_EXPORT = {"backends", "precision", "group_size", "budgets", "tolerance", "timeout", "models"}
_SETTINGS: dict[str, dict[str, object]] = {
    "fp32": {},
    "fp16": {"model.dtype_override": "fp16"},
    "int8-dynamic": {"quantization.pt2e_quantize": "xnnpack_dynamic"},
    "int4": {"quantization.qmode": "8da4w"},
}
_FALSE = ("false", "no", "off")
_UNSET = ("", "~", "null", *_FALSE)


@dataclass(frozen=True)
class LlmConfig:
    """`text` is the same YAML for the guest, whatever the file's encoding, line endings and comments."""

    text: str
    document: Document = field(compare=False)

    def written(self, key: str) -> Any:
        return functools.reduce(
            lambda inside, part: inside.get(part) if isinstance(inside, dict) else None,
            key.split("."),
            self.document.data,
        )

    def get(self, key: str) -> Any:
        """The value at a dotted key. None where it is absent, null or false."""
        value = self.written(key)
        return None if not value or str(value).lower() in _UNSET else value

    def at(self, key: str) -> Location:
        return self.document.at(*key.split("."))


def read(path: Path, model: ModelSpec, at: Callable[[str], Location]) -> LlmConfig:
    for key in sorted(model.model_dump(exclude_defaults=True).keys() - _OF_A_MODEL):
        raise InputError(f"a config of export_llm takes no `{key}`", "Remove it.", at(key))
    data = read_bytes(path)
    document = parse_yaml(data, path)
    config = LlmConfig(yaml.emit(yaml.parse(data), allow_unicode=True), document)
    if not isinstance(config.document.data, dict) or "models" in config.document.data:
        raise InputError(f"{path.name} is no config of export_llm", "One has sections such as `base`.", at("source"))
    for key, remedy in _REFUSED.items():
        if config.get(key):
            raise InputError(f"{key} cannot be used here", remedy, config.at(key))
    for name in backends if isinstance(backends := config.get("backend"), dict) else ():
        if name != "xnnpack" and config.get(key := f"backend.{name}.enabled"):
            raise InputError(f"export_llm's backend '{name}' cannot be used here", "Use xnnpack.", config.at(key))
    if not (model.weights or config.get("base.checkpoint")):
        remedy = "An export has no network: name one, or give the model `weights`."
        raise InputError("it names no base.checkpoint", remedy, config.at("base"))
    return config


def overrides(config: LlmConfig, export: ExportSpec, at: Location) -> dict[str, object]:
    """The export decides what the config leaves open. The two may not disagree, or a cell would be mislabelled."""
    if len(export.backends) > 1 or not any(backend.takes_llm_config for backend in export.known_backends):
        raise InputError(f"export_llm cannot be used with backend '{export.backend}'", "Use xnnpack or portable.", at)
    if others := sorted(export.model_dump(exclude_defaults=True).keys() - _OF_AN_EXPORT):
        raise InputError(f"export_llm takes no `{others[0]}`", "Leave its model out of this export with `models`.", at)
    if export.precision == "int8":
        raise InputError("export_llm has no calibrated int8", "Use int8-dynamic or int4.", at)

    def disagree(key: str, what: str) -> InputError:
        message = f"{config.at(key)} sets {key} to {config.written(key)}, and this export is {what}"
        return InputError(message, "Make them agree, or remove it from the config.", at)

    key, precision = _precision(config)
    if precision not in (None, export.precision):
        raise disagree(key, export.precision)
    if config.get(key := "quantization.embedding_quantize") and export.precision in ("fp32", "fp16"):
        raise disagree(key, export.precision)
    if export.group_size and config.get(key := "quantization.group_size") not in (None, str(export.group_size)):
        raise disagree(key, f"in groups of {export.group_size}")
    if not export.delegates and config.get(key := "backend.xnnpack.enabled"):
        raise disagree(key, "portable")
    if export.delegates and str(config.written(key := "backend.xnnpack.enabled")).lower() in _FALSE:
        raise disagree(key, "for xnnpack")
    if export.precision == "fp16" and config.get(key := "model.dtype_override") == "fp32":
        raise disagree(key, "fp16")

    chosen: dict[str, object] = {}
    if export.delegates and not config.get("backend.xnnpack.enabled"):
        chosen |= {"backend.xnnpack.enabled": True, "backend.xnnpack.extended_ops": True}
    if not precision:
        chosen |= _SETTINGS[export.precision]
    if export.group_size or (export.precision == "int4" and not (precision or config.get("quantization.group_size"))):
        chosen["quantization.group_size"] = export.group_size or 32
    return chosen


def _precision(config: LlmConfig) -> tuple[str, str | None]:
    """The key that sets it, and our name for it. None if the config leaves it open."""
    for key in ("quantization.qmode", "quantization.pt2e_quantize", "base.preq_mode"):
        if mode := config.get(key):
            return key, "int4" if "4" in str(mode) else "int8-dynamic"
    return "model.dtype_override", None if (dtype := config.get("model.dtype_override")) == "fp32" else dtype
