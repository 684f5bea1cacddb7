"""Convolution and its gradients as contractions over a view of the image's windows. No window is copied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from graphcell.backend.lowering import formulas, packed, winograd
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula, Ints
from graphcell.backend.lowering.images import (
    BATCH_LAST,
    CHANNELS_LAST,
    Layout,
    choose_layout,
    cropped,
    is_thin,
    laid_out,
)
from graphcell.backend.lowering.products import contract
from graphcell.backend.lowering.reductions import overlap_add, reduce
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.primitives import elementwise
from graphcell.ir.primitives.contractions import ConvGeometry
from graphcell.ir.types import Shape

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


def _patches(block: Block, x: Formula, taps: Ints, geometry: ConvGeometry, layout: Layout) -> Formula:
    (top, bottom), (left, right) = geometry.padding
    size = (top + x.shape[2] + bottom, left + x.shape[3] + right)
    # Pixels that lie a large power of two apart would compete for the same cache lines.
    spare = block.lanes if layout.order == CHANNELS_LAST and x.shape[1] % 128 == 0 else 0
    image = _grouped(laid_out(block, x, (top, left), size, layout, spare), 1, geometry.groups)
    return formulas.windows(image, taps, geometry.strides, geometry.dilations)


def _useful_taps(image: Shape, kernel: Shape, geometry: ConvGeometry) -> tuple[Ints, Shape, ConvGeometry]:
    """The corner and shape of the part of a kernel that ever meets a tiny image, and how that part slides."""
    corner, taps, padding = [], [], []
    for axis, outputs in enumerate(geometry.output_size(image, kernel)):
        (before, after), gap, whole = geometry.padding[axis], geometry.dilations[axis], kernel[2 + axis]
        travel = (outputs - 1) * geometry.strides[axis]
        useful = [tap for tap in range(whole) if -travel <= tap * gap - before < image[2 + axis]] or [0]
        corner.append(useful[0])
        taps.append(len(useful))
        padding.append((before - useful[0] * gap, after - (whole - 1 - useful[-1]) * gap))
    return corner, (*kernel[:2], *taps), replace(geometry, padding=(padding[0], padding[1]))


def _trimmed(block: Block, image: Shape, w: Formula, geometry: ConvGeometry) -> tuple[Formula, ConvGeometry]:
    corner, shape, geometry = _useful_taps(image, w.shape, geometry)
    if shape == w.shape:
        return block.reusable(formulas.cast(w, dtypes.accumulator(w.dtype))), geometry
    wide = formulas.cast(cropped(w, corner, shape), dtypes.accumulator(w.dtype))
    return block.once((w, *corner, shape), lambda: block.store(wide)), geometry


def _as_image(result: Formula, shape: Shape, dtype: DType) -> Formula:
    return formulas.cast(
        cropped(formulas.reshape(result, (result.shape[0], *shape[1:])), (0, 0), shape), dtype
    )


def conv(block: Block, x: Formula, w: Formula, geometry: ConvGeometry) -> Formula:
    shape, groups = (x.shape[0], w.shape[0], *geometry.output_size(x.shape, w.shape)), geometry.groups
    if x.size == 0 or w.size == 0:
        return formulas.constant(x.dtype, shape, 0)
    w, geometry = _trimmed(block, x.shape, w, geometry)
    layout = choose_layout(x.shape, w.shape, geometry, block.lanes)
    if winograd.pays_off(x.dtype, x.shape, w.shape, geometry):
        return winograd.conv(block, x, winograd.transformed_kernels(block, w, layout), geometry, layout)
    patches = _patches(block, x, w.shape[2:], geometry, layout), _PATCHES
    if is_thin(w.shape, groups):
        kernel = _grouped(block.store(w, (2, 3, 0, 1)), 0, groups), _KERNEL
        result = _channelwise(block, patches, kernel, "cuv", _RESULT)
    elif layout.order == BATCH_LAST:
        result = _product(block, (_grouped(w, 0, groups), _KERNEL), patches, "g o yxn cuv", _RESULT)
    else:
        result = _product(block, patches, (_grouped(w, 0, groups), _KERNEL), "g nyx o cuv", _RESULT)
    return _as_image(result, shape, x.dtype)


def takes_packed_kernels(image: Shape, kernel: Shape, geometry: ConvGeometry, lanes: int) -> bool:
    """Whether `conv` would have to pack all of its kernels."""
    is_whole = geometry.groups == 1 and _useful_taps(image, kernel, geometry)[1] == kernel
    channels_last = choose_layout(image, kernel, geometry, lanes).order == CHANNELS_LAST
    return is_whole and channels_last and kernel[0] >= packed.PANEL


def packed_conv(block: Block, x: Formula, panels: Formula, shape: Shape, geometry: ConvGeometry) -> Formula:
    matrices, layout = packed.matrices(panels, shape[0]), Layout(CHANNELS_LAST, x.shape[0])
    if matrices.shape[0] > 1:
        return winograd.conv(block, x, matrices, geometry, layout)
    patches = _patches(block, x, shape[2:], geometry, layout), _PATCHES
    kernel = formulas.reshape(matrices, (1, *shape[2:], shape[1], shape[0])), "guvco"
    result = _product(block, patches, kernel, "g nyx o uvc", _RESULT)
    return _as_image(result, (x.shape[0], shape[0], *result.shape[3:]), x.dtype)


def conv_weight_grad(block: Block, x: Formula, g: Formula, geometry: ConvGeometry, shape: Shape) -> Formula:
    if x.size == 0 or g.size == 0:
        return formulas.constant(x.dtype, shape, 0)
    corner, useful, geometry = _useful_taps(x.shape, shape, geometry)
    if useful != shape:
        part = conv_weight_grad(block, x, g, geometry, useful)
        return formulas.pad(part, (0, 0, *corner), (1, 1, 1, 1), shape, 0)
    layout = choose_layout(x.shape, shape, geometry, block.lanes)
    if winograd.pays_off(x.dtype, x.shape, shape, geometry):
        return winograd.conv_weight_grad(block, x, g, geometry, layout)
    patches = _patches(block, x, shape[2:], geometry, layout), _PATCHES
    errors = _errors(block, g, geometry, layout)
    if is_thin(shape, geometry.groups):
        result = _channelwise(block, patches, errors, "nyx", _KERNEL)
    elif layout.order == BATCH_LAST:
        result = _product(block, errors, patches, "g o cuv yxn", _KERNEL)
    elif shape[1] % block.lanes:
        result = _product(block, patches, errors, "g uvc o nyx", _KERNEL)
    else:
        # Something must be gathered: the patches, or the result when an optimizer comes to read it.
        taps = "cuv" if g.size // shape[0] < 12 * shape[0] else "uvc"
        result = _product(block, errors, patches, f"g o {taps} nyx", _KERNEL)
    return formulas.cast(formulas.reshape(result, shape), x.dtype)


def _errors(block: Block, g: Formula, geometry: ConvGeometry, layout: Layout) -> tuple[Formula, str]:
    return _grouped(laid_out(block, g, (0, 0), g.shape[2:], layout), 1, geometry.groups), _RESULT


def conv_input_grad(block: Block, g: Formula, w: Formula, geometry: ConvGeometry, shape: Shape) -> Formula:
    if g.size == 0 or w.size == 0:
        return formulas.constant(g.dtype, shape, 0)
    w, geometry = _trimmed(block, shape, w, geometry)
    layout = choose_layout(shape, w.shape, geometry, block.lanes)
    # With many channels to sum over, adding up the windows costs less than reading the kernels across.
    is_deep = layout.order == BATCH_LAST and w.shape[0] // geometry.groups >= 128
    if geometry.strides != (1, 1) or (is_deep and not winograd.pays_off(g.dtype, shape, w.shape, geometry)):
        return _overlapped_input_grad(block, g, w, geometry, shape, layout)
    # With a stride of one it is a convolution by the mirrored kernel.
    mirrored = formulas.reverse(formulas.transpose(_grouped(w, 0, geometry.groups), (0, 2, 1, 3, 4)), (3, 4))
    reaches = [gap * (taps - 1) for gap, taps in zip(geometry.dilations, w.shape[2:])]
    rows, columns = ((reach - a, reach - b) for reach, (a, b) in zip(reaches, geometry.padding))
    kernel = formulas.reshape(mirrored, (shape[1], w.shape[0] // geometry.groups, *w.shape[2:]))
    return conv(block, g, kernel, replace(geometry, padding=(rows, columns)))


def _overlapped_input_grad(
    block: Block, g: Formula, w: Formula, geometry: ConvGeometry, shape: Shape, layout: Layout
) -> Formula:
    """The gradient of each window, added up where windows overlap."""
    errors = _errors(block, g, geometry, layout)
    order = (0, 1, 2, 3) if layout.order == BATCH_LAST else (0, 2, 3, 1)
    kernel = _grouped(block.store(w, order), 0, geometry.groups), _KERNEL
    if is_thin((shape[1], w.shape[0] // geometry.groups), geometry.groups):
        patches = _channelwise(block, errors, kernel, "o", _PATCHES)
    elif layout.order == BATCH_LAST:
        patches = _product(block, kernel, errors, "g cuv yxn o", _PATCHES)
    else:
        patches = _product(block, errors, kernel, "g nyx uvc o", _PATCHES)
    (top, bottom), (left, right) = geometry.padding
    padded = (layout.batch, shape[1], top + shape[2] + bottom, left + shape[3] + right)
    patches = formulas.reshape(patches, (*padded[:2], *patches.shape[3:]))
    image = overlap_add(block, patches, padded, geometry.strides, geometry.dilations)
    whole = formulas.pad(image, (0, 0, -top, -left), (1, 1, 1, 1), shape, 0)
    return formulas.cast(whole, g.dtype)
