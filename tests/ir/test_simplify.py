import itertools
import math

import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.dead_code import remove_dead_code
from graphcell.ir.graph import trace
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import Primitive, at
from graphcell.ir.primitives import elementwise as ew
from graphcell.ir.primitives import views
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.control import custom_vjp, loop
from graphcell.ir.primitives.effects import check, log
from graphcell.ir.primitives.indexing import gather, scatter_add
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.primitives.sources import filled, full_like, iota, literal, zeros
from graphcell.ir.printer import format_graph
from graphcell.ir.simplify import simplify
from graphcell.ir.types import TensorType
from graphcell.ir.verifier import verify
from tests.ir.graphs import either, f32, f64, flag, gradient, i32, i64, run

AWKWARD = [0.0, -0.0, 1.0, -2.5, math.inf, -math.inf, math.nan, 1e-40]
X = [f32(8)]


def simplified(function, types):
    graph = trace(function, types)
    result = simplify(graph)
    verify(result)
    assert (result.input_types, result.output_types) == (graph.input_types, graph.output_types)
    return result


def names(graph):
    return [node.primitive.name for node in graph.walk()]


def sample(type, rng):
    if type.dtype.kind == "float" and type.shape == (8,):
        return rng.permutation(AWKWARD)
    return rng.integers(0, 2 if type.dtype.kind == "bool" else 5, type.shape)


def assert_same_results(before, after):
    rng = np.random.default_rng(0)
    for _ in range(4):
        arrays = [sample(type, rng) for type in before.input_types]
        for ours, theirs in zip(run(after, *arrays), run(before, *arrays), strict=True):
            assert repr(ours.tolist()) == repr(theirs.tolist())  # text tells -0.0 from 0.0


def product(a, b, transpose_a=False, transpose_b=False):
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def swapped(x):
    return views.transpose(x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def part(x, start, size, step):
    return views.slice_(x, starts=(start,), sizes=(size,), steps=(step,))


def padded(x):
    return views.pad(x, starts=(2,), steps=(2,), shape=(20,), value=0)


def vector(*numbers):
    return literal(np.array(numbers, np.float32))


REWRITES = {
    "copy": (X, lambda x: ew.copy(ew.stop_gradient(x)), lambda x: x),
    "custom_vjp": (
        X,
        lambda x: custom_vjp(ew.exp(x), x, results=1, backward=trace(lambda y, g, x: [g], X * 3))[0],
        ew.exp,
    ),
    "times one": (X, lambda x: 1 * x * 1 / 1, lambda x: x),
    "plus negative zero": (X, lambda x: -0.0 + x + -0.0 - 0.0, lambda x: x),
    "integer zero": ([i32(3)], lambda x: x + x * 0 - 0, lambda x: x),
    "double negation": (X, lambda x: ew.neg(ew.neg(x)), lambda x: x),
    "square": (X, lambda x: ew.pow_(ew.pow_(x, full_like(x, 1)), full_like(x, 2)), lambda x: x * x),
    "logic": ([flag(4)], lambda p: ew.not_(~((p & True) | False | p)), lambda p: p),
    "and false": ([flag(4)], lambda p: p & False, lambda p: full_like(p, False)),
    "select on a constant": (X, lambda x: ew.select(filled(flag(8), False), x, -x), lambda x: -x),
    "select of equals": (X, lambda x: ew.select(x > 0, -x, -x), lambda x: -x),
    "widen and narrow": (X, lambda x: ew.cast(ew.cast(x, dtypes.float64), dtypes.float32), lambda x: x),
    "common subexpression": (X, lambda x: ew.exp(x + 2) * ew.exp(x + 2), lambda x: (y := ew.exp(x + 2)) * y),
    "fold fills": (X, lambda x: x * (ew.sqrt(full_like(x, 9)) - 1), lambda x: x * 2),
    "fold to negative zero": ([], lambda: -zeros(f32(2)), lambda: filled(f32(2), -0.0)),
    "fold arrays": ([], lambda: vector(1, 2) * vector(3, 4) + 1, lambda: vector(4, 9)),
    "fold mixed zeros": ([], lambda: vector(1, -1) * 0, lambda: vector(0.0, -0.0)),
    "fold iota": ([], lambda: reduce_sum(iota(type=i64(5), axis=0), axes=(0,)), lambda: filled(i64(), 10)),
    "fold a division by zero": ([], lambda: filled(i32(2), 7) / 0, lambda: zeros(i32(2))),
    "reshapes": (
        X,
        lambda x: views.reshaped(views.reshaped(x, (2, 4)), (4, 2)),
        lambda x: views.reshaped(x, (4, 2)),
    ),
    "reshape and back": (X, lambda x: views.reshaped(views.reshaped(x, (2, 4)), (8,)), lambda x: x),
    "broadcasts": (
        [f32(1, 1)],
        lambda x: views.broadcast_to(views.broadcast_to(x, (3, 1)), (3, 2)),
        lambda x: views.broadcast_to(x, (3, 2)),
    ),
    "transposes": (
        [f32(2, 3, 4)],
        lambda x: views.transpose(views.transpose(x, perm=(1, 2, 0)), perm=(0, 2, 1)),
        lambda x: views.transpose(x, perm=(1, 0, 2)),
    ),
    "transpose and back": ([f32(2, 3)], lambda x: swapped(swapped(x)), lambda x: x),
    "reverses": (X, lambda x: views.reverse(views.reverse(x, axes=(0,)), axes=(0,)), lambda x: x),
    "slices": ([f32(30)], lambda x: part(part(x, 3, 9, 3), 1, 4, 2), lambda x: part(x, 6, 4, 6)),
    "whole slice": (X, lambda x: views.concat(part(x, 0, 8, 1), axis=0), lambda x: x),
    "slice undoes pad": (X, lambda x: part(padded(x), 2, 8, 2), lambda x: x),
    "transposed operands": (
        [f32(2, 4, 3), f32(2, 4, 5)],
        lambda a, b: product(swapped(a), swapped(b), transpose_b=True),
        lambda a, b: product(a, b, transpose_a=True),
    ),
    "transposed product": (
        [f32(3, 4), f32(5, 4)],
        lambda a, b: swapped(product(a, b, transpose_b=True)),
        lambda a, b: product(b, a, transpose_b=True),
    ),
    "scatter into a sum": (
        [i32(4), i32(3), i64(3)],
        lambda x, updates, index: scatter_add(zeros(x.type), updates, index, axis=0) + x,
        lambda x, updates, index: scatter_add(x, updates, index, axis=0),
    ),
    "constant branch": (
        X,
        lambda x: either(filled(i32(), 2) > 3, lambda: [ew.exp(x)], lambda: [-x])[0],
        lambda x: -x,
    ),
    "branches that agree": (
        [flag(), *X],
        lambda p, x: either(p, lambda: [x * 1], lambda: [ew.copy(x)])[0],
        lambda p, x: x,
    ),
    "constant branch in a branch": (
        [flag(), *X],
        lambda p, x: either(p, lambda: either(p | True, lambda: [-x], lambda: [x]), lambda: [x])[0],
        lambda p, x: either(p, lambda: [-x], lambda: [x])[0],
    ),
    "unchanged loop value": (
        [i32(), i32()],
        lambda n, step: ew.add(*loop([step, n], lambda _, n: n < 9, lambda s, n: [ew.copy(s), n + s + 1])),
        lambda n, step: step + loop([n], lambda n: n < 9, lambda n: [n + step + 1])[0],
    ),
    "loop value set to its start": (
        [i32(), i32()],
        lambda n, start: loop([n, start], lambda n, _: n < 9, lambda n, _: [n + 1, start])[1],
        lambda n, start: start,
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrite_gives_the_shorter_form_and_the_same_results(name):
    types, before, after = REWRITES[name]
    result = simplified(lambda *inputs: [before(*inputs)], types)
    assert format_graph(result) == format_graph(trace(lambda *inputs: [after(*inputs)], types))
    assert_same_results(trace(lambda *inputs: [before(*inputs)], types), result)


KEPT = {
    "plus zero": (X, lambda x: [x + 0.0]),
    "minus negative zero": (X, lambda x: [x - -0.0]),
    "times zero": (X, lambda x: [x * 0]),
    "minus itself": (X, lambda x: [x - x, x / x, ew.eq(x, x)]),
    "both zeros": (X, lambda x: [x * 0.0, x * -0.0]),
    "complex times one": ([TensorType(dtypes.complex64, (2,))], lambda z: [z * 1]),
    "narrow and widen": (X, lambda x: [ew.cast(ew.cast(x, dtypes.float16), dtypes.float32)]),
    "through a float": ([i64(2)], lambda n: [ew.cast(ew.cast(n, dtypes.float64), dtypes.int64)]),
    "integer masks": ([i32(2)], lambda n: [n & 1]),
    "slice across a pad": (X, lambda x: [part(padded(x), 0, 8, 2)]),
    "other reverses": ([f32(2, 2)], lambda x: [views.reverse(views.reverse(x, axes=(0,)), axes=(1,))]),
    "batch transpose": ([f32(2, 2, 2)], lambda x: [product(views.transpose(x, perm=(1, 0, 2)), x)]),
    "product read twice": ([f32(2, 2)], lambda x: [y := product(x, x), swapped(y)]),
    "a user's float scatter": (
        [f32(8), f32(3), i64(3)],
        lambda x, updates, index: [x + scatter_add(zeros(x.type), updates, index, axis=0)],
    ),
    "large constant": ([], lambda: [iota(type=i64(10**6, 10**6), axis=1) * 2]),
    "broadcast of a constant": ([], lambda: [views.broadcast_to(literal(np.eye(1, 2)), (10**12, 2))]),
    "branches with different zeros": (
        [flag()],
        lambda p: either(p, lambda: [zeros(f32())], lambda: [filled(f32(), -0.0)]),
    ),
    "swapping loop": (
        [i32(), i32()],
        lambda a, b: loop([a, b], lambda a, b: a < b, lambda a, b: [b, a]),
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_only_looks_like_an_identity_is_kept(name):
    types, function = KEPT[name]
    assert format_graph(simplified(function, types)) == format_graph(trace(function, types))


def test_a_huge_fill_is_folded_without_being_made():
    result = simplified(lambda: [swapped(ew.exp(zeros(f32(10**6, 10**7))) + 1)], [])
    assert [(node.primitive.name, node.params["value"]) for node in result.nodes] == [("full", 2.0)]


def test_the_gradients_of_two_gathers_share_one_table():
    def lookups(table, i, j):
        return gather(table, i, axis=0) * gather(table, j, axis=0)

    types = [f32(5, 2), i64(3), i64(3)]
    before = trace(lambda *inputs: [gradient(lookups)(*inputs)], types)
    after = simplify(before)
    assert "add" in names(before) and "add" not in names(after)
    assert_same_results(before, after)


def test_effects_keep_their_order_and_only_needless_checks_go():
    def program(x):
        check(filled(flag(), True), error=ValueError, message="true")
        check(x > 0, error=ValueError, message="first")
        log(x, emit=print)
        log(x, emit=print)
        check(x > 0, error=IndexError, message="again")
        check(filled(flag(), False), error=ValueError, message="false")
        return []

    effects = [node for node in simplified(program, X).nodes if node.has_effect]
    assert [node.params.get("message", "log") for node in effects] == ["first", "log", "log", "false"]


def test_a_check_in_a_branch_does_not_excuse_one_after_it():
    def program(p, ok):
        def checked():
            return check(ok, error=ValueError, message="bad")

        either(p, checked, list)
        return checked()

    with pytest.raises(ValueError, match="bad"):
        run(simplified(program, [flag(), flag()]), False, False)


def test_nodes_keep_their_origins():
    def program(x):
        with at(Origin("model.py", 1)):
            first = ew.exp(ew.copy(x))
        with at(Origin("model.py", 2)):
            return [first * ew.exp(x)]

    assert [node.origin.line for node in simplified(program, X).nodes] == [1, 2]


def test_an_unknown_primitive_is_neither_evaluated_nor_merged(monkeypatch):
    monkeypatch.setattr("graphcell.ir.primitive.PRIMITIVES", {})
    opaque = Primitive("opaque", lambda x, options: x, lambda x, options: pytest.fail("evaluated"))
    result = simplified(lambda: [opaque(zeros(f32()), options=[1]) for _ in range(2)], [])
    assert names(result) == ["full", "opaque", "opaque"]


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = views.reshaped(ew.copy(views.reshaped(x, (2, 4))), (8,)) * 1
        return [x]

    assert simplified(chain, X).nodes == ()


def test_dead_code_goes_from_inside_a_loop():
    def program(n, x):
        return loop([n, x], lambda n, _: n < 3, lambda n, x: [n + 1, ew.exp(x)])[:1]

    result = remove_dead_code(trace(program, [i32(), f64(2)]))
    verify(result)
    assert "exp" not in names(result) and run(result, 0, [1, 2]) == [3]


def random_program(rng, values, depth):
    """Values that come from `values` by identities, near misses, branches and loops."""
    values = list(values)

    def pick():
        return values[rng.integers(len(values))]

    def region(*carried):
        return random_program(rng, [*values, *carried], depth - 1)

    for choice in rng.integers(0, 9 if depth else 7, 6):
        if choice == 0:
            values.append(full_like(values[0], rng.choice([0.0, -0.0, 1.0, 2.0, math.inf, math.nan])))
        elif choice <= 4:
            values.append([ew.add, ew.sub, ew.mul, ew.div][choice - 1](pick(), pick()))
        elif choice == 5:
            values.append(rng.choice([ew.neg, ew.copy, lambda x: views.reverse(x, axes=(0,))])(pick()))
        elif choice == 6:
            values.append(ew.select(pick() < pick(), pick(), pick()))
        elif choice == 7:
            values += either(views.reshaped(part(pick(), 0, 1, 1), ()) > 0, region, region)
        else:
            start = [zeros(i32()), pick(), pick()]
            values += loop(start, lambda n, *_: n < 2, lambda n, *carried: [n + 1, *region(*carried)])[1:]
    return [pick(), values[-1]]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_give_the_same_bits(seed):
    before = trace(lambda *inputs: random_program(np.random.default_rng(seed), inputs, 2), X * 2)
    after = simplify(before)
    verify(after)
    assert_same_results(before, after)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(dtypes.ALL, repeat=2))[::4], ids=repr)
def test_folding_agrees_with_running_for_every_dtype(source, target):
    before = trace(lambda: [ew.cast(filled(TensorType(source, (3,)), -300.75 // 1), target)], [])
    assert names(simplify(before)) == ["full"]
    assert_same_results(before, simplify(before))
