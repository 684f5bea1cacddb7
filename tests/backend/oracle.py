"""Runs a function over IR values both compiled and eagerly, and compares the two."""

import ctypes
import mmap

import numpy as np

from graphcell.backend.executable import compile_graph
from graphcell.ir import dtypes
from graphcell.ir.graph import replay, trace
from graphcell.ir.values import Array, Value

_LIBC = ctypes.CDLL(None)
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-12}


def sample(shape, dtype=dtypes.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if dtype.is_inexact:
        imaginary = 1j * rng.normal(size=shape) if dtype.kind == "complex" else 0
        return np.array(rng.normal(size=shape) + imaginary).astype(dtype.numpy)
    low, high = {"bool": (0, 2), "int": (-9, 10), "uint": (0, 19)}[dtype.kind]
    return np.array(rng.integers(low, high, shape)).astype(dtype.numpy)


def fenced(array):
    """A copy that touches unmapped memory at one end, so that an access past that end crashes."""
    page, pages = mmap.PAGESIZE, -(-array.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    for fence in (0, pages + 1):
        assert _LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + fence * page), page, 0) == 0
    start = page if array.size % 5 == 0 else (pages + 1) * page - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def graph_of(function, *arrays):
    def listed(*values):
        results = function(*values)
        return [results] if isinstance(results, Value) else list(results)

    return trace(listed, [Array(array).type for array in arrays])


def compiled(function, *arrays, updates=None):
    return compile_graph(graph_of(function, *arrays), updates or {})


@np.errstate(invalid="ignore")
def assert_close(actual, expected, exact=False):
    """Relative to each element, or to the typical one, since sums cancel."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    dtype = dtypes.from_numpy(expected.dtype)
    if not dtype.is_inexact:
        return np.testing.assert_array_equal(actual, expected)
    actual, expected = (
        x.astype(np.complex128 if dtype.kind == "complex" else np.float64) for x in (actual, expected)
    )
    tolerance = 0 if exact else _TOLERANCES[dtypes.real_part(dtype).name]
    finite = np.abs(expected[np.isfinite(expected) & (expected != 0)])  # masks and padding give zeros
    typical = np.quantile(finite, 0.75) if finite.size else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical)


def agree(function, *arrays, updates=None, exact=False):
    return agree_on_graph(graph_of(function, *arrays), arrays, updates or {}, exact)


def agree_on_graph(graph, arrays, updates, exact):
    """Returns the executable, after checking its results and what it leaves in its arguments."""
    expected = [value.data for value in replay(graph, [Array(array.copy()) for array in arrays])]
    executable, arguments = compile_graph(graph, updates), [fenced(array) for array in arrays]
    returned = iter(executable.run(*arguments))
    for position, wanted in enumerate(expected):
        assert_close(arguments[updates[position]] if position in updates else next(returned), wanted, exact)
    assert next(returned, None) is None
    for position, (argument, array) in enumerate(zip(arguments, arrays)):
        assert position in updates.values() or argument.tobytes() == array.tobytes()
    return executable
