"""One vector for a whole text, as `sentence-transformers` defines it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from graphcell import nn
from graphcell.ir.values import NDArray
from graphcell.models.bert import Bert, BertClassifier
from graphcell.models.checkpoints import Checkpoint, Location
from graphcell.models.pretrained import not_training, padded_length
from graphcell.nn import arguments
from graphcell.tensor import functional as F
from graphcell.tensor.tensor import Tensor

_POOLING = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class SentenceEncoder(nn.Cell):
    """Pools BERT's vectors into one: their "mean", or the first token's ("cls").

    With `normalize` it has length 1, so a dot product is a cosine. `encode` needs a `tokenizer`, and cuts
    texts at `max_length` tokens, by default all that `bert` has positions for.
    """

    def __init__(
        self,
        bert: Bert,
        pooling: str = "mean",
        normalize: bool = True,
        tokenizer: Any = None,
        max_length: int | None = None,
    ) -> None:
        super().__init__()
        self.bert = arguments.instance(self, "bert", bert, Bert, "a Bert")
        if isinstance(bert, BertClassifier):
            raise TypeError("SentenceEncoder needs a Bert that gives vectors, not a BertClassifier.")
        self.pooling = arguments.choice(self, "pooling", pooling, ("mean", "cls"))
        self.normalize = arguments.flag(self, "normalize", normalize)
        most = bert.config.max_position_embeddings
        self.max_length = most if max_length is None else arguments.integer(self, "max_length", max_length)
        arguments.number(self, "max_length", self.max_length, 2, most, "[]")
        self.tokenizer = tokenizer

    @classmethod
    def from_pretrained(
        cls, name_or_folder: Location, *, revision: str | None = None, **changes: Any
    ) -> Self:
        """A `sentence-transformers` model over BERT, with its tokenizer. `changes` go to the `BertConfig`."""
        checkpoint = Checkpoint(name_or_folder, revision)
        modules = [
            module if isinstance(module, dict) else {} for module in checkpoint.json("modules.json", list)
        ]
        kinds = [str(module.get("type")).rpartition(".")[2] for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or kinds[2:] not in ([], ["Normalize"]):
            raise NotImplementedError(
                f"{checkpoint.name} is made of {kinds}. "
                "Only Transformer, Pooling and Normalize are implemented."
            )
        pooling = checkpoint.json(f"{modules[1].get('path')}/config.json")
        modes = [name for name, is_on in pooling.items() if name.startswith("pooling_mode") and is_on]
        modes = [pooling[name] if name == "pooling_mode" else _POOLING.get(name, name) for name in modes]
        if modes not in (["mean"], ["cls"]):
            raise NotImplementedError(
                f"{checkpoint.name} pools by {modes}. Only mean and cls are implemented."
            )
        file = "sentence_bert_config.json"
        text = checkpoint.json(file) if checkpoint.find(file) else {}
        if text.get("do_lower_case"):
            raise NotImplementedError(f"{checkpoint.name} has do_lower_case=True, which is not implemented.")
        bert = Bert._read(checkpoint, changes)
        return cls(bert, modes[0], "Normalize" in kinds, checkpoint.tokenizer(), text.get("max_seq_length"))

    def construct(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """The embeddings (batch, hidden_size) of `input_ids` (batch, length). The mask is 0 for padding."""
        vectors = self.bert(input_ids, attention_mask)
        if self.pooling == "cls":
            pooled = vectors[:, 0]
        elif attention_mask is None:
            pooled = vectors.mean(1)
        else:
            weights = F.not_equal(attention_mask, 0).astype(vectors.dtype)[:, :, None]
            pooled = (vectors * weights).sum(1) / F.maximum(weights.sum(1), 1)
        if not self.normalize:
            return pooled
        return pooled / F.sqrt(F.maximum((pooled * pooled).sum(1, keepdims=True), 1e-24))

    def encode(self, texts: str | Iterable[str], batch_size: int = 32) -> NDArray:
        """The embedding of each text, or one embedding for one str. Dropout is off meanwhile."""
        if isinstance(texts, str):
            return self.encode([texts], batch_size)[0]
        batch_size = arguments.integer(self, "batch_size", batch_size)
        rows = self._tokenized([arguments.instance(self, "texts", text, str, "strings") for text in texts])
        embeddings = np.empty((len(rows), self.bert.config.hidden_size), np.float32)
        by_length = sorted(range(len(rows)), key=lambda row: -len(rows[row]))
        size = min(padded_length(len(rows), least=1), batch_size)
        for start in range(0, len(rows), size):
            batch = by_length[start : start + size]
            width = min(padded_length(len(rows[batch[0]])), self.max_length)
            ids, mask = np.zeros((2, size, width), np.int64)
            for line, row in enumerate(batch):
                ids[line, : len(rows[row])], mask[line, : len(rows[row])] = rows[row], 1
            with not_training(self):
                embeddings[batch] = self(Tensor(ids), Tensor(mask)).to("cpu").asnumpy()[: len(batch)]
        return embeddings

    def _tokenized(self, texts: list[str]) -> list[list[int]]:
        if self.tokenizer is None:
            raise ValueError("This SentenceEncoder was made without a tokenizer, so it takes only token ids.")
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.max_length)
        return [encoding.ids for encoding in self.tokenizer.encode_batch(texts)]

    def extend_repr(self) -> str:
        return f"pooling={self.pooling}, normalize={self.normalize}"
