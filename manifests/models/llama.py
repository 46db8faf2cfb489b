"""A Llama-style language model with a KV cache, for a checkpoint in the layout of the Hugging Face hub."""

import json
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

CONTEXT = 128  # Tokens that the cache holds: the prompt and all that is generated.


class Attention(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        width, self.groups = config.hidden_size, config.num_key_value_heads
        self.size = width // config.num_attention_heads
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(width, self.groups * self.size, bias=False) for _ in range(2))
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(self.groups, CONTEXT, self.size), persistent=False)

    def forward(self, x: Tensor, position: Tensor, rotation: Tensor, mask: Tensor) -> Tensor:
        # The heads that share a key are the rows of one matrix, so the cache is never repeated.
        query, key, value = (
            layer(x).view(self.groups, -1, self.size) for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        self.keys[:, position] = key @ rotation
        self.values[:, position] = value
        scores = query @ rotation @ self.keys.transpose(1, 2) * self.size**-0.5 + mask
        return self.o_proj((scores.softmax(-1) @ self.values).view(1, -1))


class Layer(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.input_layernorm = nn.RMSNorm(width, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(width, config.rms_norm_eps)
        self.mlp = nn.Module()
        self.mlp.gate_proj, self.mlp.up_proj = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.mlp.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor, position: Tensor, rotation: Tensor, mask: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), position, rotation, mask)
        normed = self.post_attention_layernorm(x)
        return x + self.mlp.down_proj(nn.functional.silu(self.mlp.gate_proj(normed)) * self.mlp.up_proj(normed))


class Llama(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        size = config.hidden_size // config.num_attention_heads
        angles = torch.outer(torch.arange(CONTEXT), config.rope_theta ** -(torch.arange(0, size, 2) / size))
        cos, sin = angles.cos().diag_embed(), angles.sin().diag_embed()
        # For each position, its rotary embedding as one matrix, and the later positions that it must not see.
        rotations = torch.cat([torch.cat([cos, sin], 2), torch.cat([-sin, cos], 2)], 1)
        self.register_buffer("rotations", rotations, persistent=False)
        self.register_buffer("masks", torch.full((CONTEXT, CONTEXT), -1e4).triu(1), persistent=False)

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        """The logits of the token that comes after this one."""
        x, rotation, mask = self.embed_tokens(token[0]), self.rotations[position][0], self.masks[position]
        for layer in self.layers:
            x = layer(x, position, rotation, mask)
        return self.lm_head(self.norm(x))


def build(weights: Path) -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    config = json.loads((weights / "config.json").read_text())
    if config.get("rope_scaling"):
        raise ValueError("this model does not scale its rotary embedding")
    state = {name.removeprefix("model."): value for name, value in load_file(weights / "model.safetensors").items()}
    state.setdefault("lm_head.weight", state["embed_tokens.weight"])
    model = Llama(SimpleNamespace(**config))
    model.load_state_dict(state)
    return model, (torch.tensor([[1]]), torch.tensor([0]))
