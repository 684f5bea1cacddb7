import pytest

import graphcell as gc


@pytest.fixture
def eager_mode():
    before = gc.get_context("mode")
    gc.set_context(mode=gc.PYNATIVE_MODE)
    yield
    gc.set_context(mode=before)


@pytest.fixture(params=["eager", "compiled"])
def run(request, eager_mode):
    """run(function, *args) calls the function as it is, or compiled with no fallback."""
    if request.param == "eager":
        return lambda function, *args, **kwargs: function(*args, **kwargs)
    return lambda function, *args, **kwargs: gc.ms_function(function, strict=True)(*args, **kwargs)
