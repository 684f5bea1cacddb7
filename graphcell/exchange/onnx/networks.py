"""Rules for products, convolutions, softmax, normalisation and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcell.exchange.onnx.scope import Rule, Scope
from graphcell.exchange.onnx.writer import Term
from graphcell.ir import dtypes
from graphcell.ir.graph import Node
from graphcell.ir.primitives.composites import Padding
from graphcell.ir.primitives.contractions import ConvGeometry, conv
from graphcell.ir.primitives.views import Ints, reshaped, slice_, transpose
from graphcell.ir.types import Shape
from graphcell.ir.values import Value, Var


def _matrices(scope: Scope, var: Var, transposed: bool) -> Term:
    """Only the batch axes are left to broadcast."""
    x = scope.terms[var]
    x = x.expand(x.shape[:-2] + var.shape[-2:])
    rank = len(x.shape)
    return x.transpose([*range(rank - 2), rank - 1, rank - 2]) if transposed else x


def product(scope: Scope, node: Node, *addend: Term, transpose_a: bool, transpose_b: bool) -> Term:
    (a, b), (result,) = node.inputs, node.outputs
    if not a.type.size:
        return addend[0] if addend else scope.writer.constant(0, a.dtype)
    if a.ndim == 2 and a.dtype.is_inexact:
        operands = [scope.whole(a), scope.whole(b), *addend]
        return scope.writer.compute(
            "Gemm", operands, result.shape, transA=int(transpose_a), transB=int(transpose_b)
        )
    left, right = _matrices(scope, a, transpose_a), _matrices(scope, b, transpose_b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return scope.writer.compute("MatMul", [left, right], batch + result.shape[-2:])


def _pads(padding: Padding) -> list[int]:
    return [pads[side] for side in (0, 1) for pads in padding]


def _sliding(geometry: ConvGeometry) -> dict[str, Any]:
    return {
        "strides": geometry.strides,
        "pads": _pads(geometry.padding),
        "dilations": geometry.dilations,
        "group": geometry.groups,
    }


def convolution(scope: Scope, node: Node, *bias: Term, geometry: ConvGeometry) -> Term:
    operands, kernel = [*map(scope.whole, node.inputs), *bias], node.inputs[1].shape[2:]
    return scope.writer.compute(
        "Conv", operands, node.outputs[0].shape, kernel_shape=kernel, **_sliding(geometry)
    )


def _conv_input_grad(scope: Scope, node: Node, geometry: ConvGeometry, shape: Shape) -> Term:
    g, w = map(scope.whole, node.inputs)
    unreached = [
        (size + sum(pads) - dilation * (taps - 1) - 1) % stride
        for size, taps, pads, stride, dilation in zip(
            shape[2:], w.shape[2:], geometry.padding, geometry.strides, geometry.dilations
        )
    ]
    return scope.writer.compute(
        "ConvTranspose", [g, w], shape, output_padding=unreached, **_sliding(geometry)
    )


def _conv_weight_grad(x: Value, g: Value, geometry: ConvGeometry, shape: Shape) -> Value:
    """A convolution that sums over the batch, with the output's gradient as its kernel."""
    batch, groups, channels = x.shape[0], geometry.groups, shape[1]
    grouped = transpose(reshaped(x, (batch, groups, channels, *x.shape[2:])), perm=(2, 1, 0, 3, 4))
    swapped = replace(geometry, strides=geometry.dilations, dilations=geometry.strides)
    images = reshaped(grouped, (channels, groups * batch, *x.shape[2:]))
    taps = conv(images, transpose(g, perm=(1, 0, 2, 3)), geometry=swapped)
    return slice_(transpose(taps, perm=(1, 0, 2, 3)), starts=(0,) * 4, sizes=shape, steps=(1,) * 4)


def _softmax(kind: str, scope: Scope, node: Node, axes: Ints) -> Term | None:
    return scope.whole(node.inputs[0]).map(kind, axis=axes[0]) if len(axes) == 1 else None


def layer_norm(scope: Scope, node: Node, *affine: Term, axes: Ints, epsilon: float) -> Term | None:
    (x,) = node.inputs
    # The operator keeps its statistics in float32.
    if not axes or axes != tuple(range(x.ndim - len(axes), x.ndim)) or x.dtype is dtypes.float64:
        return None
    given: Sequence[Term] = affine or [scope.writer.constant(1, x.dtype).expand(x.shape[axes[0] :])]
    operands = [scope.whole(x), *given]
    return scope.writer.compute(
        "LayerNormalization", operands, x.shape, axis=-len(axes), epsilon=float(epsilon)
    )


def _max_pool(scope: Scope, node: Node, window: Ints, strides: Ints, padding: Padding) -> Term | None:
    (x,), (result,) = node.inputs, node.outputs
    if x.ndim != len(window) + 2 or any(max(pads) >= size for pads, size in zip(padding, window)):
        return None
    return scope.whole(x).then(
        "MaxPool", result.shape, kernel_shape=window, strides=strides, pads=_pads(padding)
    )


RULES: dict[str, Rule] = {
    "matmul": product,
    "conv": convolution,
    "conv_input_grad": _conv_input_grad,
    "conv_weight_grad": lambda scope, node, **_: scope.through(_conv_weight_grad, node),
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "normalize": layer_norm,
    "max_pool": _max_pool,
}
