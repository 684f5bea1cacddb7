"""Special methods, classes and built-in containers mean what Python's data model says."""

import collections
import copy
import dataclasses
import enum
import functools
import io
import itertools
import math
import sys
import threading
import time
import types
import typing
import weakref

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, nn, ops
from tests.frontend.oracle import agrees, f32, scenario

Pair = collections.namedtuple("Pair", "function trace")


@dataclasses.dataclass
class Point:
    AXES: typing.ClassVar[int] = 2
    x: int
    y: int = 0


class Unfinished(Point):
    def __post_init__(self):
        raise AssertionError("the generated __init__ of Point knows nothing of this")


@dataclasses.dataclass(init=False)
class Extended(Point):
    z: int = 7

    def __init__(self):
        super().__init__(1)


class Base:
    def __add__(self, other):
        return "base"

    def __lt__(self, other):
        return "less"


class Derived(Base):
    def __radd__(self, other):
        return "derived"

    def __reversed__(self):
        return iter("ba")

    def private(self):
        def __inner():
            return 2

        return __inner()


class Alike(Pair):
    def __eq__(self, other):
        return True


class Counting:
    count = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.count += 1
        if self.count > 2:
            raise StopIteration
        return self.count


class Position:
    value = 0

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


@typing.runtime_checkable
class HasX(typing.Protocol):
    x: int


class Tagged(Tensor):
    def __init__(self, data):
        super().__init__(data)
        self.tag = 3


def unpacked_in_place(call):
    items, table = [1], {"a": 1}

    def grow():
        call()
        items.append(2)
        table[f"key{len(table)}"] = 2

    return [*items, grow()], {**table, "z": grow()}, dict(**table, z=grow())


def added_to_lists():
    with_tensor, with_array = [1.0], [1.0]
    with_tensor += f32([2])
    with_array += np.ones(1)
    return with_tensor, with_array, [1, 2] * np.array(2)


def changed_under_itertools():
    items = [1, 2, 3]
    pairs, first = itertools.pairwise(items), itertools.islice(items, 2)
    items[0] = 9
    return list(pairs), list(first)


def shared_iterator():
    numbers = iter(range(5))
    for number in iter(numbers):
        if number == 1:
            break
    return next(numbers)


def keeps_its_locals(x=1):
    y = x + 1
    return sorted(locals())


def names_what_it_defines():
    time.time()

    class Inner:
        def method(self):
            pass

    return Inner.__qualname__, Inner.method.__qualname__


@pytest.mark.parametrize(
    "function",
    [
        lambda: (Point(1) != Point(1), Point(1) != Point(2), Point(1) != 1, Alike(1, 2) == Alike(3, 4)),
        lambda: (Base() + Derived(), Derived() + Base(), Base() > Base(), list(reversed(Derived()))),
        lambda: (Unfinished(1).x, dict(vars(Extended())), Derived().private()),
        lambda: ({"a"} == "a", {1} == frozenset([1]), {1} == {1: 2}.keys(), {1: 2}.keys() - {1}),
        lambda: ({1: 0, 2: 0}.keys() == {2: 0, 1: 0}.keys(), math.fsum({1: 2.5}.values())),
        lambda: copy.copy(collections.defaultdict(list, {1: [2]})),
        lambda: (dict(trace=1), "{function}".format(function=2), Pair(function=1, trace=2)._replace(trace=3)),  # noqa: UP032
        lambda: (types.SimpleNamespace(trace=1), functools.partial(dict, function=3)()),
        lambda: unpacked_in_place(lambda: None),
        added_to_lists,
        changed_under_itertools,
        lambda: (
            isinstance([], typing.Sequence),
            isinstance(1, typing.Callable),
            pow(f32(3), 2),
            pow(3, 2, 5),
        ),
    ],
)
def test_compiles_whole(function):
    agrees(function, ())


@pytest.mark.parametrize(
    "function",
    [
        lambda: ({1: 0, 2: 0}.items() == {2: 0, 1: 0}.items(), {1: 0}.keys() == [1], repr([{}.keys()])),
        lambda: isinstance(Point(1), HasX),
        lambda: list(Counting()),
        lambda: (f32([1, 2])[Position(1)], ops.zeros((Position(2), 1))),
        lambda: Tagged(f32(1)).tag,
        lambda: (sys.float_info.max, sys.version_info >= (3, 11)),
        lambda: unpacked_in_place(time.time),
        shared_iterator,
        keeps_its_locals,
        names_what_it_defines,
    ],
)
def test_is_left_to_python(function):
    agrees(function, (), strict=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda: {1} | [2],
        lambda: {[1]: 2},
        lambda: len(zip()),
        lambda: dict(**[("a", 1)]),
        lambda: [2, 1].sort(order=1),
        lambda: getattr(1, 2),
        lambda: super(int, "a"),
    ],
)
def test_what_python_refuses_is_refused(function):
    agrees(function, (), strict=False, raises=True)


def test_an_exception_that_needs_its_init_may_stand_in_a_branch():
    class Described(Exception):
        def __init__(self, value):
            self.value = value

        def __str__(self):
            return f"bad {self.value}"

    def checked(x):
        if x > 5:
            raise Described(3)
        if x < 0:
            raise ExceptionGroup("negative", [ValueError()])
        return x

    agrees(checked, f32(1), f32(6), f32(-1), raises=True)


def test_an_operator_that_a_branch_changes():
    def total(x):
        reduce = ops.ReduceSum()
        if x[0] > 0:
            reduce.add_prim_attr("keep_dims", True)
        return reduce(x)

    agrees(total, f32([1]), f32([-1]), strict=False)


def test_a_print_goes_to_the_stream_of_its_moment():
    def redirected(log):
        console, sys.stdout = sys.stdout, log
        print("logged")
        sys.stdout = console

    gc.jit(redirected)(log := io.StringIO())
    assert log.getvalue() == "logged\n"


def test_a_format_that_refuses_a_value_raises_at_its_place():
    def logged(x, log):
        log.append(round(x))
        log.append("%d" % x)  # noqa: UP031

    agrees(logged, (f32(2.5), []), (f32(math.nan), []), (f32(math.inf), []), raises=True)


def test_a_copy_of_a_chosen_tensor_is_a_tensor_of_its_own():
    def overwrite(a, b):
        chosen = a if a[0] > 0 else b
        twin = copy.deepcopy(chosen)
        twin[0] = 9
        return chosen, twin

    agrees(overwrite, (f32([1]), f32([2])))


@scenario
def test_a_chosen_parameter_has_its_own_attributes(jit):
    first, second = Parameter(f32(1), "first"), Parameter(f32(1), "second")

    def freeze(x):
        chosen = first if x > 0 else second
        chosen.requires_grad = False

    jit(freeze)(f32(1))
    return first.requires_grad, jit(lambda x: (first if x > 0 else second).name)(f32(-1))


@scenario
def test_proxies_and_thread_locals_have_their_attributes(jit):
    local, point = threading.local(), Point(5)
    local.value, proxy = 3, weakref.proxy(point)
    readers = (
        lambda: getattr(local, "value", 0),
        lambda: hasattr(proxy, "x"),
        lambda: isinstance(proxy, Point),
    )
    return [jit(read)() for read in readers]


@scenario
def test_special_methods_of_classes_and_enums_see_changes(jit):
    table = {"a": 1}

    class Meta(type):
        def __getitem__(cls, key):
            return table[key]

        def __contains__(cls, key):
            return key in table

        def __iter__(cls):
            return iter(table)

    class Registry(metaclass=Meta):
        pass

    class Generic:
        def __class_getitem__(cls, key):
            return table[key]

    class Unit(enum.Enum):
        ONE = 1

        def __mul__(self, other):
            return other * table["a"]

        @property
        def ticket(self):
            table["a"] += 1
            return table["a"]

    def read():
        return Registry["a"], "b" in Registry, list(Registry), Generic["a"], Unit.ONE * 3, Unit.ONE.ticket

    read = jit(read, strict=True)
    before = read()
    table["b"] = 2
    return before, read(), table


@scenario
def test_a_class_that_is_patched_between_calls(jit):
    class Empty:
        pass

    read, results = jit(lambda x: (x.doubled(), hasattr(Empty(), "made")), strict=True), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tensor, "doubled", lambda self: self * 2, raising=False)
        results.append(read(f32(1)))
        patch.setattr(Tensor, "doubled", lambda self: self * 3)
        results.append(read(f32(1)))
        Empty.__init__ = lambda self: setattr(self, "made", True)
        return results, read(f32(1))


@scenario
def test_an_operator_of_a_tensor_subclass_runs_on_every_call(jit):
    calls = []

    class Logged(Tensor):
        def __add__(self, other):
            calls.append(other)
            return Tensor(self) + other

    add = jit(lambda x: x + 1)
    return add(Logged(1.0)), add(Logged(1.0)), calls


@scenario
def test_outside_containers_keep_their_identity_and_order(jit):
    log, rows, objects, numbers = [], [[1], [2]], np.empty(1, object), set(range(100))
    numbers -= set(range(100)) - {3, 8, 17, 64}
    with_log = collections.namedtuple("WithLog", "log", defaults=[log])

    def use():
        with_log().log.append(1)
        return max(rows), list(numbers)

    use = jit(use, strict=True)
    jit(lambda: objects.__setitem__(0, 3))()
    return use(), use(), log, rows, objects.tolist()


@scenario
def test_a_compiled_method_is_copied_and_bound_like_a_plain_one(jit):
    class Net(nn.Cell):
        negated = jit(staticmethod(lambda x: -x))
        activation = jit(nn.ReLU())

        def __init__(self):
            super().__init__()
            self.gain, self.fast = 1, jit(self.scaled)

        def scaled(self, x):
            return x * self.gain

    twin = copy.deepcopy(Net())
    twin.gain = 5
    return twin.fast(2), twin.negated(2), twin.activation(f32(-1))
