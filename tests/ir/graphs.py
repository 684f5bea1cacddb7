"""Shorthand for building and running small graphs."""

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.autodiff import Tape
from graphcell.ir.graph import open_region, replay
from graphcell.ir.primitives.control import branch
from graphcell.ir.primitives.sources import filled, zeros
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array


def typed(dtype):
    return lambda *shape: TensorType(dtype, shape)


f32, f64, i32, i64 = map(typed, (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64))
flag = typed(dtypes.bool_)


def run(graph, *arrays):
    arguments = [Array(np.array(array, var.dtype.numpy)) for array, var in zip(arrays, graph.inputs)]
    return [result.data for result in replay(graph, arguments)]


def either(condition, then, otherwise):
    return branch(condition, open_region(then), open_region(otherwise))


def gradient(function, position=0):
    """The gradient of the sum of `function`'s one result."""

    def differentiated(*arguments):
        tape = Tape()
        tape.watch(arguments[position])
        with tape.active():
            result = function(*arguments)
        (found,) = tape.gradients([result], [filled(result.type, 1)], [arguments[position]])
        return zeros(arguments[position].type) if found is None else found

    return differentiated
