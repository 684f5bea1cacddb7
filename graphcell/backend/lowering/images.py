"""How convolutions keep their images in memory. Elementwise operations and pooling then keep that layout.

The axis that will fill the vectors lies innermost. With the batch there, the weights are read where they lie,
and a batch norm's statistics are sums along rows. Otherwise it is the channels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from graphcell.backend.loops.expressions import Constant
from graphcell.backend.loops.indices import ZERO, unflatten
from graphcell.backend.loops.kernels import Loops, Stage
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula, Ints
from graphcell.backend.lowering.fusion import inner_axis, outer_axis
from graphcell.backend.schedule import Launch
from graphcell.integers import round_up
from graphcell.ir import dtypes
from graphcell.ir.primitives.contractions import ConvGeometry
from graphcell.ir.types import Shape

CHANNELS_LAST, BATCH_LAST = (0, 2, 3, 1), (1, 2, 3, 0)
# Elements of one channel. A batch-last convolution reads from all the planes at once.
_LARGEST_PLANE = 1 << 13
_MOST_BORDER_LINES = 16


class Layout(NamedTuple):
    order: tuple[int, ...]
    batch: int  # padded to whole vectors if it lies innermost


def is_thin(kernel: Shape, groups: int) -> bool:
    """Whether a group has too few channels for a tile, as in a depthwise convolution."""
    outputs, inputs = kernel[0] // groups, kernel[1]
    return outputs == 1 or (groups > 1 and outputs * inputs <= 2)


def choose_layout(image: Shape, kernel: Shape, geometry: ConvGeometry, lanes: int) -> Layout:
    batch, padded = image[0], round_up(image[0], lanes)
    few_channels = max(kernel[0] // geometry.groups, kernel[1]) < 32
    if few_channels and not is_thin(kernel, geometry.groups):
        batch_last = 3 * batch >= 2 * padded
    else:
        plane = batch * math.prod(geometry.output_size(image, kernel))
        batch_last = batch == padded and plane <= _LARGEST_PLANE
    return Layout(BATCH_LAST, padded) if batch_last else Layout(CHANNELS_LAST, batch)


def cropped(x: Formula, corner: Ints, shape: Ints) -> Formula:
    return formulas.slice_(x, (0, 0, *corner), shape, (1, 1, 1, 1))


def laid_out(block: Block, x: Formula, corner: Ints, size: Ints, layout: Layout, spare: int = 0) -> Formula:
    """`x` stored at `corner` in an image of `size` that is otherwise zero, with `spare` unused channels."""
    x = formulas.cast(x, dtypes.accumulator(x.dtype))
    shape = (layout.batch, x.shape[1], *size)
    if shape == x.shape and not any(corner) and formulas.is_stored_in(x, layout.order):
        return x
    margins = [
        margin for start, old, new in zip(corner, x.shape[2:], size) for margin in (start, new - old - start)
    ]

    def padded() -> Formula:
        if layout.batch > x.shape[0] or min(margins) < 0 or not 0 < sum(margins) <= _MOST_BORDER_LINES:
            return block.store(formulas.pad(x, (0, 0, *corner), (1, 1, 1, 1), shape, 0), layout.order)
        roomy = formulas.allocated(x.dtype, (layout.batch, x.shape[1] + spare, *size), layout.order)
        image = cropped(roomy, (0, 0), shape)
        # The inside is a map over `x`, so the kernel that computes `x` can write it there.
        block.store_into(cropped(image, corner, x.shape), x, layout.order)
        _clear_border(block, image, margins, layout.order)
        return image

    return block.once((block.original(x), *margins, layout), padded)


def _clear_border(block: Block, image: Formula, margins: Ints, order: Ints) -> None:
    (batch, channels, height, width), (top, bottom, left, right) = image.shape, margins
    extents = (batch, channels, 1, max(height, width))
    outer = outer_axis(math.prod(extents))
    position = unflatten(outer.position, tuple(extents[axis] for axis in order))
    n, c, _, along = (position[axis] for axis in formulas.inverse(order))
    pixels = [(ZERO + row, along % width) for row in (*range(top), *range(height - bottom, height))]
    pixels += [(along % height, ZERO + column) for column in (*range(left), *range(width - right, width))]
    stores = [formulas.assignment(image[n, c, y, x], Constant(image.dtype, 0)) for y, x in pixels]
    block.add_step(Launch(Loops(outer, inner_axis(1), (Stage(tuple(stores)),)), block.site))
