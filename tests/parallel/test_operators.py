"""Every operator of the table, under every strategy for 4 devices: refused with a reason, or proved."""

import itertools
import math

import numpy as np
import pytest

import graphcell as gc
from graphcell import ops
from graphcell.parallel.operators import find_operators
from graphcell.parallel.planner import make_plan
from graphcell.parallel.program import Options
from graphcell.parallel.sites import Network
from graphcell.parallel.strategies import pin
from graphcell.transforms.planning import traced
from tests.tensor.operator_table import ROWS

DEVICES = 4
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


def valid_strategies(operator):
    """Each with the number of devices that it needs. The others are refused, with a remedy that is valid."""
    rows, found, remedies = [operator.rows[index] for index in operator.strategy_ports], {}, set()
    for strategy in itertools.product(*[itertools.product(COUNTS, repeat=len(row)) for row in rows]):
        if any(math.prod(row) > 2 * DEVICES for row in strategy):
            continue  # far too many slices; those with 8 stand for them
        try:
            pin(operator, strategy, None, DEVICES)
        except RuntimeError as error:
            assert str(error).startswith(operator.application.name)
            remedies.add(str(error).rpartition("Try ")[2].rstrip("."))
        else:
            counts = dict(zip(itertools.chain(*rows), itertools.chain(*strategy)))
            found[strategy] = math.prod(counts.values())
    assert remedies <= set(map(str, found))
    return found


def input_splits(arrays):
    """For each input alone, each way to cut it."""
    whole = [(1,) * array.ndim for array in arrays]
    for position, array in enumerate(arrays):
        for counts in itertools.product(COUNTS, repeat=array.ndim):
            if math.prod(counts) == DEVICES and not any(np.mod(array.shape, counts)):
                yield (*whole[:position], counts, *whole[position + 1 :])


def prove(program, devices, **options):
    found = make_plan(program, Options(devices, "sharding_propagation", **options))
    assert found.verify() < 1e-9, (found.strategies, options)
    return found


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_each_strategy_is_refused_or_gives_the_same_values_and_gradients(row):
    arrays, operator = splittable_arrays(row), row.build()
    tensors = [gc.Tensor(array) for array in arrays]
    step = with_gradients(row.function(operator), arrays, row.differentiable)
    if isinstance(operator, ops.Primitive):
        operator.shard(())  # so that an assignment is recorded too
    program = traced(step, tensors)  # parsing is slow, so every strategy is tried on this one trace
    if not isinstance(operator, ops.Primitive):
        for strategy in (None, *input_splits(arrays)):
            prove(program, DEVICES, dataset_strategy=strategy)
        return
    operators = find_operators(Network(program.graph, program.arguments, program.updates))
    (recorded,) = [each for each in operators if each.application.in_strategy == ()]
    strategies = valid_strategies(recorded)
    # Spare devices only repeat the work, so one strategy shows that, and the others get what they need.
    strategies[max(strategies, key=lambda each: strategies[each] % DEVICES)] = DEVICES
    for strategy, devices in {None: DEVICES, **strategies}.items():
        vars(recorded.application)["in_strategy"] = strategy
        found = prove(program, devices)
        assert not strategy or found.strategies[recorded.name] == strategy
