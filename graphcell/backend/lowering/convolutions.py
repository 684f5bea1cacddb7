"""Convolution and its gradients as contractions over a view of the image's windows. No window is copied.

Images are stored with the axis that will fill the vectors innermost: the channels, or the batch when there
are too few channels. Elementwise operations and pooling then keep that layout.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from graphcell.backend.lowering import formulas, winograd
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula, Ints
from graphcell.backend.lowering.products import contract
from graphcell.backend.lowering.reductions import overlap_add, reduce
from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise
from graphcell.ir.primitives.contractions import ConvGeometry
from graphcell.ir.types import Shape

_CHANNELS_LAST, _BATCH_LAST = (0, 2, 3, 1), (1, 2, 3, 0)

# Axes by letter: n batch, g group, c input channel and o output channel within a group, y and x output
# pixel, u and v kernel tap.
_PATCHES, _KERNEL, _RESULT = "ngcyxuv", "gocuv", "ngoyx"


def _product(
    block: Block, left: tuple[Formula, str], right: tuple[Formula, str], plan: str, result: str
) -> Formula:
    """An einsum. `plan` names the axes of the batch, the rows, the columns and the sum: "g o yxn cuv"."""
    sizes = {name: dim for x, names in (left, right) for name, dim in zip(names, x.shape)}
    batch, rows, columns, depth = plan.split()

    def arranged(x: Formula, names: str, groups: Sequence[str]) -> Formula:
        moved = formulas.transpose(x, [names.index(name) for name in "".join(groups)])
        return formulas.reshape(moved, [math.prod(sizes[name] for name in group) for group in groups])

    product = contract(
        block, arranged(*left, (batch, rows, depth)), arranged(*right, (batch, depth, columns))
    )
    names = batch + rows + columns
    return arranged(formulas.reshape(product, [sizes[name] for name in names]), names, result)


def _channelwise(
    block: Block, left: tuple[Formula, str], right: tuple[Formula, str], summed: str, result: str
) -> Formula:
    """An einsum as a plain reduction, for groups too small to fill a tile."""
    sizes = {name: dim for x, names in (left, right) for name, dim in zip(names, x.shape)}
    every = result + summed

    def spread(x: Formula, names: str) -> Formula:
        wide = formulas.cast(x, dtypes.accumulator(x.dtype))
        return formulas.view(wide, [sizes[n] for n in every], lambda at: [at[every.index(n)] for n in names])

    terms = formulas.apply(elementwise.mul, spread(*left), spread(*right))
    return formulas.cast(reduce(block, terms, range(len(result), len(every)), elementwise.add), left[0].dtype)


def _grouped(x: Formula, axis: int, groups: int) -> Formula:
    return formulas.reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _is_depthwise(kernel: Shape, groups: int) -> bool:
    return groups > 1 and kernel[1] * (kernel[0] // groups) <= 2


def _wants_batch_last(block: Block, batch: int, kernel: Shape, geometry: ConvGeometry) -> bool:
    channels = kernel[0] // geometry.groups, kernel[1]
    few_channels = max(channels) < 2 * block.lanes and not _is_depthwise(kernel, geometry.groups)
    return few_channels and batch % block.lanes == 0


def _patches(block: Block, x: Formula, taps: Ints, geometry: ConvGeometry, order: Ints) -> Formula:
    (top, bottom), (left, right) = geometry.padding
    batch, channels, height, width = x.shape
    # Pixels that lie a large power of two apart would compete for the same cache lines.
    spare = block.lanes if order == _CHANNELS_LAST and channels % 128 == 0 and math.prod(taps) > 1 else 0
    shape = (batch, channels + spare, top + height + bottom, left + width + right)
    padded = block.store(formulas.pad(x, (0, 0, top, left), (1, 1, 1, 1), shape, 0), order)
    image = formulas.slice_(padded, (0, 0, 0, 0), (batch, channels, *shape[2:]), (1, 1, 1, 1))
    return formulas.windows(_grouped(image, 1, geometry.groups), taps, geometry.strides, geometry.dilations)


def conv(block: Block, x: Formula, w: Formula, geometry: ConvGeometry) -> Formula:
    shape = (x.shape[0], w.shape[0], *geometry.output_size(x.shape, w.shape))
    if x.size == 0 or w.size == 0:
        return formulas.constant(x.dtype, shape, 0)
    if winograd.pays_off(x.dtype, x.shape, w.shape, geometry):
        return winograd.conv(block, x, block.reusable(w), geometry)
    dtype, x = x.dtype, formulas.cast(x, dtypes.accumulator(x.dtype))
    w = block.reusable(formulas.cast(w, x.dtype))
    batch_last = _wants_batch_last(block, x.shape[0], w.shape, geometry)
    patches = (
        _patches(block, x, w.shape[2:], geometry, _BATCH_LAST if batch_last else _CHANNELS_LAST),
        _PATCHES,
    )
    if _is_depthwise(w.shape, geometry.groups):
        kernel = _grouped(block.store(w, (1, 2, 3, 0)), 0, geometry.groups), _KERNEL
        result = _channelwise(block, patches, kernel, "cuv", _RESULT)
    elif batch_last:
        result = _product(block, (_grouped(w, 0, geometry.groups), _KERNEL), patches, "g o yxn cuv", _RESULT)
    else:
        result = _product(block, patches, (_grouped(w, 0, geometry.groups), _KERNEL), "g nyx o cuv", _RESULT)
    return formulas.cast(formulas.reshape(result, shape), dtype)


def conv_weight_grad(block: Block, x: Formula, g: Formula, geometry: ConvGeometry, shape: Shape) -> Formula:
    if x.size == 0 or g.size == 0:
        return formulas.constant(x.dtype, shape, 0)
    if winograd.pays_off(x.dtype, x.shape, shape, geometry):
        return winograd.conv_weight_grad(block, x, g, geometry)
    dtype, wide = x.dtype, dtypes.accumulator(x.dtype)
    batch_last = _wants_batch_last(block, x.shape[0], shape, geometry)
    order = _BATCH_LAST if batch_last else _CHANNELS_LAST
    patches = _patches(block, formulas.cast(x, wide), shape[2:], geometry, order), _PATCHES
    errors = _grouped(block.store(formulas.cast(g, wide), order), 1, geometry.groups), _RESULT
    if _is_depthwise(shape, geometry.groups):
        result = _channelwise(block, patches, errors, "nyx", _KERNEL)
    else:
        # Something must be gathered: the patches, or the result when an optimizer comes to read it.
        taps = "cuv" if batch_last or g.size // shape[0] < 12 * shape[0] else "uvc"
        result = _product(block, errors, patches, f"g o {taps} {'yxn' if batch_last else 'nyx'}", _KERNEL)
    return formulas.cast(formulas.reshape(result, shape), dtype)


def conv_input_grad(block: Block, g: Formula, w: Formula, geometry: ConvGeometry, shape: Shape) -> Formula:
    if g.size == 0 or w.size == 0:
        return formulas.constant(g.dtype, shape, 0)
    w = _grouped(block.reusable(w), 0, geometry.groups)
    if geometry.strides != (1, 1):
        return _strided_input_grad(block, g, w, geometry, shape)
    # With a stride of one it is a convolution by the mirrored kernel.
    mirrored = formulas.reverse(formulas.transpose(w, (0, 2, 1, 3, 4)), (3, 4))
    reaches = [gap * (taps - 1) for gap, taps in zip(geometry.dilations, w.shape[3:])]
    rows, columns = ((reach - a, reach - b) for reach, (a, b) in zip(reaches, geometry.padding))
    kernel = formulas.reshape(mirrored, (shape[1], w.shape[1], *w.shape[3:]))
    return conv(block, g, kernel, replace(geometry, padding=(rows, columns)))


def _strided_input_grad(
    block: Block, g: Formula, w: Formula, geometry: ConvGeometry, shape: Shape
) -> Formula:
    """The gradient of each window, added up where windows overlap."""
    wide = dtypes.accumulator(g.dtype)
    errors = _grouped(block.store(formulas.cast(g, wide), _CHANNELS_LAST), 1, geometry.groups), _RESULT
    kernel = block.store(formulas.cast(w, wide), (1, 3, 4, 0, 2)), _KERNEL
    if _is_depthwise((g.shape[1], w.shape[2]), geometry.groups):
        patches = _channelwise(block, errors, kernel, "o", _PATCHES)
    else:
        patches = _product(block, errors, kernel, "g nyx uvc o", _PATCHES)
    (top, bottom), (left, right) = geometry.padding
    padded = (*shape[:2], top + shape[2] + bottom, left + shape[3] + right)
    patches = formulas.reshape(patches, (*shape[:2], *patches.shape[3:]))
    image = overlap_add(block, patches, padded, geometry.strides, geometry.dilations)
    return formulas.cast(formulas.slice_(image, (0, 0, top, left), shape, (1, 1, 1, 1)), g.dtype)
