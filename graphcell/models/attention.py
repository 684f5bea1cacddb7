"""The parts that the transformers share: attention, its cache, and the feed-forward block."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphcell import nn
from graphcell.ir import dtypes
from graphcell.nn import arguments
from graphcell.tensor import functional as F
from graphcell.tensor.initializers import Normal
from graphcell.tensor.tensor import Tensor

ACTIVATIONS: dict[str, Callable[[], nn.Cell]] = {
    "gelu": lambda: nn.GELU(approximate=False),
    "gelu_new": nn.GELU,
    "gelu_fast": nn.GELU,
    "gelu_pytorch_tanh": nn.GELU,
    "relu": nn.ReLU,
}
# Not -inf, which would make NaN of a row that is all padding.
_LOWEST = {dtype: -dtype.largest for dtype in dtypes.ALL if dtype.kind == "float"}


def dense(inputs: int, outputs: int, spread: float) -> nn.Dense:
    return nn.Dense(inputs, outputs, weight_init=Normal(spread))


def token_ids(model: nn.Cell, input_ids: Tensor, most: int, **alike: Tensor | None) -> Tensor:
    """`input_ids` as a tensor (batch, length). The tensors in `alike` must have its shape."""
    ids = arguments.as_tensor(input_ids)
    if ids.ndim != 2 or not 0 < ids.shape[1] <= most:
        raise ValueError(
            f"{type(model).__name__} needs input_ids of shape (batch, length), "
            f"with a length from 1 to {most}, got {ids.shape}."
        )
    for name, other in alike.items():
        if other is not None and (shape := arguments.as_tensor(other).shape) != ids.shape:
            raise ValueError(f"{name} must have the shape of input_ids, {ids.shape}, got {shape}.")
    return ids


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(batch, length, width) to (batch, heads, length, width / heads)."""
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).swapaxes(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, hidden: Tensor | None, dropout: nn.Cell) -> Tensor:
    """Attention, with the heads joined again. A query does not see a key where `hidden` is true."""
    batch, heads, length, size = query.shape
    scores = (query @ key.swapaxes(2, 3)) * (1 / math.sqrt(size))
    if hidden is not None:
        scores = scores.masked_fill(hidden, _LOWEST[scores.dtype])
    mixed = dropout(F.softmax(scores)) @ value
    return mixed.swapaxes(1, 2).reshape(batch, length, heads * size)


class FeedForward(nn.Cell):
    def __init__(self, width: int, inner: int, activation: str, spread: float, output_spread: float) -> None:
        super().__init__()
        self.expand = dense(width, inner, spread)
        self.activation = ACTIVATIONS[activation.lower()]()
        self.output = dense(inner, width, output_spread)

    def construct(self, x: Tensor) -> Tensor:
        return self.output(self.activation(self.expand(x)))


class KeyValueCache:
    """The keys and values of the tokens that a decoder has seen. `GPT2.new_cache` makes one.

    Its tensors keep their shapes and are written in place, so one compiled step serves every position.
    A call that would overfill it raises IndexError. `length` counts the slots in use, of `capacity`.
    """

    def __init__(self, layers: int, shape: tuple[int, int, int, int], like: Tensor) -> None:
        def zeros(shape: tuple[int, ...], dtype: dtypes.DType) -> Tensor:
            return F.zeros(shape, dtype).to(like.place)

        batch, _, self.capacity, _ = shape
        self._layers = [(zeros(shape, like.dtype), zeros(shape, like.dtype)) for _ in range(layers)]
        self._present = zeros((batch, self.capacity), dtypes.bool_)  # false for padding and for free slots
        self.length = zeros((), dtypes.int64)

    def _take_slots(self, present: Tensor) -> Tensor:
        """The slots for some more tokens. `present` (batch, tokens) is false for those that are padding."""
        if present.shape[0] != len(self._present):
            raise ValueError(f"The cache is for a batch of {len(self._present)}, not {present.shape[0]}.")
        slots = self.length + F.arange(present.shape[1])
        self._present[:, slots] = present
        self.length[...] = self.length + present.shape[1]
        return slots

    def _stored(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """All of a layer's keys and values, once these are in their slots."""
        keys, values = self._layers[layer]
        keys[:, :, slots] = key
        values[:, :, slots] = value
        return keys.astype(key.dtype, copy=False), values.astype(value.dtype, copy=False)
