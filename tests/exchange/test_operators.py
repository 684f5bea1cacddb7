"""The operator table, and the corners of the primitives, through ONNX Runtime."""

import itertools

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, ops
from graphcell.exchange import ExportError
from graphcell.exchange.onnx import files
from graphcell.exchange.onnx.translation import translate
from graphcell.exchange.onnx.writer import Writer
from graphcell.frontend.capture import capture
from graphcell.ir.graph import replay, trace
from graphcell.ir.primitive import PRIMITIVES, contents
from graphcell.ir.primitives import indexing
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.simplify import simplify
from graphcell.ir.values import Array
from tests.exchange.runtime import Exported, assert_same, session_of
from tests.tensor.operator_table import ROWS

ROWS_PER_FILE = 25


def is_real(row):
    graph = simplify(capture(row.function(), [Tensor(array) for array in row.arrays()]).graph)
    values = [*map(Array, row.arrays()), *[var for node in graph.walk() for var in node.outputs]]
    return not any(value.dtype.kind == "complex" for value in values)


def check_together(folder, rows, function_of, expected_of, tolerance):
    """One file for all, which is quicker. Each row's results are a named part of it."""
    functions = [function_of(row) for row in rows]

    def everything(groups):
        return {str(i): function(*group) for i, (function, group) in enumerate(zip(functions, groups))}

    groups = [row.arrays() for row in rows]
    exported = Exported(folder, everything, groups)
    names = [output.name for output in exported.session.get_outputs()]
    results = exported(*itertools.chain(*groups))
    for i, row in enumerate(rows):
        found = [result for name, result in zip(names, results) if name.split(".")[1] == str(i)]
        assert_same(found, expected_of(row), tolerance, row.name)


@pytest.mark.parametrize("start", range(0, len(ROWS), ROWS_PER_FILE))
def test_operators_match_their_references(start, tmp_path):
    rows = list(filter(is_real, ROWS[start : start + ROWS_PER_FILE]))
    check_together(tmp_path, rows, lambda row: row.function(), lambda row: row.expected(row.arrays()), 2e-5)


def test_gradients_of_convolution_pooling_and_indexing_match_eager_ones(tmp_path):
    def gradient(row):
        apply, varied = row.function(), [i for i, x in enumerate(row.arrays()) if x.dtype == np.float32]
        return gc.grad(lambda *tensors: ops.sin(apply(*tensors)[0]).sum(), tuple(varied))

    def expected(row):
        found = gradient(row)(*map(Tensor, row.arrays()))
        return [tensor.asnumpy() for tensor in (found if isinstance(found, tuple) else [found])]

    kinds = ("Conv2D", "MaxPool-", "AvgPool-", "Gather-", "StridedSlice", "LayerNorm", "ReduceProd")
    rows = [row for row in ROWS if row.name.startswith(kinds) and row.differentiable]
    rows = [row for row in rows if row.arrays()[0].dtype == np.float32]
    assert len(rows) > len(kinds)
    before = gc.get_context("mode")
    gc.set_context(mode=gc.PYNATIVE_MODE)
    try:
        check_together(tmp_path, rows, gradient, expected, 1e-4)
    finally:
        gc.set_context(mode=before)


def test_complex_numbers_are_refused(tmp_path):
    with pytest.raises(ExportError, match="complex numbers"):
        gc.export(lambda z: z * z, np.ones(2, np.complex64), file_name=tmp_path / "z")


def check_primitives(folder, function, *arrays, tolerance=1e-6):
    """`function` binds primitives. Their NumPy references say what is right."""
    values = [Array(array) for array in arrays]
    graph, writer = trace(function, [value.type for value in values]), Writer()
    writer.body.inputs = [writer.term("x", value.dtype, value.shape) for value in values]
    for term in translate(writer, graph, writer.body.inputs):
        writer.give(term, writer.like(term, "y"))
    files.save(writer, "test", folder / "net.onnx")
    feed = {term.name: array for term, array in zip(writer.body.inputs, arrays)}
    expected = [contents(value) for value in replay(graph, values)]
    assert_same(session_of(folder / "net.onnx").run(None, feed), expected, tolerance)


def all_pairs(numbers, dtype):
    return [np.array(side) for side in np.meshgrid(*[np.array(numbers, dtype)] * 2)]


def applying(names):
    return lambda *values: [PRIMITIVES[name](*values) for name in names.split()]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"])
def test_integers_keep_their_meaning_at_their_limits(dtype, tmp_path):
    limits = np.iinfo(dtype)
    numbers = [n for n in (limits.min, -7, -1, 0, 1, 3, 7, 64, limits.max) if n >= limits.min]
    names = "add sub mul div floor_div mod rem maximum minimum eq ne lt le and or xor shift_left shift_right"
    check_primitives(tmp_path, applying(names), *all_pairs(numbers, dtype))
    check_primitives(tmp_path, applying("neg abs sign not"), np.array(numbers, dtype))

    def sums_and_powers(x):
        return [PRIMITIVES["reduce_sum"](x, axes=(0, 2)), PRIMITIVES["pow"](x, full_like(x, 39))]

    check_primitives(tmp_path, sums_and_powers, np.stack(all_pairs(numbers, dtype)))


def test_floats_keep_their_meaning_at_nan_and_infinity(tmp_path):
    x, y = all_pairs([np.nan, -np.inf, -7.5, -1, -0.0, 0.0, 1e-9, 0.3, 2, np.inf], np.float32)
    check_primitives(tmp_path, applying("div mod rem maximum minimum atan2 eq ne lt le"), x, y)
    check_primitives(tmp_path, applying("floor_div"), x[:, 2:-1].copy(), y[:, 2:-1].copy())
    check_primitives(tmp_path, lambda x: [y / x for y in applying("expm1 log1p")(x)], x)

    check_primitives(
        tmp_path, applying("erf"), np.r_[np.nan, -np.inf, np.linspace(-7, 7, 57)], tolerance=1e-14
    )

    def searches(x):
        return [
            *[PRIMITIVES[name](x, axes=(1,)) for name in ("reduce_max", "reduce_min")],
            *[PRIMITIVES[name](x, axis=1) for name in ("argmax", "argmin")],
            *[PRIMITIVES["argsort"](x, descending=descending) for descending in (False, True)],
        ]

    rows = np.random.default_rng(0).choice(x[0], (40, 6))
    check_primitives(tmp_path, searches, rows)


def test_positions_outside_are_skipped_and_the_last_write_wins(tmp_path):
    def accesses(x, updates, rows, columns):
        return [
            indexing.gather(x, rows, axis=1),
            indexing.gather(x, rows, columns, axis=1),
            indexing.scatter(x, updates, rows, columns, axis=1),
            indexing.scatter_add(x, updates, rows, columns, axis=1),
        ]

    generator = np.random.default_rng(0)
    x, updates = generator.random((2, 3, 4, 2), np.float32), generator.random((2, 5, 9, 2), np.float32)
    check_primitives(tmp_path, accesses, x, updates, *generator.integers(-1, 5, (2, 5, 9)))
