"""Activations and norms are computed again in the backward pass, with the same results in less memory."""

import numpy as np
import pytest

from graphcell.backend import recomputation
from graphcell.backend.preparation import expand
from graphcell.ir.autodiff import Tape
from graphcell.ir.primitives.composites import normalize
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.elementwise import maximum, sigmoid
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.simplify import simplify
from graphcell.ir.verifier import verify
from tests.backend.oracle import agree_on_graph, graph_of, sample

ROWS, WIDTH, DEPTH = 64, 16, 8


def relu(x):
    return maximum(x, full_like(x, 0))


def normalised(x):
    return reshaped(normalize(reshaped(x, (2, ROWS // 2, WIDTH)), axes=(2,), epsilon=1e-5), x.shape)


ACTIVATIONS = {
    "relu": relu,
    "gelu": lambda x: x * sigmoid(x * (x * x * 0.07 + 1.6)),
    "norm": lambda x: sigmoid(normalised(x) * 2),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_layer_keeps_one_tensor(name, monkeypatch):
    monkeypatch.setattr(recomputation, "_SMALLEST_BYTES", 4 * ROWS * WIDTH)

    def gradients(x, *weights):
        tape = Tape()
        for weight in weights:
            tape.watch(weight)
        with tape.active():
            for weight in weights:
                x = ACTIVATIONS[name](matmul(x, weight, transpose_a=False, transpose_b=False))
        return tape.gradients([x], [x * x], weights)

    # Multiples of a half keep the first products exact, so that a ReLU has no doubtful sign.
    weights = [
        np.eye(WIDTH, dtype=np.float32)[::-1] + np.eye(WIDTH, k=k, dtype=np.float32) / -2
        for k in range(DEPTH)
    ]
    arrays = [np.round(sample((ROWS, WIDTH)) * 2) / 2, *weights]
    graph = simplify(graph_of(gradients, *arrays))
    verify(recomputation.save_less(expand(graph)))
    assert agree_on_graph(graph, arrays, {}, exact=False).arena_bytes < (DEPTH + 6) * arrays[0].nbytes
