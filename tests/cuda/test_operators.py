"""The operator table and `Tensor.to`'s dtypes, with device_target="GPU"."""

import pytest

import graphcell as gc
from graphcell import Tensor
from tests.tensor.operator_table import ROWS
from tests.tensor.test_operators import (  # noqa: F401
    DIFFERENTIABLE,
    assert_same,
    by_name,
    test_compiled_matches_the_reference_and_writes_what_eager_writes,
    weighted_gradient,
)
from tests.tensor.test_random import *  # noqa: F403
from tests.tensor.test_to import test_every_dtype_has_arithmetic, test_float_casts_carry_gradients  # noqa: F401

pytestmark = pytest.mark.usefixtures("gpu_target")


@by_name(ROWS)
def test_operands_that_were_put_on_the_gpu_give_results_there(row, run):
    gc.set_context(device_target="CPU")
    arrays = row.arrays()
    results = run(row.function(), *[gc.to_tensor(array, place="gpu") for array in arrays])
    assert_same(results, row.expected(arrays), 2e-5)
    if arrays and not row.name.startswith("TensorShape"):  # which reads none of its operand
        assert all(result.place == gc.CUDAPlace(0) for result in results)


def assert_gradients_are_numpys(row, wrapped):
    *_, gradient = weighted_gradient(row)
    found = wrapped(gradient)(*map(Tensor, row.arrays()))
    gc.set_context(device_target="CPU")
    assert_same(found, [x.asnumpy() for x in gradient(*map(Tensor, row.arrays()))], 1e-4)


@by_name(DIFFERENTIABLE)
def test_compiled_gradients_are_numpys(row, eager_mode):
    assert_gradients_are_numpys(row, lambda gradient: gc.ms_function(gradient, strict=True))


@by_name(DIFFERENTIABLE[::8])  # each primitive is a kernel of its own, and the rows have most in common
def test_eager_gradients_are_numpys(row, eager_mode):
    assert_gradients_are_numpys(row, lambda gradient: gradient)
