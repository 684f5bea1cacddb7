import pytest

import graphcell as gc


@pytest.fixture(autouse=True)
def strict():
    before = {key: gc.get_context(key) for key in ("mode", "strict")}
    gc.set_context(mode=gc.GRAPH_MODE, strict=True)
    yield
    gc.set_context(**before)


@pytest.fixture
def eager(strict):
    gc.set_context(mode=gc.PYNATIVE_MODE)
