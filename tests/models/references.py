"""Tiny checkpoints under the published names, and what they compute, in plain NumPy."""

import json

import numpy as np
from safetensors.numpy import save_file
from scipy import special

GPT2_OPTIONS = {
    "model_type": "gpt2",
    "vocab_size": 23,
    "n_positions": 40,
    "n_embd": 8,
    "n_layer": 2,
    "n_head": 2,
}
BERT_OPTIONS = {
    "model_type": "bert",
    "vocab_size": 23,
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 12,
    "max_position_embeddings": 20,
}


def publish(folder, options, weights):
    (folder / "config.json").write_text(json.dumps(options))
    save_file(weights, folder / "model.safetensors")
    return folder


def random_weights(tables, layers):
    """Each layer is given as the shape of its weight and the size of its bias."""
    shapes = {f"{name}.weight": shape for name, shape in tables.items()}
    for name, (weight, bias) in layers.items():
        shapes |= {f"{name}.weight": weight, f"{name}.bias": bias}
    generator = np.random.default_rng(0)
    return {name: generator.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}


def gpt2_weights():
    block = {"ln_1": (8, 8), "ln_2": (8, 8), "attn.c_attn": ((8, 24), 24), "attn.c_proj": ((8, 8), 8)}
    block |= {"mlp.c_fc": ((8, 32), 32), "mlp.c_proj": ((32, 8), 8)}
    layers = {f"h.{i}.{name}": shapes for i in range(2) for name, shapes in block.items()}
    return random_weights({"wte": (23, 8), "wpe": (40, 8)}, layers | {"ln_f": (8, 8)})


def bert_weights():
    block = {
        f"attention.{name}": ((8, 8), 8) for name in ("self.query", "self.key", "self.value", "output.dense")
    }
    block |= {"intermediate.dense": ((12, 8), 12), "output.dense": ((8, 12), 8)}
    block |= {"attention.output.LayerNorm": (8, 8), "output.LayerNorm": (8, 8)}
    layers = {f"encoder.layer.0.{name}": shapes for name, shapes in block.items()}
    layers |= {"embeddings.LayerNorm": (8, 8), "pooler.dense": ((8, 8), 8), "classifier": ((2, 8), 2)}
    tables = {"word": 23, "position": 20, "token_type": 2}
    return random_weights(
        {f"embeddings.{name}_embeddings": (rows, 8) for name, rows in tables.items()}, layers
    )


def layer_norm(x, w, name, epsilon):
    unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    return unit * w[f"{name}.weight"] + w[f"{name}.bias"]


def two_heads(q, k, v, bias):
    halves = [special.softmax(q[:, h] @ k[:, h].T / 2 + bias, -1) @ v[:, h] for h in (np.s_[:4], np.s_[4:])]
    return np.hstack(halves)


def gpt2_logits(w, ids):
    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids].astype(float) + w["wpe.weight"][: len(ids)]
    future = np.triu(np.full((len(ids), len(ids)), -np.inf), 1)
    for h in ("h.0", "h.1"):
        q, k, v = np.hsplit(linear(layer_norm(x, w, f"{h}.ln_1", 1e-5), f"{h}.attn.c_attn"), 3)
        x = x + linear(two_heads(q, k, v, future), f"{h}.attn.c_proj")
        y = linear(layer_norm(x, w, f"{h}.ln_2", 1e-5), f"{h}.mlp.c_fc")
        x = x + linear(y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3))), f"{h}.mlp.c_proj")
    return layer_norm(x, w, "ln_f", 1e-5) @ w["wte.weight"].T


def dense(x, w, name):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def bert_vectors(w, ids, segments=0):
    parts = {"word": ids, "position": np.arange(len(ids)), "token_type": segments}
    x = sum(w[f"embeddings.{name}_embeddings.weight"][rows].astype(float) for name, rows in parts.items())
    x, h = layer_norm(x, w, "embeddings.LayerNorm", 1e-12), "encoder.layer.0"
    mixed = two_heads(*[dense(x, w, f"{h}.attention.self.{name}") for name in ("query", "key", "value")], 0)
    x = layer_norm(
        x + dense(mixed, w, f"{h}.attention.output.dense"), w, f"{h}.attention.output.LayerNorm", 1e-12
    )
    y = dense(x, w, f"{h}.intermediate.dense")
    return layer_norm(
        x + dense(y * special.ndtr(y), w, f"{h}.output.dense"), w, f"{h}.output.LayerNorm", 1e-12
    )
