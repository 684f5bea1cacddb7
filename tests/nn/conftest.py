import pytest

import graphcell as gc


@pytest.fixture(params=[gc.PYNATIVE_MODE, gc.GRAPH_MODE], ids=["eager", "compiled"])
def mode(request):
    """Runs a test in both modes. Nothing may fall back to Python."""
    before = {key: gc.get_context(key) for key in ("mode", "strict")}
    gc.set_context(mode=request.param, strict=True)
    gc.set_seed(0)
    yield
    gc.set_context(**before)
