"""Attention with several heads."""

from __future__ import annotations

from typing import Any

from graphcell.ir.dtypes import DType, bool_, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.basic import Dense
from graphcell.nn.layer.weights import parameter
from graphcell.tensor import functional as F
from graphcell.tensor.functional.networks import attention_weights
from graphcell.tensor.initializers import Normal
from graphcell.tensor.tensor import Tensor

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Cell):
    """PyTorch's layer, with its arguments and its Parameters' names. `has_bias` is MindSpore's `bias`.

    Inputs are (length, batch, features), (batch, length, features) with `batch_first`, or (length,
    features). A float mask is added to the scores, and a bool mask is true where a query may *not* look.
    `is_causal` also hides the later keys, with or without an `attn_mask`.

    The result is (output, attention weights), with None for the second unless `need_weights`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DType = float32,
        *,
        has_bias: bool = True,
    ) -> None:
        super().__init__()
        self.embed_dim = width = arguments.integer(self, "embed_dim", embed_dim)
        self.num_heads = arguments.integer(self, "num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: 'num_heads' must divide {embed_dim}, got {num_heads}.")
        self.head_dim = embed_dim // num_heads
        self.kdim = width if kdim is None else arguments.integer(self, "kdim", kdim)
        self.vdim = width if vdim is None else arguments.integer(self, "vdim", vdim)
        self.dropout = arguments.number(self, "dropout", dropout, 0, 1, "[]")
        self.add_zero_attn = arguments.flag(self, "add_zero_attn", add_zero_attn)
        self.batch_first = arguments.flag(self, "batch_first", batch_first)
        bias = arguments.flag(self, "bias", bias) and arguments.flag(self, "has_bias", has_bias)

        if self.kdim == self.vdim == width:
            self.in_proj_weight: Any = parameter(
                "in_proj_weight", "xavier_uniform", (3 * width, width), dtype
            )
        else:
            self.q_proj_weight = parameter("q_proj_weight", "xavier_uniform", (width, width), dtype)
            self.k_proj_weight = parameter("k_proj_weight", "xavier_uniform", (width, self.kdim), dtype)
            self.v_proj_weight = parameter("v_proj_weight", "xavier_uniform", (width, self.vdim), dtype)
            self.in_proj_weight = None
        self.in_proj_bias = parameter("in_proj_bias", "zeros", (3 * width,), dtype) if bias else None
        is_extended, init = arguments.flag(self, "add_bias_kv", add_bias_kv), Normal(width**-0.5)
        self.bias_k = parameter("bias_k", init, (1, 1, width), dtype) if is_extended else None
        self.bias_v = parameter("bias_v", init, (1, 1, width), dtype) if is_extended else None
        self.out_proj = Dense(width, width, has_bias=bias, dtype=dtype)

    def construct(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        self._check(query.shape, key.shape, value.shape)
        q, k, v = [self._batch_first(x) for x in self._projected(query, key, value)]
        masks = self._masks(q.shape[0], q.shape[1], k.shape[1], attn_mask, key_padding_mask, is_causal)
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        masks = [_widened(mask, k.shape[1]) for mask in masks]

        dropped = self.dropout if self.training else 0.0
        weights = attention_weights(self._heads(q), self._heads(k), self.head_dim**-0.5, masks, dropped)
        output = self.out_proj(F.bmm(weights, self._heads(v)).swapaxes(1, 2).flatten(start_dim=2))

        if query.ndim == 2:
            output = output.squeeze(0)
        elif not self.batch_first:
            output = output.swapaxes(0, 1)
        if not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights.squeeze(0) if query.ndim == 2 else weights

    def _check(self, query: tuple[int, ...], key: tuple[int, ...], value: tuple[int, ...]) -> None:
        batch = 0 if self.batch_first else 1
        if (
            len(query) not in (2, 3)
            or (len(key), key[:-1]) != (len(query), value[:-1])
            or (query[-1], key[-1], value[-1]) != (self.embed_dim, self.kdim, self.vdim)
            or (len(query) == 3 and query[batch] != key[batch])
        ):
            raise ValueError(
                f"MultiheadAttention needs a query, key and value of one batch, with {self.embed_dim}, "
                f"{self.kdim} and {self.vdim} features and as many keys as values. Got {query}, {key} "
                f"and {value} with batch_first={self.batch_first}."
            )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Any:
        if self.in_proj_weight is None:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        elif query is key and key is value:
            return F.dense(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        else:
            weights = self.in_proj_weight.chunk(3)
        biases = (None,) * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return [F.dense(x, weight, bias) for x, weight, bias in zip((query, key, value), weights, biases)]

    def _batch_first(self, x: Tensor) -> Tensor:
        return x.expand_dims(0) if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.num_heads, self.head_dim)).swapaxes(1, 2)

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, followed by the learned one and by the zero one, if there are such."""
        x = x if learned is None else F.cat([x, learned.broadcast_to((x.shape[0], 1, -1))], 1)
        return F.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _masks(
        self, batch: int, queries: int, keys: int, attn_mask: Any, padding_mask: Any, is_causal: bool
    ) -> list[Tensor]:
        """Each broadcasts to (batch, heads, queries, keys). A bool one is true where a query may look."""
        masks = []
        if attn_mask is not None:
            mask, each = arguments.as_tensor(attn_mask), (batch * self.num_heads, queries, keys)
            if mask.shape not in (each, each[1:]):
                raise ValueError(f"attn_mask must have the shape {each[1:]} or {each}, got {mask.shape}.")
            masks.append(mask if mask.ndim == 2 else mask.unflatten(0, (batch, self.num_heads)))
        if is_causal:
            masks.append(F.ones((queries, keys), bool_).triu(1))
        if padding_mask is not None:
            mask = arguments.as_tensor(padding_mask)
            if mask.shape != (batch, keys) and (batch, mask.shape) != (1, (keys,)):
                raise ValueError(f"key_padding_mask must have the shape {(batch, keys)}, got {mask.shape}.")
            masks.append(mask.reshape(batch, 1, 1, keys))
        return [~mask if mask.dtype is bool_ else mask for mask in masks]

    def extend_repr(self) -> str:
        return f"embed_dim={self.embed_dim}, num_heads={self.num_heads}, batch_first={self.batch_first}"


def _widened(mask: Tensor, keys: int) -> Tensor:
    """Every query may look at the keys that were added."""
    if mask.shape[-1] == keys:
        return mask
    return F.pad(mask, (0, keys - mask.shape[-1]), value=int(mask.dtype is bool_))
