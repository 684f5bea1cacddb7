"""GPT-2: a decoder that predicts each next token."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphcell import nn
from graphcell.ir import dtypes
from graphcell.models import generation
from graphcell.models.attention import (
    ACTIVATIONS,
    FeedForward,
    KeyValueCache,
    attend,
    dense,
    split_heads,
    token_ids,
)
from graphcell.models.checkpoints import Naming
from graphcell.models.pretrained import Config, Pretrained
from graphcell.nn import arguments
from graphcell.tensor import functional as F
from graphcell.tensor.initializers import Normal
from graphcell.tensor.tensor import Tensor


@dataclass(frozen=True)
class GPT2Config(Config):
    """The options of `GPT2`, named as in `transformers`. The defaults are those of the smallest GPT-2."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    activation_function: str = "gelu_new"
    resid_pdrop: float = 0.1
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    layer_norm_epsilon: float = 1e-5
    initializer_range: float = 0.02

    _fixed = {
        "model_type": "gpt2",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
        "is_encoder_decoder": False,
        "tie_word_embeddings": True,
        "pruned_heads": {},
        "n_special": 0,
    }
    _without_effect = (
        "n_ctx", "is_decoder", "reorder_and_upcast_attn", "predict_special_tokens", "summary_activation",
        "summary_first_dropout", "summary_proj_to_labels", "summary_type", "summary_use_proj",
    )  # fmt: skip

    def __post_init__(self) -> None:
        self._require_sizes("vocab_size", "n_positions", *([] if self.n_inner is None else ["n_inner"]))
        self._require_transformer("n_layer", "n_embd", "n_head", "resid_pdrop", "embd_pdrop", "attn_pdrop")
        arguments.choice(self, "activation_function", self.activation_function, tuple(ACTIVATIONS))


class CausalAttention(nn.Cell):
    def __init__(self, config: GPT2Config, layer: int, output_spread: float) -> None:
        super().__init__()
        self.layer, self.heads = layer, config.n_head
        self.inputs = dense(config.n_embd, 3 * config.n_embd, config.initializer_range)
        self.dropout = nn.Dropout(p=config.attn_pdrop)
        self.output = dense(config.n_embd, config.n_embd, output_spread)

    def construct(self, x: Tensor, hidden: Tensor, cache: KeyValueCache | None, slots: Tensor) -> Tensor:
        query, key, value = [split_heads(part, self.heads) for part in F.split(self.inputs(x), x.shape[2], 2)]
        if cache is not None:
            key, value = cache._stored(self.layer, slots, key, value)
        return self.output(attend(query, key, value, hidden, self.dropout))


class DecoderBlock(nn.Cell):
    def __init__(self, config: GPT2Config, layer: int) -> None:
        super().__init__()
        width, spread = config.n_embd, config.initializer_range
        output_spread = spread / math.sqrt(2 * config.n_layer)  # all the blocks add into one sum
        self.attention_norm = nn.LayerNorm((width,), epsilon=config.layer_norm_epsilon)
        self.attention = CausalAttention(config, layer, output_spread)
        self.mlp_norm = nn.LayerNorm((width,), epsilon=config.layer_norm_epsilon)
        self.mlp = FeedForward(
            width, config.n_inner or 4 * width, config.activation_function, spread, output_spread
        )
        self.dropout = nn.Dropout(p=config.resid_pdrop)

    def construct(self, x: Tensor, hidden: Tensor, cache: KeyValueCache | None, slots: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), hidden, cache, slots))
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


class GPT2(Pretrained):
    """The GPT-2 language model. Its output layer shares the token embeddings."""

    _config_class = GPT2Config
    _naming = Naming(
        renamed=[
            (r"^transformer\.", ""), ("^wte", "tokens"), ("^wpe", "positions"), (r"^h\.", "blocks."),
            ("^ln_f", "norm"), ("ln_1", "attention_norm"), ("ln_2", "mlp_norm"), (r"\.attn\.", ".attention."),
            ("c_attn", "inputs"), ("c_fc", "expand"), ("c_proj", "output"),
        ],
        unused=r"lm_head\.weight|.*\.attention\.(masked_)?bias",
        transposed=r".*\.(inputs|expand|output)\.weight",
    )  # fmt: skip

    def __init__(self, config: GPT2Config) -> None:
        super().__init__(config)
        init = Normal(config.initializer_range)
        self.tokens = nn.Embedding(config.vocab_size, config.n_embd, embedding_table=init)
        self.positions = nn.Embedding(config.n_positions, config.n_embd, embedding_table=init)
        self.dropout = nn.Dropout(p=config.embd_pdrop)
        self.blocks = nn.CellList([DecoderBlock(config, layer) for layer in range(config.n_layer)])
        self.norm = nn.LayerNorm((config.n_embd,), epsilon=config.layer_norm_epsilon)

    def construct(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        cache: KeyValueCache | None = None,
        last_only: bool = False,
    ) -> Tensor:
        """The logits (batch, length, vocab_size) of the token after each of `input_ids` (batch, length).

        `attention_mask` is 0 for padding, which takes up no position. The tokens follow those in `cache`,
        and are added to it. `last_only` gives the logits after the last token alone, with a length of 1.
        """
        ids = token_ids(self, input_ids, self.config.n_positions, attention_mask=attention_mask)
        if cache is not None and len(cache._layers) != len(self.blocks):
            raise ValueError(f"The cache is for {len(cache._layers)} layers, not {len(self.blocks)}.")
        positions, slots, hidden = self._layout(ids, attention_mask, cache)
        x = self.dropout(self.tokens(ids) + self.positions(positions))
        for block in self.blocks:
            x = block(x, hidden, cache, slots)
        x = self.norm(x[:, -1:] if last_only else x)
        return x @ self.tokens.embedding_table.T

    def _layout(self, ids: Tensor, mask: Tensor | None, cache: KeyValueCache | None) -> tuple[Tensor, ...]:
        """Each token's position in its text, its slot among the keys, and the keys that it must not see."""
        slots = F.arange(ids.shape[1])
        if mask is None and cache is None:
            return slots, slots, slots[:, None] < slots
        present = F.ones_like(ids, dtype=dtypes.bool_) if mask is None else F.not_equal(mask, 0)
        positions = present.astype(dtypes.int64).cumsum(1) - 1
        if cache is not None:
            positions = positions + cache._present.astype(dtypes.int64).sum(1, keepdims=True)
            slots, present = cache._take_slots(present), cache._present
        later = slots[:, None] < F.arange(present.shape[1])
        return F.maximum(positions, 0), slots, later | ~present[:, None, None]

    def new_cache(self, batch: int, capacity: int) -> KeyValueCache:
        """An empty cache for `batch` texts of up to `capacity` tokens, padding included."""
        batch, capacity = (
            arguments.integer(self, "batch", batch),
            arguments.integer(self, "capacity", capacity),
        )
        shape = (batch, self.config.n_head, capacity, self.config.n_embd // self.config.n_head)
        return KeyValueCache(len(self.blocks), shape, like=self.tokens.embedding_table)

    def generate(
        self,
        prompt: Any,
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_token: int | None = None,
    ) -> list[Any]:
        """The ids that continue `prompt`, a list of ids. A list of prompts gives a list of continuations.

        A `temperature` of 0 takes the likeliest token. Above 0, it is drawn from the `top_k` likeliest, and
        of those from the fewest that hold `top_p` of the probability. Without a `seed`, draws follow
        `set_seed`. A continuation ends before `stop_token`. Dropout is off meanwhile.
        """
        sampler = generation.Sampler(temperature, top_k, top_p, seed)
        return generation.generate(self, prompt, max_new_tokens, sampler, stop_token)

    def stream(
        self,
        prompt: Sequence[int],
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_token: int | None = None,
    ) -> Iterator[int]:
        """`generate` for one prompt, giving each id as soon as it is chosen."""
        sampler = generation.Sampler(temperature, top_k, top_p, seed)
        found = generation.continuations(self, [prompt], max_new_tokens, sampler, stop_token)
        return (token for _, token in found)
