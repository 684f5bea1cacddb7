import pytest

from graphcell import context
from graphcell.parallel import reset_algo_parameters
from graphcell.parallel._cost_model_context import reset_cost_model_context


@pytest.fixture(autouse=True)
def default_context():
    yield
    context.set_context(mode=context.GRAPH_MODE)
    context.reset_auto_parallel_context()
    reset_algo_parameters()
    reset_cost_model_context()
