"""Checks a Cell's values against a NumPy formula, and its gradients against that formula's slopes."""

import numpy as np

import graphcell as gc
from graphcell import Tensor, nn


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=2e-5):
    actual = actual.asnumpy() if isinstance(actual, Tensor) else np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


class WithGradients(nn.Cell):
    """The result of `cell`, and the gradients of its product with `seed` by x and by the weights."""

    def __init__(self, cell):
        super().__init__(auto_prefix=False)
        self.cell = cell
        self.weights = gc.ParameterTuple(cell.trainable_params())

    def weighted(self, x, seed, *others):
        result = self.cell(x, *others)
        return result * seed, result

    def construct(self, x, seed, *others):
        both = gc.value_and_grad(self.weighted, 0, self.weights, has_aux=True)
        (_, result), (by_input, by_weights) = both(x, seed, *others)
        return result, (by_input, *by_weights)


def slopes(function, arrays, position, step=1e-6):
    nudges = step * np.eye(arrays[position].size).reshape(arrays[position].size, *arrays[position].shape)

    def at(nudge):
        return function(*[array + nudge if i == position else array for i, array in enumerate(arrays)])

    return np.reshape([(at(nudge) - at(-nudge)) / (2 * step) for nudge in nudges], arrays[position].shape)


def check(cell, formula, x, *others):
    """`formula` takes the inputs and then the trainable Parameters, which are made random first."""
    for seed, parameter in enumerate(cell.trainable_params(), 1):
        parameter.set_data(Tensor(normal(*parameter.shape, seed=seed)))
    arrays = [x.astype(np.float64), *[p.asnumpy().astype(np.float64) for p in cell.trainable_params()]]
    expected = formula(arrays[0], *others, *arrays[1:])
    seed = normal(*np.shape(expected), seed=99)

    result, gradients = WithGradients(cell)(Tensor(x), Tensor(seed), *map(Tensor, others))

    assert result.dtype is gc.float32
    assert_close(result, expected)
    assert len(gradients) == len(arrays)
    for position, gradient in enumerate(gradients):
        numeric = slopes(lambda x, *weights: np.sum(formula(x, *others, *weights) * seed), arrays, position)
        assert_close(gradient, numeric, 2e-4)
