"""Finds the runs of primitives that ONNX has one operator for. Runtimes keep their fast kernels for those."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphcell.exchange.onnx import networks
from graphcell.exchange.onnx.reductions import reduced
from graphcell.exchange.onnx.scope import Along, Scope
from graphcell.exchange.onnx.writer import Term
from graphcell.ir import dtypes
from graphcell.ir.graph import Node

Found = dict[str, Any]
Idiom = Callable[[Scope, Found], Term | None]

_IDIOMS: dict[str, list[tuple[Any, Idiom]]] = {}  # by the last primitive of the run


def recognised(scope: Scope, node: Node) -> Term | None:
    for pattern, idiom in _IDIOMS.get(node.primitive.name, ()):
        result = node.outputs[0]
        if result.dtype in (dtypes.float32, dtypes.float16) and (found := scope.match(result, pattern)):
            if (term := idiom(scope, found)) is not None:
                return term
    return None


def _idiom(*pattern: Any) -> Callable[[Idiom], Idiom]:
    def register(idiom: Idiom) -> Idiom:
        _IDIOMS.setdefault(pattern[0], []).append((pattern, idiom))
        return idiom

    return register


def _per_channel(pattern: Any) -> Along:
    return Along(lambda rank: [1], pattern)


def _per_column(pattern: Any) -> Along:
    return Along(lambda rank: [rank - 1], pattern)


def _is_used_once(scope: Scope, node: Node) -> bool:
    return scope.uses[node.outputs[0]] == 1


@_idiom("add", ("matmul",), _per_channel("bias"))
def _dense(scope: Scope, found: Found) -> Term | None:
    node = found["matmul"]
    if node.outputs[0].ndim != 2 or not _is_used_once(scope, node):
        return None
    return networks.product(scope, node, scope.whole(found["bias"]), **node.params)


@_idiom("add", ("conv",), _per_channel("bias"))
def _conv_with_bias(scope: Scope, found: Found) -> Term | None:
    node = found["conv"]
    if not _is_used_once(scope, node):
        return None
    return networks.convolution(scope, node, scope.whole(found["bias"]), **node.params)


@_idiom("add", ("mul", ("normalize",), _per_column("gamma")), _per_column("beta"))
def _layer_norm(scope: Scope, found: Found) -> Term | None:
    node = found["normalize"]
    if len(node.params["axes"]) != 1:
        return None
    return networks.layer_norm(
        scope, node, scope.whole(found["gamma"]), scope.whole(found["beta"]), **node.params
    )


_GAIN = ("div", "gamma", ("sqrt", ("add", "variance", "epsilon")))


@_idiom("add", ("mul", ("sub", "x", _per_channel("mean")), _per_channel(_GAIN)), _per_channel("beta"))
def _batch_norm(scope: Scope, found: Found) -> Term | None:
    if (epsilon := found["epsilon"].fill) is None:
        return None
    operands = [scope.whole(found[name]) for name in ("x", "gamma", "beta", "mean", "variance")]
    return scope.writer.compute("BatchNormalization", operands, found["x"].shape, epsilon=float(epsilon))


@_idiom("maximum", "x", 0)
def _relu(scope: Scope, found: Found) -> Term:
    return scope.terms[found["x"]].map("Relu")


_ERF = ("erf", ("mul", "x", math.sqrt(0.5)))
_SLOPE = 2 * math.sqrt(2 / math.pi)


@_idiom("mul", "x", ("sigmoid", ("mul", "x", ("add", ("mul", ("mul", "x", "x"), _SLOPE * 0.044715), _SLOPE))))
def _tanh_gelu(scope: Scope, found: Found) -> Term:
    return scope.terms[found["x"]].map("Gelu", approximate="tanh")


@_idiom("mul", "x", ("add", ("mul", _ERF, 0.5), 0.5))
@_idiom("mul", ("mul", "x", 0.5), ("add", 1, _ERF))
def _gelu(scope: Scope, found: Found) -> Term:
    return scope.terms[found["x"]].map("Gelu")


@_idiom("div", ("reduce_sum", ("windows", "x")), "count")
def _average_pool(scope: Scope, found: Found) -> Term | None:
    x, total, sliding = found["x"], found["reduce_sum"], found["windows"].params
    window, strides = sliding["window"], sliding["strides"]
    is_mean = total.params["axes"] == tuple(range(x.ndim, x.ndim + len(window)))
    if not is_mean or found["count"].fill != math.prod(window) or x.ndim != len(window) + 2:
        return None
    return scope.whole(x).then("AveragePool", total.outputs[0].shape, kernel_shape=window, strides=strides)


@_idiom("div", ("reduce_sum", "x"), "count")
def _mean(scope: Scope, found: Found) -> Term | None:
    x, axes = found["x"], found["reduce_sum"].params["axes"]
    if not x.type.size or found["count"].fill != math.prod(x.shape[axis] for axis in axes):
        return None
    if (x.ndim, axes) == (4, (2, 3)):
        return scope.whole(x).then("GlobalAveragePool", (*x.shape[:2], 1, 1)).reshape(x.shape[:2])
    return reduced("ReduceMean", scope.whole(x), axes)
