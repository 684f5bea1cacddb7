"""Changes that are easy to miss: to a class that is in use, and by code that seems to have no effect."""

import copy
import enum

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, ops
from tests.frontend.oracle import agrees, f32, scenario


@scenario
def test_a_member_that_a_class_gains_after_compiling_is_used(jit):
    class Base:
        pass

    class Holder(Base):
        pass

    holder, stored = Holder(), []

    @jit(strict=True)
    def use():
        holder.value = 1
        return holder.value, bool(holder)

    results = [use()]
    Base.__len__ = lambda self: 0
    results.append(use())
    Holder.value = property(lambda self: 7, lambda self, value: stored.append(value))
    return results, use(), stored


@scenario
def test_an_enum_is_formatted_with_the_state_of_the_moment(jit):
    calls = [0]

    class Phase(enum.Enum):
        TRAIN = 1

        def __str__(self):
            return f"train {calls[0]}"

    @jit
    def describe():
        calls[0] += 1
        print(Phase.TRAIN)
        return f"{Phase.TRAIN}"

    return describe(), describe()


@scenario
def test_the_message_of_an_error_that_hasattr_swallows_is_computed(jit):
    asked = []

    class Empty:
        def __getattr__(self, name):
            raise AttributeError(asked.append(name) or f"{type(self).__name__!r} has no {name}")

    has = jit(lambda: hasattr(Empty(), "size"), strict=True)
    return has(), has(), asked


def test_equal_frozen_sets_with_other_types_are_told_apart():
    agrees(lambda members: list(members), frozenset({1}), frozenset({1.0}))


def test_reversed_values_are_read_one_by_one():
    def function(table):
        return [table.update(a=5) or value for value in reversed(table.values())], list(reversed(table))

    agrees(function, {"a": 1, "b": 2})


def test_reflection_sees_pythons_own_objects():
    class Slotted:
        __slots__ = ("__dict__", "kept")

        def __init__(self):
            self.kept, self.listed = 1, 2

    agrees(lambda: isinstance(zip(), zip), (), strict=False)
    agrees(lambda: type(iter([])).__name__, (), strict=False)
    agrees(lambda: dict(vars(Slotted())), (), strict=False)
    agrees(lambda array, x: ops.depend(array, x), (np.ones(2), f32(1)))


@scenario
def test_the_methods_of_a_users_operator_read_the_state_of_the_moment(jit):
    scale = [2.0]

    class ScaledAdd(ops.Add):
        def __call__(self, a, b):
            return super().__call__(a, b) * scale[0]

    class Remembering(ops.Add):
        def __init__(self):
            super().__init__()
            self.scale = scale[0]

    add = ScaledAdd()
    functions = jit(lambda x: add(x, x), strict=True), jit(lambda x: x * Remembering().scale)
    before = [function(f32(1)) for function in functions]
    scale[0] = 5.0
    return before, [function(f32(1)) for function in functions]


@scenario
def test_a_clone_has_the_name_of_its_parameter(jit):
    clone = jit(lambda weight: weight.clone(), strict=True)
    return [clone(Parameter(f32(1), name=name)).name for name in "ab"]


@scenario
def test_a_gradient_hook_raises_its_own_error_after_a_fallback(jit):
    def checked(dout):
        if dout > 3:
            raise ValueError(f"too steep: {dout}")
        return dout

    hook = ops.InsertGradientOf(checked)

    def function(x):
        np.random.rand()
        return hook(x) ** 2

    slope = jit(gc.grad(function))
    with pytest.raises(ValueError, match="too steep: 4"):
        slope(f32(2))
    return slope(f32(1))


def test_a_generator_sees_the_container_that_it_is_filling():
    def function(x, outside):
        powers, table, members = [x], {0: 1}, set()
        powers.extend(powers[-1] * x for _ in range(2))
        powers += (powers[-1] + powers[-2] for _ in range(2))
        outside.extend(outside[-1] + len(outside) for _ in range(3))
        table.update((key, table[key - 1] * 2) for key in (1, 2))
        members.update(len(members) for _ in range(3))
        return powers, table, members, max((print(item) or item for item in x), key=lambda v: print(-v) or v)

    agrees(function, (f32([2, 3]), [1]))


def test_a_deep_copy_shares_what_its_original_shares():
    def function(step, outside):
        table = {"step": step}
        return copy.deepcopy([table, table, outside, outside])

    agrees(function, *[(step, [step]) for step in range(3)])
