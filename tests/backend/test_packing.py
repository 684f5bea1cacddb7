import numpy as np
import pytest

from graphcell.backend import steady
from graphcell.backend.cpu.target import host_target
from graphcell.backend.executable import compile_graph
from graphcell.backend.packing import pack_weights
from graphcell.ir import dtypes
from graphcell.ir.graph import replay
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import views as v
from graphcell.ir.primitives.contractions import ConvGeometry, conv, matmul
from graphcell.ir.primitives.control import loop
from graphcell.ir.values import Array
from graphcell.ir.verifier import verify
from tests.backend.oracle import agree, assert_close, fenced, graph_of, sample

SAME = ((1, 1), (1, 1))


def dense(x, w, transposed=True):
    return matmul(x, w, transpose_a=False, transpose_b=transposed)


def kept_by(function, data, *weights):
    """The shapes that are kept, after checking that the two graphs together give what the one does."""
    graph = graph_of(function, data, *weights)
    parts = steady.split(graph, set(range(1, len(weights) + 1)), host_target())
    if parts is None:
        return None
    for part in parts:
        verify(part)
    kept = compile_graph(parts[0]).run(*weights)
    results = compile_graph(parts[1]).run(*map(fenced, (data, *weights, *kept)))
    for result, expected in zip(results, replay(graph, list(map(Array, (data, *weights)))), strict=True):
        assert_close(result, expected.data)
    return [array.shape for array in kept]


def steps(count, step, x):
    return loop([x, v.reshaped(count, ())], lambda x, n: n > 0, lambda x, n: [step(x), n - 1], None)[0]


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float16, dtypes.float64], ids=str)
def test_weights_are_kept_in_panels_whichever_way_they_lie(dtype):
    def layers(x, first, second):
        return dense(dense(x, first), second, transposed=False)

    arrays = sample((9, 130), dtype), sample((150, 130), dtype), sample((150, 41), dtype)
    assert kept_by(layers, *arrays) == [(10, 130, 16), (3, 150, 16)]


@pytest.mark.parametrize("rows", [1, 2000])
def test_no_copy_is_kept_that_would_save_no_time(rows):
    assert kept_by(dense, sample((rows, 200)), sample((200, 200))) is None


@pytest.mark.parametrize(
    ("image", "kernel", "geometry", "kept"),
    [
        ((1, 48, 9, 7), (40, 48, 3, 3), ConvGeometry((2, 1), SAME), (3, 432, 16)),
        ((3, 3, 20, 20), (120, 3, 7, 7), ConvGeometry((2, 2), ((3, 3), (3, 3))), (8, 147, 16)),
        ((1, 128, 31, 30), (72, 128, 3, 3), ConvGeometry(padding=((2, 1), (1, 3))), (36, 5, 128, 16)),
        ((1, 448, 8, 8), (464, 448, 3, 3), ConvGeometry(padding=SAME), (16, 29, 448, 16)),
    ],
)
def test_a_convolution_keeps_its_kernels_and_the_scale_of_its_norm(image, kernel, geometry, kept):
    def layer(x, w, variance):
        y = conv(x, w, geometry=geometry)
        return y * v.spread(1 / e.sqrt(variance + 1), (0, 2, 3), y.shape)

    assert kept_by(layer, sample(image), sample(kernel), np.abs(sample(kernel[:1]))) == [kept, kernel[:1]]


def test_weights_are_kept_for_the_loops_inside_a_loop():
    def nested(x, w, count):
        return steps(count, lambda x: steps(count, lambda x: e.tanh(dense(x, w * 0.05)), x), x)

    assert kept_by(nested, sample((5, 144)), sample((144, 144)), np.array([2])) == [(9, 144, 16)]


def test_a_weight_is_packed_once_for_a_loop_and_for_an_unrolled_one():
    def recurrences(x, w, u, count):
        x = steps(count, lambda x: e.tanh(dense(x, w) * 0.1), x)
        for _ in range(4):
            x = e.tanh(dense(x, u) * 0.1)
        return x

    arrays = sample((6, 70)), sample((70, 70)), sample((70, 70), seed=1), np.array([3])
    packed = pack_weights(graph_of(recurrences, *arrays), set(), 16)
    assert [node.primitive.name for node in packed.nodes].count("stored") == 2
    assert "matmul" not in [node.primitive.name for node in packed.walk()]
    agree(recurrences, *arrays)
