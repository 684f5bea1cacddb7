"""The functional forms. Their operators' gradients are checked in the operator table."""

import numpy as np
import pytest
from scipy import special

import graphcell as gc
from graphcell import Tensor, ops
from graphcell.tensor import functional
from tests.nn.formulas import normal
from tests.tensor import references as ref

X, Y = normal(3, 4), np.abs(normal(3, 4, seed=1)) + 0.2
IDS = np.array([[2, 0, 1, 1], [0, 1, 2, 0]])
ODD = np.float32([np.nan, np.inf, -np.inf, 1])


def put(x, ids, y):
    x = x.copy()
    np.put_along_axis(x, ids, y[:2], 0)
    return x


def unit(x, axis):
    return x / np.linalg.norm(x, axis=axis, keepdims=True)


def attend(q, k, v, mask):
    return special.softmax(np.where(mask, q @ k.T / 2, -np.inf), -1) @ v


# Pairs of functions of (x, y): one over tensors, and its reference over arrays.
PAIRS = {
    "elementwise": [
        (lambda x, y: ops.div(x, y), np.divide),
        (lambda x, y: ops.div(x, y, rounding_mode="floor"), np.floor_divide),
        (lambda x, y: x.div(y, rounding_mode="trunc"), lambda x, y: np.trunc(x / y)),
        (lambda x, y: ops.round(x, decimals=1), lambda x, y: x.round(1)),
        (lambda x, y: ops.log2(y) + ops.log10(y) + ops.exp2(x), lambda x, y: np.log2(y) + np.log10(y) + 2**x),
        (lambda x, y: ops.logaddexp(x * 99, y), lambda x, y: np.logaddexp(x * 99, y)),
        (lambda x, y: ops.logaddexp(ODD, ODD), lambda x, y: np.logaddexp(ODD, ODD)),
        (lambda x, y: ops.isclose(x, y, atol=1), lambda x, y: np.isclose(x, y, atol=1)),
        (lambda x, y: ops.nan_to_num(ODD, 2, 3), lambda x, y: np.nan_to_num(ODD, nan=2, posinf=3)),
        (lambda x, y: ops.clamp(x, max=y), np.minimum),
        (lambda x, y: ops.clip_by_value(x, y), np.maximum),
        (lambda x, y: ops.clip_by_value((x, y[0]), 0, 1), lambda x, y: (x.clip(0, 1), y[0].clip(0, 1))),
        (lambda x, y: ops.addcmul(x, y, y, 2) + ops.addcdiv(x, x, y), lambda x, y: 2 * x + 2 * y * y + x / y),
        (lambda x, y: (ops.frac(x), ops.hypot(x * 1e30, y)), lambda x, y: (x - np.trunc(x), abs(x * 1e30))),
        (lambda x, y: (ops.deg2rad(x), ops.rad2deg(x)), lambda x, y: (np.deg2rad(x), np.rad2deg(x))),
        (lambda x, y: ops.logit(x, 0.1), lambda x, y: special.logit(x.clip(0.1, 0.9))),
    ],
    "creation": [
        (
            lambda x, y: ops.zeros(2, gc.int8) + ops.ones((1, 2), gc.int8),
            lambda x, y: np.ones((1, 2), np.int8),
        ),
        (lambda x, y: ops.full((2,), 3), lambda x, y: np.full(2, 3)),
        (lambda x, y: ops.zeros_like(x, dtype=gc.int8), lambda x, y: np.zeros_like(x, np.int8)),
        (lambda x, y: ops.ones_like(x) + ops.full_like(x, 2) + x.fill(1), lambda x, y: np.full_like(x, 4)),
        (lambda x, y: ops.sequence_mask(IDS, 3), lambda x, y: np.arange(3) < IDS[..., None]),
        (lambda x, y: ops.eye(2), lambda x, y: np.eye(2, dtype="f")),
        (lambda x, y: ops.arange(3), lambda x, y: np.arange(3)),
        (lambda x, y: ops.linspace(1, 2, 5), lambda x, y: np.linspace(1, 2, 5, dtype="f")),
        (lambda x, y: ops.one_hot(IDS, 3), lambda x, y: np.eye(3, dtype=int)[IDS]),
        (
            lambda x, y: ops.meshgrid(x[0], y[:, 0], indexing="ij"),
            lambda x, y: np.broadcast_arrays(x[:1].T, y[:, 0]),
        ),
    ],
    "shapes": [
        (lambda x, y: ops.cat([x, y], dim=1), lambda x, y: np.hstack([x, y])),
        (lambda x, y: ops.unstack(ops.stack([x, y], -1), 2), lambda x, y: (x, y)),
        (lambda x, y: ops.split(x, [1, 3], 1), lambda x, y: (x[:, :1], x[:, 1:])),
        (lambda x, y: ops.chunk(x, 2), lambda x, y: (x[:2], x[2:])),
        (lambda x, y: ops.squeeze(ops.unsqueeze(x[None], dim=2), 0), lambda x, y: x[:, None]),
        (lambda x, y: ops.flatten(ops.unflatten(x, 0, (-1, 1))), lambda x, y: x),
        (lambda x, y: (x.flatten("F"), x[None].flatten(1)), lambda x, y: (x.flatten("F"), x.reshape(1, 12))),
        (lambda x, y: (ops.swapaxes(x, 0, 1), x.t(), x.mT), lambda x, y: (x.T,) * 3),
        (
            lambda x, y: ops.moveaxis(x[None], (0, 1), (2, 0)),
            lambda x, y: np.moveaxis(x[None], (0, 1), (2, 0)),
        ),
        (
            lambda x, y: (ops.broadcast_to(x, (2, -1, 4)), x.expand(2, 3, 4)),
            lambda x, y: (np.stack([x, x]),) * 2,
        ),
        (lambda x, y: ops.flip(ops.roll(x, 5), (0,)), lambda x, y: np.roll(x, 5)[::-1]),
        (lambda x, y: ops.narrow(x, 1, -3, 2), lambda x, y: x[:, 1:3]),
        (lambda x, y: ops.repeat_interleave(x, 2, 1), lambda x, y: x.repeat(2, 1)),
        (lambda x, y: ops.repeat_elements(x, 2), lambda x, y: x.repeat(2, 0)),
        (lambda x, y: ops.tensor_split(x, 3, 1), lambda x, y: np.array_split(x, 3, 1)),
        (lambda x, y: ops.tensor_split(x, [1, -1]), lambda x, y: np.array_split(x, [1, -1])),
        (lambda x, y: ops.hstack([x[0], y[0, 0]]), lambda x, y: np.hstack([x[0], y[0, 0]])),
        (lambda x, y: ops.hstack([ops.vstack([x[:2], y[0]]), y]), lambda x, y: np.c_[np.r_[x[:2], y[:1]], y]),
        (lambda x, y: (ops.atleast_1d(x[0, 0]), *ops.atleast_2d([x[0]])), lambda x, y: (x[0, :1], x[:1])),
        (lambda x, y: ops.fliplr(ops.rot90(ops.flipud(x), -1)), lambda x, y: np.rot90(x[::-1], -1)[:, ::-1]),
        (lambda x, y: (ops.flatten(x[None], 0), ops.ravel(x)), lambda x, y: (x.ravel(),) * 2),
        (lambda x, y: ops.strided_slice(x, (1, 1), (2, 3), (1, 1), 1), lambda x, y: x[:2, 1:3]),
        (lambda x, y: ops.diag_embed(x), lambda x, y: np.stack([np.diag(row) for row in x])),
        (lambda x, y: ops.channel_shuffle(x[..., None], 2)[..., 0], lambda x, y: x[:, [0, 2, 1, 3]]),
        (
            lambda x, y: ops.unfold(x[None, None], 2, (2, 1))[0].T,
            lambda x, y: np.stack([x[::2, j : j + 2].ravel() for j in range(3)]),
        ),
        (lambda x, y: x.repeat([2, 0, 1], 0), lambda x, y: x.repeat([2, 0, 1], 0)),
        (lambda x, y: ops.pad(x, (1, 2, 0, 1), "circular"), lambda x, y: np.pad(x, ((0, 1), (1, 2)), "wrap")),
        (lambda x, y: ops.tril(x, 1) + ops.triu(y), lambda x, y: np.tril(x, 1) + np.triu(y)),
        (lambda x, y: (ops.diagonal(x, -1), x.diagonal(9)), lambda x, y: (x.diagonal(-1), x.diagonal(9))),
    ],
    "selection": [
        (lambda x, y: ops.index_select(x, 1, IDS[0]), lambda x, y: x[:, IDS[0]]),
        (lambda x, y: (ops.take(x, IDS), ops.embedding(IDS, x)), lambda x, y: (x.take(IDS), x[IDS])),
        (lambda x, y: ops.scatter(x, 0, IDS, y), lambda x, y: put(x, IDS, y)),
        (
            lambda x, y: ops.tensor_scatter_elements(x, IDS, 1, 0, "add"),
            lambda x, y: x + put(0 * x, IDS, y**0),
        ),
        (lambda x, y: ops.take(x, IDS * 9 - 2, 1, "clip"), lambda x, y: x.take(IDS * 9 - 2, 1, mode="clip")),
        (lambda x, y: ops.take(x, IDS * 9, mode="wrap"), lambda x, y: x.take(IDS * 9, mode="wrap")),
        (lambda x, y: ops.index_fill(x, 1, [0, -1], 0), lambda x, y: x * np.float32([0, 1, 1, 0])),
        (lambda x, y: ops.top_k(x, 2, True)[0], lambda x, y: -np.sort(-x)[:, :2]),
        (lambda x, y: ops.bucketize(x, [0, 1]), lambda x, y: np.searchsorted([0, 1], x).astype(np.int32)),
        (
            lambda x, y: [ops.searchsorted(np.sort(ODD), ODD, side=side) for side in ("left", "right")],
            lambda x, y: [np.searchsorted(np.sort(ODD), ODD, side) for side in ("left", "right")],
        ),
        (lambda x, y: ops.sort(x, 0)[0], lambda x, y: np.sort(x, 0)),
        (lambda x, y: ops.argsort(x, descending=True), lambda x, y: np.argsort(-x).astype(np.int32)),
        (lambda x, y: ops.topk(x, 2, dim=0)[0], lambda x, y: -np.sort(-x, 0)[:2]),
        (lambda x, y: x.topk(2, largest=False)[0], lambda x, y: np.sort(x)[:, :2]),
        (lambda x, y: ops.searchsorted(ops.arange(2), IDS, right=True), lambda x, y: np.minimum(IDS + 1, 2)),
    ],
    "reductions": [
        (lambda x, y: (ops.sum(x, axis=1), ops.mean(x, dim=0)), lambda x, y: (x.sum(1), x.mean(0))),
        (lambda x, y: x.mean(1, keepdims=True), lambda x, y: x.mean(1, keepdims=True)),
        (lambda x, y: (ops.prod(x), ops.amax(x, 1), ops.amin(x)), lambda x, y: (x.prod(), x.max(1), x.min())),
        (lambda x, y: (ops.all(x > -1, 0), ops.any(x > 1)), lambda x, y: ((x > -1).all(0), (x > 1).any())),
        (lambda x, y: ops.count_nonzero(ops.relu(x)), lambda x, y: np.int32((x > 0).sum())),
        (lambda x, y: (ops.cumsum(x, 0), ops.cumprod(x, dim=1)), lambda x, y: (x.cumsum(0), x.cumprod(1))),
        (
            lambda x, y: (*ops.max(x), *ops.min(x, 0)),
            lambda x, y: (x.max(), x.argmax(), x.min(0), x.argmin(0)),
        ),
        (lambda x, y: (*x.max(dim=1), x.min(1)), lambda x, y: (x.max(1), x.argmax(1), x.min(1))),
        (lambda x, y: (ops.argmax(x, 1), ops.argmin(x)), lambda x, y: (x.argmax(1), x.argmin())),
        (
            lambda x, y: (ops.var(x, 0, True), ops.std(x), x.ptp()),
            lambda x, y: (x.var(0, ddof=1), x.std(), np.ptp(x)),
        ),
        (lambda x, y: ops.logsumexp(x * 99, 1), lambda x, y: special.logsumexp(x * 99, 1)),
        (
            lambda x, y: [ops.norm(x, p) for p in (None, 1, -np.inf)],
            lambda x, y: [np.linalg.norm(x, p) for p in (None, 1, -np.inf)],
        ),
        (
            lambda x, y: [x.norm(p, 1) for p in (0, -2, np.inf)],
            lambda x, y: [np.linalg.norm(x, p, 1) for p in (0, -2, np.inf)],
        ),
        (
            lambda x, y: (*ops.var_mean(x, 0), *ops.std_mean(x)),
            lambda x, y: (x.var(0), x.mean(0), x.std(), x.mean()),
        ),
        (lambda x, y: ops.median(x, 0), lambda x, y: (np.median(x, 0), x.argsort(0)[1])),
        (lambda x, y: ops.median(ODD)[0], lambda x, y: np.median(ODD)),
        (
            lambda x, y: (ops.nansum(x.log()), ops.nanmean(x.log())),
            lambda x, y: (np.nansum(np.log(x)), np.nanmean(np.log(x))),
        ),
        (lambda x, y: ops.cummax(x, 1)[0], lambda x, y: np.maximum.accumulate(x, 1)),
        (
            lambda x, y: ops.cummin(IDS, -1),
            lambda x, y: (np.minimum.accumulate(IDS, 1), [[0, 1, 1, 1], [0, 0, 0, 3]]),
        ),
        (lambda x, y: ops.diff(x, 2, 0, y), lambda x, y: np.diff(x, 2, 0, y)),
        (lambda x, y: ops.cdist(x, y[:2]), lambda x, y: np.linalg.norm(x[:, None] - y[:2], axis=2)),
        (lambda x, y: ops.sum(np.uint8([200, 200])), lambda x, y: np.int64(400)),
        (lambda x, y: ops.clip_by_norm([x, y], 2), lambda x, y: 2 * unit(np.stack([x, y]), None)),
        (lambda x, y: ops.normalize(x, dim=0), lambda x, y: unit(x, 0)),
        (lambda x, y: ops.cosine_similarity(x, y), lambda x, y: (unit(x, 1) * unit(y, 1)).sum(1)),
        (lambda x, y: ops.clip_by_global_norm([x], 1), lambda x, y: [unit(x, None)]),
    ],
    "products": [
        (lambda x, y: (ops.matmul(x, y.T), ops.dot(x, y.T), ops.dense(x, y)), lambda x, y: (x @ y.T,) * 3),
        (lambda x, y: ops.dense(x[0], y, y[:, 0]), lambda x, y: y @ x[0] + y[:, 0]),
        (lambda x, y: ops.tensor_dot(x, y, 2), np.tensordot),
        (lambda x, y: ops.tensor_dot(x, y, (0, 0)), lambda x, y: x.T @ y),
        (lambda x, y: (ops.outer(x[0], y[1]), ops.trace(x)), lambda x, y: (np.outer(x[0], y[1]), x.trace())),
        (lambda x, y: ops.addmm(x[0, :3], x, y.T, alpha=2), lambda x, y: x[0, :3] + 2 * x @ y.T),
        (lambda x, y: (ops.mv(x, y[0]), ops.inner(x, y)), lambda x, y: (x @ y[0], np.inner(x, y))),
        (lambda x, y: ops.baddbmm(ODD[:3], x[None], y.T[None], 0, 2)[0], lambda x, y: 2 * x @ y.T),
        (lambda x, y: ops.einsum("ij,kj", x, y), lambda x, y: x @ y.T),
    ],
    "networks": [
        (
            lambda x, y: ops.softmax(x, dim=0) + ops.log_softmax(x),
            lambda x, y: special.softmax(x, 0) + special.log_softmax(x, 1),
        ),
        (
            lambda x, y: ops.elu(x, 2) + ops.leaky_relu(x),
            lambda x, y: np.where(x > 0, 2 * x, 2 * np.expm1(x) + x / 5),
        ),
        (
            lambda x, y: ops.softmin(x) + ops.tanhshrink(x),
            lambda x, y: special.softmax(-x, 1) + x - np.tanh(x),
        ),
        (lambda x, y: ops.threshold(x, 0.5, 9), lambda x, y: np.where(x > 0.5, x, 9)),
        (lambda x, y: ops.avg_pool1d(x[None], 2, 2)[0], lambda x, y: x.reshape(3, 2, 2).mean(2)),
        (
            lambda x, y: ops.adaptive_avg_pool1d(x[None], 1) + ops.adaptive_max_pool1d(y[None], 1),
            lambda x, y: (x.mean(1) + y.max(1))[None, :, None],
        ),
        (
            lambda x, y: ops.max_pool2d(ops.stack([x, y])[None], (3, 4), return_indices=True)[1].ravel(),
            lambda x, y: np.array([x.argmax(), y.argmax()]),
        ),
        (lambda x, y: ops.hardshrink(x) - ops.softshrink(x), lambda x, y: np.sign(x) * (abs(x) > 0.5) / 2),
        (
            lambda x, y: ops.layer_norm(x, 4, y[0], y[1]),
            lambda x, y: ref.standardised(x, 1, 1e-5)[0] * y[0] + y[1],
        ),
        (lambda x, y: ops.batch_norm(x, y[0], y[1], eps=0.5), lambda x, y: (x - y[0]) / np.sqrt(y[1] + 0.5)),
        (
            lambda x, y: ops.scaled_dot_product_attention(x, y, x, is_causal=True),
            lambda x, y: attend(x, y, x, np.tri(3)),
        ),
        (
            lambda x, y: ops.conv2d(x[None, None], y[None, None], y[0, :1])[0, 0, 0, 0],
            lambda x, y: (x * y).sum() + y[0, 0],
        ),
        (
            lambda x, y: ops.conv1d(x[:1, None], y[:1, None], None, 1, "pad", 3)[0, 0],
            lambda x, y: np.correlate(x[0], y[0], "full"),
        ),
        (lambda x, y: ops.conv_transpose2d(x[None, None], y[None, None], stride=(3, 4))[0, 0], np.kron),
        (
            lambda x, y: ops.max_pool2d(x[None, None], (3, 2))[0, 0, 0],
            lambda x, y: x.reshape(3, 2, 2).max((0, 2)),
        ),
        (lambda x, y: ops.avg_pool2d(x[None, None], (3, 4))[0, 0, 0, 0], lambda x, y: x.mean()),
        (lambda x, y: ops.adaptive_max_pool2d(x[None], (1, None))[0, 0], lambda x, y: x.max(0)),
        (
            lambda x, y: ops.mse_loss(x, y) + ops.l1_loss(x, y, "sum"),
            lambda x, y: ((x - y) ** 2).mean() + abs(x - y).sum(),
        ),
        (lambda x, y: ops.smooth_l1_loss(x, y), lambda x, y: special.huber(np.float32(1), x - y)),
        (
            lambda x, y: ops.binary_cross_entropy(ops.sigmoid(x), y * 0),
            lambda x, y: special.softplus(x).mean(),
        ),
        (
            lambda x, y: ops.binary_cross_entropy_with_logits(x, y * 0),
            lambda x, y: special.softplus(x).mean(),
        ),
    ],
}


@pytest.mark.parametrize("family", PAIRS)
def test_functions_give_what_numpy_gives(family, run):
    functions, references = zip(*PAIRS[family])
    found = run(lambda x, y: [function(x, y) for function in functions], Tensor(X), Tensor(Y))
    for results, reference in zip(found, references):
        with np.errstate(invalid="ignore"):
            expected = reference(X, Y)
        both = (results, expected) if isinstance(results, tuple | list) else ([results], [expected])
        for result, wanted in zip(*both, strict=True):
            np.testing.assert_allclose(result.asnumpy(), wanted, 2e-5, 2e-5, strict=True)


def test_a_ready_instance_is_the_operator_that_numpy_knows_by_that_name():
    renamed = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
    renamed |= {"ge": "greater_equal", "neg": "negative", "sub": "subtract", "mul": "multiply"}
    renamed |= {
        "floor_div": "floor_divide",
        "floordiv": "floor_divide",
        "floor_mod": "mod",
        "inv": "reciprocal",
    }
    checked = 0
    for name in functional.__all__:
        short = name.removeprefix("tensor_")
        ufunc = getattr(np, renamed.get(short, short), None) or getattr(special, short, None)
        if isinstance(ufunc, np.ufunc) and isinstance(getattr(ops, name), ops.Primitive):
            operands = (IDS, IDS[::-1]) if name.startswith(("bitwise", "invert")) else (X, Y)
            with np.errstate(all="ignore"):
                expected = ufunc(*operands[: ufunc.nin])
            found = getattr(ops, name)(*operands[: ufunc.nin]).asnumpy()
            np.testing.assert_allclose(found, expected, 1e-5, 1e-6, err_msg=name)
            checked += 1
    assert checked > 80


EQUATIONS = [
    "ii", "ii->i", "ij->", "ij,jk", "ij,ij->j", "i,j", "iji,jk->ki", "...ij,...jk", "ji...,j->...i",
    "ij,->ji", "ij,jk,kl,l->i", "bi,bj,bk->kb", "aZ", "ij,kl->", "i...,...",
]  # fmt: skip


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum_is_numpys(equation):
    sizes = {"i": (2,), "j": (3,), "k": (4,), "l": (1,), "b": (2,), "a": (0,), "Z": (2,)}
    operands = []
    for n, subscripts in enumerate(equation.partition("->")[0].replace("...", "*").split(",")):
        spare = [(5, 1), (3,)][n % 2]
        operands.append(normal(*[size for letter in subscripts for size in sizes.get(letter, spare)], seed=n))
    expected = np.einsum(equation, *operands)
    np.testing.assert_allclose(ops.einsum(equation, *operands).asnumpy(), expected, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ops.einsum("ij,jk", X, Y), ValueError, "'j' has the sizes 4 and 3"),
        (lambda: ops.einsum("ijk", X), ValueError, "do not fit 2 dim"),
        (lambda: ops.einsum("ij->ik", X), ValueError, "among the operands"),
        (lambda: ops.einsum("i1", X), ValueError, "letters"),
        (lambda: ops.sum(X, dim=0, axis=1), TypeError, "mean the same"),
        (lambda: ops.pad(X, (4, 0), "reflect"), ValueError, "too short"),
        (lambda: ops.pad(X, (-3, -2)), ValueError, "crop more"),
        (lambda: ops.norm(X, 2), ValueError, "no norm of order 2"),
        (lambda: ops.interpolate(X[None], 2, mode="bilinear"), ValueError, "2 more axes"),
        (lambda: ops.max_pool2d(X[None, None], 2, padding=2), ValueError, "at most half"),
        (lambda: ops.scatter(X, 0, IDS + 1, Y), IndexError, "index 3 is out of range"),
        (lambda: ops.multinomial(X, 1), ValueError, "negative"),
        (lambda: ops.multinomial(np.float32([1, 0]), 2, False), ValueError, "too few"),
        (lambda: ops.randint(3, 3, (2,)), ValueError, "below maxval"),
        (lambda: ops.randint(0, 300, (2,), dtype=gc.uint8), OverflowError, "uint8 cannot hold"),
        (lambda: ops.UniformInt()((2,), 0, 2**40), OverflowError, "int32"),
        (lambda: ops.bincount([-1]), ValueError, "not negative"),
        (lambda: ops.NPUAllocFloatStatus()(), RuntimeError, "FloatStatus or amp.all_finite"),
        (lambda: ops.GetNext([gc.int8], [[2]], 1, "")(), RuntimeError, "as arguments"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_selections_of_a_data_dependent_size_carry_gradients():
    x = Tensor([[1.0, 0.0], [-2.0, 3.0]])
    assert ops.nonzero(x).tolist() == [[0, 0], [1, 0], [1, 1]]
    assert gc.grad(lambda x: ops.masked_select(x, x > 0) ** 2)(x).tolist() == [[2, 0], [0, 6]]


def test_counts_of_a_data_dependent_size():
    assert ops.bincount([0, 3, 3]).tolist() == [1, 0, 0, 2]
    assert ops.bincount([1, 1], [0.5, 2], minlength=3).tolist() == [0, 2.5, 0]
    assert [part.tolist() for part in ops.nonzero([[0, 1], [1, 1]], as_tuple=True)] == [[0, 1, 1], [1, 0, 1]]
    assert ops.sequence_mask([1, 2]).tolist() == [[True, False], [True, True]]


def test_what_is_a_root_of_squares_has_no_slope_at_zero(run):
    def slopes(x):
        roots = ops.norm, ops.std, lambda x: ops.hypot(x, x), lambda x: ops.Complex()(x, x).abs()
        return [gc.grad(root)(x) for root in roots]

    assert [slope.tolist() for slope in run(slopes, ops.zeros(2))] == [[0, 0]] * 4


def test_gradients_stop_where_they_are_told_to(run):
    def slopes(x):
        in_dict = gc.grad(lambda x: ops.stop_gradient({"x": [x]})["x"][0] * x)(x)
        return in_dict, gc.grad(lambda x: ops.embedding(Tensor([0, 1, -1]), x, padding_idx=1))(x)

    assert [slope.tolist() for slope in run(slopes, Tensor([[3.0], [5.0]]))] == [[[3], [5]], [[1], [0]]]


def test_intermediate_results_have_the_range_that_they_need():
    assert ops.round([123456789, 25], decimals=-1).tolist() == [123456790, 20]
    assert not ops.isclose([2**24 + 1], [2**24], 0, 0) and ops.allclose(X, X + 1e-9)
    assert ops.uniform((9999,), 1, 2, dtype=gc.float16).max() < 2
    assert ops.std(np.float16([-300, 300])).item() == 300
    assert ops.nll_loss(np.full((70000, 1), -1, np.float16), np.zeros(70000, int)).item() == 1


def test_an_ignored_label_has_no_loss_and_no_weight():
    loss, weight = ops.NLLLoss(ignore_index=7)([[-1.0, -2.0], [-np.inf, 0.0]], [1, 7], [5.0, 3.0])
    assert (loss.item(), weight.item()) == (2, 3)


def test_questions_about_types_give_python_values(run):
    def ask(x):
        kinds = gc.dtype.float_type, gc.dtype.int_type, gc.float32
        return [ops.IsSubClass()(x.dtype, kind) for kind in kinds], ops.InvertPermutation()((2, 0, 1))

    assert ops.is_tensor(Tensor(X)) and not ops.is_tensor(X) and ops.shape_mul(X.shape) == 12
    assert run(ask, Tensor(X)) == ([True, False, True], (1, 2, 0))


def test_summaries_are_logged(run, caplog):
    def summarise(x):
        for summary in (ops.ScalarSummary, ops.TensorSummary, ops.HistogramSummary, ops.ImageSummary):
            summary()("loss", x * 2)

    with caplog.at_level("INFO", "graphcell.summary"):
        run(summarise, Tensor(1.5))
    assert caplog.messages == ["loss: 3.0"] * 4


def test_draws_follow_their_distributions(run):
    weights = Tensor([[0.0, 1.0, 3.0, 0.0]] * 4000)

    def draw():
        return (
            ops.multinomial(weights[0], 4000) == 2,
            ops.multinomial(weights, 2, replacement=False),
            ops.RandomCategorical()(weights.log(), 1) == 2,
            ops.bernoulli(weights[:, 0], 0.75),
            ops.randint(-1, 3, (4000,)),
            ops.shuffle(ops.randperm(20)),
            ops.gumbel_softmax(weights.log(), 0.5, hard=True)[:, 2],
            ops.rand_like(weights),
            ops.randn_like(weights),
        )

    gc.set_seed(1)
    third, pairs, likely, heads, integers, order, hot, uniform, bell = [x.asnumpy() for x in run(draw)]
    for hits in (third, pairs[:, 0] == 2, likely, heads, hot, integers >= 0, uniform < 0.75, bell < 0.6745):
        assert hits.mean() == pytest.approx(0.75, abs=0.03)
    assert (np.sort(pairs) == [1, 2]).all()
    assert set(integers) == {-1, 0, 1, 2}
    assert sorted(order) == list(range(20)) != list(order)
