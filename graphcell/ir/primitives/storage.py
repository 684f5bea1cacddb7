"""Primitives that say when and where a value is kept in memory."""

from __future__ import annotations

from graphcell.ir.factors import aligned, split_shape
from graphcell.ir.primitive import Primitive, partials
from graphcell.ir.primitives.elementwise import copy
from graphcell.ir.primitives.indexing import gather, scatter
from graphcell.ir.primitives.sources import zeros

# Its operand. What is computed from it is never merged with earlier work, nor moved before this node.
barrier = Primitive(
    "barrier",
    lambda x: x,
    gradient=partials(lambda g, out, x: g),
    decompose=copy,
    factors=lambda x: aligned(split_shape(x), 1, linear=True),
)

# A sequence holds a value for each step of a loop, along its first axis. It starts `unset`, and until every
# step has been `put` it has no other use. Positions are in range.
unset = Primitive("unset", lambda type: type, decompose=zeros)
put = Primitive(
    "put",
    lambda sequence, x, position: sequence,
    decompose=lambda sequence, x, position: scatter(sequence, x, position, axis=0),
)
take = Primitive(
    "take",
    lambda sequence, position: sequence.with_shape(sequence.shape[1:]),
    decompose=lambda sequence, position: gather(sequence, position, axis=0),
)
