"""Tensor's methods. Those that only call a function of `ops` are checked against that function."""

import inspect
import pickle

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, ops
from tests.nn.formulas import normal

X, Y = normal(3, 4), np.abs(normal(3, 4, seed=1)) + 0.2
IDS = np.array([[3, 0], [1, 1], [0, 2]])
METHODS = {
    name: method
    for name, method in inspect.getmembers(Tensor, inspect.isfunction)
    if not name.startswith("_")
}


def added_at(x, index, values):
    x = x.copy()
    np.add.at(x, index, values)
    return x


# Pairs of functions of (x, y): one over tensors, and its reference over arrays.
PAIRS = [
    (lambda x, y: x.add(y, alpha=2).sub(1, alpha=3).mul(y), lambda x, y: (x + 2 * y - 3) * y),
    (lambda x, y: y.pow(exponent=x).matmul(y.T), lambda x, y: y**x @ y.T),
    (lambda x, y: x.round(1) + y.round(), lambda x, y: x.round(1) + y.round()),
    (lambda x, y: x.clip(min=0, max=1, dtype=gc.float64), lambda x, y: np.float64(x.clip(0, 1))),
    (lambda x, y: x.where(x > 0, y), lambda x, y: np.where(x > 0, x, y)),
    (lambda x, y: (x * 3).long(), lambda x, y: (x * 3).astype(np.int64)),
    (lambda x, y: x.type_as(y.short()), lambda x, y: x.astype(np.int16)),
    (lambda x, y: x[None].transpose(-2, -1), lambda x, y: x.T[None]),
    (lambda x, y: x.transpose(1, 0).permute(0, 1).view_as(y), lambda x, y: x.T.reshape(3, 4)),
    (lambda x, y: x[None].flatten(0, 1), lambda x, y: x),
    (lambda x, y: x.diagonal(axis1=1, axis2=0, offset=-1), lambda x, y: x.diagonal(1)),
    (lambda x, y: x.trace(1), lambda x, y: x.trace(1)),
    (lambda x, y: x.gather(IDS, 1), lambda x, y: x.take(IDS, 1)),
    (lambda x, y: x.gather(1, Tensor(IDS)), lambda x, y: np.take_along_axis(x, IDS, 1)),
    (lambda x, y: x.gather(dim=1, index=IDS), lambda x, y: np.take_along_axis(x, IDS, 1)),
    (lambda x, y: x.scatter_add(1, IDS, y), lambda x, y: added_at(x, (np.c_[:3], IDS), y[:, :2])),
    (
        lambda x, y: x.index_add(0, IDS[1], y[:2], alpha=2) + x,
        lambda x, y: added_at(x, IDS[1], 2 * y[:2]) + x,
    ),
    (
        lambda x, y: x.itemset(5, 0).itemset((0, 0), 0),
        lambda x, y: added_at(x, ([0, 1],) * 2, -x.diagonal()[:2]),
    ),
    (lambda x, y: x.new_ones(2) + x.new_zeros((1, 2)) + x.new_full(2, 3), lambda x, y: np.float32([[4, 4]])),
    (lambda x, y: x.sum(1, True) + x.sum(initial=2), lambda x, y: x.sum(1, keepdims=True) + x.sum() + 2),
    (lambda x, y: x[0, 0].sum(0) + x[0, 0].mean(-1), lambda x, y: 2 * x[0, 0]),
    (lambda x, y: x.mean(0, dtype=gc.float64), lambda x, y: x.mean(0, np.float64)),
    (lambda x, y: x.var(1, True) + x.std(dim=1, unbiased=False), lambda x, y: x.var(1, ddof=1) + x.std(1)),
    (lambda x, y: x.max(1, initial=0, where=y < 1), lambda x, y: x.max(1, initial=0, where=y < 1)),
    (lambda x, y: x.min(1, keepdim=True)[1], lambda x, y: x.argmin(1, keepdims=True)),
]


def test_methods_give_what_numpy_gives(run):
    functions, references = zip(*PAIRS)
    found = run(lambda x, y: [function(x, y) for function in functions], Tensor(X), Tensor(Y))
    for result, reference in zip(found, references, strict=True):
        np.testing.assert_allclose(result.asnumpy(), reference(X, Y), 2e-5, 2e-5, strict=True)


def test_a_shorthand_gives_what_the_function_of_its_own_name_gives():
    square, ids = Tensor(Y[:, :3] / 4), Tensor([[0, 2, 1]] * 3)
    # The first of these that the function takes is used.
    attempts = [(square, *rest) for rest in [(), (square,), (1,), (square, square), (0, 1), (0, 1, 1)]]
    attempts += [(square, *rest) for rest in [(square > 0.1,), (0, ids), (0, ids, 2), (0, (3, 1))]]
    attempts += [(square, square[0]), (square, ids[:, :2]), (square[0], square[1]), (ids, ids), (ids[0],)]

    def outcome(function, arguments):
        gc.set_seed(0)
        try:
            return repr(function(*arguments))
        except (TypeError, ValueError, IndexError):
            return None

    shorthands = [name for name, method in METHODS.items() if method.__doc__.startswith("`ops.")]
    for name in shorthands:
        function = getattr(ops, {"repeat": "repeat_interleave"}.get(name, name))
        arguments = next(arguments for arguments in attempts if outcome(function, arguments))
        assert outcome(METHODS[name], arguments) == outcome(function, arguments), name
    assert len(shorthands) > 130


def test_each_method_shows_its_arguments_and_survives_pickling():
    vague = [name for name, method in METHODS.items() if "**" in str(inspect.signature(method))]
    assert vague == ["to"]
    assert list(inspect.signature(Tensor(X).clamp_).parameters) == ["min", "max"]
    for name in METHODS.keys() - {"from_numpy"}:
        assert pickle.loads(pickle.dumps(getattr(Tensor(X), name))).__func__ is METHODS[name]


def test_facts_and_trivial_conversions():
    x, weight = Tensor(X), Parameter([1.0])
    assert (x.dim(), x.ndimension(), x.numel(), x.nelement(), x.nbytes, x.strides) == (
        2,
        2,
        12,
        12,
        48,
        (16, 4),
    )
    assert (
        x.is_contiguous()
        and x.contiguous() is x.cpu() is x.float() is x.type(gc.float32) is x.init_data() is x
    )
    assert round(x, 1).tolist() == X.round(1).tolist()
    assert x.clone() is not x and x.clone().tolist() == x.numpy().tolist() == X.tolist()
    assert (type(weight.value()), weight.value().tolist()) == (Tensor, [1])
    casts = x.half(), x.bfloat16(), x.double(), x.bool(), x.byte(), x.int(), x.astype(float)
    assert [cast.dtype.name for cast in casts] == "float16 bfloat16 float64 bool uint8 int32 float64".split()


def test_a_matrix_that_transpose_leaves_alone_is_pointed_out(run):
    with pytest.warns(UserWarning, match=r"leaves a matrix as it is(?s:.*)test_methods.py"):
        assert run(lambda x: x.transpose(-2, -1), Tensor(X)).shape == (3, 4)


def test_in_place_methods_write_to_the_tensor_and_its_source(run):
    def change(x):
        x[0].zero_()
        x[2].fill_(3).sub_(1).div_(4).index_add_(0, [1], [2.0])
        x[3].scatter_(0, [0], 7).scatter_add_(0, [1], 1).index_fill_(0, [0], 0).masked_fill_(x[0] > 0, 9)
        return x.add_(1).mul_(x).clamp_(max=8)

    x = Tensor([[5.0, 5.0], [0.5, 2.0], [0.0, 0.0], [0.0, 0.0]])
    assert run(change, x) is x
    assert x.tolist() == [[1, 1], [2.25, 8], [2.25, 8], [1, 4]]


def test_in_place_draws_follow_their_distributions():
    gc.set_seed(0)
    bell, flat = ops.zeros(4000).normal_(3, 2), ops.zeros(4000).uniform_(-1, 5)
    found = [number.item() for number in (bell.mean(), bell.std(), flat.min(), flat.max())]
    assert found == pytest.approx([3, 2, -1, 5], abs=0.1)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x.add(None), TypeError, "Tensor.add of .*: expected a tensor"),
        (lambda x: x.long().div_(2), TypeError, "Tensor.div_ of .*: cannot store float32"),
        (lambda x: x.max(where=x > 0), ValueError, "needs an `initial`"),
        (lambda x: x.max(dim=0, initial=1), ValueError, "cannot give indices"),
        (lambda x: x.mean(dtype=gc.int8), TypeError, "needs a float"),
        (lambda x: x.gather(index=IDS), TypeError, r"or \(dim, index\)"),
        (lambda x: x.itemset(1), ValueError, "takes an index and a value"),
        (lambda x: x[None].t(), ValueError, "at most two dimensions"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Tensor(X))
