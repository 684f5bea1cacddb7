"""Every operator of the table, under every strategy on 4 devices: refused with a reason, or proved."""

import itertools
import math

import numpy as np
import pytest

import graphcell as gc
from graphcell import ops
from graphcell.ir.primitives.operators import port
from graphcell.parallel import plan
from graphcell.parallel.operators import find_operators
from graphcell.parallel.planner import make_plan
from graphcell.parallel.program import Options
from graphcell.parallel.sites import Network
from graphcell.parallel.strategies import pin
from graphcell.transforms.planning import traced
from tests.tensor.operator_table import ROWS

DEVICES, MODE = 4, "sharding_propagation"
COUNTS = (1, 2, 4)


def splittable_arrays(row):
    """The table's sizes are mostly odd, so repeat the data along as many axes as the operator accepts."""
    arrays = row.arrays()
    enlargements = [
        lambda x: [4 if size > 1 else 1 for size in x.shape],
        lambda x: [4 if size > 1 and axis < x.ndim - 1 else 1 for axis, size in enumerate(x.shape)],
        lambda x: [4 if x is arrays[0] and axis == 0 else 1 for axis in range(x.ndim)],
    ]
    for repeats in enlargements:
        larger = [np.tile(array, repeats(array)) for array in arrays]
        try:
            row.function()(*map(gc.Tensor, larger))
        except (TypeError, ValueError, IndexError):
            continue
        return larger
    return arrays


def with_gradients(function, arrays, differentiable):
    positions = tuple(i for i, array in enumerate(arrays) if array.dtype.kind == "f")
    if not (differentiable and positions):
        return function

    def weighted(*tensors):
        results = function(*[tensor * 1 if tensor.dtype.is_inexact else tensor for tensor in tensors])
        total = gc.Tensor(0.0)
        for result in results:
            if result.dtype.kind == "float":
                total = (
                    total + (result * gc.Tensor(np.cos(np.arange(result.size)).reshape(result.shape))).sum()
                )
        return total, results

    return gc.value_and_grad(weighted, positions, has_aux=True)


def valid_strategies(program, application):
    """Checking is much faster than planning, so the refusals are made without a plan."""
    operators = find_operators(Network(program.graph, program.arguments, program.updates))
    for operator in [each for each in operators if each.application is application]:
        ranks = [len(operator.rows[index]) for index in operator.strategy_ports]
        for strategy in itertools.product(*[itertools.product(COUNTS, repeat=rank) for rank in ranks]):
            if any(math.prod(row) > 2 * DEVICES for row in strategy):
                continue  # far too many slices; those with 8 stand for them
            try:
                pin(operator, strategy, None, DEVICES)
            except RuntimeError as error:
                assert str(error).startswith(operator.application.name)
                pin(operator, eval(str(error).rpartition("Try ")[2].rstrip(".")), None, DEVICES)
            else:
                yield strategy


def input_splits(arrays):
    """For each input alone, each way to cut it."""
    whole = [(1,) * array.ndim for array in arrays]
    for position, array in enumerate(arrays):
        for counts in itertools.product(COUNTS, repeat=array.ndim):
            if math.prod(counts) == DEVICES and not any(np.mod(array.shape, counts)):
                yield (*whole[:position], counts, *whole[position + 1 :])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_each_strategy_is_refused_or_gives_the_same_values_and_gradients(row):
    arrays, operator = splittable_arrays(row), row.build()
    tensors = [gc.Tensor(array) for array in arrays]
    step = with_gradients(row.function(operator), arrays, row.differentiable)
    is_primitive = isinstance(operator, ops.Primitive)
    if is_primitive:
        assert plan(step, *tensors, devices=DEVICES, mode=MODE).verify() < 1e-9
        operator.shard(())
    # Parsing takes as long as all the rest, so every strategy is tried on one trace.
    program = traced(step, tensors)
    if not is_primitive:
        for strategy in (None, *input_splits(arrays)):
            assert make_plan(program, Options(DEVICES, MODE, dataset_strategy=strategy)).verify() < 1e-9, (
                strategy
            )
        return
    applications = [node.params["application"] for node in program.graph.nodes if node.primitive is port]
    for application in applications[:1]:
        assert application.in_strategy == ()
        for strategy in list(valid_strategies(program, application)):
            vars(application)["in_strategy"] = strategy
            found = make_plan(program, Options(DEVICES, MODE))
            assert found.verify() < 1e-9 and (strategy in found.strategies.values() or not strategy), strategy
