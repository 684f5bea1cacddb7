import pytest

import graphcell as gc


@pytest.fixture
def eager():
    """For tests of the loops' bookkeeping, which need not wait for the compiler."""
    gc.set_context(mode=gc.PYNATIVE_MODE)
    yield
    gc.set_context(mode=gc.GRAPH_MODE)


@pytest.fixture
def strict():
    gc.set_context(strict=True)
    yield
    gc.set_context(strict=False)
