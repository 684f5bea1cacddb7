"""Every operator with sample inputs and an independent reference. All back ends are tested on it.

A row's floats are float64, so that finite differences are accurate; `Row.arrays` narrows them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage, special

import graphcell as gc
from graphcell import ops
from tests.tensor import references as ref


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable  # () -> a new operator
    inputs: tuple  # the arrays are the tensors, and come first; the rest are static arguments
    reference: Callable  # the same arguments on NumPy -> an array or a tuple of them
    differentiable: bool = True

    def arrays(self, float_type=np.float32):
        arrays = [item for item in self.inputs if isinstance(item, np.ndarray)]
        return [array.astype(float_type) if array.dtype == np.float64 else array for array in arrays]

    @property
    def statics(self):
        return tuple(item for item in self.inputs if not isinstance(item, np.ndarray))

    def function(self, operator=None):
        """The operator as a function of the tensors alone, which always gives a tuple."""
        operator, statics = operator or self.build(), self.statics

        def apply(*tensors):
            result = operator(*tensors, *statics)
            return result if isinstance(result, tuple) else (result,)

        return apply

    def expected(self, arrays):
        with np.errstate(all="ignore"):
            result = self.reference(*arrays, *self.statics)
        return [np.asarray(item) for item in (result if isinstance(result, tuple) else (result,))]


ROWS: list[Row] = []
_generator = np.random.default_rng(0)


def floats(*shape, low=-2.0, high=2.0):
    return np.asarray(_generator.uniform(low, high, shape))


def ints(*shape, low=-9, high=9):
    return np.asarray(_generator.integers(low, high, shape), np.int32)


def bools(*shape):
    return np.asarray(_generator.random(shape) < 0.5)


positive = partial(floats, low=0.3, high=3.0)
unit = partial(floats, low=0.05, high=0.95)


def row(name, build, inputs, reference, differentiable=True):
    shapes = "_".join("x".join(map(str, x.shape)) or "scalar" for x in inputs if isinstance(x, np.ndarray))
    ROWS.append(Row(f"{name}-{shapes}", build, tuple(inputs), reference, differentiable))


def op(name, inputs, reference, differentiable=True, **attributes):
    row(name, partial(getattr(ops, name), **attributes), inputs, reference, differentiable)


def fn(name, function, inputs, reference=None, differentiable=True):
    """A function of tensors. Without a reference it is its own, when given arrays."""
    row(name, lambda: function, inputs, reference or function, differentiable)


# ---------------------------------------------------------------- elementwise

UNARY = {
    "Neg": (np.negative, floats),
    "Abs": (np.abs, floats),
    "Sign": (np.sign, floats),
    "Square": (np.square, floats),
    "Floor": (np.floor, floats),
    "Ceil": (np.ceil, floats),
    "Trunc": (np.trunc, floats),
    "Round": (np.rint, floats),
    "Reciprocal": (np.reciprocal, positive),
    "Sqrt": (np.sqrt, positive),
    "Rsqrt": (lambda x: 1 / np.sqrt(x), positive),
    "Exp": (np.exp, floats),
    "Expm1": (np.expm1, floats),
    "Log": (np.log, positive),
    "Log1p": (np.log1p, positive),
    "Sin": (np.sin, floats),
    "Cos": (np.cos, floats),
    "Tan": (np.tan, unit),
    "Asin": (np.arcsin, unit),
    "ACos": (np.arccos, partial(floats, low=-0.9, high=0.9)),
    "Atan": (np.arctan, floats),
    "Acosh": (np.arccosh, partial(floats, low=1.1, high=9)),
    "Erf": (special.erf, floats),
    "Erfc": (special.erfc, partial(floats, low=-4, high=6)),
    "ReLU": (lambda x: np.maximum(x, 0), floats),
    "ReLU6": (lambda x: np.clip(x, 0, 6), partial(floats, low=-4, high=9)),
    "Sigmoid": (special.expit, floats),
    "Tanh": (np.tanh, floats),
    "GeLU": (lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))), floats),
    "Softplus": (special.softplus, floats),
    "HSigmoid": (lambda x: np.clip(x / 6 + 0.5, 0, 1), partial(floats, low=-5, high=5)),
    "HSwish": (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), partial(floats, low=-5, high=5)),
    "Elu": (lambda x: np.where(x > 0, x, np.expm1(x)), floats),
    "Identity": (np.copy, floats),
    "ZerosLike": (np.zeros_like, floats),
    "OnesLike": (np.ones_like, floats),
    "IsNan": (np.isnan, floats),
    "IsInf": (np.isinf, floats),
    "IsFinite": (np.isfinite, floats),
}
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.0, -1.0, 2.5, -1.5, 50.0, -50.0])
for name, (reference, sample) in UNARY.items():
    op(name, [sample(3, 7)], reference)
    op(name, [SPECIAL], reference, differentiable=False)
for shape in [(), (0,), (1,), (2, 0, 3), (67,)]:
    op("Tanh", [floats(*shape)], np.tanh)
op("Elu", [floats(5)], lambda x: np.where(x > 0, x, 0.3 * np.expm1(x)), alpha=0.3)
for name in ("Neg", "Abs", "Sign", "Square", "ReLU"):
    op(name, [ints(11)], UNARY[name][0])
for name, reference in {"Real": np.real, "Imag": np.imag, "Conj": np.conj, "Abs": np.abs}.items():
    op(name, [(floats(5) + 1j * floats(5)).astype(np.complex64)], reference)

BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Div": np.divide,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Mod": np.fmod,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Atan2": np.arctan2,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
}
for name, reference in BINARY.items():
    op(name, [floats(3, 1, 5), positive(2, 1) * [[1], [-1]]], reference)
    if name not in ("RealDiv", "Div", "Atan2"):
        op(name, [ints(37, low=-4, high=4), ints(37, low=-4, high=4)], reference)
for left, right in [((), ()), ((0, 3), (3,)), ((1,), (13,)), ((5, 1), (1, 0))]:
    op("Mul", [floats(*left), floats(*right)], np.multiply)
op("Div", [ints(9), ints(9, low=1)], lambda x, y: np.trunc(x / y).astype(np.int32))
op("Pow", [positive(3, 5), floats(5)], np.power)
op("Pow", [ints(7), ints(7, low=0, high=4)], np.power)
for exponent in (0, 1, 2, 3, -1, 0.5):
    op("Pow", [positive(5), exponent], np.power)
for name, reference in {"LogicalAnd": np.logical_and, "LogicalOr": np.logical_or}.items():
    op(name, [bools(3, 5), bools(5)], reference)
for name, reference in {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor}.items():
    op(f"Bitwise{name}", [ints(3, 5), ints(5)], reference)
op("LogicalNot", [bools(7)], np.logical_not)
op("Select", [bools(3, 1), floats(3, 5), floats(5)], np.where)
op("Select", [bools(7), floats(7), 0.5], np.where)
op("Cast", [floats(7, low=-9, high=9), gc.int32], lambda x, _: x.astype(np.int32))
op("Cast", [ints(7), gc.float16], lambda x, _: x.astype(np.float16))
op("PReLU", [floats(2, 3, 5), floats(3)], lambda x, w: np.where(x > 0, x, x * w[:, None]))
op("PReLU", [floats(7), floats(1)], lambda x, w: np.where(x > 0, x, x * w))
op("StopGradient", [floats(3)], np.copy, differentiable=False)
op("Depend", [floats(3), floats(2)], lambda value, expr: value)
fn("AddN", lambda *terms: ops.AddN()(terms), [floats(2, 3) for _ in range(3)], lambda *terms: sum(terms))
fn("operators", lambda x, y: (2 - x) * y / 3 + 1 / y - (-x) ** 2 + 2**x + abs(x), [floats(3, 5), positive(5)])
fn("remainders", lambda x, y: (x // y, x % y, *divmod(7, y), *divmod(x, 2)), [floats(7), positive(7)])
fn("bits", lambda x, y: (x & y, x | 3, 5 ^ x, ~x, x << y, x >> y), [ints(7), ints(7, low=0)])
fn("gelu", ops.gelu, [floats(9)], lambda x: x * special.ndtr(x))
fn("clip_by_value", ops.clip_by_value, [floats(9), -0.5, 1.0], np.clip)
fn(
    "clip_by_global_norm",
    lambda *xs: ops.clip_by_global_norm(xs, 0.5),
    [floats(2, 3), floats(4)],
    lambda x, y: tuple(t * 0.5 / np.sqrt((x**2).sum() + (y**2).sum()) for t in (x, y)),
)

# ---------------------------------------------------------------- reductions

REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Prod": np.prod, "Max": np.max, "Min": np.min}
for name, reference in REDUCTIONS.items():
    op(f"Reduce{name}", [floats(3, 7)], reference)
    op(f"Reduce{name}", [floats(2, 1, 5), (0, -1)], partial(reference, keepdims=True), keep_dims=True)
    op(f"Reduce{name}", [floats(5, 3), 0], reference)
    op(f"Reduce{name}", [floats(0, 3), 1], reference)
op("ReduceSum", [floats(3, 0), 1], np.sum)
op("ReduceSum", [floats()], np.sum)
op("ReduceProd", [floats(0)], np.prod)
op("ReduceMax", [SPECIAL.reshape(4, 3), 1], np.max, differentiable=False)
for name, reference in {"ReduceAll": np.all, "ReduceAny": np.any}.items():
    op(name, [bools(11, 2), 1], reference)
    op(name, [bools(3, 0), 1], reference)
for name, find, value in [("max", np.argmax, np.max), ("min", np.argmin, np.min)]:
    op(f"Arg{name}", [ints(5, 13)], lambda x, find=find: find(x, -1).astype(np.int32))
    op(f"Arg{name}", [floats(7, 2)], partial(find, axis=0), axis=0, output_type=gc.int64)
    with_value = partial(lambda find, value, x: (find(x, 1).astype(np.int32), value(x, 1)), find, value)
    op(f"Arg{name.title()}WithValue", [floats(3, 5, 2)], with_value, axis=1)
    fn(name, getattr(ops, name), [floats(3, 5), 1], lambda x, a, f=find, v=value: (v(x, a), f(x, a)))
for x, k in [(floats(3, 11), 4), (ints(13, low=0, high=3), 13), (floats(2, 3), 0), (np.full(4, -np.inf), 3)]:
    op("TopK", [x, k], ref.top_k, differentiable=bool(np.isfinite(x).all()))
for exclusive in (False, True):
    for reverse in (False, True):
        flags = {"exclusive": exclusive, "reverse": reverse}
        for x, axis in [(floats(3, 7), -1), (floats(5, 2), 0), (floats(1, 3), 0), (floats(2, 0), 1)]:
            op("CumSum", [x, axis], partial(ref.cumsum, **flags), **flags)
op("EqualCount", [ints(29, low=7), ints(29, low=7)], lambda x, y: np.array([(x == y).sum()], np.int32))
fn("statistics", lambda x: (x.sum(), x.mean(1), x.max(0), x.min(), x.prod(0)), [floats(3, 5)])
fn("spread", lambda x: (x.var(), x.std(1, ddof=1, keepdims=True), x.cumsum(), x.cumsum(0)), [floats(3, 5)])
fn("Tensor.argmax", lambda x: x.argmax(), [floats(3, 5)], lambda x: np.int32(x.argmax()))
fn("sum", ops.sum, [floats(3, 5), 1, True], lambda x, axis, keep: x.sum(axis, keepdims=keep))
fn("mean", ops.mean, [floats(3, 5), 0], np.mean)

# ---------------------------------------------------------------- shapes

op("Reshape", [floats(3, 4), (2, -1, 3)], np.reshape)
op("Reshape", [floats(0, 4), (2, 0)], np.reshape)
op("Transpose", [floats(2, 3, 5), (2, 0, -2)], np.transpose)
op("ExpandDims", [floats(2, 3), -1], np.expand_dims)
op("Squeeze", [floats(1, 3, 1)], np.squeeze)
op("Squeeze", [floats(1, 3, 1)], partial(np.squeeze, axis=-1), axis=-1)
for multiples in [(2, 1), (3, 1, 2), (0, 2), (1, 1)]:
    op("Tile", [floats(2, 3), multiples], np.tile)
op("Flatten", [floats(2, 3, 5)], lambda x: x.reshape(2, 15))
op("Flatten", [floats(0, 3, 5)], lambda x: x.reshape(0, 15))
op("BroadcastTo", [floats(3, 1)], lambda x: np.broadcast_to(x, (2, 3, 5)), shape=(2, -1, 5))
op("ReverseV2", [floats(3, 5)], np.fliplr, axis=[1])
op("Pad", [floats(2, 3)], lambda x: np.pad(x, ((1, 0), (2, 3))), paddings=((1, 0), (2, 3)))
op("Pad", [floats(0)], lambda x: np.pad(x, (1, 2)), paddings=((1, 2),))
op("Slice", [floats(5, 7), (1, 2), (3, -1)], lambda x, *_: x[1:4, 2:])
op("StridedSlice", [floats(5, 7), (1, -1), (9, 0), (2, -3)], lambda x, *_: x[1:9:2, -1:0:-3])
masks = {"begin_mask": 8, "end_mask": 8, "ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 1}
op(
    "StridedSlice",
    [floats(2, 3, 5), (1,) * 4, (2,) * 4, (1, 1, 1, 2)],
    lambda x, *_: x[1, ..., None, ::2],
    **masks,
)
op("Split", [floats(2, 6)], lambda x: tuple(np.split(x, 3, 1)), axis=-1, output_num=3)
op("Unstack", [floats(2, 3)], lambda x: tuple(x.T), axis=1)
op("TensorShape", [floats(2, 3)], lambda x: np.array(x.shape))
fn("Concat", lambda *xs: ops.Concat(1)(xs), [floats(2, n) for n in (3, 0, 1)], lambda *xs: np.hstack(xs))
fn("Stack", lambda *xs: ops.Stack(-1)(xs), [floats(2, 3), floats(2, 3)], lambda *xs: np.stack(xs, -1))
fn("split", ops.split, [floats(7, 2), 3], lambda x, _: (x[:3], x[3:6], x[6:]))
fn(
    "views",
    lambda x: (x.T, x.reshape(5, 6), x.swapaxes(0, 1), x.flatten(), x.transpose(1, 2, 0)),
    [floats(2, 3, 5)],
)
fn("slices", lambda x: (x[1], x[::-1, 1:], x[..., None, -1], x[[2, 0, 2], 1::2], x[5:]), [floats(3, 5)])
fn("indices", lambda x, i: (x[i], x[:, i], x[i, None, i[0]]), [floats(3, 5), ints(2, 2, low=-3, high=3)])
fn(
    "nested",
    lambda x, y: gc.Tensor([[x, y], [y, x]], x.dtype),
    [floats(3), floats(3)],
    lambda x, y: np.array([[x, y], [y, x]]),
)

# ---------------------------------------------------------------- sources

op("Fill", [gc.int32, (2, 3), 7], lambda _, shape, value: np.full(shape, value, np.int32))
op("Zeros", [(2, 0), gc.int8], lambda shape, _: np.zeros(shape, np.int8))
op("Ones", [3, gc.float16], lambda shape, _: np.ones(shape, np.float16))
op("Eye", [3, 5, gc.float32], lambda n, m, _: np.eye(n, m, dtype=np.float32))
op("ScalarToArray", [3], np.int32)
op("ScalarToTensor", [3], np.float32)
op("TupleToArray", [(1.5, 2.0)], np.float32)
fn("arange", ops.arange, [9, 1, -3], np.arange)
fn("arange", ops.arange, [0, 1, 0.3], lambda *bounds: np.arange(*bounds).astype(np.float32))

# ---------------------------------------------------------------- gathers and updates

for name in ("Gather", "GatherV2", "SparseGatherV2"):
    op(name, [floats(3, 5, 2), ints(2, 7, low=-5, high=5), 1], np.take)
op("Gather", [floats(3, 5), ints(low=0, high=3), 0], np.take)
op("Gather", [floats(3, 5), ints(0), -1], np.take)
op("GatherNd", [floats(3, 5, 2), ints(7, 2, low=-3, high=3)], lambda x, i: x[tuple(i.T)])
fn(
    "GatherD",
    lambda x, index: ops.GatherD()(x, 1, index),
    [floats(3, 5), ints(3, 7, low=-5, high=5)],
    lambda x, index: np.take_along_axis(x, index, 1),
)
op(
    "EmbeddingLookup",
    [floats(3, 2), np.array([5, 3, 7, 4, 5]), 4],
    lambda x, *_: np.stack([x[1], 0 * x[0], 0 * x[0], x[0], x[1]]),
)
op(
    "ScatterNd",
    [ints(7, 1, low=0, high=3), floats(7, 2), (3, 2)],
    lambda i, u, shape: ref.updated(np.zeros(shape, u.dtype), i[:, 0], u, np.add),
)
op(
    "UnsortedSegmentSum",
    [floats(4, 2), np.array([2, -1, 0, 2]), 3],
    lambda x, *_: np.stack([x[2], 0 * x[0], x[0] + x[3]]),
)
fn(
    "OneHot",
    lambda indices, on, off: ops.OneHot(axis=0)(indices, 3, on, off),
    [ints(11, low=-1, high=5), floats(), floats()],
    lambda indices, on, off: np.where(np.arange(3)[:, None] == indices, on, off),
)
op("Assign", [floats(2, 3), floats(2, 3)], lambda x, y: y)
op("AssignAdd", [floats(2, 3), floats(2, 3)], np.add)
op("AssignSub", [floats(5), 2], np.subtract)
op("ScatterAdd", [floats(3, 2), ints(7, low=0, high=3), floats(7, 2)], partial(ref.updated, ufunc=np.add))
op("ScatterUpdate", [floats(3, 2), ints(7, low=0, high=3), floats(7, 2)], ref.updated)
op(
    "ScatterNdUpdate",
    [floats(3, 3), ints(5, 2, low=0, high=3), floats(5)],
    lambda x, i, u: ref.updated(x, tuple(i.T), u),
)
momentum = [floats(5), floats(5), unit(), floats(5), unit()]
op("ApplyMomentum", momentum, lambda w, a, lr, g, m: w - lr * (a * m + g))
op("ApplyMomentum", momentum, lambda w, a, lr, g, m: w - lr * (g + m * (a * m + g)), use_nesterov=True)


def _adam(w, m, v, power1, power2, lr, beta1, beta2, epsilon, g):
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    return w - lr * np.sqrt(1 - power2) / (1 - power1) * m / (np.sqrt(v) + epsilon), m, v


op("Adam", [floats(5), floats(5), positive(5), *[unit() for _ in range(6)], floats(5)], _adam)

# ---------------------------------------------------------------- products, images and norms

for m, k, n in [(1, 1, 1), (7, 13, 5), (0, 3, 2), (2, 0, 3), (17, 3, 67)]:
    op("MatMul", [floats(m, k), floats(k, n)], np.matmul)
op("MatMul", [floats(5, 3), floats(7, 5)], lambda a, b: a.T @ b.T, transpose_a=True, transpose_b=True)
op("MatMul", [ints(3, 5), ints(7, 5)], lambda a, b: a @ b.T, transpose_b=True)
op("BatchMatMul", [floats(2, 1, 3, 5), floats(3, 5, 2)], np.matmul)
op("BatchMatMul", [floats(2, 5, 3), floats(5, 2)], lambda a, b: a.mT @ b, transpose_a=True)
for left, right in [((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,)), ((2, 3, 5), (5, 7))]:
    fn("matmul", lambda a, b: a @ b, [floats(*left), floats(*right)])

image, kernel = floats(2, 3, 7, 5), floats(5, 3, 3, 2)
conv = {"out_channel": 5, "kernel_size": (3, 2)}
op("Conv2D", [image, kernel], ref.conv2d, **conv)
op("Conv2D", [image[:0], kernel], ref.conv2d, **conv)
op(
    "Conv2D",
    [image, kernel],
    partial(ref.conv2d, stride=(2, 2), pads="same"),
    **conv,
    pad_mode="SAME",
    stride=2,
)
padded = partial(ref.conv2d, pads=((1, 0), (2, 3)), dilation=(2, 2))
op("Conv2D", [image, kernel], padded, **conv, pad_mode="pad", pad=(1, 0, 2, 3), dilation=2)
op(
    "Conv2D",
    [floats(1, 4, 3, 3), floats(6, 2, 1, 1)],
    partial(ref.conv2d, groups=2),
    out_channel=6,
    kernel_size=1,
    group=2,
)
op(
    "Conv2D",
    [np.moveaxis(image, 1, 3), np.moveaxis(kernel, 1, 3)],
    lambda x, w: np.moveaxis(ref.conv2d(np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1)), 1, 3),
    **conv,
    data_format="NHWC",
)
for name in ("Conv2DBackpropInput", "Conv2DTranspose"):
    transposed = partial(ref.conv2d_transpose, stride=(2, 2), pads="same")
    op(name, [floats(1, 5, 3, 2), kernel, (1, 3, 5, 4)], transposed, **conv, pad_mode="same", stride=2)
op(
    "DepthwiseConv2dNative",
    [image, floats(2, 3, 2, 2)],
    lambda x, w: np.concatenate([ref.conv2d(x[:, [c]], w[:, [c]]) for c in range(3)], 1),
    channel_multiplier=2,
    kernel_size=2,
)
for window, stride, same in [(2, 2, False), (3, 2, True), (2, 1, True), (1, 1, False)]:
    options = {"window": window, "stride": stride, "same": same}
    attributes = {"kernel_size": window, "strides": stride, "pad_mode": "same" if same else "valid"}
    op("MaxPool", [image], partial(ref.pool, np.max, **options), **attributes)
    op("AvgPool", [image], partial(ref.pool, np.mean, **options), **attributes)
    op("MaxPoolWithArgmax", [image], partial(ref.max_pool_with_argmax, **options), **attributes)
for name, order in {"ResizeNearestNeighbor": 0, "ResizeBilinear": 1}.items():
    for align in (False, True):
        options = {"size": (4, 8), "align_corners": align}
        op(name, [image], partial(ref.resize, order=order, **options), **options)

op("BiasAdd", [floats(2, 3, 5), floats(3)], lambda x, b: x + b[:, None])
op("BiasAdd", [floats(2, 1, 5, 3), floats(3)], np.add, data_format="NHWC")
for name, reference in {"Softmax": special.softmax, "LogSoftmax": special.log_softmax}.items():
    op(name, [floats(3, 19)], partial(reference, axis=-1))
    op(name, [floats(5, 1, 2) * 300], partial(reference, axis=0), axis=0)
op("L2Normalize", [floats(3, 5)], lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), axis=1)


def _batch_norm(x, scale, bias, *moving):
    y, mean, variance = ref.standardised(x, (0, 2), 1e-5)
    return y * scale[:, None] + bias[:, None], scale, bias, mean.ravel(), variance.ravel()


def _layer_norm(x, gamma, beta):
    y, mean, variance = ref.standardised(x, (1, 2), 1e-7)
    return y * gamma + beta, mean, variance


statistics = [floats(3), floats(3), floats(3), positive(3)]
op("BatchNorm", [floats(5, 3, 7), *statistics], _batch_norm, is_training=True)
op(
    "BatchNorm",
    [floats(5, 3), *statistics],
    lambda x, s, b, m, v: ((x - m) / np.sqrt(v + 1e-5) * s + b, s, b, m, v),
)
op("LayerNorm", [floats(2, 3, 7), floats(7), floats(7)], _layer_norm, begin_params_axis=-1)

# ---------------------------------------------------------------- losses

logits, classes = floats(5, 7), ints(5, low=0, high=7)
op(
    "SoftmaxCrossEntropyWithLogits",
    [logits, special.softmax(floats(5, 7), 1)],
    lambda x, y: (-(y * special.log_softmax(x, 1)).sum(1), special.softmax(x, 1) - y),
)
op(
    "SparseSoftmaxCrossEntropyWithLogits",
    [logits, classes],
    lambda x, y: -special.log_softmax(x, 1)[range(5), y].mean(),
)
op(
    "SparseSoftmaxCrossEntropyWithLogits",
    [logits, classes],
    lambda x, y: (special.softmax(x, 1) - np.eye(7, dtype=x.dtype)[y]) / 5,
    is_grad=True,
)
op(
    "SigmoidCrossEntropyWithLogits",
    [np.array([0.0, -40, 40, 1.5]), unit(4)],
    lambda x, y: -y * special.log_expit(x) - (1 - y) * special.log_expit(-x),
)
op("SmoothL1Loss", [floats(13), floats(13)], lambda x, y: special.huber(0.5, x - y) / 0.5, beta=0.5)
for reduction, reduce in {"none": np.copy, "mean": np.mean, "sum": np.sum}.items():
    entropy = partial(lambda reduce, p, y, w: reduce(-w * (y * np.log(p) + (1 - y) * np.log1p(-p))), reduce)
    op("BinaryCrossEntropy", [unit(3, 2), unit(3, 2), positive(3, 2)], entropy, reduction=reduction)

op("TopK", [floats(4, 23), 19], ref.top_k)
for x, axis, descending in [(floats(4, 13), -1, False), (ints(7, 4), 0, True), (floats(2, 0), 1, False)]:
    order = {"axis": axis, "descending": descending}
    op("Sort", [x], partial(ref.sort, **order), **order)

# ---------------------------------------------------------------- families that share a row


def family(name, inputs, *members, differentiable=True):
    """One row, and so one compilation, for several (function, reference) pairs on the same inputs."""

    def all_of(functions):
        def apply(*arguments):
            results = [function(*arguments) for function in functions]
            return tuple(
                [x for result in results for x in (result if isinstance(result, tuple) else [result])]
            )

        return apply

    functions, references = zip(*members)
    fn(name, all_of(functions), inputs, all_of(references), differentiable)


HYPERBOLIC = [
    (ops.Sinh(), np.sinh),
    (ops.Cosh(), np.cosh),
    (ops.Asinh(), np.arcsinh),
    (ops.Atanh(), np.arctanh),
]
ACTIVATIONS = [
    (ops.SiLU(), lambda x: x * special.expit(x)),
    (ops.FastGeLU(), lambda x: x * special.expit(1.702 * x)),
    (ops.Mish(), lambda x: x * np.tanh(special.softplus(x))),
    (ops.SeLU(), lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))),
    (ops.Softsign(), lambda x: x / (1 + abs(x))),
    (ops.HShrink(0.7), lambda x: np.where(abs(x) <= 0.7, 0, x)),
    (ops.SoftShrink(0.7), lambda x: x - np.clip(x, -0.7, 0.7)),
]
family("hyperbolic", [np.array([0.0, 1e-4, -0.3, 0.9])], *HYPERBOLIC, (ops.Erfinv(), special.erfinv))
family("activations", [floats(3, 5)], *ACTIVATIONS)
family(
    "special values",
    [np.append(SPECIAL, [89.0, -1e30])],
    *HYPERBOLIC,
    *ACTIVATIONS,
    (ops.Erfinv(), special.erfinv),
    (ops.Eps(), lambda x: np.full_like(x, np.finfo(x.dtype).eps)),
    (ops.FloatStatus(), lambda x: np.ones(1, np.float32)),
    (
        lambda x: ops.IsClose(0.1, equal_nan=True)(x, x * 1.05),
        lambda x: np.isclose(x, x * 1.05, 0.1, equal_nan=True),
    ),
    (lambda x: ops.MulNoNan()(x, 0), np.zeros_like),
    (lambda x: ops.DivNoNan()(x, 0), np.zeros_like),
    (lambda x: ops.Xdivy()(0, x), np.zeros_like),
    (lambda x: ops.Xlogy()(0, x), np.zeros_like),
    differentiable=False,
)
family(
    "arithmetic",
    [floats(3, 5), positive(5)],
    (ops.TruncateDiv(), lambda x, y: np.trunc(x / y)),
    (ops.TruncateMod(), np.fmod),
    (ops.DivNoNan(), np.divide),
    (ops.MulNoNan(), np.multiply),
    (ops.Xdivy(), np.divide),
    (ops.Xlogy(), special.xlogy),
    (ops.ApproximateEqual(1.0), lambda x, y: abs(x - y) < 1),
    (lambda x, y: ops.Complex()(x, y).imag(), lambda x, y: y + 0 * x),
    (lambda x, y: ops.Lerp()(x, y, 0.3), lambda x, y: 0.7 * x + 0.3 * y),
    (lambda x, y: ops.MaskedFill()(x, y > 1, 9), lambda x, y: np.where(y > 1, 9, x)),
    (lambda x, y: ops.LogicalXor()(x > 0, ops.Invert()(y > 1)), lambda x, y: (x > 0) ^ ~(y > 1)),
    (ops.SquareSumAll(), lambda x, y: ((x * x).sum(), (y * y).sum())),
    (lambda x, y: ops.FillV2()((2,), y[0]), lambda x, y: np.full(2, y[0])),
    (lambda x, y: ops.SameTypeShape()(x, x * y), lambda x, y: x),
)
op("Range", [7, 0, -2], np.arange)
op("Tril", [floats(2, 3, 5)], partial(np.tril, k=1), diagonal=1)
op("Triu", [floats(4, 3)], partial(np.triu, k=-1), diagonal=-1)
op("CumProd", [floats(3, 7), 1], np.cumprod)
op("LpNorm", [floats(3, 5)], partial(np.linalg.norm, ord=3, axis=1), axis=1, p=3)
op("AdaptiveAvgPool2D", [image], partial(ref.adaptive_pool, np.mean, size=(3, 5)), output_size=(3, None))
op("AdaptiveMaxPool2D", [image], partial(ref.adaptive_pool, np.max, size=(1, 2)), output_size=(1, 2))
family(
    "rearrangements",
    [floats(4, 6)],
    (ops.Roll((1, -8), (0, 1)), lambda x: np.roll(x, (1, -8), (0, 1))),
    (
        lambda x: ops.MirrorPad("SYMMETRIC")(x, ((1, 0), (2, 3))),
        lambda x: np.pad(x, ((1, 0), (2, 3)), "symmetric"),
    ),
    (lambda x: ops.Diag()(x[0]), lambda x: np.diag(x[0])),
    (lambda x: ops.DiagPart()(x[:, :4]), lambda x: np.diag(x[:, :4])),
    (lambda x: ops.Meshgrid()((x[0], x[:, 1])), lambda x: tuple(np.meshgrid(x[0], x[:, 1]))),
    (lambda x: ops.CumProd(True, True)(x[:3], 0), lambda x: np.stack([x[1] * x[2], x[2], x[0] ** 0])),
    (lambda x: ops.LinSpace()(x[0, 0], x[0, 1], 4), lambda x: np.linspace(x[0, 0], x[0, 1], 4)),
    (ops.L2Loss(), lambda x: (x * x).sum() / 2),
)


def _by_phase(x, join=np.concatenate):
    return join([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)])


family(
    "channels",
    [floats(1, 4, 2, 4)],
    (ops.SpaceToDepth(2), lambda x: np.concatenate([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)),
    (lambda x: ops.DepthToSpace(2)(ops.SpaceToDepth(2)(x)), np.copy),
    (ops.SpaceToBatchND(2, [(0, 0), (2, 0)]), lambda x: _by_phase(np.pad(x, [(0, 0)] * 3 + [(2, 0)]))),
    (lambda x: ops.BatchToSpaceND(2, [(0, 0), (0, 1)])(_by_phase(x, ops.cat)), lambda x: x[..., :-1]),
    (lambda x: ops.ResizeBilinearV2(True)(x, (1, 2)), lambda x: x[..., :1, ::3]),
    (ops.LRN(1), lambda x: x / np.sqrt(1 + ndimage.convolve1d(x * x, np.ones(3), 1, mode="constant"))),
)
fn(
    "Einsum",
    lambda *xs: ops.Einsum("bij,bjk,k->ib")(xs),
    [floats(2, 3, 5), floats(2, 5, 4), floats(4)],
    partial(np.einsum, "bij,bjk,k->ib"),
)
family(
    "by row",
    [floats(4, 5), np.array([2, 0, 2, 1])],
    (ops.InTopK(2), lambda x, ids: (x > x[range(len(x)), ids, None]).sum(1) < 2),
    (lambda x, ids: ops.RightShift()(ops.LeftShift()(ids, 3), ids), lambda x, ids: ids << 3 >> ids),
    (
        ops.ReverseSequence(1),
        lambda x, ids: np.stack([np.r_[row[:n][::-1], row[n:]] for row, n in zip(x, ids)]),
    ),
    (
        lambda x, i: ops.UnsortedSegmentMax()(x, i, 3),
        lambda x, i: np.stack([x[i == n].max(0) for n in range(3)]),
    ),
    (
        lambda x, i: ops.UnsortedSegmentMin()(x, i, 3),
        lambda x, i: np.stack([x[i == n].min(0) for n in range(3)]),
    ),
)
family(
    "scatters",
    [floats(3, 2), ints(4, 1, low=0, high=3), floats(4, 2)],
    (ops.TensorScatterUpdate(), lambda x, i, u: ref.updated(x, i[:, 0], u)),
    (ops.TensorScatterAdd(), lambda x, i, u: ref.updated(x, i[:, 0], u, np.add)),
    (
        lambda x, i, u: ops.IndexAdd(1)(x.T, i[:, 0], u.T).T,
        lambda x, i, u: ref.updated(x, i[:, 0], u, np.add),
    ),
    (ops.TensorScatterSub(), lambda x, i, u: ref.updated(x, i[:, 0], u, np.subtract)),
    (lambda x, i, u: ops.ScatterNdAdd()(x * 2, i, u), lambda x, i, u: ref.updated(x * 2, i[:, 0], u, np.add)),
    (
        lambda x, i, u: ops.ScatterNdSub()(x * 2, i, u),
        lambda x, i, u: ref.updated(x * 2, i[:, 0], -u, np.add),
    ),
    (
        lambda x, i, u: ops.ScatterSub()(x * 2, i[:, 0], u),
        lambda x, i, u: ref.updated(x * 2, i[:, 0], -u, np.add),
    ),
)
op("KLDivLoss", [floats(3, 2), unit(3, 2)], lambda x, y: special.rel_entr(y, np.exp(x)).mean())
op(
    "BCEWithLogitsLoss",
    [floats(3, 2), unit(3, 2), positive(3, 2), positive(2)],
    lambda x, y, w, p: (-w * (p * y * special.log_expit(x) + (1 - y) * special.log_expit(-x))).mean(),
)
op(
    "NLLLoss",
    [logits, classes, positive(7)],
    lambda x, y, w: (-np.average(x[range(len(y)), y], weights=w[y]), w[y].sum()),
)


def _stepping(operator, states, *settings):
    """The new state, from copies of the first `states` inputs. None in `settings` is the gradient."""

    def step(*tensors):
        copies = [tensor.copy() for tensor in tensors[:states]]
        operator(*copies, *[tensors[-1] if setting is None else setting for setting in settings])
        return tuple(copies)

    return step


family(
    "optimizer steps",
    [floats(4), positive(4), positive(4), floats(4)],
    (_stepping(ops.ApplyGradientDescent(), 1, 0.1, None), lambda w, a, b, g: w - 0.1 * g),
    (_stepping(ops.ApplyAdagrad(), 2, 0.1, None), ref.adagrad),
    (_stepping(ops.ApplyProximalAdagrad(), 2, 0.1, 5.0, 0.3, None), partial(ref.adagrad, l1=5.0, l2=0.3)),
    (_stepping(ops.AdamWeightDecay(), 3, 0.1, 0.9, 0.8, 0.01, 0.3, None), ref.adam_weight_decay),
    (_stepping(ops.ApplyAdaMax(), 3, 0.5, 0.1, 0.9, 0.8, 0.01, None), ref.adamax),
    (_stepping(ops.ApplyAdadelta(), 3, 0.1, 0.9, 0.01, None), ref.adadelta),
    (_stepping(ops.ApplyRMSProp(), 3, 0.1, None, 0.9, 0.8, 0.01), ref.rmsprop),
    (_stepping(ops.ApplyFtrl(), 3, None, 0.1, 1.0, 0.3, -0.5), ref.ftrl),
    (
        lambda w, a, b, g: ops.SGD(0.2, 0.3)(w * 1, g, 0.1, a * 1, 0.9, (b > 1).astype(w.dtype)),
        lambda w, a, b, g: w - 0.1 * np.where(b > 1, g + 0.3 * w, 0.9 * a + 0.8 * (g + 0.3 * w)),
    ),
    differentiable=False,
)
