"""A stand-in for the Hugging Face hub, on loopback, and a tiny language model to put on it."""

import hashlib
import json
import re
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np

WORDS = [
    "<end>",
    *[
        "the",
        "a",
        "one",
        "cat",
        "dog",
        "bird",
        "fish",
        "sat",
        "ran",
        "flew",
        "swam",
        "on",
        "under",
        "over",
        "near",
        "mat",
        "tree",
        "house",
        "lake",
        "and",
    ],
]
WORDS += [f"w{index}" for index in range(64 - len(WORDS))]
CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
    "vocab_size": len(WORDS),
}


def llama_weights():
    random = np.random.default_rng(0)
    width, inner, vocabulary = CONFIG["hidden_size"], CONFIG["intermediate_size"], len(WORDS)
    shapes = {"model.embed_tokens": (vocabulary, width), "model.norm": (width,), "lm_head": (vocabulary, width)}
    layer = {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (width,)),
        **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (width, width)),
        **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (width // 2, width)),
        **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (inner, width)),
        "mlp.down_proj": (width, inner),
    }
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    weights = {
        f"{name}.weight": random.normal(0, shape[1] ** -0.5, shape) if shape[1:] else random.uniform(0.5, 1.5, shape)
        for name, shape in shapes.items()
    }
    weights["lm_head.weight"][0] = 0  # So that it never ends its text.
    return {name: value.astype("<f4") for name, value in weights.items()}


def llama_greedy(tokens, count):
    """What it must generate, worked out with no torch and no cache."""
    w = {name.removeprefix("model.").removeprefix("layers.0.")[:-7]: v for name, v in llama_weights().items()}

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

    def rotated(heads):
        turns = np.exp(1j * np.outer(np.arange(len(heads)), 10000.0 ** -(np.arange(8) / 8)))[:, None]
        pairs = (heads[..., :8] + 1j * heads[..., 8:]) * turns
        return np.concatenate([pairs.real, pairs.imag], -1)

    tokens = list(tokens)
    for _ in range(count):
        x = w["embed_tokens"][tokens]
        q, k, v = ((norm(x, "input_layernorm") @ w[f"self_attn.{n}_proj"].T).reshape(len(x), -1, 16) for n in "qkv")
        shares = np.exp(np.einsum("hd,thd->ht", rotated(q)[-1], rotated(k).repeat(2, 1)) / 4)
        heard = np.einsum("ht,thd->hd", shares / shares.sum(1, keepdims=True), v.repeat(2, 1))
        x = x[-1] + w["self_attn.o_proj"] @ heard.reshape(-1)
        gate, up = (w[f"mlp.{name}_proj"] @ norm(x, "post_attention_layernorm") for name in ("gate", "up"))
        x = x + w["mlp.down_proj"] @ (gate / (1 + np.exp(-gate)) * up)
        tokens.append(int(np.argmax(w["lm_head"] @ norm(x, "norm"))))
    return tokens[-count:]


def llama_files():
    header, data = {}, b""
    for name, value in llama_weights().items():
        header[name] = {"dtype": "F32", "shape": value.shape, "data_offsets": [len(data), len(data) + value.nbytes]}
        data += value.tobytes()
    index = json.dumps(header).encode()
    index += b" " * (-len(index) % 8)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": "<end>", "special": True, **flags}],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(WORDS)}, "unk_token": "<end>"},
    }
    return {
        "config.json": json.dumps(CONFIG).encode(),
        "model.safetensors": struct.pack("<Q", len(index)) + index + data,
        "tokenizer.json": json.dumps(tokenizer).encode(),
    }


class Hub:
    """A repository in `tokens` is private, and one that is `gated` only lists its files.

    `downloads` lists each file that was sent, and `spoilt` are sent wrong.
    """

    def __init__(self):
        self.commits, self.main, self.tokens, self.downloads, self.spoilt, self.url = {}, {}, {}, [], set(), None
        self.gated = set()

    def publish(self, repository, files):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[repository, commit], self.main[repository] = files, commit
        return commit

    def environment(self, folder):
        """Nothing of the user's own, such as their token, is used."""
        settings = {"HF_ENDPOINT": self.url, "HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub")}
        return settings | {"HF_TOKEN": "", "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}

    def answer(self, path, authorization):
        found = re.fullmatch(r"/api/models/(.+)/revision/(.+)()", path) or re.fullmatch(
            r"/(.+?)/resolve/(.+?)/(.+)", path
        )
        repository, revision, name = found.groups() if found else (None, None, None)
        is_allowed = repository not in self.tokens or authorization == f"Bearer {self.tokens[repository]}"
        if repository not in self.main or not is_allowed:
            # As a careless proxy might, it quotes the request.
            return 401, {"X-Error-Code": "RepoNotFound", "X-Error-Message": f"not for {authorization}"}, b""
        commit = self.main[repository] if revision == "main" else revision
        if (files := self.commits.get((repository, commit))) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if not name:
            siblings = [{"rfilename": each, **_large(each, data)} for each, data in files.items()]
            return 200, {}, json.dumps({"id": repository, "sha": commit, "siblings": siblings}).encode()
        if repository in self.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"'}
        return 200, headers, files[name][::-1] if name in self.spoilt else files[name]


def _large(name, data):
    stored = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "pointerSize": 130}
    return {"lfs": stored} if name.endswith(".safetensors") else {}


@contextmanager
def serving():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            status, headers, content = hub.answer(path, self.headers.get("Authorization"))
            if self.command == "GET" and status == 200 and "/resolve/" in path:
                hub.downloads.append(path.split("/", 5)[5])
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(content))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield hub
        server.shutdown()
