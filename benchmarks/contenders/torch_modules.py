"""The networks as PyTorch modules."""

import math

import torch
from torch import nn
from torch.nn import functional

from benchmarks import weights
from benchmarks.workloads import CLASSES, GPT2_PAST, GPT2_WORDS, GPT_WORDS, MINILM_WORDS, WHILE_LIMIT


def holding(layer, **arrays):
    layer.load_state_dict(
        {name: torch.from_numpy(x) for name, x in arrays.items()}, strict=False, assign=True
    )
    return layer


def dense(name, inputs, outputs, has_bias=True):
    layer = nn.Linear(inputs, outputs, has_bias)
    return holding(layer, weight=weights.weight(name, outputs, inputs), bias=weights.bias(name, outputs))


def conv(name, inputs, outputs, size, stride=1, padding=0, has_bias=False):
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, bias=has_bias)
    weight = weights.weight(name, outputs, inputs, size, size)
    return holding(layer, weight=weight, bias=weights.bias(name, outputs))


def batch_norm(name, size):
    mean, variance = weights.moments(name, size)
    layer = holding(nn.BatchNorm2d(size), weight=weights.gain(name, size), bias=weights.bias(name, size))
    return holding(layer, running_mean=mean, running_var=variance)


def layer_norm(name, size):
    return holding(nn.LayerNorm(size), weight=weights.gain(name, size), bias=weights.bias(name, size))


def embedding(name, count, width):
    return nn.Embedding.from_pretrained(torch.from_numpy(weights.weight(name, count, width)), freeze=False)


class Overhead(nn.Module):
    def forward(self, x):
        return x * 2 + 1


class Product(nn.Module):
    def forward(self, a, b):
        return a @ b


class GeluNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.from_numpy(weights.bias("shift", 1024)))
        self.norm = layer_norm("norm", 1024)

    def forward(self, x):
        return self.norm(functional.gelu(x + self.bias, approximate="tanh"))


class Loop(nn.Module):
    def forward(self, y):
        if torch.compiler.is_compiling():
            return torch.while_loop(lambda y: y.sum() < WHILE_LIMIT, lambda y: (y * 0.999 + 1,), (y,))[0]
        while y.sum() < WHILE_LIMIT:
            y = y * 0.999 + 1
        return y


def mlp():
    return nn.Sequential(
        dense("0", 784, 512), nn.ReLU(), dense("1", 512, 512), nn.ReLU(), dense("2", 512, CLASSES)
    )


def lenet():
    return nn.Sequential(
        *(conv("0", 1, 6, 5, padding=2, has_bias=True), nn.ReLU(), nn.MaxPool2d(2)),
        *(conv("1", 6, 16, 5, has_bias=True), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(dense("2", 400, 120), nn.ReLU(), dense("3", 120, 84), nn.ReLU(), dense("4", 84, CLASSES)),
    )


class LSTMCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.input, self.hidden = dense("input", 128, 512), dense("hidden", 128, 512, has_bias=False)

    def forward(self, x, h, c):
        i, f, g, o = (self.input(x) + self.hidden(h)).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c


class LSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = LSTMCell(), dense("head", 128, CLASSES)

    def forward(self, xs):
        h, c = torch.zeros(len(xs), 128), torch.zeros(len(xs), 128)
        for x in xs.unbind(1):
            h, c = self.cell(x, h, c)
        return self.head(h)


class Residual(nn.Module):
    def __init__(self, name, inputs, outputs, stride):
        super().__init__()
        self.main = nn.Sequential(
            *(conv(f"{name}.0", inputs, outputs, 3, stride, 1), batch_norm(f"{name}.0.norm", outputs)),
            nn.ReLU(inplace=True),
            *(conv(f"{name}.1", outputs, outputs, 3, 1, 1), batch_norm(f"{name}.1.norm", outputs)),
        )
        self.skip = nn.Identity()
        if stride > 1:
            self.skip = nn.Sequential(
                conv(f"{name}.skip", inputs, outputs, 1, stride), batch_norm(f"{name}.skip.norm", outputs)
            )

    def forward(self, x):
        return torch.relu_(self.main(x) + self.skip(x))


def resnet(classes):
    return nn.Sequential(
        *(conv("stem", 3, 64, 7, 2, 3), batch_norm("stem.norm", 64), nn.ReLU(inplace=True)),
        nn.MaxPool2d(3, 2, 1),
        *[Residual(str(k), *block) for k, block in enumerate(weights.RESNET_BLOCKS)],
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), dense("head", 512, classes)),
    )


class Attention(nn.Module):
    """With a mask it is written by hand, as the GPT workload asks. Otherwise it is PyTorch's fused kernel."""

    def __init__(self, name, width, heads):
        super().__init__()
        self.heads, self.scale = heads, 1 / math.sqrt(width // heads)
        self.qkv, self.out = dense(f"{name}.qkv", width, 3 * width), dense(f"{name}.out", width, width)

    def forward(self, x, mask=None, past=None):
        q, k, v = (
            part.view(*x.shape[:2], self.heads, -1).transpose(1, 2) for part in self.qkv(x).chunk(3, 2)
        )
        if past is not None:
            k, v = torch.cat((past[0], k), 2), torch.cat((past[1], v), 2)
        if mask is None:
            mixed = functional.scaled_dot_product_attention(q, k, v)
        else:
            mixed = torch.softmax(q @ k.transpose(2, 3) * self.scale + mask, -1) @ v
        return self.out(mixed.transpose(1, 2).reshape(x.shape)), (k, v)


class Block(nn.Module):
    def __init__(self, name, width, heads, approximate="tanh"):
        super().__init__()
        self.attention = Attention(name, width, heads)
        self.norm1, self.norm2 = layer_norm(f"{name}.norm1", width), layer_norm(f"{name}.norm2", width)
        self.mlp = nn.Sequential(
            dense(f"{name}.up", width, 4 * width),
            nn.GELU(approximate),
            dense(f"{name}.down", 4 * width, width),
        )

    def forward(self, x, mask=None, past=None):
        attended, present = self.attention(self.norm1(x), mask, past)
        x = x + attended
        return x + self.mlp(self.norm2(x)), present


class BertBlock(Block):
    def forward(self, x):
        x = self.norm1(x + self.attention(x)[0])
        return self.norm2(x + self.mlp(x))


class Transformer(nn.Module):
    def __init__(self, words, width, blocks):
        super().__init__()
        self.words, self.positions = embedding("words", words, width), embedding("positions", 128, width)
        self.blocks, self.norm = nn.ModuleList(blocks), layer_norm("norm", width)

    def logits(self, x):
        return functional.linear(self.norm(x).flatten(0, 1), self.words.weight)


class GPT(Transformer):
    def __init__(self):
        super().__init__(GPT_WORDS, 256, [Block(str(k), 256, 4) for k in range(4)])
        self.register_buffer("mask", torch.from_numpy(weights.causal_mask(128)))

    def forward(self, tokens):
        x = self.words(tokens) + self.positions.weight
        for block in self.blocks:
            x = block(x, self.mask)[0]
        return self.logits(x)


class MiniLM(Transformer):
    def __init__(self):
        super().__init__(MINILM_WORDS, 384, [BertBlock(str(k), 384, 12, "none") for k in range(6)])

    def forward(self, tokens):
        x = self.norm(self.words(tokens) + self.positions.weight)
        for block in self.blocks:
            x = block(x)
        return x


class DistilGPT2(Transformer):
    def __init__(self):
        super().__init__(GPT2_WORDS, 768, [Block(str(k), 768, 12) for k in range(6)])

    def forward(self, token, *cache):
        x, presents = self.words(token) + self.positions.weight[GPT2_PAST], ()
        for k, block in enumerate(self.blocks):
            x, present = block(x, None, cache[2 * k : 2 * k + 2])
            presents += present
        return self.logits(x), *presents


class AttentionLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.head = Attention("0", 256, 4), dense("head", 256, CLASSES)

    def forward(self, x):
        return self.head((x + self.attention(x)[0]).flatten(0, 1))


NETWORKS = {
    "overhead": Overhead,
    "gemm": Product,
    "few_rows": lambda: dense("0", 768, 3072, has_bias=False),
    "gelu_norm": GeluNorm,
    "softmax": lambda: nn.Softmax(-1),
    "loop": Loop,
    "mlp": mlp,
    "lenet": lenet,
    "lstm": LSTM,
    "gpt": GPT,
    "resnet_train": lambda: resnet(CLASSES),
    "resnet": lambda: resnet(1000),
    "minilm": MiniLM,
    "distilgpt2": DistilGPT2,
    "attention": AttentionLayer,
}
