import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.primitives.sorting import argsort
from tests.backend.oracle import agree, sample


def both_ways(x):
    return [argsort(x, descending=False), argsort(x, descending=True)]


@pytest.mark.parametrize("shape", [(0,), (3, 1), (2,), (5, 16), (2, 3, 37), (1031,)])
def test_sorting_takes_any_length(shape):
    agree(both_ways, sample(shape), exact=True)


@pytest.mark.parametrize("dtype", [dtypes.uint8, dtypes.int64, dtypes.bfloat16])
def test_ties_keep_their_order(dtype):
    agree(both_ways, (np.arange(50) * 7 % 5).astype(dtype.numpy), exact=True)


def test_nan_is_the_largest_and_the_zeros_are_equal():
    agree(both_ways, np.array([np.nan, 0.0, np.inf, -0.0, -np.inf, np.nan, 0.0], np.float32), exact=True)
