"""The operator table and `Tensor.to`'s dtypes, with device_target="GPU"."""

import pytest

import graphcell as gc
from tests.tensor.operator_table import ROWS
from tests.tensor.test_operators import (  # noqa: F401
    assert_same,
    by_name,
    test_compiled_gradients_match_eager_ones,
    test_compiled_matches_the_reference_and_writes_what_eager_writes,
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
