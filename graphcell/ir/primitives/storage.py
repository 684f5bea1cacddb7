"""Primitives that say when and how a value is kept in memory. A consumer may use their decompositions."""

from __future__ import annotations

from graphcell.ir.factors import aligned, split_shape
from graphcell.ir.primitive import Primitive, partials
from graphcell.ir.primitives.elementwise import copy
from graphcell.ir.primitives.sources import zeros


def _identity(name: str) -> Primitive:
    return Primitive(
        name,
        lambda x: x,
        gradient=partials(lambda g, out, x: g),
        decompose=copy,
        factors=lambda x: aligned(split_shape(x), 1, linear=True),
    )


# Its operand. What is computed from it is never merged with earlier work, nor moved before this node.
barrier = _identity("barrier")
# Its operand, which lies in memory in row-major order.
stored = _identity("stored")
# A tensor whose elements will be overwritten before they are read.
unset = Primitive("unset", lambda type: type, decompose=zeros)
