"""Large 3 x 3 float32 convolutions by Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications.

The image is cut into 6 x 6 tiles. Each tile and each kernel is transformed so that their convolution becomes
an elementwise product, which over all channels is 36 matrix products. The weight gradient is the transpose of
the same steps. Kernels that are kept between calls may use 4 x 4 tiles instead, in the same way.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphcell.backend.loops.expressions import Apply, Constant, Expr
from graphcell.backend.loops.indices import ZERO, unflatten
from graphcell.backend.loops.kernels import Loops, Stage
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula, Ints
from graphcell.backend.lowering.fusion import inner_axis, outer_axis
from graphcell.backend.lowering.images import CHANNELS_LAST, Layout, cropped, laid_out
from graphcell.backend.lowering.products import contract
from graphcell.backend.schedule import Launch
from graphcell.integers import ceil_div
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.primitives import elementwise
from graphcell.ir.primitives.contractions import ConvGeometry
from graphcell.ir.types import Shape
from graphcell.ir.values import NDArray

_TAPS = 3
_SIDE = 6  # of a tile, unless its kernels are prepared
# For each side: polynomials are evaluated here and at infinity. The five lose fewer digits than 0, ±1 and ±2.
_POINTS = {6: (0, 0.625, -0.625, 1.5, -1.5), 4: (0, 1, -1)}


@functools.cache
def _matrices(side: int) -> tuple[NDArray, NDArray, NDArray]:
    """For tiles, kernels and results, such that y = results.T @ ((tiles @ x) * (kernels @ w))."""
    polynomial, points = np.polynomial.polynomial, _POINTS[side]
    basis = [polynomial.polyfromroots([q for q in points if q != p]) for p in points]
    tiles = np.array([*[[*row, 0] for row in basis], polynomial.polyfromroots(points)])
    scales = np.array([*[polynomial.polyval(p, row) for p, row in zip(points, basis)], 1])
    kernels, results = (np.vstack([np.vander(points, n, True), np.eye(n)[-1]]) for n in (_TAPS, _step(side)))
    return tiles, kernels / scales[:, None], results


def _step(side: int) -> int:
    """From one tile to the next, which is also the side of its results."""
    return side - _TAPS + 1


def _tile_counts(size: Ints, side: int) -> list[int]:
    return [ceil_div(dim, _step(side)) for dim in size]


def _time(image: Shape, kernel: Shape, geometry: ConvGeometry, side: int, is_prepared: bool) -> float:
    """As a part of the direct convolution's. Moving an element is counted as so many products."""
    size, (outputs, inputs) = geometry.output_size(image, kernel), kernel[:2]
    tiles = image[0] * math.prod(_tile_counts(size, side))
    # Prepared kernels only have to be read, and that overlaps with the products.
    per_weight = max(tiles, 16) + 3 if is_prepared else tiles + 100
    products = side**2 * (per_weight * inputs * outputs + 50 * tiles * (inputs + outputs))
    return products / (image[0] * math.prod(size) * math.prod(kernel))


def _applies(dtype: DType, image: Shape, kernel: Shape, geometry: ConvGeometry) -> bool:
    plain = (geometry.strides, geometry.dilations, geometry.groups) == ((1, 1), (1, 1), 1)
    is_large = image[0] * math.prod(geometry.output_size(image, kernel)) * math.prod(kernel) >= 1 << 26
    return plain and is_large and dtype is dtypes.float32 and kernel[2:] == (_TAPS, _TAPS)


def pays_off(dtype: DType, image: Shape, kernel: Shape, geometry: ConvGeometry) -> bool:
    """Whether the products saved outweigh writing and reading the transformed arrays."""
    return _applies(dtype, image, kernel, geometry) and _time(image, kernel, geometry, _SIDE, False) < 0.85


def prepared_side(dtype: DType, image: Shape, kernel: Shape, geometry: ConvGeometry) -> int | None:
    """Of the best tiles, if any, for kernels transformed beforehand. Small ones have fewer points to read."""
    if not _applies(dtype, image, kernel, geometry):
        return None
    time, side = min((_time(image, kernel, geometry, side, True), side) for side in _POINTS)
    return side if time < 0.85 else None


def _weighted_sum(weights: Sequence[float], terms: Sequence[Expr]) -> Expr:
    """Even and odd terms are summed apart, so that the rows for the points p and -p share that work."""
    dtype, pairs = terms[0].dtype, list(zip(weights, terms))
    even, odd = ([(weight, term) for weight, term in pairs[parity::2] if weight] for parity in (0, 1))

    def total(half: Sequence[tuple[float, Expr]], sign: float) -> Expr:
        scaled = [
            term if weight == sign else Apply(dtype, elementwise.mul, (term, Constant(dtype, weight * sign)))
            for weight, term in half
        ]
        return functools.reduce(lambda a, b: Apply(dtype, elementwise.add, (a, b)), scaled)

    if not (even and odd):
        return total(even or odd, 1)
    sign = math.copysign(1, odd[0][0])
    return Apply(dtype, elementwise.add if sign > 0 else elementwise.sub, (total(even, 1), total(odd, sign)))


def _transform(block: Block, x: Formula, matrix: NDArray, order: Ints) -> Formula:
    """matrix @ square @ matrix.T for each square in the last two axes, stored with its axes in `order`."""
    points, (new, old), rows = x.shape[:-2], matrix.shape, matrix.tolist()
    skewed = len(points) + 1 if new >= old else None  # all the points are written at once
    result = formulas.allocated(x.dtype, (*points, new, new), order, skewed)
    outer = outer_axis(math.prod(points))
    at = unflatten(outer.position, points)
    lines = [[x[(*at, ZERO + u, ZERO + v)] for v in range(old)] for u in range(old)]
    half = [[_weighted_sum(weights, line) for line in lines] for weights in rows]
    stores = [
        formulas.assignment(result[(*at, ZERO + u, ZERO + v)], _weighted_sum(rows[u], half[v]))
        for v, u in np.ndindex(new, new)
    ]
    block.add_step(Launch(Loops(outer, inner_axis(1), (Stage(tuple(stores)),)), block.site))
    return result


def _transformed_tiles(
    block: Block, x: Formula, starts: Ints, counts: Ints, matrix: NDArray, layout: Layout
) -> Formula:
    """[point, tile, channel], from the tiles of an image that begins at `starts`."""
    side, window = matrix.shape
    covered = [(count - 1) * _step(side) + window for count in counts]
    tiles = formulas.windows(laid_out(block, x, starts, covered, layout), (window,) * 2, (_step(side),) * 2)
    tiles = formulas.transpose(tiles, (*layout.order, 4, 5))
    if layout.order == CHANNELS_LAST:
        transformed = _transform(block, tiles, matrix, order=(0, 1, 2, 4, 5, 3))
        by_tile = formulas.reshape(transformed, (math.prod(tiles.shape[:3]), x.shape[1], side**2))
        return formulas.transpose(by_tile, (2, 0, 1))
    transformed = _transform(block, tiles, matrix, order=(0, 4, 5, 1, 2, 3))
    by_channel = formulas.reshape(transformed, (x.shape[1], math.prod(tiles.shape[1:4]), side**2))
    return formulas.transpose(by_channel, (2, 1, 0))


def _corner(geometry: ConvGeometry) -> list[int]:
    return [before for before, _ in geometry.padding]


def _squares(products: Formula, points: Ints) -> Formula:
    side = math.isqrt(products.shape[0])
    return formulas.reshape(formulas.transpose(products, (1, 2, 0)), (*points, side, side))


def _swapped(matrices: Formula) -> Formula:
    return formulas.transpose(matrices, (0, 2, 1))


def kernel_transform(side: int) -> NDArray:
    """From a kernel's 9 taps to its points."""
    return np.kron(_matrices(side)[1], _matrices(side)[1]).astype(np.float32)


def transformed_kernels(block: Block, w: Formula, layout: Layout) -> Formula:
    """[36, input channel, output channel]"""
    # The columns of a product must lie side by side. Its rows need not, so they keep the weights' order.
    swap = layout.order == CHANNELS_LAST or formulas.storage_order(w)[0] == 1
    w = formulas.transpose(w, (1, 0, 2, 3)) if swap else w
    kernels = _transform(block, w, _matrices(_SIDE)[1], order=(0, 2, 3, 1))
    kernels = formulas.transpose(formulas.reshape(kernels, (*w.shape[:2], _SIDE**2)), (2, 0, 1))
    return kernels if swap else _swapped(kernels)


def conv(block: Block, x: Formula, kernels: Formula, geometry: ConvGeometry, layout: Layout) -> Formula:
    side = math.isqrt(kernels.shape[0])
    for_tiles, _, for_results = _matrices(side)
    outputs, size = kernels.shape[2], geometry.output_size(x.shape, (0, 0, _TAPS, _TAPS))
    counts = _tile_counts(size, side)
    tiles = _transformed_tiles(block, x, _corner(geometry), counts, for_tiles, layout)
    if layout.order == CHANNELS_LAST:
        products = contract(block, tiles, kernels, interleaved=True)
    else:
        products = contract(block, _swapped(kernels), _swapped(tiles), interleaved=True)
    points = [(layout.batch, outputs, *counts)[axis] for axis in layout.order]
    squares = _transform(block, _squares(products, points), for_results.T, order=(0, 1, 4, 2, 5, 3))
    pixels = [count * _step(side) for count in counts]
    covered = formulas.reshape(
        formulas.transpose(squares, (0, 1, 4, 2, 5, 3)), (points[0], *pixels, points[3])
    )
    image = formulas.transpose(covered, formulas.inverse(layout.order))
    return cropped(image, (0, 0), (x.shape[0], outputs, *size))


def conv_weight_grad(block: Block, x: Formula, g: Formula, geometry: ConvGeometry, layout: Layout) -> Formula:
    for_tiles, for_kernels, for_results = _matrices(_SIDE)
    counts = _tile_counts(g.shape[2:], _SIDE)
    tiles = _transformed_tiles(block, x, _corner(geometry), counts, for_tiles, layout)
    errors = _swapped(_transformed_tiles(block, g, (0, 0), counts, for_results, layout))
    products = _squares(contract(block, errors, tiles, interleaved=True), (g.shape[1], x.shape[1]))
    return _transform(block, products, for_kernels.T, order=(0, 1, 2, 3))
