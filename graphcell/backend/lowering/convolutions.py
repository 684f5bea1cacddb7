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


def _is_thin(kernel: Shape, groups: int) -> bool:
    """Whether a group has too few channels for a tile, as in a depthwise convolution."""
    outputs, inputs = kernel[0] // groups, kernel[1]
    return outputs == 1 or (groups > 1 and outputs * inputs <= 2)


def _layout(block: Block, batch: int, kernel: Shape, groups: int) -> tuple[Ints, int]:
    """The order of an image's axes in memory, and the batch size to pad it to."""
    padded = -(-batch // block.lanes) * block.lanes
    few_channels = max(kernel[0] // groups, kernel[1]) < 2 * block.lanes and not _is_thin(kernel, groups)
    return (_BATCH_LAST, padded) if few_channels and 3 * batch >= 2 * padded else (_CHANNELS_LAST, batch)


def _laid_out(block: Block, x: Formula, corner: Ints, shape: Ints, order: Ints) -> Formula:
    wide = formulas.cast(x, dtypes.accumulator(x.dtype))
    return block.store(formulas.pad(wide, (0, 0, *corner), (1, 1, 1, 1), shape, 0), order)


def _cropped(x: Formula, corner: Ints, shape: Ints) -> Formula:
    return formulas.slice_(x, (0, 0, *corner), shape, (1, 1, 1, 1))


def _patches(
    block: Block, x: Formula, taps: Ints, geometry: ConvGeometry, order: Ints, batch: int
) -> Formula:
    (top, bottom), (left, right) = geometry.padding
    channels, size = x.shape[1], (top + x.shape[2] + bottom, left + x.shape[3] + right)
    # Pixels that lie a large power of two apart would compete for the same cache lines.
    spare = block.lanes if order == _CHANNELS_LAST and channels % 128 == 0 and math.prod(taps) > 1 else 0
    padded = _laid_out(block, x, (top, left), (batch, channels + spare, *size), order)
    image = _grouped(_cropped(padded, (0, 0), (batch, channels, *size)), 1, geometry.groups)
    return formulas.windows(image, taps, geometry.strides, geometry.dilations)


def conv(block: Block, x: Formula, w: Formula, geometry: ConvGeometry) -> Formula:
    shape, groups = (x.shape[0], w.shape[0], *geometry.output_size(x.shape, w.shape)), geometry.groups
    if x.size == 0 or w.size == 0:
        return formulas.constant(x.dtype, shape, 0)
    w = block.reusable(formulas.cast(w, dtypes.accumulator(w.dtype)))
    if winograd.pays_off(x.dtype, x.shape, w.shape, geometry):
        return winograd.conv(block, x, w, geometry)
    order, batch = _layout(block, x.shape[0], w.shape, groups)
    patches = _patches(block, x, w.shape[2:], geometry, order, batch), _PATCHES
    if _is_thin(w.shape, groups):
        kernel = _grouped(block.store(w, (2, 3, 0, 1)), 0, groups), _KERNEL
        result = _channelwise(block, patches, kernel, "cuv", _RESULT)
    elif order == _BATCH_LAST:
        result = _product(block, (_grouped(w, 0, groups), _KERNEL), patches, "g o yxn cuv", _RESULT)
    else:
        result = _product(block, patches, (_grouped(w, 0, groups), _KERNEL), "g nyx o cuv", _RESULT)
    return formulas.cast(_cropped(formulas.reshape(result, (batch, *shape[1:])), (0, 0), shape), x.dtype)


def conv_weight_grad(block: Block, x: Formula, g: Formula, geometry: ConvGeometry, shape: Shape) -> Formula:
    if x.size == 0 or g.size == 0:
        return formulas.constant(x.dtype, shape, 0)
    if winograd.pays_off(x.dtype, x.shape, shape, geometry):
        return winograd.conv_weight_grad(block, x, g, geometry)
    order, batch = _layout(block, x.shape[0], shape, geometry.groups)
    patches = _patches(block, x, shape[2:], geometry, order, batch), _PATCHES
    errors = _grouped(_laid_out(block, g, (0, 0), (batch, *g.shape[1:]), order), 1, geometry.groups), _RESULT
    if _is_thin(shape, geometry.groups):
        result = _channelwise(block, patches, errors, "nyx", _KERNEL)
    elif order == _BATCH_LAST:
        result = _product(block, errors, patches, "g o cuv yxn", _KERNEL)
    elif shape[1] % block.lanes:
        result = _product(block, patches, errors, "g uvc o nyx", _KERNEL)
    else:
        # Something must be gathered: the patches, or the result when an optimizer comes to read it.
        taps = "cuv" if g.size // shape[0] < 12 * shape[0] else "uvc"
        result = _product(block, errors, patches, f"g o {taps} nyx", _KERNEL)
    return formulas.cast(formulas.reshape(result, shape), x.dtype)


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
    if _is_thin((shape[1], w.shape[1]), geometry.groups):
        patches = _channelwise(block, errors, kernel, "o", _PATCHES)
    else:
        patches = _product(block, errors, kernel, "g nyx uvc o", _PATCHES)
    (top, bottom), (left, right) = geometry.padding
    padded = (*shape[:2], top + shape[2] + bottom, left + shape[3] + right)
    patches = formulas.reshape(patches, (*shape[:2], *patches.shape[3:]))
    image = overlap_add(block, patches, padded, geometry.strides, geometry.dilations)
    return formulas.cast(_cropped(image, (top, left), shape), g.dtype)
