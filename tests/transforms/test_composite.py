import pytest

import graphcell as gc
from graphcell import ops
from tests.frontend.oracle import agrees, assert_same, f32


def test_map_goes_one_level_deep_and_hypermap_all_the_way():
    def both(x):
        nested = [x, (x + 1, x + 2)]
        return ops.Map()(lambda item: isinstance(item, tuple), nested), ops.HyperMap(ops.mul)(nested, nested)

    assert_same(agrees(both, f32(1))(f32(1)), ([False, True], [f32(1), (f32(4), f32(9))]))


def test_a_reversed_map_calls_from_the_end_and_keeps_the_order_of_its_results():
    seen = []
    assert ops.Map(lambda n: seen.append(n) or -n, reverse=True)((1, 2, 3)) == (-1, -2, -3)
    assert seen == [3, 2, 1]


def test_sequences_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match=r"one length, got \[2, 1\]"):
        ops.HyperMap(max)((1, 2), (1,))


def test_an_overload_is_chosen_by_the_types_of_all_arguments():
    kinds = ops.MultitypeFuncGraph("kinds")
    kinds.register("Tensor", "Number")(lambda x, y: "scaled")
    kinds.register("Function", "None")(lambda x, y: "called")
    assert (kinds(f32(1), 2.5), kinds(abs, None)) == ("scaled", "called")
    with pytest.raises(ValueError, match=r"no overload for \['int', 'Tensor'\]"):
        kinds(2, f32(1))
    with pytest.raises(ValueError, match="no type 'Matrix'"):
        kinds.register("Matrix")


def test_a_constexpr_runs_once_for_each_compilation():
    calls = []

    @ops.constexpr(get_instance=False, name="doubled")
    def make(n):
        calls.append(n)
        return 2 * n

    doubled = make()
    compiled = gc.jit(lambda x: x * doubled(3), strict=True)
    assert [compiled(f32(n)).item() for n in (1, 2)] == [6, 12]
    assert (calls, doubled.__name__) == ([3], "doubled")
