"""Tables of vectors that are looked up by index."""

from __future__ import annotations

from typing import Any

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["Embedding"]


class Embedding(Cell):
    """The rows of `embedding_table` that integer ids name. A negative id counts from the end.

    An id outside the table raises IndexError. The row `padding_idx` starts as zeros, and is then trained like
    the others. `use_one_hot` only picks a kernel in MindSpore, and has no effect.
    """

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Any = "normal",
        dtype: DType = float32,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        self.vocab_size = arguments.integer(self, "vocab_size", vocab_size)
        self.embedding_size = arguments.integer(self, "embedding_size", embedding_size)
        self.use_one_hot = arguments.flag(self, "use_one_hot", use_one_hot)
        self.padding_idx = padding_idx
        shape = (self.vocab_size, self.embedding_size)
        self.embedding_table = parameter("embedding_table", embedding_table, shape, dtype)
        if padding_idx is not None:
            row = arguments.integer(self, "padding_idx", padding_idx, least=0)
            arguments.number(self, "padding_idx", row, 0, self.vocab_size)
            self.embedding_table[row] = 0
        self.gather = P.Gather()

    def construct(self, ids: Tensor) -> Tensor:
        return self.gather(self.embedding_table, ids, 0)

    def extend_repr(self) -> str:
        return f"vocab_size={self.vocab_size}, embedding_size={self.embedding_size}"
