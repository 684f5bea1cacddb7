import pytest

from graphcell import context
from tests.frontend.oracle import mode


@pytest.fixture(params=[context.GRAPH_MODE, context.PYNATIVE_MODE], ids=["graph", "pynative"])
def strict_in_both_modes(request):
    context.set_context(strict=True)
    with mode(request.param):
        yield
    context.set_context(strict=False)
