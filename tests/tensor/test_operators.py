import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor
from graphcell.tensor import operators
from tests.tensor.operator_table import ROWS

DIFFERENTIABLE = [
    row for row in ROWS if row.differentiable and any(array.dtype == np.float32 for array in row.arrays())
]


def by_name(rows):
    return pytest.mark.parametrize("row", rows, ids=[row.name for row in rows])


def assert_same(tensors, arrays, tolerance):
    assert [(t.shape, t.asnumpy().dtype) for t in tensors] == [(a.shape, a.dtype) for a in arrays]
    for tensor, array in zip(tensors, arrays):
        np.testing.assert_allclose(tensor.asnumpy(), array, rtol=tolerance, atol=tolerance)


@by_name(ROWS)
def test_eager_matches_the_reference(row):
    for float_type, tolerance in [(np.float32, 1e-5), (np.float64, 1e-9)]:
        arrays = row.arrays(float_type)
        assert_same(row.function()(*map(Tensor, arrays)), row.expected(arrays), tolerance)


@by_name(ROWS)
def test_compiled_matches_the_reference_and_writes_what_eager_writes(row):
    arrays = row.arrays()
    eager, compiled = [Tensor(array) for array in arrays], [Tensor(array) for array in arrays]
    row.function()(*eager)
    assert_same(gc.ms_function(row.function(), strict=True)(*compiled), row.expected(arrays), 2e-5)
    assert_same(compiled, [tensor.asnumpy() for tensor in eager], 2e-5)


def weighted_gradient(row):
    """Random weights for the float results, and the gradient of the sum that they weigh."""
    generator, apply = np.random.default_rng(1), row.function()
    results = row.expected(row.arrays(np.float64))
    weights = {i: generator.uniform(-1, 1, r.shape) for i, r in enumerate(results) if r.dtype.kind == "f"}
    varied = tuple(i for i, array in enumerate(row.arrays()) if array.dtype == np.float32)

    def loss(*tensors):
        outputs = apply(*[tensor.copy() for tensor in tensors])  # some operators write to their inputs
        total = Tensor(0.0)
        for i, weight in weights.items():
            total = total + (outputs[i] * Tensor(weight, outputs[i].dtype)).sum()
        return total

    def gradient(*tensors):
        found = gc.grad(loss, varied)(*tensors)
        return found if isinstance(found, tuple) else (found,)

    return weights, varied, gradient


@by_name(DIFFERENTIABLE)
def test_gradients_match_finite_differences_of_the_reference(row, eager_mode):
    weights, varied, gradient = weighted_gradient(row)
    arrays, generator, step = row.arrays(np.float64), np.random.default_rng(2), 1e-6

    def moved_loss(position, change):
        results = row.expected([x + change if i == position else x for i, x in enumerate(arrays)])
        return sum((results[i] * weight).sum() for i, weight in weights.items())

    for position, found in zip(varied, gradient(*map(Tensor, arrays)), strict=True):
        assert found.shape == arrays[position].shape
        for direction in generator.normal(size=(2, *found.shape)):
            slope = (
                (moved_loss(position, step * direction) - moved_loss(position, -step * direction)) / step / 2
            )
            assert (found.asnumpy() * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-6)


@by_name(DIFFERENTIABLE)
def test_compiled_gradients_match_eager_ones(row, eager_mode):
    *_, gradient = weighted_gradient(row)
    expected = [found.asnumpy() for found in gradient(*map(Tensor, row.arrays()))]
    assert_same(gc.ms_function(gradient, strict=True)(*map(Tensor, row.arrays())), expected, 1e-4)


def test_every_operator_is_in_the_table_or_has_a_test_of_its_own(monkeypatch):
    called, call = set(), gc.ops.Primitive.__call__
    monkeypatch.setattr(gc.ops.Primitive, "__call__", lambda op, *xs: called.add(op.name) or call(op, *xs))
    for row in ROWS:
        row.function()(*map(Tensor, row.arrays()))
    monkeypatch.undo()
    families = operators.ascend, operators.boxes, operators.collectives, operators.random
    elsewhere = {name for family in families for name in family.__all__}
    elsewhere |= {"DType", "InvertPermutation", "IsSubClass", "Partial", "Print", "Rank", "Shape", "Size"}
    elsewhere |= {"MaskedSelect", "NonZero", "Unique"}
    elsewhere |= {f"{kind}Summary" for kind in ("Histogram", "Image", "Scalar", "Tensor")}
    assert {getattr(operators, name).__name__ for name in operators.__all__} - called == elsewhere
