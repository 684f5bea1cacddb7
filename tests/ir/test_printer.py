import numpy as np

from graphcell.ir.graph import trace
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import at
from graphcell.ir.primitives.effects import check
from graphcell.ir.primitives.elementwise import exp
from graphcell.ir.primitives.sources import literal
from graphcell.ir.printer import format_graph
from tests.ir.graphs import either, f32, flag, gradient


def test_regions_are_indented_under_their_node():
    def program(p, x):
        check(p, error=IndexError, message="no")
        return either(p, lambda: [x * 2], lambda: [x])

    assert format_graph(trace(program, [flag(), f32(2, 3)])).splitlines() == [
        "graph(%0: bool[], %1: float32[2, 3]):",
        "  check(%0, error=IndexError, message='no')",
        "  %2: float32[2, 3] = cond(%0, %1)",
        "    then(%3: float32[2, 3]):",
        "      %4: float32[2, 3] = full(value=2.0)",
        "      %5: float32[2, 3] = mul(%3, %4)",
        "      return %5",
        "    otherwise(%6: float32[2, 3]):",
        "      return %6",
        "  return %2",
    ]


def test_each_node_shows_its_source_line_unless_asked_not_to():
    with at(Origin("/project/model.py", 14)):
        graph = trace(lambda x: [gradient(exp)(x)], [f32()])
    comments = [line.partition("  # ")[2] for line in format_graph(graph).splitlines()[1:-1]]
    assert comments == ["model.py:14", "model.py:14", "model.py:14 backward"]
    assert "#" not in format_graph(graph, origins=False)


def test_a_long_constant_is_abbreviated():
    text = format_graph(trace(lambda: [literal(np.arange(1000))], []))
    assert "int64[1000] = constant(value=[  0,   1, ..., 998, 999])" in text
