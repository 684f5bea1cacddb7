"""Larger than the random graphs, so that blocking, packing and threads come into play."""

import math
import random

import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives.contractions import ConvGeometry, conv, matmul
from tests.backend.oracle import agree, sample
from tests.backend.random_graphs import seeds
from tests.backend.test_contractions import agree_on_convolution
from tests.backend.test_packing import kept_by

SIZES = [1, 2, 3, 7, 8, 16, 17, 31, 48, 64, 100, 128, 257, 512, 1031, 1056, 2048, 5000]


@pytest.mark.parametrize("seed", seeds(12))
def test_a_random_matmul_updates_in_place_exactly(seed):
    pick = random.Random(seed).choice
    while not 1e4 < math.prod(sizes := [pick([1, 1, 3]), *[pick(SIZES) for _ in range(3)]]) < 1e8:
        pass
    (batch, rows, depth, columns), flip_a, flip_b = sizes, pick([False, True]), pick([False, True])
    shapes = [(rows, depth)[:: 1 - 2 * flip_a], (depth, columns)[:: 1 - 2 * flip_b], (rows, columns)]
    dtype = pick([np.float32, np.float32, np.float64])

    def function(a, b, c):
        return c + e.abs_(matmul(a, b, transpose_a=flip_a, transpose_b=flip_b))

    arrays = [sample((batch, *shape), dtypes.int8, seed=k).astype(dtype) for k, shape in enumerate(shapes)]
    agree(function, *arrays, updates={0: 2}, exact=True)


@pytest.mark.parametrize("seed", seeds(8))
def test_a_random_convolution_matches_numpy(seed):
    pick = random.Random(seed).choice
    groups, channels = pick([1, 1, 1, 2, 5]), [pick([1, 2, 3, 6, 16, 24, 32, 70, 128]) for _ in range(2)]
    kernel = (groups * channels[0], channels[1], pick([1, 3, 3, 5]), pick([1, 2, 3, 3]))
    image = (pick([1, 4, 13, 16]), groups * channels[1], pick([1, 2, 4, 9, 12, 20]), pick([1, 3, 7, 16, 19]))
    padding = (pick([0, 1, 3]), pick([0, 1])), (pick([0, 1]), pick([0, 1, 4]))
    geometry = ConvGeometry(
        pick([(1, 1), (1, 1), (2, 2), (1, 3)]), padding, pick([(1, 1), (1, 1), (2, 1)]), groups
    )
    while min(geometry.output_size(image, kernel)) < 1:
        image = (*image[:2], image[2] + 1, image[3] + 1)
    agree_on_convolution(image, kernel, geometry)
    kept_by(lambda x, w: conv(x, w, geometry=geometry), sample(image), sample(kernel, seed=1))
