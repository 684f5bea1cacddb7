"""Kernels against the NumPy references: the CPU back end's own tests, and what only a GPU's kernels have."""

import dataclasses
import itertools

import numpy as np
import pytest

from graphcell.backend.cuda import adaptation, codegen, executable
from graphcell.backend.cuda.emulator import driver
from graphcell.backend.cuda.executable import compile_for_gpu
from graphcell.backend.lowering.graphs import lower
from graphcell.backend.preparation import expand
from graphcell.backend.recent import Recent
from graphcell.backend.schedule import Launch, walk
from graphcell.ir import dtypes
from graphcell.ir.autodiff import pull_back
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives import composites as c
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import views as v
from graphcell.ir.primitives.contractions import ConvGeometry, conv, matmul
from graphcell.ir.primitives.indexing import scatter, scatter_add
from graphcell.ir.primitives.reductions import cumsum, reduce_sum
from graphcell.ir.primitives.sources import iota
from graphcell.ir.types import TensorType
from tests.backend import oracle, test_contractions, test_elementwise, test_random_graphs
from tests.backend.oracle import agree, graph_of, sample
from tests.backend.test_contractions import (  # noqa: F401
    test_a_product_may_update_its_own_operand,
    test_attention_reads_its_heads_through_views,
    test_bias_and_activation_run_in_the_epilogue,
    test_every_dtype_multiplies_in_batches,
    test_every_float_convolves,
)
from tests.backend.test_control import *  # noqa: F403
from tests.backend.test_elementwise import *  # noqa: F403
from tests.backend.test_reductions import *  # noqa: F403
from tests.backend.test_sorting import *  # noqa: F403
from tests.backend.test_views import *  # noqa: F403
from tests.cuda import ptx_interpreter, ptxas

del test_a_loop_of_tiny_steps_is_one_kernel  # noqa: F821  # only on the CPU


@pytest.fixture(autouse=True)
def compiled_for_the_gpu(monkeypatch, gpu):
    def compile_graph(graph, updates):
        on_gpu = compile_for_gpu(graph, updates, gpu)
        return dataclasses.replace(on_gpu, run=lambda *arrays: tuple(x.data for x in on_gpu.run(*arrays)))

    monkeypatch.setattr(oracle, "compile_graph", compile_graph)


def product(a, b, flip_a=False, flip_b=False):
    return matmul(a, b, transpose_a=flip_a, transpose_b=flip_b)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_gives_the_eager_result(seed):
    test_random_graphs.test_a_random_graph_gives_the_eager_result(seed)


@pytest.mark.parametrize("size", [(0, 3, 4), (1, 300, 77), (13, 17, 19), (37, 64, 10), (5, 8192, 7)])
def test_matmul_matches_numpy_in_every_layout(size):
    test_contractions.test_matmul_matches_numpy_in_every_layout(*size)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(132, 20, 136), (131, 17, 70), (60, 32, 9)])
def test_the_largest_tiles_are_right_at_their_edges(monkeypatch, rows, depth, columns):
    monkeypatch.setattr("graphcell.backend.cuda.contraction_kernels._ENOUGH_BLOCKS", 1)
    test_contractions.test_matmul_matches_numpy_in_every_layout(rows, depth, columns)


@pytest.mark.parametrize(
    ("image", "kernel", "geometry"),
    [
        ((8, 3, 9, 8), (5, 3, 3, 2), ConvGeometry((1, 1), ((1, 0), (2, 1)), (1, 2), 1)),
        ((2, 32, 7, 7), (24, 16, 3, 3), ConvGeometry((2, 1), ((1, 1), (1, 1)), (1, 1), 2)),
        ((3, 6, 8, 8), (6, 1, 3, 3), ConvGeometry((2, 2), ((1, 1), (0, 0)), (1, 1), 6)),
    ],
)
def test_convolution_and_both_gradients_match_numpy(image, kernel, geometry):
    test_contractions.test_convolution_and_both_gradients_match_numpy(image, kernel, geometry)


@pytest.mark.parametrize("shape", [(3, 2048), (2, 1027), (2, 9000), (130, 12)])
def test_rows_of_any_length_are_one_kernel(shape):
    assert len(agree(lambda x: c.softmax(x, axes=(1,)), sample(shape), updates={0: 0}).kernels) == 1


def test_a_row_may_overwrite_a_value_that_its_whole_group_reads():
    def step(x, scale):
        scaled = x * v.broadcast_to(scale, x.shape)
        return scaled, v.reshaped(reduce_sum(scaled, axes=(1,)), scale.shape)

    agree(step, sample((5, 700)), sample((5, 1)), updates={1: 1})


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.int64, dtypes.complex128], ids=str)
def test_a_scan_carries_across_warps_and_steps(dtype):
    agree(lambda x: cumsum(x, axis=1, reverse=False), sample((3, 1500), dtype))


@pytest.mark.parametrize("dtype", dtypes.ALL[1:], ids=str)
def test_many_colliding_updates_add_up_and_the_last_one_wins(dtype):
    x, updates = (sample(shape, dtypes.uint8).astype(dtype.numpy) for shape in [(2, 7, 3), (2, 50, 3)])
    indices = np.random.default_rng(0).integers(-1, 8, 50)
    agree(lambda *xs: [scatter(*xs, axis=1), scatter_add(*xs, axis=1)], x, updates, indices, exact=True)


@pytest.mark.parametrize(
    ("shape", "perm"), [((64, 40), (1, 0)), ((3, 12, 5, 20), (0, 2, 3, 1)), ((6, 7, 16), (2, 1, 0))]
)
def test_a_transposition_in_patches_keeps_every_element(shape, perm):
    agree(lambda x: v.transpose(x, perm=perm), sample(shape), exact=True)


def test_positions_may_pass_32_bits():
    def corners():
        type = TensorType(dtypes.int64, (2**40,))
        return v.slice_(iota(type=type, axis=0), starts=(5,), sizes=(64,), steps=(2**34 - 1,))

    (found,) = oracle.compiled(corners).run()
    assert found.tolist() == [5 + k * (2**34 - 1) for k in range(64)]


def test_primitives_of_one_name_do_not_share_a_kernel():
    for factor in (2, 3):
        times = Primitive(
            "times", lambda x: x, lambda x, k=factor: x * k, scalar=lambda m, x, k=factor: x * k
        )
        agree(times, sample((4,)))


def test_the_ptx_computes_what_the_emulated_ir_does(emulator, gpu, monkeypatch):
    """A sample. GRAPHCELL_TEST_PTX=1 runs every test in this way."""
    monkeypatch.setattr(driver, "translate", ptx_interpreter.interpret)
    monkeypatch.setattr(executable, "_compiled", Recent(0))
    monkeypatch.setattr(gpu, "_modules", {})
    for dtype in (dtypes.int8, dtypes.float16):
        test_elementwise.test_exact_operations_match_numpy_at_the_corners(dtype)
    test_many_colliding_updates_add_up_and_the_last_one_wins(dtypes.float32)
    agree(lambda a, b: c.softmax(e.sin(product(a, b) * 0.1), axes=(1,)), sample((5, 20)), sample((20, 300)))
    assert gpu._modules


def kernels_of(function, *shapes, dtype=np.float32):
    """The code for a problem of a real size, which is never run."""
    graph = expand(graph_of(function, *[np.broadcast_to(dtype(0), shape) for shape in shapes]))
    schedule = adaptation.adapt(lower(graph, {}, 8, on_gpu=True), list(graph.walk()), lambda gemm: False)
    launches = [step for step in walk(schedule.steps) if isinstance(step, Launch)]
    return [codegen.emit_kernel(f"kernel_{next(NUMBERS)}", step.kernel) for step in launches]


NUMBERS = itertools.count()


def ptx_of(function, *shapes):
    return codegen.module_image(kernels_of(function, *shapes)).decode().partition(codegen.IR_PREFIX)[0]


def test_index_arithmetic_is_64_bit_only_for_large_tensors():
    small, large = (ptx_of(lambda x: x + x, (size,)) for size in (2**20, 2**33))
    assert "ld.global.v4" in small and "st.global.v4" in large
    assert "shl.b32" in small and "shl.b32" not in large


def test_a_kernel_too_large_for_a_grid_is_refused():
    with pytest.raises(MemoryError, match="a GPU starts at most"):
        kernels_of(lambda x: x + x, (2**42,))


def with_gradient(function):
    def both(g, *inputs):
        graph = graph_of(function, *[np.broadcast_to(x.dtype.numpy.type(0), x.shape) for x in inputs])
        return [function(*inputs), *pull_back(graph, inputs, [True] * len(inputs), [g])]

    return both


@pytest.mark.parametrize("architecture", ptxas.ARCHITECTURES)
def test_products_softmax_and_norms_of_real_sizes_spill_no_registers(architecture):
    def layer(x, w, bias):
        return e.tanh(product(x, w, flip_b=True) + v.broadcast_to(bias, (4096, 3072)))

    same = ConvGeometry((1, 1), ((1, 1), (1, 1)), (1, 1), 1)
    codes = kernels_of(with_gradient(layer), (4096, 3072), (4096, 768), (3072, 768), (3072,))
    codes += kernels_of(product, (4001, 1003), (1003, 3001))
    codes += kernels_of(product, (4096, 4096), (4096, 4096), dtype=np.float64)
    codes += kernels_of(product, (4096, 4096), (4096, 4096), dtype=np.float16)
    codes += kernels_of(lambda x, w: conv(x, w, geometry=same), (64, 64, 56, 56), (128, 64, 5, 5))
    for width in (128, 1024, 4096, 50257):
        shape = (512, width)
        codes += kernels_of(with_gradient(lambda x: c.softmax(x, axes=(1,))), shape, shape)
        codes += kernels_of(with_gradient(lambda x: c.normalize(x, axes=(1,), epsilon=1e-5)), shape, shape)
    spills = ptxas.assemble([codegen.module_image(codes)], architecture)
    assert len(spills) == len(codes) and not any(spills.values())
