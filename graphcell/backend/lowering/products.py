"""Matrix products, and the contraction that they and the convolutions come down to."""

from __future__ import annotations

import math

from graphcell.backend.loops.expressions import Buffer, Load
from graphcell.backend.loops.indices import Axis, flatten
from graphcell.backend.loops.kernels import Contraction, Stage
from graphcell.backend.lowering import formulas, packed
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula, Ints
from graphcell.backend.lowering.reductions import reduce
from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise

_TINY = 2048  # multiplications below which a plain loop is as fast as a tile, and compiles sooner
_SMALL_RESULT = 1 << 14  # too few elements to share among threads
_DEPTH_PIECE = 1024


def matmul(block: Block, a: Formula, b: Formula, transpose_a: bool, transpose_b: bool) -> Formula:
    batch = a.shape[:-2]
    left, right = (
        formulas.reshape(block.reusable(x), (math.prod(batch), *x.shape[-2:])) if x.size else x
        for x in (a, b)
    )
    rows, columns = a.shape[-1 if transpose_a else -2], b.shape[-2 if transpose_b else -1]
    if a.size == 0:
        return formulas.constant(a.dtype, (*batch, rows, columns), 0)
    left = formulas.transpose(left, (0, 2, 1)) if transpose_a else left
    right = formulas.transpose(right, (0, 2, 1)) if transpose_b else right
    return formulas.reshape(contract(block, left, right), (*batch, rows, columns))


def packed_matmul(block: Block, a: Formula, panels: Formula, columns: int) -> Formula:
    left = formulas.reshape(block.reusable(a), (1, *a.shape))
    return formulas.reshape(contract(block, left, packed.matrices(panels, columns)), (a.shape[0], columns))


def contract(block: Block, left: Formula, right: Formula, interleaved: bool = False) -> Formula:
    """[batch, rows, depth] times [batch, depth, columns]. Both are read many times over.

    `interleaved` asks for the batch to lie inside the rows in memory.
    """
    if left.dtype.kind == "complex":
        return _contract_complex(block, left, right)
    (batch, rows, depth), columns = left.shape, right.shape[2]
    wide = dtypes.accumulator(left.dtype)
    a, b = formulas.cast(left, wide), formulas.cast(right, wide)
    if min(columns, depth) == 1 or (rows == 1 and block.on_gpu) or rows * columns * depth < _TINY:
        shape = (batch, rows, depth, columns)
        terms = formulas.apply(
            elementwise.mul,
            formulas.view(a, shape, lambda at: at[:3]),
            formulas.view(b, shape, lambda at: (at[0], at[2], at[3])),
        )
        return formulas.cast(reduce(block, terms, [2], elementwise.add), left.dtype)
    pieces = _depth_pieces(depth) if batch * rows * columns <= _SMALL_RESULT else 1
    a = formulas.transpose(formulas.reshape(a, (batch, rows, pieces, depth // pieces)), (0, 2, 1, 3))
    a = formulas.reshape(a, (batch * pieces, rows, depth // pieces))
    b = formulas.reshape(b, (batch * pieces, depth // pieces, columns))
    partial = formulas.reshape(
        _launch(block, a, b, (1, 0, 2) if interleaved else (0, 1, 2)), (batch, pieces, rows, columns)
    )
    return formulas.cast(reduce(block, partial, [1], elementwise.add), left.dtype)


def _depth_pieces(depth: int) -> int:
    """Into how many equal parts to cut a long sum, so that threads can share it."""
    most = min(depth // _DEPTH_PIECE, 64)
    return next((count for count in range(most, 1, -1) if depth % count == 0 and most >= 4), 1)


def _launch(block: Block, left: Formula, right: Formula, order: Ints) -> Formula:
    shape = (*left.shape[:2], right.shape[2])
    batch, row, column, depth = axes = [Axis(*pair) for pair in zip("bijk", (*shape, left.shape[2]))]
    b, i, j, k = (axis.position for axis in axes)
    factor = left[b, i, k]
    if not isinstance(factor, Load):
        factor = block.store(left)[b, i, k]
        assert isinstance(factor, Load)
    product = Load(Buffer(left.dtype, math.prod(shape)), flatten((b, i, j), shape))
    result = formulas.allocated(left.dtype, shape, order, skewed=0 if order[0] else None)
    epilogue = Stage((formulas.assignment(result[b, i, j], product),))
    block.add_contraction(Contraction(batch, row, column, depth, factor, right[b, k, j], product, epilogue))
    return result


def _contract_complex(block: Block, left: Formula, right: Formula) -> Formula:
    real = dtypes.real_part(left.dtype)
    (a, b), (c, d) = (
        [block.store(formulas.apply(part, x, result=real)) for part in (elementwise.real, elementwise.imag)]
        for x in (left, right)
    )
    re = formulas.apply(elementwise.sub, contract(block, a, c), contract(block, b, d))
    im = formulas.apply(elementwise.add, contract(block, a, d), contract(block, b, c))
    return formulas.apply(elementwise.complex_, re, im, result=left.dtype)
