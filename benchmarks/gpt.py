"""A GPT of any size, written as a user would, and Megatron-LM's strategies for it."""

import math

import numpy as np

import graphcell as gc
from graphcell import nn, ops


class Block(nn.Cell):
    """Maps (batch * length, width) to the same."""

    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.heads, self.length = heads, length
        self.attention_norm, self.mlp_norm = nn.LayerNorm((width,)), nn.LayerNorm((width,))
        self.query, self.key, self.value = (nn.Dense(width, width) for _ in range(3))
        self.projection = nn.Dense(width, width)
        self.expand, self.contract = nn.Dense(width, 4 * width), nn.Dense(4 * width, width)
        self.score, self.mix = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul()
        self.softmax, self.gelu = ops.Softmax(), ops.GeLU()

    def by_head(self, x):
        return x.reshape(-1, self.length, self.heads, x.shape[1] // self.heads).transpose(0, 2, 1, 3)

    def construct(self, x, mask):
        h = self.attention_norm(x)
        query, key, value = (
            self.by_head(self.query(h)),
            self.by_head(self.key(h)),
            self.by_head(self.value(h)),
        )
        weights = self.softmax(self.score(query, key) / math.sqrt(query.shape[-1]) + mask)
        x = x + self.projection(self.mix(weights, value).transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.contract(self.gelu(self.expand(self.mlp_norm(x))))

    def shard_matmuls(self, data: int, model: int) -> None:
        for layer in (self.query, self.key, self.value, self.expand):
            layer.matmul.shard(((data, 1), (model, 1)))
        for layer in (self.projection, self.contract):
            layer.matmul.shard(((data, model), (1, model)))

    def shard_megatron(self, data: int, model: int) -> None:
        """A strategy for every operator, as `semi_auto_parallel` needs."""
        self.shard_matmuls(data, model)
        for layer in (self.query, self.key, self.value, self.expand):
            layer.bias_add.shard(((data, model), (model,)))
        for layer in (self.projection, self.contract):
            layer.bias_add.shard(((data, 1), (1,)))
        for norm in (self.attention_norm, self.mlp_norm):
            norm.layer_norm.shard(((data, 1), (1,), (1,)))
        by_head = (data, model, 1, 1)
        self.score.shard((by_head, by_head))
        self.mix.shard((by_head, by_head))
        self.softmax.shard((by_head,))
        self.gelu.shard(((data, model),))


class GPT(nn.Cell):
    """Maps tokens (batch, length) to logits (batch * length, vocabulary). The embedding is used twice."""

    def __init__(self, layers: int, width: int, heads: int, length: int, vocabulary: int) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.CellList([Block(width, heads, length) for _ in range(layers)])
        self.norm, self.head = nn.LayerNorm((width,)), ops.MatMul(transpose_b=True)
        self.mask = gc.Tensor(np.triu(np.full((length, length), -1e9, np.float32), 1))

    def construct(self, tokens):
        x = self.embedding(tokens) + self.positions.embedding_table
        x = x.reshape(-1, x.shape[-1])
        for block in self.blocks:
            x = block(x, self.mask)
        return self.head(self.norm(x), self.embedding.embedding_table)

    def shard_megatron(self, data: int, model: int) -> None:
        for block in self.blocks:
            block.shard_megatron(data, model)
        self.embedding.gather.shard(((model, 1), (data, 1)))
        self.norm.layer_norm.shard(((data, 1), (1,), (1,)))
        self.head.shard(((data, 1), (model, 1)))


def training_step(net: nn.Cell) -> nn.Cell:
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Adam(net.trainable_params())).set_train()
