"""How each primitive without regions or effects is lowered: (block, *operands, **params) -> formula.

A rule is never asked for an empty result. Elementwise primitives need no entry.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphcell.backend.loops.expressions import Constant
from graphcell.backend.loops.indices import Axis
from graphcell.backend.lowering import convolutions, formulas, indexing, products, reductions, sequences
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula, Ints
from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise


def _view(function: Callable[..., Formula]) -> Callable[..., Formula]:
    return lambda block, x, **params: function(x, **params)


def _broadcast(block: Block, x: Formula, shape: Ints) -> Formula:
    return formulas.broadcast(block.reusable(x) if math.prod(shape) > x.size else x, shape)


def _windows(block: Block, x: Formula, window: Ints, strides: Ints) -> Formula:
    overlapping = any(size > stride for size, stride in zip(window, strides))
    return formulas.windows(block.reusable(x) if overlapping and x.cost > 1 else x, window, strides)


def _pad(block: Block, x: Formula, starts: Ints, steps: Ints, shape: Ints, value: Any) -> Formula:
    mostly_filler = x.size and math.prod(shape) >= 2 * x.size  # the operand is computed for the filler too
    with np.errstate(all="ignore"):
        filler = np.full((), value, x.dtype.numpy).item()  # as the dtype holds it
    return formulas.pad(block.reusable(x) if mostly_filler else x, starts, steps, shape, filler)


def _pow(block: Block, x: Formula, y: Formula) -> Formula:
    exponent = y.flat(Axis("i", y.size).position)
    if isinstance(exponent, Constant) and exponent.value in (2, 3, 4) and x.dtype.kind != "complex":
        base = formulas.cast(x, dtypes.accumulator(x.dtype))
        square = formulas.apply(elementwise.mul, base, base)
        factors = {3: (square, base), 4: (square, square)}.get(int(exponent.value))
        return formulas.cast(formulas.apply(elementwise.mul, *factors) if factors else square, x.dtype)
    return formulas.apply(elementwise.pow_, x, y)


def _is_empty(block: Block, stack: Formula) -> Formula:
    return formulas.apply(elementwise.eq, stack, formulas.constant(stack.dtype, (), 0), result=dtypes.bool_)


RULES: dict[str, Callable[..., Formula]] = {
    "full": lambda block, value, type: formulas.constant(type.dtype, type.shape, value),
    "iota": lambda block, type, axis: formulas.iota(type.dtype, type.shape, axis),
    "copy": lambda block, x: x,
    "stop_gradient": lambda block, x: x,
    "transfer": lambda block, x, place: x,
    "barrier": Block.postponed,
    "stored": lambda block, x: formulas.stored(block.buffer_of(x), x.shape),
    "take": sequences.take,
    "put": sequences.put,
    "unset": lambda block, type: formulas.allocated(type.dtype, type.shape),
    "pow": _pow,
    "reshape": _view(formulas.reshape),
    "transpose": _view(formulas.transpose),
    "reverse": _view(formulas.reverse),
    "slice": _view(formulas.slice_),
    "broadcast": _broadcast,
    "windows": _windows,
    "pad": _pad,
    "concat": indexing.concat,
    "gather": indexing.gather,
    "scatter": indexing.scatter,
    "scatter_add": partial(indexing.scatter, reducer=elementwise.add),
    "reduce_sum": partial(reductions.reduce, reducer=elementwise.add),
    "reduce_prod": partial(reductions.reduce, reducer=elementwise.mul),
    "reduce_max": partial(reductions.reduce, reducer=elementwise.maximum),
    "reduce_min": partial(reductions.reduce, reducer=elementwise.minimum),
    "argmax": partial(reductions.arg_reduce, reducer=elementwise.maximum),
    "argmin": partial(reductions.arg_reduce, reducer=elementwise.minimum),
    "cumsum": reductions.cumsum,
    "overlap_add": reductions.overlap_add,
    "matmul": products.matmul,
    "packed_matmul": products.packed_matmul,
    "conv": convolutions.conv,
    "packed_conv": convolutions.packed_conv,
    "conv_input_grad": convolutions.conv_input_grad,
    "conv_weight_grad": convolutions.conv_weight_grad,
    "is_empty": _is_empty,
}
