"""A model that is a config file of ExecuTorch's `export_llm`, which builds, quantizes and lowers it itself."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import torch
from executorch.examples.models.llama import export_llama_lib
from executorch.examples.models.llama.model import Llama2Model
from executorch.extension.llm.export.config.llm_config import LlmConfig
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from safetensors.torch import load_file

from orchestrator.guest import protocol
from orchestrator.guest.export import user_code

_SCRATCH = Path("/tmp/export_llm")
# The hub's names for a Llama's weights, and Meta's, which export_llm expects.
_RENAMED = {
    r"^model\.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    r"self_attn\.([qkvo])_proj": r"attention.w\1",
    r"mlp\.gate_proj": "feed_forward.w1",
    r"mlp\.down_proj": "feed_forward.w2",
    r"mlp\.up_proj": "feed_forward.w3",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}
_PARAMS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "num_key_value_heads": "n_kv_heads",
    "head_dim": "head_dim",
    "rms_norm_eps": "norm_eps",
    "rope_theta": "rope_theta",
    "vocab_size": "vocab_size",
}
_GROUP_SIZES = {"8da4w": 128, "4w": 256}  # What it takes when the config names none.


def configured(request: dict[str, Any]) -> Any:
    """As its own command line merges them. The host has read the file, in whatever encoding it was saved."""
    file = user_code.ROOT / request["source"]["file"]
    _SCRATCH.mkdir(exist_ok=True)
    try:
        merged = OmegaConf.merge(OmegaConf.structured(LlmConfig), OmegaConf.create(request["export_llm"]))
        for key, value in request.get("overrides", {}).items():
            OmegaConf.update(merged, key, value)
        config: Any = OmegaConf.to_object(merged)
    except (OmegaConfBaseException, ValueError) as error:
        cause = " ".join(" ".join(str(error).splitlines()[:2]).split())
        raise protocol.Failure(f"this revision's export_llm refuses {file.name}: {cause}") from error
    for key in ("checkpoint", "params", "tokenizer_path"):
        if name := getattr(config.base, key):
            setattr(config.base, key, str(_found(name, f"base.{key}", file.parent)))
    if not config.base.checkpoint:
        config.base.checkpoint = _converted_checkpoint()
        config.base.params = config.base.params or _converted_params()
    config.export.output_dir = str(_SCRATCH)
    config.export.output_name = "model.pte"
    config.debug.generate_etrecord = True
    return config


def _found(name: str, key: str, folder: Path) -> Path:
    for place in (user_code.WEIGHTS, folder, user_code.ROOT):
        if (place / name).is_file():
            return place / name
    remedy = "Name one in the model's `weights`, beside the config, or under the model's `root`."
    raise protocol.Failure(f"{key} names no file: {name}", remedy)


def _hub_config() -> dict[str, Any]:
    path = user_code.WEIGHTS / "config.json"
    config: dict[str, Any] = json.loads(path.read_bytes()) if path.is_file() else {}
    if config.get("model_type") != "llama" or config.get("attention_bias") or config.get("mlp_bias"):
        raise protocol.Failure(
            "the config names no base.checkpoint, and the model's `weights` are no plain Llama in the hub's layout",
            "Convert them with the model's own convert_weights, and name the result and its params.",
        )
    return config


def _converted_checkpoint() -> str:
    """ExecuTorch's own converters need torchtune."""
    _hub_config()
    state = {}
    for path in sorted(user_code.WEIGHTS.glob("*.safetensors")):
        for name, tensor in load_file(path).items():
            for pattern, replacement in _RENAMED.items():
                name = re.sub(pattern, replacement, name)
            state[name] = tensor
    state.setdefault("output.weight", state["tok_embeddings.weight"])
    torch.save(state, path := _SCRATCH / "checkpoint.pth")
    return str(path)


def _converted_params() -> str:
    config = _hub_config()
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {"rope_type": "default"}
    if rope.get("rope_type") != "default":
        raise protocol.Failure("the weights scale their rotary embedding", "Name base.params, with use_hf_rope set.")
    params = {new: value for old, new in _PARAMS.items() if (value := (config | rope).get(old))}
    (path := _SCRATCH / "params.json").write_text(json.dumps(params | {"use_hf_rope": True}))
    return str(path)


def eager(config: Any) -> tuple[Any, tuple[Any, ...]]:
    """In fp32, before any of export_llm's transforms."""
    model = Llama2Model(config)
    return model.get_eager_model().to(torch.float32).eval().requires_grad_(False), model.get_example_inputs()


def check_groups(module: Any, config: Any) -> None:
    """export_llm leaves a layer in fp32, and says nothing, if the group size does not divide its width."""
    if (mode := config.quantization.qmode) not in _GROUP_SIZES:
        return
    size = _GROUP_SIZES[mode] if config.quantization.group_size is None else config.quantization.group_size
    for name, layer in module.named_modules():
        if isinstance(layer, torch.nn.Linear) and size and layer.in_features % size:
            raise protocol.Failure(
                f"a group size of {size} would leave {name} unquantized: it does not divide {layer.in_features}",
                "Set a `group_size` that does.",
            )


def lowered(config: Any) -> Any:
    """Its public `export_llama` adds only a download, and returns no more than a file's name."""
    return export_llama_lib._export_llama(config).export_program
