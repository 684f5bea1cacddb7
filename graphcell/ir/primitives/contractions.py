"""Matrix products and 2-D convolution. Products of 16-bit floats accumulate in float32."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.ir.factors import Factors, named
from graphcell.ir.primitive import Primitive, partials
from graphcell.ir.primitives.elementwise import conjugate, widen
from graphcell.ir.primitives.typing_rules import FLOAT, NUMERIC, require, require_alike
from graphcell.ir.primitives.views import HALO
from graphcell.ir.types import Shape, TensorType
from graphcell.ir.values import NDArray, Value


def _matmul_type(a: TensorType, b: TensorType, transpose_a: bool, transpose_b: bool) -> TensorType:
    require_alike("matmul", NUMERIC, a, b)
    same_batch = a.ndim == b.ndim >= 2 and a.shape[:-2] == b.shape[:-2]
    require(same_batch, "matmul", "needs matrices with the same batch axes", a, b)
    rows, inner = a.shape[:-3:-1] if transpose_a else a.shape[-2:]
    other, columns = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
    require(inner == other, "matmul", f"cannot contract {inner} with {other}", a, b)
    return a.with_shape((*a.shape[:-2], rows, columns))


def _matmul(a: NDArray, b: NDArray, transpose_a: bool, transpose_b: bool) -> NDArray:
    return widen(a.mT if transpose_a else a) @ widen(b.mT if transpose_b else b)


def _matmul_by_a(g: Value, out: Value, a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    if transpose_a:
        return matmul(conjugate(b), g, transpose_a=transpose_b, transpose_b=True)
    return matmul(g, conjugate(b), transpose_a=False, transpose_b=not transpose_b)


def _matmul_by_b(g: Value, out: Value, a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    if transpose_b:
        return matmul(g, conjugate(a), transpose_a=True, transpose_b=transpose_a)
    return matmul(conjugate(a), g, transpose_a=not transpose_a, transpose_b=False)


def _matmul_factors(a: TensorType, b: TensorType, transpose_a: bool, transpose_b: bool) -> Factors:
    batch, out = range(a.ndim - 2), _matmul_type(a, b, transpose_a, transpose_b)
    operands = [(*batch, *("km" if transpose_a else "mk")), (*batch, *("nk" if transpose_b else "kn"))]
    result = ((*batch, *"mn"), out.shape)
    flops = 2 * a.size * out.shape[-1]
    return named([a.shape, b.shape], operands, [result], reduced="k", contraction=True, flops=flops)


matmul = Primitive(
    "matmul", _matmul_type, _matmul, partials(_matmul_by_a, _matmul_by_b), factors=_matmul_factors
)

# ---------------------------------------------------------------- convolution


@dataclass(frozen=True)
class ConvGeometry:
    """How a kernel (out, in / groups, height, width) slides over an image (batch, in, height, width)."""

    strides: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))  # (top, bottom), (left, right)
    dilations: tuple[int, int] = (1, 1)
    groups: int = 1

    def output_size(self, image: Shape, kernel: Shape) -> tuple[int, ...]:
        return tuple(
            (size + sum(pads) - dilation * (taps - 1) - 1) // stride + 1
            for size, taps, pads, stride, dilation in zip(
                image[2:], kernel[2:], self.padding, self.strides, self.dilations
            )
        )


def _conv_type(x: TensorType, w: TensorType, geometry: ConvGeometry) -> TensorType:
    require_alike("conv", FLOAT, x, w)
    require(x.ndim == w.ndim == 4, "conv", "needs a 4-D image and a 4-D kernel", x, w)
    channels_match = x.shape[1] == w.shape[1] * geometry.groups and w.shape[0] % geometry.groups == 0
    require(channels_match, "conv", f"needs channels that match in {geometry.groups} group(s)", x, w)
    size = geometry.output_size(x.shape, w.shape)
    require(min(size) >= 1, "conv", "needs a kernel that fits in the padded image", x, w)
    return x.with_shape((x.shape[0], w.shape[0], *size))


def _conv_input_type(g: TensorType, w: TensorType, geometry: ConvGeometry, shape: Shape) -> TensorType:
    x = g.with_shape(shape)
    require(_conv_type(x, w, geometry) is g, "conv_input_grad", f"does not match an image {shape}", g, w)
    return x


def _conv_weight_type(x: TensorType, g: TensorType, geometry: ConvGeometry, shape: Shape) -> TensorType:
    w = g.with_shape(shape)
    require(_conv_type(x, w, geometry) is g, "conv_weight_grad", f"does not match a kernel {shape}", x, g)
    return w


def _taps(geometry: ConvGeometry, image: Shape, kernel: Shape) -> Iterator[tuple[Any, Any]]:
    """For each kernel position: its index in the kernel, and the pixels it meets in the padded image."""
    size = geometry.output_size(image, kernel)
    for tap in np.ndindex(kernel[2:]):
        pixels = [
            slice(offset * dilation, offset * dilation + count * stride, stride)
            for offset, dilation, count, stride in zip(tap, geometry.dilations, size, geometry.strides)
        ]
        yield (..., *tap), (..., *pixels)


def _grouped(array: NDArray, axis: int, groups: int) -> NDArray:
    shape = array.shape
    return widen(array).reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _padded(x: NDArray, geometry: ConvGeometry) -> NDArray:
    return _grouped(np.pad(widen(x), ((0, 0), (0, 0), *geometry.padding)), 1, geometry.groups)


def _pixel_rows(images: NDArray) -> NDArray:
    return images.reshape(*images.shape[:3], images.shape[3] * images.shape[4])


def _conv(x: NDArray, w: NDArray, geometry: ConvGeometry) -> NDArray:
    image, kernel = _padded(x, geometry), _grouped(w, 0, geometry.groups)
    terms = (kernel[tap] @ _pixel_rows(image[pixels]) for tap, pixels in _taps(geometry, x.shape, w.shape))
    return sum(terms, next(terms)).reshape(x.shape[0], w.shape[0], *geometry.output_size(x.shape, w.shape))


def _conv_input_grad(g: NDArray, w: NDArray, geometry: ConvGeometry, shape: Shape) -> NDArray:
    image, kernel = _padded(np.zeros(shape, g.dtype), geometry), _grouped(w, 0, geometry.groups)
    rows = _pixel_rows(_grouped(g, 1, geometry.groups))
    for tap, pixels in _taps(geometry, shape, w.shape):
        image[pixels] += (kernel[tap].mT @ rows).reshape(image[pixels].shape)
    (top, _), (left, _) = geometry.padding
    return image[..., top : top + shape[2], left : left + shape[3]].reshape(shape)


def _conv_weight_grad(x: NDArray, g: NDArray, geometry: ConvGeometry, shape: Shape) -> NDArray:
    image, kernel = _padded(x, geometry), _grouped(np.zeros(shape, g.dtype), 0, geometry.groups)
    rows = _pixel_rows(_grouped(g, 1, geometry.groups))
    for tap, pixels in _taps(geometry, x.shape, shape):
        kernel[tap] = (rows @ _pixel_rows(image[pixels]).mT).sum(0)
    return kernel.reshape(shape)


def _conv_factors(x: Shape, w: Shape, geometry: ConvGeometry, order: str, reduced: str) -> Factors:
    """`order` lists the operands and then the result, of image x, kernel w and output y."""
    y = (x[0], w[0], *geometry.output_size(x, w))
    names = {"x": "nchw", "w": "ocij", "y": "nohw"}
    whole: dict[Any, str] = dict.fromkeys("ij", "an axis of its kernel")
    for name, size, taps, pads, stride in zip("hw", x[2:], w[2:], geometry.padding, geometry.strides):
        if taps > stride or any(pads) or size % stride or geometry.dilations != (1, 1):
            whole[name] = HALO
    if geometry.groups > 1:  # each device takes whole groups, and nothing is summed across them
        names, reduced = {"x": "nghw", "w": "gcij", "y": "nghw"}, reduced.strip("co")
        whole["c"] = "the channels of one group"
    *operands, result = [(names[tensor], {"x": x, "w": w, "y": y}[tensor]) for tensor in order]
    return named(
        [shape for _, shape in operands],
        [row for row, _ in operands],
        [result],
        whole=whole,
        at_most={"g": geometry.groups} if geometry.groups > 1 else {},
        reduced=reduced,
        contraction=True,
        flops=2 * math.prod(y) * math.prod(w[1:]),
    )


# The three are the partial derivatives of one trilinear form, so their gradients are each other.
conv: Primitive = Primitive(
    "conv",
    _conv_type,
    _conv,
    partials(
        lambda g, out, x, w, geometry: conv_input_grad(g, w, geometry=geometry, shape=x.shape),
        lambda g, out, x, w, geometry: conv_weight_grad(x, g, geometry=geometry, shape=w.shape),
    ),
    factors=lambda x, w, geometry: _conv_factors(x.shape, w.shape, geometry, "xwy", "c"),
)
conv_input_grad: Primitive = Primitive(
    "conv_input_grad",
    _conv_input_type,
    _conv_input_grad,
    partials(
        lambda x, out, g, w, geometry, shape: conv(x, w, geometry=geometry),
        lambda x, out, g, w, geometry, shape: conv_weight_grad(x, g, geometry=geometry, shape=w.shape),
    ),
    factors=lambda g, w, geometry, shape: _conv_factors(shape, w.shape, geometry, "ywx", "o"),
)
conv_weight_grad: Primitive = Primitive(
    "conv_weight_grad",
    _conv_weight_type,
    _conv_weight_grad,
    partials(
        lambda w, out, x, g, geometry, shape: conv_input_grad(g, w, geometry=geometry, shape=x.shape),
        lambda w, out, x, g, geometry, shape: conv(x, w, geometry=geometry),
    ),
    factors=lambda x, g, geometry, shape: _conv_factors(x.shape, shape, geometry, "xyw", "nhw"),
)
