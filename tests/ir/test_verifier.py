from dataclasses import replace

import pytest

from graphcell.ir.graph import trace
from graphcell.ir.primitives.control import loop
from graphcell.ir.primitives.elementwise import exp
from graphcell.ir.values import Var
from graphcell.ir.verifier import InvalidGraphError, verify
from tests.ir.graphs import either, f32, flag, i32

GOOD = trace(lambda x, n: [exp(x) + x], [f32(2), i32(2)])
EXP, ADD = GOOD.nodes

BROKEN = {
    "add uses .* not defined before it": replace(GOOD, nodes=(ADD, EXP)),
    "the return uses": replace(GOOD, nodes=(EXP,)),
    "exp defines .* a second time": replace(GOOD, nodes=(EXP, EXP, ADD)),
    "the signature defines": replace(GOOD, inputs=GOOD.inputs * 2),
    "exp is not defined for int32": replace(GOOD, nodes=(replace(EXP, inputs=GOOD.inputs[1:]), ADD)),
    r"exp gives \[float32\[2\]\]": replace(GOOD, nodes=(replace(EXP, outputs=(Var(f32(3)),)), ADD)),
}


@pytest.mark.parametrize("message", BROKEN)
def test_each_kind_of_damage_is_named(message):
    verify(GOOD)
    with pytest.raises(InvalidGraphError, match=message):
        verify(BROKEN[message])


def test_a_region_may_not_read_the_graph_around_it():
    graph = trace(lambda p, x: either(p, lambda: [-x], lambda: [x]), [flag(), f32(2)])
    (node,) = graph.nodes
    leaky = replace(node.params["otherwise"], outputs=graph.inputs[1:])
    with pytest.raises(InvalidGraphError, match="the return uses"):
        verify(replace(graph, nodes=(replace(node, params=node.params | {"otherwise": leaky}),)))


@pytest.mark.parametrize(
    ("message", "program"),
    [
        ("one shape", lambda x, y: [x + y]),
        ("same results", lambda x, y: either(x < 0, lambda: [x], lambda: [y])),
        ("bool scalar", lambda x, y: either(y < 0, lambda: [x], lambda: [x])),
        ("keeps its types", lambda x, y: loop([x], lambda x: x < 0, lambda x: [y])),
    ],
)
def test_an_ill_typed_graph_cannot_be_built(message, program):
    with pytest.raises(ValueError, match=message):
        trace(program, [f32(), f32(2)])
