"""Functions, containers and objects are parsed: every case compiles with strict=True."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, ms_function, nn, ops
from tests.frontend.oracle import agrees, f32
from tests.frontend.test_control_flow import case

Pair = collections.namedtuple("Pair", "left right", defaults=[None])


@dataclasses.dataclass
class State:
    value: Tensor
    steps: int = 0
    trail: list = dataclasses.field(default_factory=list)

    def advanced(self):
        return dataclasses.replace(self, value=self.value * 2, steps=self.steps + 1)


@dataclasses.dataclass(frozen=True)
class Frozen:
    scale: float


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Vector:
    made = 0

    def __init__(self, x):
        self.__x = x

    @property
    def x(self):
        return self.__x

    @x.setter
    def x(self, value):
        self.__x = value * 2

    @classmethod
    def ones(cls, like):
        return cls(like * 0 + 1)

    @staticmethod
    def half(x):
        return x / 2

    def __add__(self, other):
        return Vector(self.x + other.x)

    def __rmul__(self, factor):
        return Vector(self.x * factor)

    def __getitem__(self, i):
        return self.x[i]

    def __call__(self, y):
        return self.x * y


class Shifted(Vector):
    def __init__(self, x):
        super().__init__(x + 1)

    def __call__(self, y):
        return super().__call__(y) + Vector.half(y)


class Settings(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


def affine(x, /, scale=2.0, *rest, shift=1, **named):
    return x * scale + shift + len(rest) + sum(named.values())


@case()
def test_default_keyword_and_star_arguments(x):
    extra = {"shift": 3, "other": 4}
    return affine(x), affine(x, 3, 0, 0), affine(*[x, 4], **extra), affine(x, scale=x, x=2)


@case()
def test_closures_lambdas_decorators_and_partials(x):
    total = x

    @twice
    def bump(v, by=1):
        nonlocal total
        total = total + v
        return v + by

    late = [lambda v: v * k for k in range(3)]  # noqa: B023
    early = [lambda v, k=k: v * k for k in range(3)]
    return bump(x), total, late[0](x), early[1](x), functools.partial(affine, shift=9)(x, 3)


@case()
def test_comprehensions_and_iterators(x):
    grid = [x * i + j for i in range(3) for j in range(i) if j != 1]
    named = {name: value for name, value in zip("ab", grid)}
    lazy = (value * (last := i) for i, value in enumerate(grid, 1))
    first, *rest = map(operator.neg, itertools.chain(grid, reversed(grid)))
    product = functools.reduce(operator.mul, rest)
    return named, next(lazy), last, first, product, sorted({len(grid), 1}), list(filter(None, [0, 3]))


@case()
def test_container_methods(x):
    items, table = [x, x * 2], {"b": x, "a": 1}
    items.insert(0, items.pop())
    items += (x + 1,)
    items[1:2] = [5, 6]
    table.update(c=items, **{"d": table.pop("a")})
    table.setdefault("e", []).append(x)
    del items[2]
    ordered = sorted(table, key=lambda key: -ord(key))
    return items, table, ordered, "a" in table, table.get("z", 3), x in items[1:2] * 0, [*table.items()][0]


@case((State(f32([1, 2])), Pair(f32(3), [f32(4)]), {"k": (f32(5), None)}))
def test_records_as_arguments_locals_and_results(state, pair, table):
    state.trail.append(pair.right)
    state.value = state.value + table["k"][0]
    table["new"] = Pair(left=state)._replace(right=Frozen(2.0).scale)
    left, right = pair
    right.append(left)
    return state.advanced(), State(left), pair, pair._asdict()


def test_arguments_that_alias_each_other_are_told_apart():
    def bump(a, b, first, second):
        a[0] = a[0] + 1
        first.append(b * 1)
        return b, second, a is b

    x, items = f32([1]), []
    agrees(bump, (x, f32([1]), [], []), (x, x, items, items), (x, f32([1]), items, []), (x, x, [], []))


@case()
def test_a_write_to_a_slice_reaches_its_source(x):
    grid = x.reshape(2, 1) * x
    row = grid[1]
    grid[0][1] = 7
    row[0] = 8
    return grid, row


def test_a_returned_slice_still_writes_to_its_source():
    grid = f32([[1, 2], [3, 4]])
    ms_function(lambda g: g[1], strict=True)(grid)[0] = 9
    assert grid.asnumpy().tolist() == [[1, 2], [9, 4]]


@case()
def test_plain_objects(x):
    v = 2 * (Vector(x) + Shifted.ones(x))
    v.x = v.x + v[0]
    return v, Shifted(x)(x), isinstance(v, Vector | int), hasattr(v, "y"), getattr(v, "y", type(v).__name__)


@case(
    (f32([1, 2]), Settings(rate=0.5), Color.BLUE, "relu", gc.float16),
    (f32([1]), Settings(rate=2), Color.RED, "", None),
)
def test_settings_enums_strings_and_dtypes(x, settings, color, name, dtype):
    if color is Color.BLUE and name.upper().startswith("RE"):
        x = x.astype(dtype)
    return x * settings.rate * color.value, f"{name!r:>8}{x.shape}"


@case()
def test_pure_calls_happen_at_compile_time(x):
    table = np.ones([x.shape[0], 3])
    table[0] *= math.sqrt(4)
    table += np.arange(3).reshape(1, -1)
    return x @ Tensor(table, gc.float32), int(np.prod(table.shape)), table.sum(0), [1, 2, 2].count(2)


@case((), (10,), (2.5,), ("text",), (True,), (None,), ([1, (2,)],))
def test_python_values_pass_through(value=7):
    return value


@case((np.ones(2, np.float32),), (np.arange(2, dtype=np.float32),), (np.arange(6.0)[::2],))
def test_numpy_arguments(array):
    return Tensor(array) * 2, Tensor(np.cos(array)) + array.max(), array, array.shape


def test_cells_operators_and_constexpr_made_in_construct():
    calls = []

    @ops.constexpr
    def ramp(count):
        calls.append(count)
        return Tensor(np.arange(count), gc.float32)

    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.weight, self.scale = Parameter(f32([1, 2])), lambda v: v * 3

        def construct(self, x):
            penalty = sum(ops.ReduceSum()(p * p) for p in self.trainable_params())
            return nn.SequentialCell(nn.ReLU(), nn.Tanh())(self.scale(x)) + ramp(len(x)) + penalty

    net = ms_function(Net(), strict=True)
    for _ in range(2):
        np.testing.assert_allclose(net(f32([-1, 1])).asnumpy(), [5, 6 + math.tanh(3)], rtol=1e-6)
    assert calls == [2]


def test_hyper_map_with_overloads():
    scale = ops.MultitypeFuncGraph("scale")
    scale.register("Number", "Tensor")(lambda factor, x: x * factor)
    scale.register("Number", "Number")(lambda factor, n: -n)
    mapped = agrees(lambda x: ops.HyperMap()(ops.partial(scale, 2), (x, [x + 1, 3])), f32(1))
    assert mapped(f32(1)) == (2, [4, -3])


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


@case()
def test_more_of_the_standard_library(x):
    groups = collections.defaultdict(list)
    for key, value in sorted([(2, x), (1, x * 2), (2, x + 1)], key=operator.itemgetter(0)):
        groups[key].append(value)
    space = types.SimpleNamespace(product=math.prod(groups[2]), equal=Slotted(1) == Slotted(2))
    print(collections.OrderedDict(a=x))
    return groups, space, Slotted(x).value, list(itertools.accumulate(x)), x.tile((int(Tensor(2)),))


def test_arrays_that_are_read_only_or_byte_swapped():
    compiled, frozen = ms_function(lambda array: Tensor(array) + 1, strict=True), np.arange(3.0)
    frozen.flags.writeable = False
    for array in (frozen, np.arange(3.0).astype(">f8"), np.arange(3.0)):
        assert compiled(array).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "broken",
    [
        lambda x: x + f32([1, 2, 3]),
        lambda x: x.missing,
        lambda x: [x][1],
        lambda x: {}[len(x)],
        lambda x: affine(),
        lambda x: 1 // (len(x) - 2),
        lambda x: x if x else None,
        lambda x: f"{x.sum():d}",
    ],
)
def test_errors_are_pythons_own(broken):
    agrees(broken, f32([1, 2]), raises=True)
