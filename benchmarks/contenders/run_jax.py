"""JAX: one jitted function for a call, images with channels last, `scan` for steps, donated state."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import weights
from benchmarks.contenders import Runner
from benchmarks.workloads import (
    CLASSES,
    GPT2_PAST,
    GPT2_WORDS,
    GPT_WORDS,
    LEARNING_RATE,
    MINILM_WORDS,
    MOMENTUM,
    WHILE_LIMIT,
    Workload,
)

VERSION = jax.__version__
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class Layers:
    """Layers over two dicts of arrays, which their first use fills."""

    def __init__(self, parameters, statistics, trains):
        self.parameters, self.statistics, self.trains = parameters, dict(statistics), trains

    def get(self, name, make):
        if name not in self.parameters:
            self.parameters[name] = make()
        return jnp.asarray(self.parameters[name])

    def bias(self, name, size):
        return self.get(f"{name}.bias", lambda: weights.bias(name, size))

    def table(self, name, count, width):
        return self.get(name, lambda: weights.weight(name, count, width))

    def dense(self, name, x, outputs, has_bias=True):
        y = x @ self.get(name, lambda: weights.weight(name, outputs, x.shape[-1]).T.copy())
        return y + self.bias(name, outputs) if has_bias else y

    def conv(self, name, x, outputs, size, stride=1, padding=0):
        shape = outputs, x.shape[-1], size, size
        weight = self.get(name, lambda: weights.weight(name, *shape).transpose(2, 3, 1, 0).copy())
        layouts = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, weight, (stride,) * 2, [(padding,) * 2] * 2, None, None, layouts)

    def normalised(self, name, x, mean, variance):
        gain = self.get(name, lambda: weights.gain(name, x.shape[-1]))
        return (x - mean) * (lax.rsqrt(variance + 1e-5) * gain) + self.bias(name, x.shape[-1])

    def layer_norm(self, name, x):
        return self.normalised(name, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))

    def conv_norm(self, name, x, *form):
        x, name = self.conv(name, x, *form), f"{name}.norm"
        moments = running = self.statistics.get(name) or weights.moments(name, x.shape[-1])
        if self.trains:
            moments = x.mean((0, 1, 2)), x.var((0, 1, 2))
            running = tuple(0.9 * old + 0.1 * new for old, new in zip(running, moments))
        self.statistics[name] = running
        return self.normalised(name, x, *moments)


def max_pool(x, size, padding=0):
    edges = (0, 0), (padding, padding), (padding, padding), (0, 0)
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), edges)


def mlp(m, x):
    return m.dense("2", jax.nn.relu(m.dense("1", jax.nn.relu(m.dense("0", x, 512)), 512)), CLASSES)


def lenet(m, x):
    x = max_pool(jax.nn.relu(m.conv("0", x.transpose(0, 2, 3, 1), 6, 5, 1, 2) + m.bias("0", 6)), 2)
    x = max_pool(jax.nn.relu(m.conv("1", x, 16, 5) + m.bias("1", 16)), 2)
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    return m.dense("4", jax.nn.relu(m.dense("3", jax.nn.relu(m.dense("2", x, 120)), 84)), CLASSES)


def lstm(m, xs):
    def cell(state, x):
        h, c = state
        i, f, g, o = jnp.split(m.dense("input", x, 512) + m.dense("hidden", h, 512, has_bias=False), 4, 1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    zeros = jnp.zeros((len(xs), 128))
    (h, _), _ = lax.scan(cell, (zeros, zeros), xs.transpose(1, 0, 2))
    return m.dense("head", h, CLASSES)


def resnet(m, x, classes):
    x = max_pool(jax.nn.relu(m.conv_norm("stem", x.transpose(0, 2, 3, 1), 64, 7, 2, 3)), 3, 1)
    for k, (_, outputs, stride) in enumerate(weights.RESNET_BLOCKS):
        y = jax.nn.relu(m.conv_norm(f"{k}.0", x, outputs, 3, stride, 1))
        skip = m.conv_norm(f"{k}.skip", x, outputs, 1, stride) if stride > 1 else x
        x = jax.nn.relu(m.conv_norm(f"{k}.1", y, outputs, 3, 1, 1) + skip)
    return m.dense("head", x.mean((1, 2)), classes)


def attention(m, name, x, heads, mask=None, past=None):
    width = x.shape[-1]
    parts = jnp.split(m.dense(f"{name}.qkv", x, 3 * width), 3, 2)
    q, k, v = (part.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3) for part in parts)
    if past is not None:
        k, v = jnp.concatenate((past[0], k), 2), jnp.concatenate((past[1], v), 2)
    scores = q @ k.transpose(0, 1, 3, 2) * (1 / math.sqrt(width // heads))
    mixed = jax.nn.softmax(scores if mask is None else scores + mask) @ v
    return m.dense(f"{name}.out", mixed.transpose(0, 2, 1, 3).reshape(x.shape), width), (k, v)


def feed_forward(m, name, x, approximate=True):
    hidden = jax.nn.gelu(m.dense(f"{name}.up", x, 4 * x.shape[-1]), approximate)
    return m.dense(f"{name}.down", hidden, x.shape[-1])


def block(m, name, x, heads, mask=None, past=None):
    attended, present = attention(m, name, m.layer_norm(f"{name}.norm1", x), heads, mask, past)
    x = x + attended
    return x + feed_forward(m, name, m.layer_norm(f"{name}.norm2", x)), present


def gpt(m, tokens):
    words = m.table("words", GPT_WORDS, 256)
    x = words[tokens] + m.table("positions", 128, 256)
    for k in range(4):
        x = block(m, str(k), x, 4, weights.causal_mask(128))[0]
    return m.layer_norm("norm", x).reshape(-1, 256) @ words.T


def minilm(m, tokens):
    x = m.layer_norm("norm", m.table("words", MINILM_WORDS, 384)[tokens] + m.table("positions", 128, 384))
    for k in range(6):
        x = m.layer_norm(f"{k}.norm1", x + attention(m, str(k), x, 12)[0])
        x = m.layer_norm(f"{k}.norm2", x + feed_forward(m, str(k), x, approximate=False))
    return x


def distilgpt2(m, token, *cache):
    words = m.table("words", GPT2_WORDS, 768)
    x, presents = words[token] + m.table("positions", 128, 768)[GPT2_PAST], ()
    for k in range(6):
        x, present = block(m, str(k), x, 12, None, cache[2 * k : 2 * k + 2])
        presents += present
    return m.layer_norm("norm", x).reshape(-1, 768) @ words.T, *presents


NETWORKS = {
    "overhead": lambda m, x: x * 2 + 1,
    "gemm": lambda m, a, b: a @ b,
    "few_rows": lambda m, x: m.dense("0", x, 3072, has_bias=False),
    "gelu_norm": lambda m, x: m.layer_norm("norm", jax.nn.gelu(x + m.bias("shift", 1024))),
    "softmax": lambda m, x: jax.nn.softmax(x),
    "loop": lambda m, y: lax.while_loop(lambda y: y.sum() < WHILE_LIMIT, lambda y: y * 0.999 + 1, y),
    "mlp": mlp,
    "lenet": lenet,
    "lstm": lstm,
    "gpt": gpt,
    "resnet_train": lambda m, x: resnet(m, x, CLASSES),
    "resnet": lambda m, x: resnet(m, x, 1000),
    "minilm": minilm,
    "distilgpt2": distilgpt2,
    "attention": lambda m, x: m.dense("head", (x + attention(m, "0", x, 4)[0]).reshape(-1, 256), CLASSES),
}


def build(workload: Workload, variant: str) -> Runner:
    network, inputs = NETWORKS[workload.name], workload.batches(workload.size)[0]
    initial = Layers({}, {}, trains=False)
    jax.eval_shape(lambda *inputs: network(initial, *inputs), *inputs[: -1 if workload.optimizer else None])
    arrays = jax.device_put((initial.parameters, initial.statistics))
    if workload.optimizer:
        return Runner(_step(workload, *arrays), jnp.asarray, np.asarray)
    jitted = jax.jit(lambda arrays, *inputs: network(Layers(*arrays, trains=False), *inputs))
    if not initial.parameters:
        alone = jax.jit(lambda *inputs: network(None, *inputs))
        return Runner(lambda *inputs: alone(*inputs).block_until_ready(), jnp.asarray, np.asarray)
    return Runner(lambda *inputs: jax.block_until_ready(jitted(arrays, *inputs)), jnp.asarray, np.asarray)


def _step(workload: Workload, parameters, statistics):
    def loss_of(parameters, statistics, x, labels):
        layers = Layers(parameters, statistics, trains=True)
        logs = jax.nn.log_softmax(NETWORKS[workload.name](layers, x))
        return -jnp.take_along_axis(logs, labels[:, None], 1).mean(), layers.statistics

    def update(state, x, labels):
        parameters, statistics, first, second, count = state
        (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(
            parameters, statistics, x, labels
        )
        if workload.optimizer == "adam":
            first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
            second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradients)
            correction = jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            changes = jax.tree.map(lambda m, v: correction * m / (jnp.sqrt(v) + 1e-8), first, second)
        else:
            changes = first = jax.tree.map(lambda m, g: MOMENTUM * m + g, first, gradients)
        parameters = jax.tree.map(lambda p, change: p - LEARNING_RATE * change, parameters, changes)
        return (parameters, statistics, first, second, count + 1), loss

    def zeros():
        return jax.device_put(jax.tree.map(lambda p: np.zeros(p.shape, p.dtype), parameters))

    second = zeros() if workload.optimizer == "adam" else None
    state = parameters, statistics, zeros(), second, jax.device_put(np.float32(1))
    jitted = jax.jit(update, donate_argnums=0)

    def step(x, labels):
        nonlocal state
        state, loss = jitted(state, x, labels)
        return loss.block_until_ready()

    return step
