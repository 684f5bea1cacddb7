"""The networks as Cells. The same text runs on graphcell and on MindSpore."""

import math
import os

from benchmarks import weights
from benchmarks.workloads import CLASSES, GPT2_PAST, GPT2_WORDS, GPT_WORDS, MINILM_WORDS, WHILE_LIMIT

if os.environ.get("BENCHMARK_VARIANT") == "mindspore":
    import mindspore as ms
else:
    import graphcell as ms

nn, ops, Tensor = ms.nn, ms.ops, ms.Tensor


def dense(name, inputs, outputs, has_bias=True):
    weight, bias = Tensor(weights.weight(name, outputs, inputs)), Tensor(weights.bias(name, outputs))
    return nn.Dense(inputs, outputs, weight, bias if has_bias else None, has_bias=has_bias)


def conv(name, inputs, outputs, size, stride=1, padding=0, has_bias=False):
    initial = {"weight_init": Tensor(weights.weight(name, outputs, inputs, size, size))}
    if has_bias:
        initial["bias_init"] = Tensor(weights.bias(name, outputs))
    return nn.Conv2d(inputs, outputs, size, stride, "pad", padding, has_bias=has_bias, **initial)


def batch_norm(name, size):
    mean, variance = map(Tensor, weights.moments(name, size))
    gain, bias = Tensor(weights.gain(name, size)), Tensor(weights.bias(name, size))
    return nn.BatchNorm2d(
        size, gamma_init=gain, beta_init=bias, moving_mean_init=mean, moving_var_init=variance
    )


def layer_norm(name, size):
    gain, bias = Tensor(weights.gain(name, size)), Tensor(weights.bias(name, size))
    return nn.LayerNorm((size,), gamma_init=gain, beta_init=bias, epsilon=1e-5)


def embedding(name, count, width):
    return nn.Embedding(count, width, embedding_table=Tensor(weights.weight(name, count, width)))


class Overhead(nn.Cell):
    def construct(self, x):
        return x * 2 + 1


class Product(nn.Cell):
    def construct(self, a, b):
        return ops.matmul(a, b)


class GeluNorm(nn.Cell):
    def __init__(self):
        super().__init__()
        self.bias = ms.Parameter(Tensor(weights.bias("shift", 1024)), name="bias")
        self.gelu, self.norm = nn.GELU(approximate=True), layer_norm("norm", 1024)

    def construct(self, x):
        return self.norm(self.gelu(x + self.bias))


class Loop(nn.Cell):
    def construct(self, y):
        while y.sum() < WHILE_LIMIT:
            y = y * 0.999 + 1
        return y


def mlp():
    return nn.SequentialCell(
        dense("0", 784, 512), nn.ReLU(), dense("1", 512, 512), nn.ReLU(), dense("2", 512, CLASSES)
    )


def lenet():
    return nn.SequentialCell(
        *(conv("0", 1, 6, 5, padding=2, has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(conv("1", 6, 16, 5, has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()),
        *(dense("2", 400, 120), nn.ReLU(), dense("3", 120, 84), nn.ReLU(), dense("4", 84, CLASSES)),
    )


class LSTM(nn.Cell):
    def __init__(self):
        super().__init__()
        self.input, self.hidden = dense("input", 128, 512), dense("hidden", 128, 512, has_bias=False)
        self.head = dense("head", 128, CLASSES)

    def construct(self, xs):
        h = ops.zeros((xs.shape[0], 128), ms.float32)
        c = ops.zeros((xs.shape[0], 128), ms.float32)
        for t in range(xs.shape[1]):
            i, f, g, o = ops.split(self.input(xs[:, t]) + self.hidden(h), 128, 1)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
            h = ops.sigmoid(o) * ops.tanh(c)
        return self.head(h)


class Residual(nn.Cell):
    def __init__(self, name, inputs, outputs, stride):
        super().__init__()
        self.first = nn.SequentialCell(
            conv(f"{name}.0", inputs, outputs, 3, stride, 1), batch_norm(f"{name}.0.norm", outputs), nn.ReLU()
        )
        self.second = nn.SequentialCell(
            conv(f"{name}.1", outputs, outputs, 3, 1, 1), batch_norm(f"{name}.1.norm", outputs)
        )
        self.skip = None
        if stride > 1:
            self.skip = nn.SequentialCell(
                conv(f"{name}.skip", inputs, outputs, 1, stride), batch_norm(f"{name}.skip.norm", outputs)
            )

    def construct(self, x):
        return ops.relu(self.second(self.first(x)) + (x if self.skip is None else self.skip(x)))


class ResNet(nn.Cell):
    def __init__(self, classes):
        super().__init__()
        self.body = nn.SequentialCell(
            *(conv("stem", 3, 64, 7, 2, 3), batch_norm("stem.norm", 64), nn.ReLU()),
            nn.MaxPool2d(3, 2, "pad", padding=1),
            *[Residual(str(k), *block) for k, block in enumerate(weights.RESNET_BLOCKS)],
        )
        self.head = dense("head", 512, classes)

    def construct(self, x):
        return self.head(self.body(x).mean((2, 3)))


class Attention(nn.Cell):
    """Gives its output, and all keys and values."""

    def __init__(self, name, width, heads):
        super().__init__()
        self.width, self.heads, self.scale = width, heads, 1 / math.sqrt(width // heads)
        self.qkv, self.out = dense(f"{name}.qkv", width, 3 * width), dense(f"{name}.out", width, width)

    def by_head(self, x):
        return x.reshape(x.shape[0], x.shape[1], self.heads, -1).transpose(0, 2, 1, 3)

    def construct(self, x, mask=None, past=None):
        q, k, v = ops.split(self.qkv(x), self.width, 2)
        q, k, v = self.by_head(q), self.by_head(k), self.by_head(v)
        if past is not None:
            k, v = ops.concat((past[0], k), 2), ops.concat((past[1], v), 2)
        scores = ops.matmul(q, k.transpose(0, 1, 3, 2)) * self.scale
        if mask is not None:
            scores = scores + mask
        mixed = ops.matmul(ops.softmax(scores, -1), v)
        return self.out(mixed.transpose(0, 2, 1, 3).reshape(x.shape)), (k, v)


class Block(nn.Cell):
    def __init__(self, name, width, heads, approximate=True):
        super().__init__()
        self.attention = Attention(name, width, heads)
        self.norm1, self.norm2 = layer_norm(f"{name}.norm1", width), layer_norm(f"{name}.norm2", width)
        self.mlp = nn.SequentialCell(
            dense(f"{name}.up", width, 4 * width),
            nn.GELU(approximate),
            dense(f"{name}.down", 4 * width, width),
        )

    def construct(self, x, mask=None, past=None):
        attended, present = self.attention(self.norm1(x), mask, past)
        x = x + attended
        return x + self.mlp(self.norm2(x)), present


class BertBlock(Block):
    def construct(self, x):
        x = self.norm1(x + self.attention(x)[0])
        return self.norm2(x + self.mlp(x))


class Transformer(nn.Cell):
    def __init__(self, words, width, blocks):
        super().__init__()
        self.words, self.positions = embedding("words", words, width), embedding("positions", 128, width)
        self.blocks, self.norm = nn.CellList(blocks), layer_norm("norm", width)
        self.head = ops.MatMul(transpose_b=True)

    def logits(self, x):
        return self.head(self.norm(x).reshape(-1, x.shape[-1]), self.words.embedding_table)


class GPT(Transformer):
    def __init__(self):
        super().__init__(GPT_WORDS, 256, [Block(str(k), 256, 4) for k in range(4)])
        self.mask = Tensor(weights.causal_mask(128))

    def construct(self, tokens):
        x = self.words(tokens) + self.positions.embedding_table
        for block in self.blocks:
            x = block(x, self.mask)[0]
        return self.logits(x)


class MiniLM(Transformer):
    def __init__(self):
        super().__init__(MINILM_WORDS, 384, [BertBlock(str(k), 384, 12, False) for k in range(6)])

    def construct(self, tokens):
        x = self.norm(self.words(tokens) + self.positions.embedding_table)
        for block in self.blocks:
            x = block(x)
        return x


class DistilGPT2(Transformer):
    def __init__(self):
        super().__init__(GPT2_WORDS, 768, [Block(str(k), 768, 12) for k in range(6)])

    def construct(self, token, *cache):
        x, presents = self.words(token) + self.positions.embedding_table[GPT2_PAST], ()
        for k in range(len(self.blocks)):
            x, present = self.blocks[k](x, None, cache[2 * k : 2 * k + 2])
            presents += present
        return (self.logits(x),) + presents


class AttentionLayer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.attention, self.head = Attention("0", 256, 4), dense("head", 256, CLASSES)

    def construct(self, x):
        return self.head((x + self.attention(x)[0]).reshape(-1, 256))


NETWORKS = {
    "overhead": Overhead,
    "gemm": Product,
    "few_rows": lambda: dense("0", 768, 3072, has_bias=False),
    "gelu_norm": GeluNorm,
    "softmax": nn.Softmax,
    "loop": Loop,
    "mlp": mlp,
    "lenet": lenet,
    "lstm": LSTM,
    "gpt": GPT,
    "resnet_train": lambda: ResNet(CLASSES),
    "resnet": lambda: ResNet(1000),
    "minilm": MiniLM,
    "distilgpt2": DistilGPT2,
    "attention": AttentionLayer,
}
