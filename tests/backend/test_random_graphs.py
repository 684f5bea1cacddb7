import pytest

from graphcell.ir.dead_code import remove_dead_code
from tests.backend.oracle import agree_on_graph, graph_of
from tests.backend.random_graphs import RandomProgram, seeds


@pytest.mark.parametrize("seed", seeds(120))
def test_a_random_graph_gives_the_eager_result(seed):
    program = RandomProgram(seed)
    graph = graph_of(program, *program.arrays)
    agree_on_graph(
        remove_dead_code(graph) if seed % 4 else graph, program.arrays, program.updates, exact=True
    )
