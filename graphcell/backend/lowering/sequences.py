"""One iteration's part of a sequence, read and written where it lies."""

from __future__ import annotations

from graphcell.backend.loops.indices import Index, Lookup
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula
from graphcell.backend.lowering.fusion import Map


def take(block: Block, sequence: Formula, position: Formula) -> Formula:
    length, *shape = sequence.shape
    first = Index({Lookup(position[()], length): 1})
    return formulas.view(sequence, shape, lambda at: (first, *at))


def put(block: Block, sequence: Formula, x: Formula, position: Formula) -> Formula:
    """Nothing else reads the sequence, so it changes in place, in the kernel that makes `x`."""
    whole = formulas.stored(block.keep(block.buffer_of(sequence)), sequence.shape)
    place = take(block, whole, position)
    block.add_loop(Map(x.size, lambda at: formulas.assignment(place.flat(at), x.flat(at))))
    return whole
