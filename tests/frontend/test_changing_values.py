"""Numbers, strings and arrays that differ on each call are computed by the guards, not compiled in."""

import collections
import math
import sys
import types

import numpy as np
import pytest

import graphcell as gc
from tests.frontend.oracle import agrees, f32, scenario

Step = collections.namedtuple("Step", "number")
RATES, NAMES = [0.5**i for i in range(50)], {i: f"step{i}" for i in range(9)}


@pytest.mark.parametrize(
    "function",
    [
        lambda x, step: print(f"step {step}: {x}", np.arange(2) * step, [NAMES[step]], {x}, slice(step)),
        lambda x, step: f"{NAMES[step]} {x}" if x > 0 else "%s|%s" % (x, str(step)),  # noqa: UP031
        lambda x, step: (x * RATES[step], (1, 2, 3, 4, 5, 6)[step], NAMES.get(-step - 1)),
        lambda x, step: (str(Step(step)), repr(collections.OrderedDict(a=step))),
        lambda x, step: (math.isnan(x.item()), math.isinf(x.item() * step), math.isfinite(int(x))),
    ],
)
def test_a_new_step_is_no_new_compilation(function):
    compiled = agrees(function, *[(f32(step % 2), step) for step in range(5)])
    assert gc.explain(compiled, f32(1), 5).compilations <= 2


def test_the_tail_of_a_growing_log_is_read_without_recompiling():
    log = []

    @gc.jit(strict=True)
    def smoothed(loss):
        log.append(loss)
        return sum(log[-3:])

    assert [smoothed(float(loss)) for loss in range(20)] == [0, 1, *range(3, 57, 3)]
    assert gc.explain(smoothed, 0.5).compilations == 3


def test_a_value_that_raises_does_not_spoil_the_calls_after_it():
    agrees(lambda n: 1 / n, 1, 2, 0, 4, 5, raises=True)


def test_a_view_of_an_array_that_the_code_made_sees_later_writes():
    def head(count):
        array = np.zeros(4)
        view = array[:count]
        array[0] = 5
        return view.sum()

    agrees(head, 1, 2, 3)


@scenario
def test_a_changing_key_may_equal_one_that_a_branch_stores_to(jit):
    table = {"a": 0}

    @jit
    def store(key, x):
        table[key] = 5
        if x > 0:
            table["a"] = 7

    store("b", f32(1)), store("c", f32(1)), store("a", f32(-1))
    return table


@scenario
def test_an_import_finds_the_module_that_is_loaded_now(jit):
    @jit(strict=True)
    def version():
        import replaced_module

        return replaced_module.version

    found = []
    with pytest.MonkeyPatch.context() as patch:
        for number in (1, 2):
            patch.setitem(sys.modules, "replaced_module", module := types.ModuleType("replaced_module"))
            module.version = number
            found.append(version())
    return found
