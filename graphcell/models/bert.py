"""BERT: an encoder in which every token sees the whole text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphcell import nn
from graphcell.models.attention import ACTIVATIONS, FeedForward, attend, dense, split_heads, token_ids
from graphcell.models.checkpoints import Checkpoint, Naming
from graphcell.models.pretrained import Config, Pretrained, labels_in
from graphcell.nn import arguments
from graphcell.tensor import functional as F
from graphcell.tensor.initializers import Normal
from graphcell.tensor.tensor import Tensor

_RENAMED = [
    (r"^bert\.", ""), ("word_embeddings", "tokens"), ("position_embeddings", "positions"),
    ("token_type_embeddings", "segments"), (r"embeddings\.LayerNorm", "embeddings.norm"),
    (r"^encoder\.layer", "blocks"), (r"attention\.self", "attention"),
    (r"attention\.output\.dense", "attention.output"), (r"attention\.output\.LayerNorm", "attention_norm"),
    (r"intermediate\.dense", "mlp.expand"), (r"output\.dense", "mlp.output"),
    (r"output\.LayerNorm", "mlp_norm"), (r"^pooler\.dense", "pooler"),
]  # fmt: skip


@dataclass(frozen=True)
class BertConfig(Config):
    """The options of `Bert`, named as in `transformers`. The defaults are those of BERT-base.

    `labels` names the classes of a `BertClassifier`.
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    labels: tuple[str, ...] = ("LABEL_0", "LABEL_1")

    _fixed = {
        "model_type": "bert",
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "is_encoder_decoder": False,
        "add_cross_attention": False,
        "directionality": "bidi",
        "pooler_type": "first_token_transform",
        "pruned_heads": {},
    }
    _without_effect = (
        "tie_word_embeddings", "pooler_fc_size", "pooler_num_attention_heads", "pooler_num_fc_layers",
        "pooler_size_per_head", "sbert_ce_default_activation_function", "sentence_transformers",
    )  # fmt: skip

    def __post_init__(self) -> None:
        self._require_sizes("vocab_size", "intermediate_size", "max_position_embeddings", "type_vocab_size")
        dropouts = "hidden_dropout_prob", "attention_probs_dropout_prob"
        self._require_transformer("num_hidden_layers", "hidden_size", "num_attention_heads", *dropouts)
        arguments.choice(self, "hidden_act", self.hidden_act, tuple(ACTIVATIONS))
        arguments.instance(self, "labels", self.labels, (tuple, list), "a tuple of names")

    @classmethod
    def _options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        options = checkpoint.json("config.json")
        return options | {"labels": labels_in(options)}


class Embeddings(nn.Cell):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        width, init = config.hidden_size, Normal(config.initializer_range)
        self.tokens = nn.Embedding(config.vocab_size, width, embedding_table=init)
        self.positions = nn.Embedding(config.max_position_embeddings, width, embedding_table=init)
        self.segments = nn.Embedding(config.type_vocab_size, width, embedding_table=init)
        self.norm = nn.LayerNorm((width,), epsilon=config.layer_norm_eps)
        self.dropout = nn.Dropout(p=config.hidden_dropout_prob)

    def construct(self, ids: Tensor, segments: Tensor | None) -> Tensor:
        x = self.tokens(ids) + self.segments(F.zeros_like(ids) if segments is None else segments)
        return self.dropout(self.norm(x + self.positions(F.arange(ids.shape[1]))))


class SelfAttention(nn.Cell):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        width, spread = config.hidden_size, config.initializer_range
        self.heads = config.num_attention_heads
        self.query, self.key, self.value = (dense(width, width, spread) for _ in range(3))
        self.dropout = nn.Dropout(p=config.attention_probs_dropout_prob)
        self.output = dense(width, width, spread)

    def construct(self, x: Tensor, hidden: Tensor | None) -> Tensor:
        query, key, value = [split_heads(part(x), self.heads) for part in (self.query, self.key, self.value)]
        return self.output(attend(query, key, value, hidden, self.dropout))


class EncoderBlock(nn.Cell):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        width, spread = config.hidden_size, config.initializer_range
        self.attention = SelfAttention(config)
        self.attention_norm = nn.LayerNorm((width,), epsilon=config.layer_norm_eps)
        self.mlp = FeedForward(width, config.intermediate_size, config.hidden_act, spread, spread)
        self.mlp_norm = nn.LayerNorm((width,), epsilon=config.layer_norm_eps)
        self.dropout = nn.Dropout(p=config.hidden_dropout_prob)

    def construct(self, x: Tensor, hidden: Tensor | None) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, hidden)))
        return self.mlp_norm(x + self.dropout(self.mlp(x)))


class Bert(Pretrained):
    """The BERT encoder. It loads any BERT checkpoint, and leaves out the head on top."""

    _config_class = BertConfig
    _naming = Naming(_RENAMED, unused=r"embeddings\.position_ids|(pooler|cls|classifier|qa_outputs)\..*")

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        self.embeddings = Embeddings(config)
        self.blocks = nn.CellList([EncoderBlock(config) for _ in range(config.num_hidden_layers)])

    def construct(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """A vector for each of `input_ids` (batch, length): (batch, length, hidden_size).

        `attention_mask` is 0 for padding. `token_type_ids` is 1 for the second text of a pair.
        """
        most = self.config.max_position_embeddings
        ids = token_ids(self, input_ids, most, attention_mask=attention_mask, token_type_ids=token_type_ids)
        hidden = None if attention_mask is None else F.equal(attention_mask, 0)[:, None, None]
        x = self.embeddings(ids, token_type_ids)
        for block in self.blocks:
            x = block(x, hidden)
        return x


class BertClassifier(Bert):
    """BERT with a head that classifies a whole text, or a pair of texts.

    `from_pretrained(name, labels=(...))` gives a new head with random weights, to be fine-tuned.
    """

    _naming = Naming(_RENAMED, unused=r"embeddings\.position_ids|cls\..*")
    _head_option = "labels"

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        width, rate = config.hidden_size, config.classifier_dropout
        self.pooler = dense(width, width, config.initializer_range)
        self.dropout = nn.Dropout(p=config.hidden_dropout_prob if rate is None else rate)
        self.classifier = dense(width, len(config.labels), config.initializer_range)

    def construct(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """The logits (batch, labels), from the arguments that `Bert` takes."""
        first = super().construct(input_ids, attention_mask, token_type_ids)[:, 0]
        return self.classifier(self.dropout(F.tanh(self.pooler(first))))
