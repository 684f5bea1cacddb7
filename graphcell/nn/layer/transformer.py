"""The Transformer and its parts, with PyTorch's arguments. Masks are those of `MultiheadAttention`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.attention import MultiheadAttention
from graphcell.nn.layer.basic import Dense, Dropout
from graphcell.nn.layer.container import CellList
from graphcell.nn.layer.normalization import LayerNorm
from graphcell.tensor import functional as F
from graphcell.tensor.initializers import initializer
from graphcell.tensor.tensor import Tensor

__all__ = [
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer",
]  # fmt: skip


def _layer_norm(width: int, eps: float, bias: bool, dtype: DType) -> LayerNorm:
    norm = LayerNorm((width,), epsilon=eps, dtype=dtype)
    norm.beta.requires_grad = bias
    return norm


class _Layer(Cell):
    _has_memory: ClassVar[bool] = False

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        if self._has_memory:
            self.multihead_attn = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
            )
        self.linear1 = Dense(d_model, dim_feedforward, has_bias=bias, dtype=dtype)
        self.linear2 = Dense(dim_feedforward, d_model, has_bias=bias, dtype=dtype)
        self.norm1 = _layer_norm(d_model, layer_norm_eps, bias, dtype)
        self.norm2 = _layer_norm(d_model, layer_norm_eps, bias, dtype)
        if self._has_memory:
            self.norm3 = _layer_norm(d_model, layer_norm_eps, bias, dtype)
        self.dropout = Dropout(p=dropout)
        self.norm_first = arguments.flag(self, "norm_first", norm_first)
        if isinstance(activation, str):
            activation = getattr(F, arguments.choice(self, "activation", activation, ("relu", "gelu")))
        self.activation = arguments.function(self, "activation", activation)

    def _residual(self, x: Tensor, norm: Cell, block: Callable[[Tensor], Tensor]) -> Tensor:
        return x + self.dropout(block(norm(x))) if self.norm_first else norm(x + self.dropout(block(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(attention: Cell, memory: Any, mask: Any, padding: Any, is_causal: bool) -> Callable[..., Any]:
    """A block that attends to `memory`, or to its own input if that is None."""

    def block(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        return attention(x, source, source, padding, False, mask, is_causal=is_causal)[0]

    return block


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward block, each with a residual connection and a LayerNorm.

    `activation` is "relu", "gelu" (exact), a Cell or a function.
    """

    def construct(
        self, src: Tensor, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Tensor:
        own = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(arguments.as_tensor(src), self.norm1, own)
        return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """`TransformerEncoderLayer`, with attention to `memory` between its two blocks."""

    _has_memory = True

    def construct(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        own = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        other = _attending(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        x = self._residual(self._residual(arguments.as_tensor(tgt), self.norm1, own), self.norm2, other)
        return self._residual(x, self.norm3, self._feed_forward)


def _raised(**flags: bool) -> dict[str, bool]:
    """A user's layer or stack, written for MindSpore, need not take the flags that are not set."""
    return {name: flag for name, flag in flags.items() if flag}


class _Stack(Cell):
    def __init__(self, layer: Cell, num_layers: int, norm: Cell | None) -> None:
        super().__init__()
        self.num_layers = arguments.integer(self, "num_layers", num_layers)
        arguments.instance(self, "layer", layer, Cell, "a Cell")
        self.layers = CellList([copy.deepcopy(layer) for _ in range(num_layers)])
        self.norm = norm

    def _through_layers(self, x: Tensor, *others: Any, **named: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *others, **named)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of a layer, which all start with its weights, and then `norm`."""

    def __init__(self, encoder_layer: Cell, num_layers: int, norm: Cell | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def construct(
        self,
        src: Tensor,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool = False,
        *,
        src_mask: Any = None,
    ) -> Tensor:
        """`src_mask` is MindSpore's name for `mask`."""
        if mask is not None and src_mask is not None:
            raise TypeError("TransformerEncoder takes `mask` or `src_mask`, not both.")
        masks = src_mask if mask is None else mask, src_key_padding_mask
        return self._through_layers(src, *masks, **_raised(is_causal=is_causal))


class TransformerDecoder(_Stack):
    """`num_layers` copies of a layer, and then `norm`. It is called like `TransformerDecoderLayer`."""

    def __init__(self, decoder_layer: Cell, num_layers: int, norm: Cell | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def construct(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        flags = _raised(tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal)
        return self._through_layers(tgt, memory, *masks, **flags)


class Transformer(Cell):
    """An encoder and a decoder. Its matrices start from Xavier's uniform distribution."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        custom_encoder: Cell | None = None,
        custom_decoder: Cell | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        layer = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first
        norm = d_model, layer_norm_eps, bias, dtype
        if custom_encoder is None:
            encoder_layer = TransformerEncoderLayer(*layer, bias, dtype)
            custom_encoder = TransformerEncoder(encoder_layer, num_encoder_layers, _layer_norm(*norm))
        if custom_decoder is None:
            decoder_layer = TransformerDecoderLayer(*layer, bias, dtype)
            custom_decoder = TransformerDecoder(decoder_layer, num_decoder_layers, _layer_norm(*norm))
        self.encoder, self.decoder = custom_encoder, custom_decoder
        for weight in self.get_parameters():
            if weight.ndim > 1:
                weight.set_data(initializer("xavier_uniform", weight.shape, weight.dtype))

    def construct(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: bool = False,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(src, src_mask, src_key_padding_mask, **_raised(is_causal=src_is_causal))
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        flags = _raised(tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal)
        return self.decoder(tgt, memory, *masks, **flags)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, dtype: DType = float32) -> Tensor:
        """The float mask that keeps each position from looking at later ones."""
        return F.full((sz, sz), -math.inf, dtype=dtype).triu(1)
