import pytest

from graphcell.ir.primitives.collectives import Axis, members
from graphcell.parallel import Cluster
from graphcell.parallel.layout import Layout, grid
from graphcell.parallel.redistribution import Router

OUTER, INNER, BOTH = (Axis(4, 2),), (Axis(1, 4),), (Axis(1, 8),)


def moves(source, target, nbytes=1 << 20, devices=8, **cluster):
    route = Router(Cluster(**cluster), devices).route(source, target, nbytes)
    return [(move.kind, move.group) for move in route.moves]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (Layout(((), ())), Layout((BOTH, ())), [("slice", BOTH)]),
        (Layout((BOTH, ())), Layout((OUTER, ())), [("all_gather", INNER)]),
        (Layout((BOTH, ())), Layout(((), BOTH)), [("all_to_all", BOTH)]),
        (Layout((BOTH, ())), Layout((OUTER, INNER)), [("all_to_all", INNER)]),
        (Layout((OUTER, ())), Layout(((), INNER)), [("slice", INNER), ("all_gather", OUTER)]),
        (Layout(((),), BOTH, "sum"), Layout(((),)), [("all_reduce", BOTH)]),
        (Layout(((),), BOTH, "sum"), Layout((BOTH,)), [("reduce_scatter", BOTH)]),
        (Layout(((),), INNER, "max"), Layout((OUTER,)), [("slice", OUTER), ("all_reduce", INNER)]),
    ],
)
def test_the_cheapest_collectives_are_chosen(source, target, expected):
    assert moves(source, target) == expected


def test_a_large_tensor_is_reduced_inside_hosts_before_it_crosses_a_slow_link():
    source, target = Layout(((), ()), BOTH, "sum"), Layout((OUTER, INNER))
    assert moves(source, target, devices_per_host=4) == [("reduce_scatter", INNER), ("reduce_scatter", OUTER)]


def test_grids_that_do_not_nest_are_bridged_by_gathering_and_slicing():
    found = moves(Layout(tuple(grid((3, 4), 12))), Layout(tuple(grid((2, 6), 12))), devices=12)
    assert [kind for kind, _ in found] == ["all_gather", "all_gather", "slice", "slice"]


def test_a_group_lists_its_ranks_in_the_order_of_its_axes():
    assert members(INNER, 6) == [4, 5, 6, 7]
    assert members(INNER + OUTER, 6) == [0, 4, 1, 5, 2, 6, 3, 7]
